"""`remember`: the one implementation behind the file, the command and the tool."""

import contextlib
import errno
import os
import secrets
import time
from functools import partial
from typing import TYPE_CHECKING

import msgspec
import trio
from msgspec import Struct

from backends.postgres import records
from backends.postgres.outbox import Waiting
from fsmount.notes import corrections, facts
from fsmount.notes.bullets import bullets_in
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.slots import service
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import resolve
from fsmount.vfs.synthetic.intake import Intake
from policy import remote
from policy.access.decision import Act
from policy.addresses import Address
from policy.callers import Caller
from policy.edits import Append, Edit
from policy.errors import Refusal
from policy.names import MEMORY_FILE
from policy.notes import encoding
from policy.notes.screening import screened
from policy.notes.secrets import masked
from policy.notes.warnings import NoteWarning
from policy.notes.withholding import refuse_secret
from policy.remote import WAITING, RemoteError
from policy.text import decode, printable
from policy.units import KIB

if TYPE_CHECKING:
    from backends.postgres.replica import Replica

_COMPARED_BYTES = 64 * KIB
_ATTEMPTS = 5
ELSEWHERE = (
    "Bullets in other memories hold those words, and stay, since other projects may rely on them."
    " If one is wrong for every project, `forget` it with its slot (--slot NAME)."
)


class Remembered(Struct):
    slot: Address
    file_bytes: int
    warnings: list[NoteWarning]
    removed: str | None = None
    removed_from: str | None = None
    close: list[str] = []
    """Earlier bullets that the new one may be meant to replace."""
    is_waiting: bool = False
    undo_id: str | None = None
    elsewhere: list[str] = []
    """Bullets of other memories that a correction might have meant."""

    def to_json(self, done: str) -> dict[str, object]:
        optional = {
            "warning": " ".join(map(str, self.warnings)),
            "removed": self.removed,
            "removed_from": self.removed_from != MEMORY_FILE and self.removed_from,
            "close": self.close,
            "waiting": self.is_waiting and WAITING,
            "elsewhere": self.elsewhere,
            "advice": (self.elsewhere and ELSEWHERE)
            or (self.close and "If one of `close` is wrong now, `forget` it. Next time give `replaces`."),
            "run": self.undo_id,
        }
        always = {done: True, "slot": str(self.slot), "file_bytes": self.file_bytes}
        return always | {name: value for name, value in optional.items() if value}

    def to_text(self, done: str) -> str:
        lines = [f"{done.capitalize()}. {self.slot}/memory.md is {self.file_bytes} bytes."]
        lines += [WAITING] if self.is_waiting else []
        where = "" if self.removed_from == MEMORY_FILE else f" of {self.removed_from}"
        lines += [f"Taken out{where}:", f"> {self.removed}"] if self.removed else []
        lines += [f"To take this back: slotfs undo --run {self.undo_id}"] if self.undo_id else []
        lines += [ELSEWHERE, *(f"> {line}" for line in self.elsewhere)] if self.elsewhere else []
        if self.close:
            lines += ["These earlier bullets are close to it:", *(f"> {line}" for line in self.close)]
            lines.append(
                'If one is wrong now: slotfs forget "ITS WORDS".'
                ' Next time: remember TEXT --replaces "ITS WORDS".'
            )
        return "".join(f"{printable(line)}\n" for line in [*lines, *(f"Warning: {w}" for w in self.warnings)])


async def remember(root: SlotRoot, caller: Caller, text: bytes, receipt: Receipt) -> Remembered:
    close = await _close_bullets(root, text)
    is_waiting = await _remember(root, caller, text, receipt)
    return msgspec.structs.replace(await memory_report(root), close=close, is_waiting=is_waiting)


async def _remember(root: SlotRoot, caller: Caller, text: bytes, receipt: Receipt) -> bool:
    """Returns whether it waits for a connection."""

    async def plan() -> tuple[Append, None]:
        path = await memory_file(root, caller)
        facts.refuse_too_long(len(text))
        bullet = facts.bullet(text, time.time())
        await refuse_other_encoding(root.slot, path)
        return Append(path, bullet), None

    try:
        if replica := root.slot.backend.replica:
            return await _send_or_keep(root, replica, caller, (await plan())[0].data, receipt)
        await receipt.edit(root, caller, plan)
        return False
    except Refusal:
        raise
    except OSError as error:
        reason = f"The text was not remembered: {error.strerror}"
        raise Refusal(error.errno or errno.EIO, MEMORY_FILE, reason, "Mend that and write it again") from None


async def _send_or_keep(
    root: SlotRoot, replica: "Replica", caller: Caller, bullet: bytes, receipt: Receipt
) -> bool:
    refuse_secret(MEMORY_FILE, bullet, root.slot.spec.rules)  # Now, while there is someone to tell.
    if not isinstance(receipt.note, str):
        receipt.begin(secrets.token_hex(8))
    waiting = Waiting(receipt.note, caller.author, bullet)
    try:
        await _send(root, caller, waiting)
        return False
    except remote.Outage:
        await trio.to_thread.run_sync(replica.outbox.add, waiting)
        return True


