"""Changing one file by its path, for the MCP tools."""

import stat
from typing import Literal

from backends.interface import Metadata
from fsmount.notes.remember import refuse_other_encoding
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.slots import entries, files, service
from fsmount.vfs.slots.changes import Quoted
from fsmount.vfs.slots.file_nodes import FileNode, SlotRoot
from fsmount.vfs.slots.symlinks import resolve
from policy.callers import Caller
from policy.edits import Append, Edit, Kind, State
from policy.errors import SlotfsError
from policy.notes.encoding import refuse_mixing
from policy.units import MIB

How = Literal["create", "overwrite", "append", "replace", "delete"]
LARGEST_READ = 10 * MIB


async def edit_file(
    root: SlotRoot, caller: Caller, given: str, how: How, text: bytes, old: bytes, receipt: Receipt
) -> None:
    slot = root.slot
    path = await resolve(slot, given, to_write=True, follow_last=how != "delete")

    async def plan() -> tuple[list[Edit] | Append, None]:
        now = await service.read(slot, path, LARGEST_READ if how == "replace" else -1)
        _refuse_unfit(how, given, exists=now is not None)
        if how == "append":
            await refuse_other_encoding(slot, path)
            return Append(path, text, starts_line=False), None
        if now is None or how == "delete":
            return [Edit(path, now, None if now else State(Kind.FILE, 0o644, text))], None
        await service.refuse_read_only(slot, path)
        if how == "overwrite":
            return [Edit(path, now, State(Kind.FILE, now.mode, text))], None
        await slot.emit(Quoted(caller, path, await slot.backend.stat(path), is_first_read=True))
        return [Edit(path, now, now._replace(data=_replaced(path, now.data, old, text)))], None

    if slot.spec.is_memory:
        await receipt.edit(root, caller, plan)
    elif receipt.note is None:  # A scratchpad has no edits that are whole or nothing.
        edits, _ = await plan()
        await _write_plainly(root, caller, edits if isinstance(edits, Append) else edits[0])
        receipt.begin(True)


def _refuse_unfit(how: How, path: str, *, exists: bool) -> None:
    if exists and how == "create":
        raise SlotfsError(f"{path} exists. Set `append` or `overwrite`, or choose another name.")
    if not exists and how == "append":
        raise SlotfsError(f"There is no {path} to append to. Create it without `append`.")
    if not exists and how in ("replace", "delete"):
        raise SlotfsError(f"{path}: No such file or directory.")


def _replaced(path: str, data: bytes | None, old: bytes, new: bytes) -> bytes:
    """`data` with `new` in place of the one `old`. Line ends follow the file's."""
    if data is None or len(data) > LARGEST_READ:
        raise SlotfsError("That file is more than 10 MiB, or cannot be read. Edit it with a shell.")
    refuse_mixing(path, data, len(data))
    if b"\r\n" in data and b"\r" not in old + new:
        old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
    if (start := data.find(old)) < 0:
        raise SlotfsError(f"`old_string` is not in {path}. Read the file, and copy it exactly.")
    if data.find(old, start + 1) >= 0:
        raise SlotfsError(f"`old_string` is in {path} more than once. Add some of what is around it.")
    return data.replace(old, new)


async def _write_plainly(root: SlotRoot, caller: Caller, edit: Edit | Append) -> None:
    """With the calls that a program would make."""
    folder: FileNode = root
    *parents, name = edit.path.split("/")
    for parent in parents:
        try:
            inner, _ = await entries.existing(folder, parent)
        except FileNotFoundError:
            inner, _ = await entries.make(caller, folder, parent, stat.S_IFDIR | 0o755)
            await root.cache.invalidate_entry(folder, parent)
        folder = inner
    if isinstance(edit, Append):
        await files.append(caller, root, edit, ())
    elif edit.new is None:
        await entries.remove(caller, folder, name, is_folder=False)
    else:
        if edit.old:
            node, _ = await entries.existing(folder, name)
            node.lookups += 1  # A node that the kernel does not know would go with its last handle.
            try:
                await files.set_attributes(caller, node, None, 0, Metadata())
            finally:
                node.lookups -= 1
        await files.append(caller, root, Append(edit.path, edit.new.data or b"", starts_line=False), ())
    await root.cache.invalidate_entry(folder, name)
