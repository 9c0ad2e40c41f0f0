"""`forget` and `--replaces`: taking a bullet out of the notes that the context quotes."""

import contextlib
import time
from collections.abc import Sequence

import msgspec
import trio

from fsmount.notes import corrections
from fsmount.notes import facts as bullets
from fsmount.notes.injected import injected_paths, limited_wait
from fsmount.notes.remember import Remembered, memory_file, memory_report
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.slots import service
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.symlinks import resolve
from policy.access.decision import Act
from policy.callers import Caller
from policy.edits import Edit, Kind, State, ended
from policy.errors import SlotfsError
from policy.notes import encoding
from policy.notes.secrets import mask_for


async def correct(
    roots: Sequence[SlotRoot], caller: Caller, words: str, text: bytes | None, receipt: Receipt
) -> Remembered:
    """Take out the bullet that holds `words`, and add `text` to its memory if there is one.

    It is looked for in the first of `roots`, and only if that has none in the others.
    """
    bullets.refuse_too_long(len(text or b""))
    begun = [root for root in roots if receipt.note and root.slot.spec.address == receipt.note[1][0]]
    root = begun[0] if begun else await _holder(roots, caller, words)
    if replica := root.slot.backend.replica:  # Or the cache would be taken for the memory.
        await replica.session(to_write=True)
    mask = mask_for(root.slot.spec.rules.scan_secrets)

    async def plan() -> tuple[list[Edit], tuple[str, str, str]]:
        notes = await _changeable_notes(root, caller)
        texts = {path: state.text or b"" for path, state in notes.items()}
        changed, path, bullet = await trio.to_thread.run_sync(corrections.without_bullet, texts, words, mask)
        if text is not None:
            log = await memory_file(root, caller)
            rest = changed.get(log, texts.get(log, b""))
            encoding.refuse_mixing(log, rest, len(rest))
            changed[log] = ended(rest) + bullets.bullet(text, time.time())
        new = State(Kind.FILE, 0o644)
        edits = [Edit(p, notes.get(p), notes.get(p, new)._replace(data=data)) for p, data in changed.items()]
        return edits, (str(root.slot.spec.address), path, corrections.shown(bullet, mask))

    # It edits the text as it is now. So it is no stale write, nor does the run get to read the file.
    _, path, removed = await receipt.edit(root, caller._replace(run=None), plan)
    return msgspec.structs.replace(await memory_report(root), removed=removed, removed_from=path)


async def _holder(roots: Sequence[SlotRoot], caller: Caller, words: str) -> SlotRoot:
    async def holds(root: SlotRoot) -> bool:
        with contextlib.suppress(OSError), limited_wait(root.slot):
            texts = [state.text or b"" for state in (await _changeable_notes(root, caller)).values()]
            return await trio.to_thread.run_sync(corrections.has_bullet, texts, words)
        return False

    others = [] if len(roots) == 1 or await holds(roots[0]) else [r for r in roots[1:] if await holds(r)]
    if len(others) > 1:
        names = " and ".join(root.slot.spec.name for root in others)
        raise SlotfsError(f"Nothing was changed. {names} each have such a bullet. Name one with --slot.")
    return (others or roots)[0]


async def _changeable_notes(root: SlotRoot, caller: Caller) -> dict[str, State]:
    """`memory.md` has to be among them. Of the others, those that cannot be edited are passed over."""
    slot, log, notes = root.slot, await memory_file(root, caller), {}
    for path in [*await injected_paths(slot), log]:
        try:
            path = await resolve(slot, path, to_write=True)
            slot.check(caller, Act.CHANGE, path)
            if path not in notes and (st := await service.lstat(slot, path)):
                bullets.refuse_too_large_to_edit(st.st_size)
                await service.refuse_read_only(slot, path)
                if state := await service.read(slot, path, 2**62):
                    if encoding.is_binary(state.data or b""):
                        encoding.refuse_mixing(path, state.data or b"", st.st_size)
                    notes[path] = state
        except OSError:
            if path == log:
                raise
    return notes
