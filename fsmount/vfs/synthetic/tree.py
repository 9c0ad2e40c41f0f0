"""The levels above the slots."""

import errno
import stat
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from fsmount.context.gathering import context_of
from fsmount.learning.inbox import Inbox
from fsmount.runs.scratchpads import Scratchpads
from fsmount.vfs.nodes import Node
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.synthetic import pages
from fsmount.vfs.synthetic.base import Folder, MappedFolder, Symlink, Text
from policy.access.decision import decide_scratchpad_change
from policy.access.refusals import RefusalLog
from policy.addresses import CONVERSATIONS, MISSIONS, PACKETS, SCRATCHPADS, SHARED, Address
from policy.callers import Caller, Run
from policy.config.model import Config
from policy.errors import Refusal, SlotfsError
from policy.names import CONTROL_FOLDER, name_fault

_Entries = dict[str, Callable[[], Node]]


class RunBook(Protocol):
    def start_scratchpad(self, run: Run) -> None:
        """Start the run that a new scratchpad is for. Raises SlotfsError if the id cannot be used."""

    def is_live(self, run: Run) -> bool: ...


class Tree:
    def __init__(
        self,
        slots: SlotRegistry,
        scratchpads: Scratchpads,
        inbox: Inbox,
        runs: RunBook,
        activity_of: Callable[[str], Node],
    ) -> None:
        self.slots = slots
        self.scratchpads = scratchpads
        self.runs = runs
        self.refusals = RefusalLog()
        """Of changes above the slots."""
        self._inbox = inbox
        top: _Entries = {
            "README.md": lambda: Text(self._guide),
            "context": partial(self._pages, lambda mission: Text(partial(context_of, slots, mission))),
            "activity": partial(self._pages, activity_of),
            SCRATCHPADS: lambda: MappedFolder(self._scratch_folders),
            "history": lambda: MappedFolder(lambda: self._memory_folders(_history_link)),
            **self._memory_folders(slots.root_of),
        }
        self.root = MappedFolder(lambda: top | self._optional_areas())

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
        memories = self.slots.config.memories
        folders = (f"{SCRATCHPADS}/{name}" for name in self._scratch_folders())
        slots = [*self.slots.config.searchable, *self._optional_areas()]
        return {*slots, *(f"history/{address}" for address in memories), *folders}

    def _memory_folders(self, entry: Callable[[Address], Node]) -> _Entries:
        def entries(area: str) -> _Entries:
            addresses = (address for address in self.slots.config.memories if address.area == area)
            return {address.names[0]: partial(entry, address) for address in addresses}

        return {area: partial(MappedFolder, partial(entries, area)) for area in (MISSIONS, SHARED)}

    def _optional_areas(self) -> _Entries:
        """Each is there only while it has a slot."""

        def entries(area: str) -> _Entries:
            addresses = self.slots.present(a for a in self.slots.config.searchable if a.area == area)
            return {address.names[0]: partial(self.slots.root_of, address) for address in addresses}

        areas = filter(entries, (PACKETS, CONVERSATIONS))
        return {area: partial(MappedFolder, partial(entries, area)) for area in areas}

    def _scratch_folders(self) -> _Entries:
        missions = filter(self.slots.config.has_scratchpads, self.slots.config.missions)
        return {mission: partial(ScratchFolder, self, mission) for mission in missions}

    def _pages(self, page_of: Callable[[str], Node]) -> Node:
        """A folder with one page for each mission."""
        return MappedFolder(lambda: {f"{m}.md": partial(page_of, m) for m in self.slots.config.missions})

    async def _guide(self, reader: Caller | None) -> bytes:
        pending = await self._inbox.pending()
        warnings = [line for slot in self.slots.readable for line in await slot.warning_lines()]
        return pages.guide(self.slots.config, warnings, pending, self.refusals.latest).encode()


def _history_link(address: Address) -> Node:
    return Symlink(f"../../{address}/{CONTROL_FOLDER}/history")


class ScratchFolder(Folder):
    """`scratchpads/<mission>/`, the one level above the slots that the owner may change."""

    mode = stat.S_IFDIR | 0o755

    def __init__(self, tree: Tree, mission: str) -> None:
        super().__init__()
        self._tree = tree
        self._mission = mission

    async def names(self) -> Sequence[str]:
        return self._tree.scratchpads.ids(self._mission)

    async def has(self, name: str) -> bool:
        return (
            self._tree.slots.config.has_scratchpads(self._mission)
            and not name_fault(name)
            and self._tree.scratchpads.exists(Run(self._mission, name))
        )

    def make(self, name: str) -> Node:
        return self._tree.slots.new_scratchpad(Run(self._mission, name))

    def start(self, caller: Caller, name: str) -> None:
        path, run = f"{self.path}/{name}", Run(self._mission, name)
        decide_scratchpad_change(caller, path)
        if fault := name_fault(name):
            raise Refusal(errno.EINVAL, path, f"This name {fault}", "Choose another")
        self._tree.retire_scratchpad(run)
        try:
            self._tree.runs.start_scratchpad(run)
        except SlotfsError as error:
            raise Refusal(errno.EEXIST, path, str(error).rstrip("."), "Or choose another name") from None

    def end(self, caller: Caller, name: str) -> None:
        path, run = f"{self.path}/{name}", Run(self._mission, name)
        decide_scratchpad_change(caller, path)
        if self._tree.runs.is_live(run):
            raise Refusal(errno.EBUSY, path, "This scratchpad's run is still going", "Let it end first")
        self._tree.scratchpads.remove_empty(run)
        self._tree.retire_scratchpad(run)
