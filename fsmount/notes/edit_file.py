"""The MCP tools that change one file of a memory."""

from fsmount.notes import file_tools
from fsmount.notes.remember import refuse_other_encoding
from fsmount.protocol import EditFile
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.slots import service
from fsmount.vfs.slots.changes import Quoted
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.symlinks import resolve
from policy.callers import Caller
from policy.edits import Append, Edit, Kind, State


async def edit_file(root: SlotRoot, caller: Caller, request: EditFile, receipt: Receipt) -> None:
    slot, how, text = root.slot, request.how, request.text
    path = await resolve(slot, request.path, to_write=True, follow_last=how != "delete")

    async def plan() -> tuple[list[Edit] | Append, None]:
        now = await service.read(slot, path, file_tools.LARGEST_READ if how == "replace" else -1)
        file_tools.refuse_unfit(how, request.path, exists=now is not None)
        if how == "append":
            await refuse_other_encoding(slot, path)
            return Append(path, text, starts_line=False), None
        if now is None or how == "delete":
            return [Edit(path, now, None if now else State(Kind.FILE, 0o644, text))], None
        await service.refuse_read_only(slot, path)
        if how == "overwrite":
            return [Edit(path, now, State(Kind.FILE, now.mode, text))], None
        await slot.emit(Quoted(caller, path, await slot.backend.stat(path), is_first_read=True))
        edited = file_tools.replaced(path, now.data, request.old, text)
        return [Edit(path, now, now._replace(data=edited))], None

    await receipt.edit(root, caller, plan)
