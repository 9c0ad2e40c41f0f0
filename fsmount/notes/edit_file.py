"""Changing one file by its path, for the MCP tools."""

import stat

from backends.interface import Metadata
from fsmount.notes import file_tools
from fsmount.notes.remember import refuse_other_encoding
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.slots import entries, files, service
from fsmount.vfs.slots.changes import Quoted
from fsmount.vfs.slots.file_nodes import FileNode, SlotRoot
from fsmount.vfs.slots.symlinks import resolve
from policy.callers import Caller
from policy.edits import Append, Edit, Kind, State


async def edit_file(
    root: SlotRoot, caller: Caller, given: str, how: file_tools.How, text: bytes, old: bytes, receipt: Receipt
) -> None:
    slot = root.slot
    path = await resolve(slot, given, to_write=True, follow_last=how != "delete")

    async def plan() -> tuple[list[Edit] | Append, None]:
        now = await service.read(slot, path, file_tools.LARGEST_READ if how == "replace" else -1)
        file_tools.refuse_unfit(how, given, exists=now is not None)
        if how == "append":
            await refuse_other_encoding(slot, path)
            return Append(path, text, starts_line=False), None
        if now is None or how == "delete":
            return [Edit(path, now, None if now else State(Kind.FILE, 0o644, text))], None
        await service.refuse_read_only(slot, path)
        if how == "overwrite":
            return [Edit(path, now, State(Kind.FILE, now.mode, text))], None
        await slot.emit(Quoted(caller, path, await slot.backend.stat(path), is_first_read=True))
        edited = file_tools.replaced(path, now.data, old, text)
        return [Edit(path, now, now._replace(data=edited))], None

    if slot.spec.is_memory:
        await receipt.edit(root, caller, plan)
    elif receipt.note is None:  # A scratchpad has no edits that are whole or nothing.
        edits, _ = await plan()
        await _write_plainly(root, caller, edits if isinstance(edits, Append) else edits[0])
        receipt.begin(True)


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
