"""The runs of agent programs that were started plainly, and that their hooks have reported."""

import contextlib
import itertools
import json
import logging
import os
import re
import subprocess
from collections.abc import Collection, Mapping

import psutil
import trio

from backends.background import Worker, spawn
from backends.store import Store
from fsmount.cli.launch import module_command
from fsmount.daemon.call import Call
from fsmount.host import clock
from fsmount.programs.hooks import run_id_of
from fsmount.programs.known import PROGRAMS
from fsmount.runs.live import Runs
from fsmount.runs.records import Start
from fsmount.vfs.synthetic.tree import Tree
from policy.callers import Run, agent
from policy.errors import SlotfsError
from policy.names import NO_MISSION

log = logging.getLogger(__name__)
_WAITING = "waiting import/"
_QUIET_SECONDS = 0.3  # A program may write the end of a turn after its hook has run.


class Conversations:
    def __init__(self, store: Store, runs: Runs, tree: Tree) -> None:
        self._store, self._runs, self._tree = store, runs, tree
        self._records = runs.records
        self._environments: dict[Run, Mapping[str, str]] = {}
        """Those of their latest hooks, which say where the transcripts are."""
        self._unfinished: dict[Run, str] = {}
        """Those whose turn no hook has ended, with their transcripts' paths as far as those are known."""
        self._imported: dict[Run, object] = {}
        """The stamps of those transcripts when they were last imported."""
        self.imports = Worker(self._import, quiet=_QUIET_SECONDS, longest=1)
        runs.when_ended.append(self.clean_up)

    def run_of(self, program: str, conversation: str) -> tuple[str, Run | None]:
        """The id of the conversation's run, and that run if it has been started."""
        ids = (run_id_of(program, conversation, attempt) for attempt in itertools.count())
        return next(
            (run_id, run)
            for run_id in ids
            if (run := next(iter(self._records.with_id(run_id)), None)) is None or self._can_go_on(run)
        )

    def _can_go_on(self, run: Run) -> bool:
        return run.mission in self._tree.slots.config.missions and not self._runs.has_expired(run)

    async def start(self, call: Call, start: Start, pid: int | None) -> Run:
        """Or resume. Until its project is known, the process `pid` is an agent that reaches no memory."""
        run_id, run = self.run_of(start.program, start.conversation)
        waiting = Run(NO_MISSION, run_id)
        if pid and not run:
            self._runs.hold(pid, waiting, "agent", conversation=start.conversation, start=start)
        folder = await trio.to_thread.run_sync(os.path.realpath, start.folder, abandon_on_cancel=True)
        call.may_declare = True
        run = run or Run(await call.core.mission_at(call, folder, True), run_id)
        self._runs.start(run.mission, run.id)
        about = {"program": start.host or start.program, "folder": folder, "is_conversation": True}
        self._records.update(run, **about, ended=None, last_live=clock.now().earliest)
        for held, _ in self._runs.waiting(waiting):
            self._runs.hold(held, run, "agent", conversation=start.conversation)
            self._runs.end(held, waiting)
        return run

    async def attribute(self, call: Call) -> None:
        """Make the call that of the conversation that has made it. Raises SlotfsError if that is unknown."""
        caller = call.caller
        if call.origin.conversation and self._runs.is_conversation(caller.run):
            author = call.core.identifier.conversations_above(caller.thread).get(call.origin.conversation)
            call.caller = caller = caller._replace(author=author, run=author.as_run) if author else caller
        if caller.run and caller.run.mission == NO_MISSION:
            if not (waiting := self._runs.waiting(caller.run)):
                raise SlotfsError(
                    "This program has conversations in several projects, and has not said which is calling."
                    " Run `slotfs setup` again, and restart the program."
                )
            call.caller = agent(
                caller.thread, await self.start(call, waiting[0][1], None), sandboxed=caller.sandboxed
            )

    def begin_turn(self, run: Run, hook: int, transcript: str) -> None:
        """It may end without a hook: at a rate limit, an interruption or a kill."""
        self._unfinished[run] = transcript
        with contextlib.suppress(OSError):  # A full disk must not cost the prompt its notes.
            self._keep_environment(run, hook)

    def import_soon(self, run: Run, hook: int) -> None:
        self._unfinished.pop(run, None)
        self._imported.pop(run, None)
        self.imports.mark([run])
        self._keep_environment(run, hook)

    def _keep_environment(self, run: Run, hook: int) -> None:
        if (environment := environment_of(hook)) and environment != self._environments.get(run):
            self._environments[run] = environment
            self._store.db.set_fact(f"{_WAITING}{run}", json.dumps(environment))

    @property
    def lagging(self) -> set[Run]:
        """Those whose pages may lack what has been said."""
        return {*self._unfinished, *self.imports.marked, *self.imports.under_way}

    async def catch_up(self, runs: Collection[Run]) -> None:
        """Wait until their pages have all that has been said."""
        for run in self._unfinished.keys() & runs:
            stamp = None
            with contextlib.suppress(OSError, ValueError):
                stamp = (st := os.lstat(self._unfinished[run])).st_size, st.st_mtime_ns
            if stamp is None or stamp != self._imported.get(run):
                self._imported[run] = stamp
                self.imports.mark([run])
        if (self.imports.marked | self.imports.under_way).intersection(runs):
            await self.imports.flush()

    async def resume_imports(self) -> None:
        """Those that were waiting when the last daemon ended, and those of the conversations then open."""
        for name, environment in self._store.db.facts_under(_WAITING).items():
            self._environments[run := Run(*name.split("/"))] = json.loads(environment)
            self._unfinished[run] = ""
            self.imports.mark([run])

    def clean_up(self, run: Run) -> None:
        """Once a conversation is over, take its last words, and delete its scratchpad if that is empty."""
        record = self._records.get(run)
        is_ours = any(
            run.id == self.run_of(name, one)[0] for one in record.conversations[-1:] for name in PROGRAMS
        )
        if is_ours and not self._runs.is_live(run):
            self.imports.mark([run] if run in self._environments else [])
            with contextlib.suppress(OSError):
                self._runs.scratchpads.remove_empty(run)
                self._tree.retire_scratchpad(run)
                spawn(self._tree.invalidate, run.scratch_address)

    async def _import(self, runs: set[Run]) -> None:
        for run in runs & self._environments.keys():
            record, rules = self._records.get(run), self._tree.slots.config.conversation_rules(run.mission)
            environment = self._environments[run] if self._runs.is_live(run) else self._environments.pop(run)
            is_written = os.path.lexists(self._unfinished.get(run) or "/")
            if rules.conversations and record.conversations and record.program in PROGRAMS and is_written:
                job = [run, record.program, record.conversations[-1], rules.conversations_keep]
                await self._run_import(job, environment)
            if run not in self._environments:
                self._unfinished.pop(run, None)
                self._imported.pop(run, None)
                self._store.db.drop_fact(f"{_WAITING}{run}")

    async def _run_import(self, job: object, environment: Mapping[str, str]) -> None:
        """In a process of its own, since it would keep the interpreter from the requests."""
        done = await trio.run_process(
            module_command("fsmount.conversations.background_import", json.dumps(job)),
            env={**environment, "SLOTFS_HOME": self._store.home},
            stdin=subprocess.DEVNULL,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )
        if done.returncode > 0:
            log.warning("an import failed: %r", done.stderr.decode(errors="replace")[-2000:])


def environment_of(pid: int) -> dict[str, str]:
    """As far as it says where the user's files are."""
    with contextlib.suppress(psutil.Error):
        names = ("HOME", "PATH", *(program.folder.variable for program in PROGRAMS.values()))
        return {k: v for k, v in psutil.Process(pid).environ().items() if k in names or k.endswith("_HOME")}
    return {}


def is_named_for(pid: int, program: str) -> bool:
    """A shell in which somebody tries a hook by hand is not, and so does not become an agent."""
    with contextlib.suppress(psutil.Error, ValueError):
        paths = [word for word in psutil.Process(pid).cmdline() if not word.startswith("-")][:2]
        return any(re.search(rf"(^|[/@]){program}\b", path) for path in paths)
    return False
