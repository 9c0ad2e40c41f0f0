"""Noting which notes runs use. A request only adds its path to a set."""

from backends.usage import UsageLog
from fsmount.host import clock
from fsmount.protocol import O_SEARCHING
from fsmount.vfs.slots.changes import Moved, Opened, Quoted
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Observer
from policy.addresses import SlotPath
from policy.callers import Caller


class UseRecorder(Observer):
    def __init__(self, root: SlotRoot, log: UsageLog) -> None:
        self._top, self._log = SlotPath(root.slot.spec.address), log
        self._used: set[str] = set()
        self._moves: list[tuple[str, str]] = []
        root.slot.on(Opened, self._opened)
        root.slot.on(Quoted, self._quoted)
        root.slot.on(Moved, self._moved)

    def add(self, caller: Caller, path: str) -> None:
        if caller.reads_for:
            self._used.add(path)

    async def _opened(self, change: Opened) -> None:
        if not change.handle.flags & O_SEARCHING:
            self.add(change.handle.caller, change.handle.node.path)

    async def _quoted(self, change: Quoted) -> None:
        self.add(change.reader, change.path)

    async def _moved(self, change: Moved) -> None:
        self._moves += ((old, new) for move in change.moves for old, new, _ in move.each())

    def tick(self) -> None:
        if self._used or self._moves:
            top, log, now = self._top, self._log, clock.now().latest
            log.add((top / path, now) for path in self._used)
            log.add((top / new, log.last_use(top / old)) for old, new in self._moves)
            self._used, self._moves = set(), []
