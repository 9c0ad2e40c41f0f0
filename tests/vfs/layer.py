"""The slot layer on a plain folder, with no mount and no kernel."""

import contextlib
import os
from functools import partial
from types import SimpleNamespace

import trio

from backends.anchor import closing
from backends.journal import Journal, new_journal
from backends.kinds import SOURCES
from backends.locks import Backlog
from backends.resources import Resources
from backends.store import Store
from fsmount.history import queries, reverting
from fsmount.history.database import History
from fsmount.history.feature import observers_of
from fsmount.notes.forget import correct
from fsmount.notes.remember import remember
from fsmount.recall.indexer import Indexes
from fsmount.vfs.cache import KernelCache
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.observers.registration import Observers
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots import entries, files
from policy.addresses import Address, SlotPath
from policy.callers import OWNER, Author, Caller, Run
from policy.config.build import build_config
from tests.support.site import CONFIG

RULES = 'policy { warn_at = 10 }\npolicy "scratchpads/default" { scratch_quota = "16KiB" }'


class RecordingKernel:
    def __init__(self):
        self.told = []

    def invalidate_attributes(self, number):
        self.told.append("attributes")
        return True

    def keep_open(self, node):
        pass

    def announce(self, folder, name, event):
        self.told.append(event)

    def store(self, number, content):
        self.told.append(content)
        return True

    async def invalidate_pages(self, number):
        self.told.append("pages")

    async def invalidate_entry(self, parent, *names, abandon):
        self.told += names


def _operation(prefix):
    return Caller(1, Author("owner", None, prefix + os.urandom(3).hex()))


class _Core(dict):
    """As much of the daemon as `undo` and `restore` use."""

    def __init__(self, layer):
        super().__init__({History: layer.history})
        self.slots, self.config = layer.slots, SimpleNamespace(refresh=trio.lowlevel.checkpoint)


class Layer:
    owner = Caller(1, OWNER)

    def __init__(self, home):
        store, backlog = Store(str(home)), Backlog()
        self.resources = resources = Resources(store)
        self.kernel, self.locked = RecordingKernel(), set()
        self.history = History(store.state / "reverting.db", resources.ciphers, backlog)
        with closing(new_journal()) as fd:
            journal = Journal(fd)
        observers, indexes = Observers(lambda run: self.locked, journal), Indexes(resources)
        observers.of_features += [
            partial(observers_of, self.history),
            lambda root: [indexes.add(root.slot)] if root.slot.traits.recall else [],
        ]
        self.slots = SlotRegistry(
            build_config({"main.hcl": CONFIG + RULES}, None, SOURCES),
            resources,
            KernelCache(self.kernel),
            backlog,
            observers,
            lambda slots: None,
        )
        self.slots.open()
        trio.run(self.slots.prepare)
        self.notes, self.folder = self.slots.root_of(Address("shared/notes")), home / "memories/shared/notes"
        (home / "scratchpads/default/r").mkdir(parents=True, exist_ok=True)
        self.scratchpad = self.slots.new_scratchpad(Run("default", "r"))

    @contextlib.asynccontextmanager
    async def opened(self, caller, name, flags, root=None):
        root = root or self.notes
        try:
            handle = await files.open_file(caller, (await entries.existing(root, name))[0], flags)
        except FileNotFoundError:
            handle, _ = await files.create_file(caller, root, name, 0o644, flags)
        handle.node.lookups = 1
        try:
            yield handle
        finally:
            await handle.close()

    async def write(self, caller, name, data, flags=os.O_TRUNC, root=None):
        async with self.opened(caller, name, os.O_WRONLY | flags, root) as handle:
            await handle.write(0, data)

    async def read(self, caller, name, flags=os.O_RDONLY):
        async with self.opened(caller, name, flags) as handle:
            return await handle.read(0, 100)

    async def versions(self):
        def read(db):
            versions = queries.search(db, None)
            return [(v.author.run, v.action, queries.content_of_version(db, v.id)) for v in versions]

        return await self.history.run(read)

    async def remember(self, caller, text, replaces=None):
        if replaces is None:
            return await remember(self.notes, caller, text.encode(), Receipt())
        return await correct(self.notes, [], caller, replaces, text and text.encode(), Receipt())

    async def undo(self, run):
        undoer, author = _operation("undo-"), Author("agent", "default", run)
        return await reverting.undo(_Core(self), undoer, author, None, dry_run=False)

    async def restore(self, path):
        place = SlotPath(self.notes.slot.spec.address, path)
        return await reverting.restore(_Core(self), _operation("restore-"), place, None, dry_run=False)

    def close(self):
        self.history.close()
        self.resources.watcher.close()