async def _send(root: SlotRoot, caller: Caller, waiting: Waiting) -> None:
    """Append the bullet together with its receipt, unless the database has that."""

    def first_time(receipt: object) -> bool:
        if receipt:
            raise FileExistsError(errno.EEXIST, "It has landed")
        return True

    receipt = records.Update(records.RECEIPT, waiting.receipt, first_time)
    for attempts_left in reversed(range(_ATTEMPTS)):
        root.slot.check(caller, Act.CHANGE, path := await resolve(root.slot, MEMORY_FILE, to_write=True))
        try:
            with contextlib.suppress(FileExistsError):
                await service.apply(root, caller, Append(path, waiting.bullet), attached=[receipt])
            return
        except RemoteError as error:
            if error.code != errno.ESTALE or not attempts_left:  # Another machine has just replaced the file.
                raise


async def send_waiting(root: SlotRoot, replica: "Replica") -> None:
    """Empty the outbox, oldest first, without what has been redacted meanwhile. Raises OSError."""
    mask = masked if root.slot.spec.rules.scan_secrets else bytes  # Release 0.3 has let any text wait.
    async with replica.outbox.lock:
        for file in replica.outbox.files():
            waiting = replica.outbox.read(file)
            caller = Caller(0, waiting.author, waiting.author.as_run, sandboxed=True)
            for secret in await replica.run(partial(records.redacted_in, [waiting.bullet])):
                waiting = waiting._replace(bullet=secret.removed_from(waiting.bullet))
            if not waiting.is_withdrawn:
                await _send(root, caller, waiting._replace(bullet=mask(waiting.bullet)))
            elif await replica.run(partial(records.exists, records.RECEIPT, waiting.receipt)):
                path = await resolve(root.slot, MEMORY_FILE, to_write=True)
                if (old := await service.read(root.slot, path, remote.LARGEST_FILE)) and old.text:
                    new = old._replace(data=b"".join(old.text.rsplit(waiting.bullet, 1)))
                    await service.apply(root, caller._replace(run=None), [Edit(path, old, new)])
            file.unlink()


async def refuse_if_never_sent(slot: Slot) -> None:
    """For an `open`: raise if a remote memory refuses changes for another reason than an outage."""
    if replica := slot.backend.replica:
        with contextlib.suppress(remote.Outage):
            await replica.session(to_write=True)


async def _close_bullets(root: SlotRoot, text: bytes) -> list[str]:
    """Those at the end of `memory.md` that are like `text`."""
    slot = root.slot
    try:
        path = await resolve(slot, MEMORY_FILE)
        offset = max((await slot.backend.stat(path)).st_size - _COMPARED_BYTES, 0)
        _, data = await slot.backend.peek(path, offset, _COMPARED_BYTES)
    except OSError:
        return []
    lines = corrections.lines_of(screened(data.partition(b"\n")[2] if offset else data, slot.spec.rules))
    close = await trio.to_thread.run_sync(corrections.close_to, decode(text), list(bullets_in(lines)))
    return [corrections.shown(bullet, str) for bullet in close]


async def memory_file(root: SlotRoot, caller: Caller) -> str:
    """Where `memory.md` leads, if the caller may add to that."""
    slot = root.slot
    if not slot.spec.is_memory:
        reason = "A scratchpad expires, so it cannot remember"
        raise Refusal(errno.EPERM, MEMORY_FILE, reason, "Remember in a memory slot")
    path = MEMORY_FILE
    with contextlib.suppress(RemoteError):  # The write will say what is wrong, or wait.
        path = await resolve(slot, MEMORY_FILE, to_write=True)
    slot.check(caller, Act.CHANGE, path)
    return path


async def refuse_other_encoding(slot: Slot, path: str) -> None:
    try:
        st, start = await slot.backend.peek(path, 0, encoding.CHECKED_BYTES)
    except OSError:
        return  # It is new, or the write will say what is wrong.
    encoding.refuse_mixing(path, start, st.st_size)


async def memory_report(root: SlotRoot) -> Remembered:
    slot = root.slot
    async with slot.between_changes():
        try:
            size = (await slot.backend.stat(await resolve(slot, MEMORY_FILE))).st_size
        except OSError:
            size = 0
    warnings = [warning for warning in await slot.warnings() if warning.path == MEMORY_FILE]
    return Remembered(slot.spec.address, size, warnings)


class RememberFile(Intake):
    def __init__(self, root: SlotRoot) -> None:
        super().__init__(root.slot)
        self._root = root

    async def report(self, caller: Caller | None) -> bytes:
        report = await memory_report(self._root)
        lines = "".join(f"Warning: {warning}\n" for warning in report.warnings)
        return f"{printable(report.slot)}/{MEMORY_FILE} is {report.file_bytes} bytes.\n{lines}".encode()

    async def check_open(self, caller: Caller) -> None:
        path = await memory_file(self._root, caller)
        await refuse_if_never_sent(self.slot)
        with contextlib.suppress(FileNotFoundError):
            async with self.slot.lock:
                if not self.slot.traits.remote:
                    (await self.slot.backend.open(path, os.O_RDWR)).close()
        await refuse_other_encoding(self.slot, path)

    def check_start(self, text: bytes) -> None:
        facts.refuse_too_long(len(text))
        if known := self._root.known(MEMORY_FILE):
            self._root.cache.invalidate_attributes(known)

    async def deliver(self, caller: Caller, text: bytes, receipt: Receipt) -> None:
        await _remember(self._root, caller, text, receipt)
