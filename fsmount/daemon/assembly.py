"""Putting a daemon's parts together. Each is given what it needs here, and looks nothing up later."""

import os
from functools import partial

import trio

from backends.caches import Caches
from backends.history.database import History
from backends.inbox import Inbox
from backends.journal import Journal
from backends.locks import Backlog
from backends.resources import Resources
from backends.scratchpads import Scratchpads
from backends.store import Store
from backends.usage import UsageLog
from fsmount.daemon.background import Background, Timer
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.daemon.handover import KeeperLink
from fsmount.daemon.requests.history import HistoryRequests
from fsmount.daemon.requests.learning import LearningRequests
from fsmount.daemon.requests.mount import MountRequests
from fsmount.daemon.requests.projects import ProjectRequests
from fsmount.daemon.requests.redaction import RedactionRequests
from fsmount.daemon.requests.runs import RunRequests
from fsmount.daemon.requests.status import StatusRequests
from fsmount.daemon.requests.tidying import TidyRequests
from fsmount.daemon.retention import Retention
from fsmount.daemon.runs import Runs, links_folder
from fsmount.daemon.sweep import Sweeper
from fsmount.host import clock
from fsmount.host.callers import Identifier
from fsmount.protocol import VERSION, Greeting
from fsmount.routing import Router
from fsmount.vfs.cache import KernelCache
from fsmount.vfs.fuse.announcing import Announcer
from fsmount.vfs.fuse.notifications import Notifications
from fsmount.vfs.fuse.session import FuseSession, Operations
from fsmount.vfs.fuse.tables import Handles, Inodes
from fsmount.vfs.observers.registration import observers_for
from fsmount.vfs.observers.usage import UseRecorder
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.symlinks import Symlinks
from fsmount.vfs.synthetic.controls import ControlEntries, Records
from fsmount.vfs.synthetic.tree import Tree
from fsmount.vfs.synthetic.versions import OpenVersions

_TICK_SECONDS = 1.0
_SAVE_SECONDS = 60.0


class Assembly:
    def __init__(
        self,
        store: Store,
        config: ConfigWatch,
        mountpoint: str,
        allow_other: bool,
        journal: Journal,
        link: KeeperLink,
    ) -> None:
        inodes, self._handles, self._link = Inodes(journal), Handles(journal, link.keep_file), link
        self.stopping, self.background, self.identifier = trio.Event(), Background(), Identifier(store.home)
        backlog, resources, scratchpads = Backlog(), Resources(store), Scratchpads(store)
        self.history = history = History(store.state / "history.db", resources.ciphers, backlog)
        indexes = store.state / "index"
        self._usage = usage = UsageLog(store, resources.ciphers, clock.now().latest)
        inbox = Inbox(store, resources.ciphers, backlog)
        records = Records(OpenVersions(history), inbox, scratchpads)
        announcer = Announcer(store.home, mountpoint, journal)
        notifications = Notifications(announcer)
        self._slots = slots = SlotRegistry(
            config.current,
            resources,
            KernelCache(notifications),
            backlog,
            partial(
                observers_for,
                history=history,
                held_locks=self.identifier.locked_by,
                indexes=indexes,
                usage=usage,
                journal=journal,
            ),
            partial(ControlEntries, records),
            hears_closes=journal.get("hears closes", True),
        )
        self._runs = runs = Runs(store, scratchpads, history, config, self.identifier, self.background.spawn)
        runs.when_ended = lambda run: slots.refresh_soon(run.mission)
        tree = Tree(slots, scratchpads, inbox, runs)
        symlinks = Symlinks(mountpoint, store.home, partial(links_folder, store))
        operations = Operations(
            tree, inodes, self._handles, journal, self.identifier, symlinks, announcer, store.home
        )
        self.session = session = FuseSession(operations, backlog)
        places = (store.home, mountpoint)
        sweeper = Sweeper(scratchpads, Caches(store), places, lambda: runs.live, session.has_open, tree.drop)
        retention = Retention(sweeper, slots, runs, history, inbox)

        async def tend_backends() -> None:
            for slot in slots.readable:
                slot.backend.tick()
                for observer in slot.observers:
                    observer.tick()
            resources.close_cached()

        ticks = (tend_backends, config.tick, session.revalidate_open_files, retention.clear_staging)
        sweeps = Timer(lambda: config.current.defaults.sweep_every, retention.sweep)
        self._tasks = [
            Timer(lambda: _TICK_SECONDS, *ticks).run,
            Timer(lambda: _SAVE_SECONDS, self.save_usage).run,
            sweeps.run,
            history.keep_committing,
            resources.watcher.keep_delivering,
            notifications.keep_announcing,
        ]

        async def keep_config(_: object) -> None:
            journal.set("config", config.loaded.texts)

        journal.set("config", config.loaded.texts)
        config.listeners += [keep_config, tree.reconfigure, sweeps.reconsider]

        about = Greeting(os.getpid(), store.home, mountpoint, config.files.root, allow_other, VERSION)
        self.router = router = Router[int]()
        MountRequests(
            router, about, config, slots, runs, session, retention, scratchpads, self.stopping, link
        )
        StatusRequests(router, about, store, config, tree, runs, session, records, journal.get("crash"))
        ProjectRequests(router, store, config, runs)
        RunRequests(router, store, config, slots, runs, scratchpads)
        HistoryRequests(router, history, runs)
        RedactionRequests(router, config, slots, history, inbox, indexes, session)
        LearningRequests(router, inbox, runs)
        TidyRequests(router, config, slots, runs, inbox, usage)

    def is_owner(self, pid: int, uid: int) -> bool:
        """The command that has started a run stays the owner's, also when it comes back after a restart."""
        return self._runs.acting_as(pid) is not None or self.identifier.identify(pid, uid).is_owner

    async def prepare(self, nursery: trio.Nursery) -> None:
        """Before any request is served."""
        self.background.nursery = nursery
        self._runs.adopt_survivors()
        await self._slots.prepare()

    def start(self) -> None:
        self.background.spawn(self._link.attend, self.stopping, self._handles.keep_anew)
        for task in self._tasks:
            self.background.spawn(task)

    async def save_usage(self) -> None:
        for slot in self._slots.memories:
            slot.observer(UseRecorder).tick()
        self._usage.save(clock.now().earliest)
