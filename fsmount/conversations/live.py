"""The runs of agent programs that were started plainly, and that their hooks have reported."""

import contextlib
import itertools
import json
import logging
import re
import subprocess
import sys
from collections.abc import Mapping

import psutil
import trio

from backends.background import Worker, spawn
from backends.store import Store
from fsmount.host import clock
from fsmount.host.callers import lineage
from fsmount.programs.hooks import run_id_of
from fsmount.programs.known import PROGRAMS
from fsmount.runs.live import Runs
from fsmount.vfs.synthetic.tree import Tree
from policy.callers import Run

log = logging.getLogger(__name__)
_WAITING = "waiting import/"
_QUIET_SECONDS = 0.3  # A program may write the end of a turn after its hook has run.


class Conversations:
    def __init__(self, store: Store, runs: Runs, tree: Tree) -> None:
        self._store, self._runs, self._tree = store, runs, tree
        self._records = runs.records
        self._environments: dict[Run, Mapping[str, str]] = {}
        """Those of their latest hooks, which say where the transcripts are."""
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

    def start(self, run: Run, program: str, folder: str) -> None:
        """Or resume."""
        self._runs.start(run.mission, run.id)
        self._records.update(
            run,
            program=program,
            folder=folder,
            ended=None,
            is_conversation=True,
            last_live=clock.now().earliest,
        )

    def import_soon(self, run: Run, hook: int) -> None:
        self._environments[run] = environment_of(hook)
        self.imports.mark([run])
        self._store.db.set_fact(f"{_WAITING}{run}", json.dumps(self._environments[run]))

    async def resume_imports(self) -> None:
        """Those that were waiting when the last daemon ended."""
        for name, environment in self._store.db.facts_under(_WAITING).items():
            self._environments[run := Run(*name.split("/"))] = json.loads(environment)
            self.imports.mark([run])

    def clean_up(self, run: Run) -> None:
        """Once a conversation is over, take its last words, and delete its scratchpad if that is empty."""
        record = self._records.get(run)
        is_ours = any(run.id == self.run_of(record.program or "", one)[0] for one in record.conversations)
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
            if rules.conversations and record.conversations:
                job = [run, record.program, record.conversations[-1], rules.conversations_keep]
                await self._run_import(job, environment)
            if run not in self.imports.marked:
                self._store.db.drop_fact(f"{_WAITING}{run}")

    async def _run_import(self, job: object, environment: Mapping[str, str]) -> None:
        """In a process of its own, since it would keep the interpreter from the requests."""
        command = [
            sys.executable,
            "-P",
            "-X",
            "utf8",
            "-m",
            "fsmount.conversations.background_import",
            json.dumps(job),
        ]
        done = await trio.run_process(
            command,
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


def program_behind(hook: int, program: str) -> int | None:
    """The process that has run the hook. None unless it is named for `program`: no other becomes an agent."""
    with contextlib.suppress(OSError, psutil.Error):
        for pid in lineage(hook):
            words = psutil.Process(pid).cmdline()
            if f" hook {program} " not in " ".join(words):
                paths = [word for word in words if not word.startswith("-")][:2]
                return pid if any(re.search(rf"(^|[/@]){program}\b", path) for path in paths) else None
    return None
