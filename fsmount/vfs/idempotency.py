"""Making a caller's edits once, though the daemon may die in the middle and be asked again."""

import contextlib
import random
import zlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import trio

from backends.interface import Attached
from backends.journal import Journal
from fsmount.vfs.slots import service
from fsmount.vfs.slots.file_nodes import SlotRoot
from policy.callers import Caller
from policy.edits import Append, Edit, Outdated
from policy.units import MIB

_T = TypeVar("_T")
_ATTEMPTS, _MOST_RECEIPTS = 20, 512
_APPENDED_SINCE = 4 * MIB


class Receipt:
    """Before a request changes anything, it notes how to tell later whether it has."""

    def __init__(self, save: Callable[[], None] = lambda: None, note: Any = None) -> None:
        self._save = save
        self.note = note
        """Not None at the start of a request: an earlier daemon had begun it."""

    def begin(self, note: object) -> None:
        self.note = note
        self._save()

    async def edit(
        self,
        root: SlotRoot,
        caller: Caller,
        plan: Callable[[], Awaitable[tuple[Sequence[Edit] | Append, _T]]],
        attached: Attached = (),
    ) -> _T:
        """Apply what `plan` gives, and return its result. It is asked again if others come between."""
        if self.note is not None and await _has_landed(root, caller, *self.note[0]):
            result: _T = self.note[1]
            return result
        for attempts_left in reversed(range(_ATTEMPTS)):
            edits, result = await plan()
            if not edits:
                break
            self.begin((await _evidence(root, edits), result))
            try:
                await service.apply(root, caller, edits, attached=attached)
                break
            except Outdated:
                if not attempts_left:
                    raise
                await trio.sleep(random.random() / 20)
        return result


async def _evidence(root: SlotRoot, edits: Sequence[Edit] | Append) -> tuple[str, int, bytes | int, bool]:
    """For an append, where it will be and what it says. Edits are all or none, so the first tells: by the
    length and checksum of its longer text, and whether that is the new one."""
    if isinstance(edits, Append):
        st = await service.lstat(root.slot, edits.path)
        return edits.path, st.st_size if st else 0, edits.data, True
    path, old, new, _ = edits[0]
    before, after = ((state and state.data) or b"" for state in (old, new))
    is_new = old is None or (new is not None and len(after) >= len(before))
    return path, len(text := after if is_new else before), zlib.crc32(text), is_new


async def _has_landed(
    root: SlotRoot, caller: Caller, path: str, size: int, sign: bytes | int, is_new: bool
) -> bool:
    with contextlib.suppress(FileNotFoundError):
        if isinstance(sign, int):
            return (zlib.crc32((await root.slot.backend.peek(path, 0, size))[1]) == sign) == is_new
        added = (await root.slot.backend.peek(path, size, len(sign) + _APPENDED_SINCE))[1].removeprefix(b"\n")
        if added and len(added) < len(sign) and sign.startswith(added):  # The kill came in the middle.
            await service.apply(root, caller, Append(path, sign[len(added) :], starts_line=False))
            return True
        return sign.removeprefix(b"\n") in added
    return not is_new


class IdempotencyLog:
    """The receipts of the latest requests. A control file keeps its own with its handle."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._kept = journal, journal.take("receipt")

    def of(self, request_id: str) -> Receipt:
        def save() -> None:
            old = self._kept.pop(request_id, (0, None))[0]
            self._kept[request_id] = (
                self._journal.put(("receipt", request_id, receipt.note), old),
                receipt.note,
            )
            if len(self._kept) > _MOST_RECEIPTS:
                self._journal.drop(self._kept.pop(next(iter(self._kept)))[0])

        receipt = Receipt(save, self._kept.get(request_id, (0, None))[1])
        return receipt
