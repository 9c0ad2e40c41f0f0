"""The parts of a running daemon, wired together, and its timers."""

import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

import trio

from backends.caches import Caches
from backends.history import forgetting, queries
from backends.history.database import History, HistoryError
from backends.inbox import Inbox
from backends.scratchpads import Scratchpads
from backends.sources import Sources
from backends.store import Store
from backends.veils import Veils
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.daemon.runs import Runs
from fsmount.daemon.sweep import Report, Sweeper
from fsmount.host import clock
from fsmount.host.callers import Identifier
from fsmount.vfs.fuse.session import Session
from fsmount.vfs.remotes import Remotes
from fsmount.vfs.slots.symlinks import Symlinks
from fsmount.vfs.tree import Tree
from policy.callers import Author, Run
from policy.errors import SlotfsError
from policy.runs import choose_run, split_run_name
from policy.units import DAY

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0


class Service:
    _background: trio.Nursery

    def __init__(self, store: Store, config: ConfigWatch, mountpoint: str, allow_other: bool) -> None:
        self.store = store
        self.config = config
        self.mountpoint = mountpoint
        self.allow_other = allow_other
        self.stopping = trio.Event()
        self._sources = Sources(store)
        self._next_sweep = trio.CancelScope()
        self.identifier = Identifier(store.home)
        self.scratchpads = Scratchpads(store)
        veils = Veils()
        self.history = History(store.state / "history.db", veils)
        self.inbox = Inbox(store, veils)
        remotes = Remotes(self.history, veils)
        self.runs = Runs(
            store,
            self.scratchpads,
            config,
            self.identifier,
            self.spawn,
            lambda run: remotes.refresh_soon(run.mission),
        )
        self.tree = Tree(
            self._sources,
            self.scratchpads,
            self.history,
            self.inbox,
            remotes,
            config.loaded.config,
            self.runs,
        )
        symlinks = Symlinks(mountpoint, store.home, self.unsandboxed_slots)
        self.session = Session(self.tree, self.identifier, symlinks, store.home)
        self._sweeper = Sweeper(
            self.scratchpads,
            Caches(store),
            (store.home, mountpoint),
            lambda: self.runs.live,
            self._is_open,
            self._vanished,
        )

    def spawn(self, task: Callable[..., Awaitable[object]], *arguments: object) -> None:
        self._background.start_soon(_logging_errors, task, *arguments)

    def start(self, background: trio.Nursery) -> None:
        self._background = background
        self.tree.remotes.join()
        self.runs.adopt_survivors()
        for timer in (self._keep_ticking, self._keep_sweeping, self.history.keep_committing):
            self.spawn(timer)

    def unsandboxed_slots(self, run: str) -> str:
        """Where `run --no-sandbox` keeps its links. Always the same, so that saved paths last."""
        return f"{self.store.state}/slots/{run}"

    async def author_of_run(self, name: str) -> Author:
        """`name` is `RUN` or `MISSION/RUN`, of an agent's run or of an undo or restore."""
        mission, run_id = split_run_name(name)
        authors = await self.history.run(lambda db: queries.authors_of_run(db, run_id), slow=True)
        known = {*self.scratchpads.with_id(run_id), *filter(None, (author.as_run for author in authors))}
        if run := choose_run(sorted(known), mission):
            return Author("agent", *run)
        if not authors:
            raise SlotfsError(f"There is no run `{name}`. `slotfs log` and `slotfs status` show their ids.")
        return authors[0]

    async def refresh_config(self) -> None:
        every = self.tree.config.defaults.sweep_every
        await self.config.refresh(self.tree.reconfigure)
        if self.tree.config.defaults.sweep_every != every:
            self._next_sweep.cancel()

    async def _keep_ticking(self) -> None:
        while True:
            await trio.sleep(_TICK_SECONDS)
            self._sources.let_go()
            await _logging_errors(self.refresh_config)
            await _logging_errors(self.session.refresh_open_files)

    async def _keep_sweeping(self) -> None:
        while True:
            await _logging_errors(self.sweep)
            with trio.CancelScope() as self._next_sweep:
                await trio.sleep(self.tree.config.defaults.sweep_every)

    async def sweep(self, dry_run: bool = False) -> Report:
        report = await self._sweeper.sweep(dry_run=dry_run)
        if not dry_run:
            await self._sweeper.free_ids(self.tree.config.longest_history)
            self._forget_old_reads()
            await self._prune_history()
            await self.inbox.prune(clock.now().earliest - self.tree.config.longest_history)
        return report

    def _is_open(self, run: Run) -> bool:
        slot = self.tree.known_scratchpad(run)
        return slot is not None and any(handle.node.slot is slot for handle in self.session.handles)

    async def _vanished(self, run: Run) -> None:
        self.tree.retire_scratchpad(run)
        await self.tree.forget(run.scratch_address)

    def _forget_old_reads(self) -> None:
        """A run that is resumed within a day is still held to what it read."""
        long_ago = time.monotonic() - DAY
        over = {run for run, ended in self.runs.last_ended.items() if ended < long_ago} - self.runs.live
        for run in over:
            del self.runs.last_ended[run]
        for slot in self.tree.memories if over else ():
            slot.reads.keep_only(lambda run: run not in over)

    async def _prune_history(self) -> None:
        # A slot that has left the config keeps its history, as it keeps its folder.
        now = clock.now().earliest
        cutoffs = {
            address: now - spec.rules.history_keep for address, spec in self.tree.config.memories.items()
        }
        with contextlib.suppress(HistoryError):
            if await self.history.run(lambda db: forgetting.can_prune(db, cutoffs), slow=True):
                await self.history.rewrite(lambda db: forgetting.prune(db, cutoffs))


async def _logging_errors(task: Callable[..., Awaitable[object]], *arguments: object) -> None:
    try:
        await task(*arguments)
    except Exception:
        log.exception("%s failed", task.__name__)
