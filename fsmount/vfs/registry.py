"""Which slots are mounted, in step with the config."""

import logging
import os
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from backends.background import logging_errors
from backends.ciphers import Cipher
from backends.kinds import open_backend
from backends.locks import Backlog
from backends.resources import Resources
from backends.staging import unfinished
from backends.store import folder_of
from fsmount.vfs.cache import KernelCache
from fsmount.vfs.nodes import Node
from fsmount.vfs.observers.registration import Observers
from fsmount.vfs.slots import outside, service
from fsmount.vfs.slots.file_nodes import SlotRoot, TopEntries
from fsmount.vfs.slots.slot import Slot
from policy.addresses import Address
from policy.callers import Run
from policy.config.model import Config
from policy.notes.warnings import NoteWarning
from policy.redacting import Redaction
from policy.remote import RemoteError
from policy.slots import Rules, SlotSpec

log = logging.getLogger(__name__)


class Control(NamedTuple):
    make: Callable[[SlotRoot], Node]
    is_listed: bool = True
    """In a memory. Any other slot lists only `status`."""
    needs_history: bool = False


class SlotRegistry:
    def __init__(
        self,
        config: Config,
        resources: Resources,
        cache: KernelCache,
        backlog: Backlog,
        observers: Observers,
        top_entries: Callable[["SlotRegistry"], TopEntries],
        *,
        hears_closes: bool = True,
    ) -> None:
        self.config = config
        self.cache = cache
        self._resources = resources
        self._backlog = backlog
        self._observers = observers
        resources.redactors.append(self._drop_copies)
        self._top_entries = top_entries
        self._hears_closes = hears_closes
        # A memory that leaves the config stays here, so that a sandbox's bind works again if it comes back.
        self._memories: dict[Address, SlotRoot] = {}
        self.controls: dict[str, Control] = {}
        """What features add to each slot's `.slot/`."""
        self.unlisted_controls: Callable[[Slot | None, str], Node | None] = lambda slot, name: None

    def open(self) -> None:
        """Mount the config's slots. Their observers have been registered by now."""
        for spec in self.config.searchable.values():
            self._adopt(spec)

    @property
    def memories(self) -> list[Slot]:
        return self._attached(self.config.memories)

    @property
    def readable(self) -> list[Slot]:
        """The memories and the packets."""
        return self._attached(self.config.readable)

    @property
    def _searchable(self) -> list[Slot]:
        return self._attached(self.config.searchable)

    def _attached(self, addresses: Iterable[Address]) -> list[Slot]:
        """A slot has no backend for a moment while it moves into a database, or out of one."""
        return [slot for address in addresses if (slot := self._memories[address].slot).source]

    def root_of(self, address: Address) -> SlotRoot:
        """Of a slot in the config that is no scratchpad."""
        return self._memories[address]

    def present(self, addresses: Iterable[Address]) -> list[Address]:
        """Without the conversations of a mission that has had none."""
        home = self._resources.store.home
        return [a for a in addresses if not a.traits.imported or os.path.isdir(f"{home}/{folder_of(a)}")]

    def of_mission(self, name: str) -> list[Address]:
        """What its runs have beside a scratchpad. A shared memory named `conversations` keeps that name."""
        addresses = self.present(self.config.mission(name).readable)
        names = [address.slot_name for address in addresses]
        return [address for at, address in enumerate(addresses) if names.index(address.slot_name) == at]

    def new_scratchpad(self, run: Run) -> SlotRoot:
        """It is not kept here: a scratchpad has a slot only while the kernel knows its folder."""
        return self.mount(self.config.scratchpad(run))

    def open_unmounted(self, address: Address) -> SlotRoot:
        """The folder in the store of a memory that has left the config, or has moved elsewhere."""
        spec = SlotSpec(address, address.slot_name, address.kind, "", Rules(), frozenset())
        return self.mount(spec, is_observed=False)

    def mount(self, spec: SlotSpec, *, is_observed: bool = True) -> SlotRoot:
        backend = open_backend(spec, self._resources)
        slot = Slot(spec, backend, self._backlog, hears_closes=self._hears_closes)
        root = SlotRoot(slot, self.cache, self._top_entries(self))
        slot.observers = self._observers.of(root) if is_observed else []
        slot.feed = outside.Follower(root)
        backend.watch(slot.feed)
        return root

    async def prepare(self) -> None:
        """Make the memories' missing folders, and join the remote ones.

        Only at the start, on a new config, and when the owner asks: a folder that is missing may be on a
        disk that is about to come back.
        """
        for slot in self.memories:
            try:
                await slot.backend.prepare()
            except OSError as error:
                log.error("cannot make the folder of %r: %s", slot.spec.address, error.strerror)

    async def reconfigure(
        self, config: Config, scratchpads: Callable[[], dict[Run, SlotRoot]]
    ) -> list[Address]:
        """Returns the memories that have a new top folder. `scratchpads` gives those that have a slot."""
        for address, root in list(self._memories.items()):
            slot, spec = root.slot, config.searchable.get(address)
            if slot.traits.remote and slot.source and (spec is None or spec.source != slot.spec.source):
                await outside.leave(root)  # Its history stays encrypted until the address is a local one.
                slot.source = None
        before, self.config = dict(self._memories), config
        for address in before.keys() - config.searchable.keys():
            before[address].slot.attach(None)
        for spec in config.searchable.values():
            self._adopt(spec)
        for run, root in scratchpads().items():
            if not config.has_scratchpads(run.mission):
                root.slot.attach(None)
                continue
            root.slot.spec = config.scratchpad(run)
            if root.slot.source is None:
                root.slot.attach(open_backend(root.slot.spec, self._resources))
        await self.prepare()
        return [address for address, root in before.items() if self._memories[address] is not root]

    def _adopt(self, spec: SlotSpec) -> None:
        old = self._memories.get(spec.address)
        if old is not None and old.slot.source is not None and old.slot.spec.source == spec.source:
            old.slot.spec = spec
            old.slot.backend.configure(spec)
            return
        self._resources.ciphers[spec.address] = Cipher(spec.address)  # A backend may set its own.
        if old is not None and not old.slot.traits.remote and not spec.traits.remote:
            old.slot.spec = spec
            old.slot.attach(open_backend(spec, self._resources))
            return
        new = self.mount(spec)
        if old is not None:
            old.slot.attach(None)
            old.dispose()
        self._memories[spec.address] = new

    async def recover_edits(self) -> None:
        """Finish what an earlier daemon died in. Those of a memory that has left the config wait for it."""
        for intent in unfinished(self._resources.store):
            if intent.slot in self.config.searchable:
                await logging_errors(service.recover, self._memories[Address(intent.slot)], intent)

    async def tick(self) -> None:
        for slot in self._searchable:
            slot.backend.tick()
            slot.report_touched()
        self._resources.close_cached()

    async def _drop_copies(self, redaction: Redaction) -> None:
        for observer in (observer for slot in self._searchable for observer in slot.observers):
            if not redaction.dry_run:
                await observer.drop_copies()

    def wants_closes(self) -> bool:
        """Whether the kernel is to report closes. Once it has been told no, it never does again."""
        self._hears_closes &= any(slot.commits_at_close for slot in self.memories)
        return self._hears_closes

    async def unusable(self, addresses: Collection[Address] | None = None) -> dict[Address, str]:
        """The remote memories that cannot be used just now, each with cause and remedy.

        It asks no server. Only while a memory is first connecting does it wait, five seconds at most.
        """
        found = {}
        for slot in self.memories:
            if (addresses is None or slot.spec.address in addresses) and (replica := slot.backend.replica):
                try:
                    await replica.session()
                except RemoteError as error:
                    found[slot.spec.address] = error.for_owner()
        return found

    def refresh_soon(self, mission: str) -> None:
        for slot in self.memories:
            if mission in slot.spec.missions:
                slot.backend.refresh_soon()

    async def warnings(self, addresses: Collection[Address] | None = None) -> list[NoteWarning]:
        slots = [slot for slot in self.memories if addresses is None or slot.spec.address in addresses]
        # A slot may lose its backend while an earlier one is asked.
        return [warning for slot in slots if slot.source for warning in await slot.warnings()]
