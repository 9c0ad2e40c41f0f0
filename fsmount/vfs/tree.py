"""The mounted tree: which slots there are, and the folders that lead to them."""

import errno
import logging
import stat
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import trio

from backends.history.database import History
from backends.inbox import Inbox
from backends.scratchpads import Scratchpads
from backends.sources import Sources
from fsmount.vfs import kernel
from fsmount.vfs.generated.base import Folder, Link, MappedFolder, Text
from fsmount.vfs.generated.briefs import brief_of
from fsmount.vfs.generated.controls import ControlFolder, WarningsPage
from fsmount.vfs.nodes import Node
from fsmount.vfs.remotes import Remotes
from fsmount.vfs.slots.memory import MemorySlot
from fsmount.vfs.slots.scratch import ScratchSlot
from fsmount.vfs.slots.slot import Slot, Specials
from policy import pages
from policy.access import decide_context, decide_scratchpad_change
from policy.briefing import SCRATCH_BRIEF, Brief
from policy.callers import Caller, Run
from policy.config.model import Config
from policy.context import render_context
from policy.errors import Refusal, SlotfsError
from policy.expiry import Record
from policy.names import CONTROL_FOLDER, WARNINGS_FILE, name_fault
from policy.oversize import Oversize
from policy.refusals import RefusalLog
from policy.slots import PostgresSource, SlotSpec

log = logging.getLogger(__name__)

_Entries = dict[str, Callable[[], Node]]


class RunBook(Protocol):
    def start_scratchpad(self, run: Run) -> None:
        """Raises SlotfsError if the id cannot be used."""

    def is_live(self, run: Run) -> bool: ...


