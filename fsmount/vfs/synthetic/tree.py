"""The levels above the slots."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Protocol

from fsmount.vfs.nodes import Node
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.synthetic import pages
from fsmount.vfs.synthetic.base import MappedFolder, Text
from fsmount.vfs.synthetic.controls import ControlFolder
from policy.access.refusals import RefusalLog
from policy.addresses import CONVERSATIONS, MISSIONS, PACKETS, SCRATCHPADS, SHARED, Address
from policy.callers import Caller, Run
from policy.config.model import Config
from policy.errors import SlotfsError
from policy.names import CONTROL_FOLDER

Entries = dict[str, Callable[[], Node]]


class Pending(Protocol):
    """What waits for a person, such as a proposal. Its `str` says so."""

    @property
    def slot(self) -> Address: ...


async def _nothing_pending() -> Sequence[Pending]:
    return ()


class _Top(MappedFolder):
    """It has an unlisted `.slot/`, for requests that are about no one slot."""

    def __init__(self, entries: Callable[[], Entries], slots: SlotRegistry) -> None:
        super().__init__(lambda: entries() | {CONTROL_FOLDER: partial(ControlFolder, None, slots)})

    async def names(self) -> Sequence[str]:
        return [name for name in await super().names() if name != CONTROL_FOLDER]


class Tree:
    def __init__(self, slots: SlotRegistry) -> None:
        self.slots = slots
        self.refusals = RefusalLog()
        """Of changes above the slots."""
        self.top: Entries = {"README.md": lambda: Text(self._guide), **self.memory_folders(slots.root_of)}
        """Features add to it."""
        self.pending: Callable[[], Awaitable[Sequence[Pending]]] = _nothing_pending
        self.root = _Top(lambda: self.top | self._optional_areas(), slots)

    def root_of(self, address: Address) -> SlotRoot:
        """Of any slot, whether the kernel knows it or not."""
        if address in self.slots.config.searchable:
            return self.slots.root_of(address)
        if address.is_memory or not self.slots.config.has_scratchpads(address.names[0]):
            raise SlotfsError(f"There is no {address}. Check the path.")
        return self.known_scratchpad(run := Run(*address.names)) or self.slots.new_scratchpad(run)

    def known_scratchpad(self, run: Run) -> SlotRoot | None:
        root = self.root.descendant(run.scratch_address)
        return root if isinstance(root, SlotRoot) else None

    def _known_scratchpads(self) -> dict[Run, SlotRoot]:
        top = self.root.descendant(SCRATCHPADS)
        folders = top.children.items() if top else ()
        runs = (Run(mission, name) for mission, folder in folders for name in folder.children)
        return {run: root for run in runs if (root := self.known_scratchpad(run))}

    def retire_scratchpad(self, run: Run) -> None:
        if root := self.known_scratchpad(run):
            root.slot.attach(None)
            root.dispose()

    async def drop(self, run: Run) -> None:
        """Take a scratchpad that has been deleted in the store out of the tree. Not for handlers."""
        self.retire_scratchpad(run)
        await self.invalidate(run.scratch_address)

    async def invalidate(self, path: str) -> None:
        """Make the kernel look `path` up again. Not for handlers."""
        folder, _, name = path.rpartition("/")
        if parent := self.root.descendant(folder):
            await self.slots.cache.invalidate_entry(parent, name)

    async def reconfigure(self, config: Config) -> None:
        before = self._configured_paths()
        replaced = await self.slots.reconfigure(config, self._known_scratchpads)
        for path in (before - self._configured_paths()).union(replaced):
            await self.invalidate(path)

    def _configured_paths(self) -> set[str]:
        config = self.slots.config
        folders = (f"{SCRATCHPADS}/{name}" for name in config.missions if config.has_scratchpads(name))
        slots = [*self.slots.config.searchable, *self._optional_areas()]
        return {*slots, *(f"history/{address}" for address in config.memories), *folders}

    def memory_folders(self, entry: Callable[[Address], Node]) -> Entries:
        def entries(area: str) -> Entries:
            addresses = (address for address in self.slots.config.memories if address.area == area)
            return {address.names[0]: partial(entry, address) for address in addresses}

        return {area: partial(MappedFolder, partial(entries, area)) for area in (MISSIONS, SHARED)}

    def _optional_areas(self) -> Entries:
        """Each is there only while it has a slot."""

        def entries(area: str) -> Entries:
            addresses = self.slots.present(a for a in self.slots.config.searchable if a.area == area)
            return {address.names[0]: partial(self.slots.root_of, address) for address in addresses}

        areas = filter(entries, (PACKETS, CONVERSATIONS))
        return {area: partial(MappedFolder, partial(entries, area)) for area in areas}

    def pages(self, page_of: Callable[[str], Node]) -> Node:
        """A folder with one page for each mission."""
        return MappedFolder(lambda: {f"{m}.md": partial(page_of, m) for m in self.slots.config.missions})

    async def _guide(self, reader: Caller | None) -> bytes:
        pending = await self.pending()
        warnings = [line for slot in self.slots.readable for line in await slot.warning_lines()]
        return pages.guide(self.slots.config, warnings, pending, self.refusals.latest).encode()
