"""`forget` and `--replaces`: taking a bullet out of the notes that the context quotes."""

import contextlib
import errno
import secrets
import time
from collections.abc import Sequence

import msgspec
import trio

from backends.postgres.outbox import Outbox, Waiting
from fsmount.notes import corrections, facts
from fsmount.notes.injected import injected_paths, injected_texts
from fsmount.notes.remember import ELSEWHERE, Remembered, memory_file, memory_report, send_waiting
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.slots import service
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import resolve
from policy.access.decision import Act
from policy.callers import Caller
from policy.edits import Edit, Kind, State, ended
from policy.errors import Refusal, SlotfsError
from policy.names import MEMORY_FILE
from policy.notes import encoding
from policy.notes.secrets import mask_for
from policy.notes.withholding import refuse_secret
from policy.remote import Outage
from policy.text import printable


async def correct(
    root: SlotRoot, others: Sequence[Slot], caller: Caller, words: str, text: bytes | None, receipt: Receipt
) -> Remembered:
    """Take the bullet that holds `words` out of `root`, and add `text` if there is one.

    Bullets of the `others` that hold the words are only named. If those are the only ones, `text` is still
    added: it is this project's exception to them.
    """
    facts.refuse_too_long(len(text or b""))
    mask = mask_for(root.slot.spec.rules.scan_secrets)
    if replica := root.slot.backend.replica:
        try:
            await replica.session(to_write=True)  # Or the cache would be taken for the memory.
        except Outage:
            if done := await _correct_waiting(root, replica.outbox, caller, words, text):
                return done
            raise
        with contextlib.suppress(Refusal):  # `status` names it, and the bullet may be one that has been sent.
            await send_waiting(root, replica)
    elsewhere = [line for slot in others for line in await _matches_in(slot, words)]

    async def plan() -> tuple[list[Edit], tuple[str, str, str]]:
        notes = await _changeable_notes(root, caller)
        texts = {path: state.text or b"" for path, state in notes.items()}
        try:
            changed, path, bullet = await trio.to_thread.run_sync(
                corrections.without_bullet, texts, words, mask
            )
            removed = corrections.shown(bullet, mask)
        except corrections.NoSuchBullet:
            if not elsewhere:
                raise
            if text is None:
                cause = f"Nothing was changed. No bullet in {root.slot.spec.address} holds those words."
                raise SlotfsError(f"{cause} {ELSEWHERE}", [f"> {line}" for line in elsewhere]) from None
            changed, path, removed = {}, "", ""
        if text is not None:
            log = await memory_file(root, caller)
            rest = changed.get(log, texts.get(log, b""))
            encoding.refuse_mixing(log, rest, len(rest))
            changed[log] = ended(rest) + facts.bullet(text, time.time())
        new = State(Kind.FILE, 0o644)
        edits = [Edit(p, notes.get(p), notes.get(p, new)._replace(data=data)) for p, data in changed.items()]
        return edits, (str(root.slot.spec.address), path, removed)

    # It edits the text as it is now. So it is no stale write, nor does the run get to read the file.
    _, path, removed = await receipt.edit(root, caller._replace(run=None), plan)
    return msgspec.structs.replace(
        await memory_report(root), removed=removed, removed_from=path, elsewhere=elsewhere
    )


async def _correct_waiting(
    root: SlotRoot, outbox: Outbox, caller: Caller, words: str, text: bytes | None
) -> Remembered | None:
    """Without a connection. None unless the bullet is one that waits, and none that has been sent."""
    rules, path = root.slot.spec.rules, await memory_file(root, caller)
    mask, new = mask_for(rules.scan_secrets), b"" if text is None else facts.bullet(text, time.time())
    refuse_secret(path, new, rules)
    async with outbox.lock:
        waiting = {
            file.name: (file, one) for file in outbox.files() if not (one := outbox.read(file)).is_withdrawn
        }
        texts = {name: one.bullet for name, (_, one) in waiting.items()}
        if not corrections.bullets_holding(texts, words, mask) or await _matches_in(root.slot, words):
            return None
        changed, _, bullet = corrections.without_bullet(texts, words, mask)
        if new:
            await trio.to_thread.run_sync(outbox.add, Waiting(secrets.token_hex(8), caller.author, new))
        for file, one in map(waiting.__getitem__, changed):
            await trio.to_thread.run_sync(outbox.add, one._replace(is_withdrawn=True), file)
    removed, report = corrections.shown(bullet, mask), await memory_report(root)
    return msgspec.structs.replace(report, removed=removed, removed_from=MEMORY_FILE, is_waiting=bool(new))


async def _matches_in(slot: Slot, words: str) -> list[str]:
    texts, mask = await injected_texts(slot), mask_for(slot.spec.rules.scan_secrets)
    found = await trio.to_thread.run_sync(corrections.bullets_holding, texts, words, mask)
    return [printable(f"{bullet} [slot {slot.spec.name}, {path}]") for path, bullet in found]


async def _changeable_notes(root: SlotRoot, caller: Caller) -> dict[str, State]:
    """`memory.md` has to be among them. Of the others, those that cannot be edited are passed over."""
    slot, log, notes = root.slot, await memory_file(root, caller), {}
    for path in [*await injected_paths(slot), log]:
        try:
            path = await resolve(slot, path, to_write=True)
            slot.check(caller, Act.CHANGE, path)
            if path not in notes and (st := await service.lstat(slot, path)):
                if st.st_size > facts.LARGEST_EDITED:
                    reason = f"{MEMORY_FILE} is more than 16 MiB, so nothing was changed"
                    raise Refusal(errno.EFBIG, MEMORY_FILE, reason, "Edit the file itself")
                await service.refuse_read_only(slot, path)
                if state := await service.read(slot, path, 2**62):
                    if encoding.is_binary(state.data or b""):
                        encoding.refuse_mixing(path, state.data or b"", st.st_size)
                    notes[path] = state
        except OSError:
            if path == log:
                raise
    return notes