class Tree:
    def __init__(
        self,
        sources: Sources,
        scratchpads: Scratchpads,
        history: History,
        inbox: Inbox,
        remotes: Remotes,
        config: Config,
        runs: RunBook,
    ) -> None:
        self.scratchpads = scratchpads
        self.runs = runs
        self.remotes = remotes
        self.refusals = RefusalLog()
        """Of changes above the slots."""
        self._sources = sources
        self._history = history
        self._inbox = inbox
        # A slot that leaves the config stays here, so that a sandbox's bind works again if it comes back.
        self._memories: dict[str, MemorySlot] = {}
        self._scratch_specials: Specials = {CONTROL_FOLDER: self._control_folder}
        top: _Entries = {
            "README.md": lambda: Text(self._guide),
            "context": lambda: MappedFolder(self._context_files),
            "scratchpads": lambda: MappedFolder(self._scratch_folders),
            "history": lambda: MappedFolder(lambda: self._memory_folders(self._history_link)),
            **self._memory_folders(lambda address: self._memories[address].root),
        }
        self.root = MappedFolder(lambda: top)
        self._adopt(config)

    @property
    def memories(self) -> list[MemorySlot]:
        return [self._memories[address] for address in self.config.memories]

    def memory(self, address: str) -> MemorySlot:
        return self._memories[address]

    def known(self, path: str) -> Node | None:
        node: Node | None = self.root
        for name in path.split("/"):
            node = node and node.children.get(name)
        return node

    def known_scratchpad(self, run: Run) -> ScratchSlot | None:
        """A scratchpad has a slot only while the kernel knows its folder."""
        root = self.known(run.scratch_address)
        return root.slot if root and isinstance(root.slot, ScratchSlot) else None

    def new_scratchpad(self, run: Run) -> ScratchSlot:
        spec = self.config.scratchpad(run)
        return ScratchSlot(spec, self._sources.backend(spec), self._scratch_specials)

    def retire_scratchpad(self, run: Run) -> None:
        if slot := self.known_scratchpad(run):
            slot.source = None
            slot.root.dispose()

    async def forget(self, path: str) -> None:
        """Make the kernel look `path` up again. Not for handlers."""
        folder, _, name = path.rpartition("/")
        if parent := self.known(folder):
            await kernel.forget_name(parent, name)

    async def reconfigure(self, config: Config) -> None:
        before, slots = self._configured_paths(), dict(self._memories)
        sources = {address: spec.source for address, spec in config.memories.items()}
        outdated = [a for a, slot in self.remotes.slots.items() if sources.get(a) != slot.spec.source]
        for address in outdated:
            await self.remotes.drop(address)
        self._adopt(config)
        self.remotes.join()
        replaced = {address for address, slot in slots.items() if self._memories[address] is not slot}
        for path in (before - self._configured_paths()) | replaced:
            await self.forget(path)

    def _configured_paths(self) -> set[str]:
        folders = (f"scratchpads/{name}" for name in self._scratch_folders())
        return {*self.config.memories, *(f"history/{address}" for address in self.config.memories), *folders}

    def _adopt(self, config: Config) -> None:
        self.config = config
        for address, slot in self._memories.items():
            if address not in config.memories:
                slot.source = None
        for spec in config.memories.values():
            self._adopt_memory(spec)
        folders = self.known("scratchpads")
        for mission, folder in folders.children.items() if folders else ():
            for name, root in folder.children.items():
                assert root.slot is not None
                root.slot.source = None
                if config.has_scratchpads(mission):
                    root.slot.spec = config.scratchpad(Run(mission, name))
                    root.slot.source = self._sources.backend(root.slot.spec)

    def _adopt_memory(self, spec: SlotSpec) -> None:
        specials: Specials = {CONTROL_FOLDER: self._control_folder, WARNINGS_FILE: WarningsPage}
        old = self._memories.get(spec.address)
        slot: MemorySlot
        if isinstance(spec.source, PostgresSource):
            slot = self.remotes.slot_for(spec, specials)
        else:
            self._prepare(spec)
            self.remotes.unseal(spec.address)
            backend = self._sources.backend(spec)
            slot = old if type(old) is MemorySlot else MemorySlot(spec, backend, specials, self._history)
            slot.spec, slot.source = spec, backend
        if old is not None and old is not slot:
            old.source = None
            old.root.dispose()
        self._memories[spec.address] = slot
        slot.sizes.reset()

    def _prepare(self, spec: SlotSpec) -> None:
        try:
            self._sources.prepare(spec)
        except OSError as error:
            log.error("cannot make the folder of %r: %s", spec.address, error.strerror)

    def remake_folders(self) -> None:
        """Only when the owner asks: a folder that is missing may be on a disk that is about to come back."""
        for spec in self.config.memories.values():
            if not isinstance(spec.source, PostgresSource):
                self._prepare(spec)

    def _control_folder(self, slot: Slot) -> Node:
        return ControlFolder(slot, self._history, self._inbox, self._record_of)

    def _record_of(self, address: str) -> Record | None:
        return self.scratchpads.record(Run(*address.split("/")[1:]))

    def _memory_folders(self, entry: Callable[[str], Node]) -> _Entries:
        def entries(top: str) -> _Entries:
            return {
                address.partition("/")[2]: partial(entry, address)
                for address in self.config.memories
                if address.startswith(top + "/")
            }

        return {top: partial(MappedFolder, partial(entries, top)) for top in ("missions", "shared")}

    def _history_link(self, address: str) -> Node:
        return Link(f"../../{address}/{CONTROL_FOLDER}/history")

    def _scratch_folders(self) -> _Entries:
        missions = filter(self.config.has_scratchpads, self.config.missions)
        return {mission: partial(ScratchFolder, self, mission) for mission in missions}

    def _context_files(self) -> _Entries:
        return {
            f"{mission}.md": partial(Text, partial(self._context, mission))
            for mission in self.config.missions
        }

    async def briefs(self, mission: str, reader: Caller | None) -> list[Brief]:
        plan = self.config.mission(mission)
        briefs = [SCRATCH_BRIEF] if plan.has_scratchpad else []

        async def gather(address: str) -> None:
            briefs.append(await brief_of(self._memories[address], reader, wait=reader is not None))

        async with trio.open_nursery() as nursery:  # At once, so that waits for servers do not add up.
            for address in plan.memories:
                nursery.start_soon(gather, address)
        return briefs

    async def _context(self, mission: str, reader: Caller | None) -> bytes:
        if mission not in self.config.missions:
            raise FileNotFoundError(errno.ENOENT, mission)
        if reader is not None:
            decide_context(reader, mission)
        return render_context(mission, await self.briefs(mission, reader)).text.encode()

    async def warnings(self, addresses: Sequence[str] | None = None) -> list[Oversize]:
        slots = [slot for slot in self.memories if addresses is None or slot.spec.address in addresses]
        return [warning for slot in slots if slot.source for warning in await slot.warnings()]

    async def _guide(self, reader: Caller | None) -> bytes:
        pending = await self._inbox.pending()
        notices = [notice for slot in self.memories for notice in await slot.notices()]
        return pages.guide(self.config, notices, pending, self.refusals.latest).encode()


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
            self._tree.config.has_scratchpads(self._mission)
            and not name_fault(name)
            and self._tree.scratchpads.exists(Run(self._mission, name))
        )

    def make(self, name: str) -> Node:
        return self._tree.new_scratchpad(Run(self._mission, name)).root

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
