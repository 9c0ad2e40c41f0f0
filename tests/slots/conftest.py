"""The slot layer on a plain folder, with no mount and no kernel."""

import contextlib
import inspect
import os

import pytest
import trio

from backends.anchor import closing
from backends.history import queries
from backends.history.database import History
from backends.journal import Journal, new_journal
from backends.kinds import SOURCES
from backends.locks import Backlog
from backends.resources import Resources
from backends.store import Store
from backends.usage import UsageLog
from fsmount.vfs.cache import KernelCache
from fsmount.vfs.observers.indexer import Indexes
from fsmount.vfs.observers.registration import Observers
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots import entries, files
from policy.addresses import Address
from policy.callers import OWNER, Caller, Run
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


class Layer:
    owner = Caller(1, OWNER)

    def __init__(self, home):
        store, backlog = Store(str(home)), Backlog()
        self.resources = resources = Resources(store)
        self.kernel, self.locked = RecordingKernel(), set()
        self.history = History(store.state / "history.db", resources.ciphers, backlog)
        with closing(new_journal()) as fd:
            journal = Journal(fd)
        usage = UsageLog(store, resources.ciphers, lambda: 0)
        self.slots = SlotRegistry(
            build_config({"main.hcl": CONFIG + RULES}, None, SOURCES),
            resources,
            KernelCache(self.kernel),
            backlog,
            Observers(self.history, lambda run: self.locked, Indexes(resources), usage, journal),
            lambda slots: None,
        )
        trio.run(self.slots.prepare)
        self.notes, self.folder = self.slots.root_of(Address("shared/notes")), home / "memories/shared/notes"
        (home / "scratchpads/default/r").mkdir(parents=True)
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


@pytest.fixture
def layer(tmp_path):
    made = Layer(tmp_path)
    yield made
    made.history.close()
    made.resources.watcher.close()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    trio.run(test, *(pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters))
    return True
