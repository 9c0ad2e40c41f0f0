"""Putting a daemon's parts together. Each is given what it needs here, and looks nothing up later."""

import os
from functools import partial

import trio

from backends.background import Task, Timer, logging_errors
from backends.journal import Journal
from backends.locks import Backlog
from backends.resources import Resources
from backends.store import Store
from fsmount import PROTOCOL
from fsmount.conversations import upkeep
from fsmount.conversations.live import Conversations
from fsmount.daemon import heap
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.daemon.handover import KeeperLink
from fsmount.daemon.retention import Retention
from fsmount.daemon.services import Services
from fsmount.fuse.notifications import Notifications
from fsmount.fuse.session import FuseSession, NoSession, Operations
from fsmount.fuse.tables import Handles, Inodes
from fsmount.history import scrubbing
from fsmount.history.activity_page import ActivityPage
from fsmount.history.database import History
from fsmount.history.version_files import OpenVersions
from fsmount.host import clock
from fsmount.host.callers import Identifier
from fsmount.learning.inbox import Inbox
from fsmount.learning.usage import UsageLog
from fsmount.protocol import Greeting
from fsmount.recall.indexer import Indexes
from fsmount.runs.caches import Caches
from fsmount.runs.live import Runs, links_folder
from fsmount.runs.scratchpads import Scratchpads
from fsmount.runs.sweep import Sweeper
from fsmount.sharing.team import Team
from fsmount.vfs.cache import KernelCache
from fsmount.vfs.idempotency import IdempotencyLog
from fsmount.vfs.observers.registration import Observers
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.symlinks import Symlinks
from fsmount.vfs.synthetic.controls import ControlEntries
from fsmount.vfs.synthetic.rpc import SlotServices
from fsmount.vfs.synthetic.tree import Tree
from policy.names import behind_socket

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
        os.environ.update(journal.get("variables", {}))  # Those that commands gave an earlier daemon.
        inodes, handles = Inodes(journal), Handles(journal, link.keep_file)
        identifier = Identifier(store.home)
        self.identify = identifier.identify
        backlog, resources, scratchpads = Backlog(), Resources(store), Scratchpads(store)
        resources.describe_run = scratchpads.records.outline
        history = History(store.state / "history.db", resources.ciphers, backlog)
        scrubbing.register(history, resources.redactors)
        resources.redactors.append(partial(upkeep.redact, store))  # Before the indexes, which read the pages.
        usage = UsageLog(store, resources.ciphers, lambda: clock.now().latest)
        inbox, versions = Inbox(resources, backlog), OpenVersions(history)
        notifications = Notifications(store.home, mountpoint, journal, handles.keep)
        slots = SlotRegistry(
            config.current,
            resources,
            KernelCache(notifications),
            backlog,
            Observers(history, identifier.locked_by, Indexes(resources), usage, journal),
            lambda slots: ControlEntries(SlotServices(slots, versions, inbox, scratchpads)),
            hears_closes=journal.get("hears closes", True),
        )
        runs = Runs(scratchpads, history, config, identifier)
        runs.when_ended.append(lambda run: slots.refresh_soon(run.mission))
        team = Team(slots, history, inbox, resources)
        runs.when_ended.append(team.run_ended)
        tree = Tree(slots, scratchpads, inbox, runs, partial(ActivityPage, store, history, slots, inbox))
        symlinks = Symlinks(mountpoint, store.home, partial(links_folder, store))
        operations = Operations(
            tree, inodes, handles, journal, identifier, symlinks, notifications, store.home
        )
        session = (NoSession if behind_socket(mountpoint) else FuseSession)(operations, backlog)
        places = (store.home, mountpoint)
        sweeper = Sweeper(scratchpads, Caches(store), places, lambda: runs.live, session.has_open, tree.drop)
        retention, stopping = Retention(store, sweeper, slots, runs, history, inbox, team), trio.Event()
        self.services = Services(
            Greeting(os.getpid(), store.home, mountpoint, config.files.root, allow_other, PROTOCOL),
            store,
            config,
            slots,
            SlotServices(slots, versions, inbox, scratchpads),
            tree,
            session,
            runs,
            scratchpads,
            history,
            usage,
            retention,
            team,
            resources.redactors,
            IdempotencyLog(journal),
            journal,
            link,
            stopping,
            journal.get("crash"),
            Conversations(store, mountpoint, runs, tree),
        )

        sweeps = Timer(lambda: config.current.defaults.sweep_every, retention.sweep)
        self._tasks: list[Task] = [
            partial(link.attend, stopping, handles.keep_anew),
            Timer(
                lambda: _TICK_SECONDS, slots.tick, config.tick, team.tick, session.revalidate_open_files
            ).run,
            Timer(lambda: _SAVE_SECONDS, self.save_usage).run,
            sweeps.run,
            heap.keep_trimming,
            resources.watcher.keep_delivering,
        ]

        async def keep_config(_: object) -> None:
            journal.set("config", config.loaded.texts)

        journal.set("config", config.loaded.texts)
        config.listeners += [keep_config, tree.reconfigure, sweeps.reconsider]

    async def prepare(self) -> None:
        """Before any request is served."""
        self.services.runs.adopt_survivors()
        await self.services.slots.prepare()
        await self.services.slots.recover_edits()

    def start(self, nursery: trio.Nursery) -> None:
        for task in self._tasks:
            nursery.start_soon(logging_errors, task)

    async def save_usage(self) -> None:
        self.services.usage.save(clock.now().earliest)
