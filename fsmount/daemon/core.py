"""The daemon's core: the store, the config and the filesystem. Features add to it in their `register`."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import trio

from backends.background import Task, Timer, logging_errors
from backends.journal import Journal
from backends.locks import Backlog
from backends.resources import Resources
from backends.store import Store
from fsmount.cli.requests import Daemon
from fsmount.daemon import heap
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.daemon.handover import KeeperLink
from fsmount.fuse.notifications import Notifications
from fsmount.fuse.session import FuseSession, NoSession, Operations
from fsmount.fuse.tables import Handles, Inodes
from fsmount.host.callers import Identifier
from fsmount.vfs.cache import KernelCache
from fsmount.vfs.idempotency import IdempotencyLog
from fsmount.vfs.observers.registration import Observers
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.symlinks import Symlinks
from fsmount.vfs.synthetic.controls import ControlEntries
from fsmount.vfs.synthetic.tree import Tree
from policy.addresses import resolve_slot
from policy.errors import SlotfsError
from policy.names import LINKS_FOLDER, is_within

_T = TypeVar("_T")
_TICK_SECONDS = 1.0


class Core:
    def __init__(self, store: Store, config: ConfigWatch, journal: Journal, link: KeeperLink) -> None:
        self.mountpoint = mountpoint = link.mountpoint
        """None if it serves no tree."""
        self.store, self.config = store, config
        self.journal, self.link, self.stopping = journal, link, trio.Event()
        self.about = Daemon(os.getpid(), store.home, mountpoint, config.files.root, link.allow_other)
        self.backlog, self.resources, self.identifier = Backlog(), Resources(store), Identifier(store.home)
        self.receipts, self.progress = IdempotencyLog(journal), dict[str | None, Callable[[], str]]()
        self._services: dict[type, Any] = {}

        inodes, handles = Inodes(journal), Handles(journal, link.keep_file)
        notifications = Notifications(store.home, mountpoint or "", journal, handles.keep)
        self.observers = Observers(self.identifier.locked_by, journal)
        self.slots = SlotRegistry(
            config.current,
            self.resources,
            KernelCache(notifications),
            self.backlog,
            self.observers,
            ControlEntries,
            hears_closes=journal.get("hears closes", True),
        )
        self.tree = Tree(self.slots)
        symlinks = Symlinks(
            mountpoint or store.home, store.home, lambda run: f"{store.home}/{LINKS_FOLDER}/{run}"
        )
        operations = Operations(
            self.tree, inodes, handles, journal, self.identifier, symlinks, notifications, store.home
        )
        self.session = (FuseSession if mountpoint else NoSession)(operations, self.backlog)

        self.preparations: list[Task] = []
        """Done before any request is served."""
        self.ticks: list[Task] = [self.slots.tick, config.tick, self.session.revalidate_open_files]
        """Done every second."""
        self.background_jobs: list[Task] = [
            partial(link.attend, self.stopping, handles.keep_anew),
            heap.keep_trimming,
            self.resources.watcher.keep_delivering,
        ]
        """They run as long as the daemon."""
        self.flushes: list[Task] = []
        """Done after the last request, also before a successor takes over."""
        self.mission_at: Callable[[Any, str, bool], Awaitable[str]]
        """The mission of a call's folder, which gets one if the call keeps something. Projects provide it."""
        self.attribute: Callable[[Any], Awaitable[None]]
        """Makes a call that of the conversation that has made it. Conversations provide it."""
        self.closing = contextlib.ExitStack()
        self.retries: list[Callable[[Mapping[str, str]], None]] = []
        """Called when the owner mounts again, with the owner's variables."""

        async def keep_config(_: object) -> None:
            journal.set("config", config.loaded.texts)

        journal.set("config", config.loaded.texts)
        config.listeners += [keep_config, self.tree.reconfigure]

    def provide(self, service: _T) -> _T:
        """Make a feature's service known to those after it, as `core[Type]`."""
        self._services[type(service)] = service
        return service

    def __getitem__(self, kind: type[_T]) -> _T:
        service: _T = self._services[kind]
        return service

    async def prepare(self) -> None:
        """Once the features have registered, and before any request is served."""
        self.slots.open()
        for task in (*self.preparations, self.slots.prepare, self.slots.recover_edits):
            await task()

    def start(self, nursery: trio.Nursery) -> None:
        for job in (Timer(lambda: _TICK_SECONDS, *self.ticks).run, *self.background_jobs):
            nursery.start_soon(logging_errors, job)

    def memory(self, given: str) -> SlotRoot:
        return self.slots.root_of(resolve_slot(given, self.slots.config.memories, None, "memory"))

    def require_tree(self) -> str:
        """Returns the mount point."""
        if self.mountpoint is None:
            raise SlotfsError(
                "This needs the tree, and slotfs is serving without FUSE. Start the program yourself, with"
                " `slotfs setup` or `slotfs mcp`; or where there is a /dev/fuse, unmount and mount."
            )
        return self.mountpoint

    def is_in_mount(self, folder: str) -> bool:
        """The daemon does not look there: it would wait for itself."""
        return self.mountpoint is not None and is_within(folder, self.mountpoint)
