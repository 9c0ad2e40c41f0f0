"""A slot's files by path, as the file tools see them: with the generated ones, and by the slot's rules."""

import contextlib
import errno
import os
import posixpath

from backends.anchor import failure
from backends.directory import DirectorySource
from backends.interface import Stat
from backends.locks import Pace
from fsmount.daemon.call import Call
from fsmount.mcp.tool import Tool
from fsmount.notes.edit_file import How, edit_file
from fsmount.runs.live import Runs
from fsmount.vfs.nodes import Node
from fsmount.vfs.slots.changes import Quoted
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.symlinks import resolve
from fsmount.vfs.synthetic.base import Text
from fsmount.vfs.synthetic.controls import WarningsPage
from fsmount.vfs.synthetic.intake import Intake
from policy.callers import Caller, agent
from policy.errors import UsageError
from policy.kinds import SlotKind
from policy.names import canonical, join
from policy.slots import SlotSpec
from policy.text import printable


class FileTool(Tool):
    """A tool that works on a path in one slot. Squadron's ignore parameters that they do not know."""

    ignores_unknown_parameters = True

    slot: str

    async def files(self, call: Call) -> "SlotFiles":
        core, run = call.core, call.caller.run
        if run and (draft := core[Runs].draft_of(run)) and draft[0] == self.slot:
            rules, source = core.slots.config.defaults, DirectorySource(draft[1])
            spec = SlotSpec(
                run.scratch_address, self.slot, SlotKind.SCRATCHPAD, "", rules, frozenset(), source
            )
            return SlotFiles(call, core.slots.mount(spec), agent(call.caller.thread, run, sandboxed=True))
        return SlotFiles(call, await call.slot(self.slot), call.caller)


class SlotFiles:
    """Paths start at the slot's top. The methods raise OSError."""

    def __init__(self, call: Call, root: SlotRoot, caller: Caller) -> None:
        self._call, self._root, self._caller, self.slot = call, root, caller, root.slot

    async def path_of(self, given: str) -> str:
        """The path that an agent has `given`, as the slot spells it."""
        path = posixpath.normpath(given)
        if "\0" in path:
            raise UsageError("The path holds a NUL character. Remove it.")
        if path.startswith("/"):
            raise UsageError(f"`{given}` is absolute. Give a path relative to the slot.")
        if path.partition("/")[0] == "..":
            raise UsageError(f"`{given}` leaves the slot. Stay inside it, or name another slot.")
        found = ""
        for name in [] if path == "." else path.split("/"):
            found = join(found, await self._stored_name(found, name))
        return found

    async def _stored_name(self, folder: str, name: str) -> str:
        """The entry that `name` means. An agent cannot see Unicode's normal form, and repeats our escapes."""
        with contextlib.suppress(OSError):  # Using the name will say what is wrong.
            if (name.isascii() and "\\" not in name) or await self.mode(join(folder, name), follow=False):
                return name
            alike = [
                one for one, _ in await self.entries(folder) if canonical(printable(one)) == canonical(name)
            ]
            return min(alike, default=name)
        return name

    async def _generated(self, path: str) -> Node | None:
        """The node, if the path leads to what the daemon makes up, such as `.slot/status`."""
        first, *rest = path.split("/")
        node = await self._root.top_entries.find(self._root, first) if path else None
        for name in rest if node else ():
            node = node and (await node.find(name))[0]
        return node

    async def stat(self, path: str, *, follow: bool = True) -> Stat:
        if node := await self._generated(path):
            return await node.stat()
        return await self.slot.backend.stat(await resolve(self.slot, path, follow_last=follow))

    async def mode(self, path: str, *, follow: bool = True) -> int:
        """0 if nothing is there."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return (await self.stat(path, follow=follow)).st_mode
        return 0

    async def entries(self, folder: str) -> list[tuple[str, Stat]]:
        """Names and attributes."""
        node, found, pace = await self._generated(folder) if folder else self._root, [], Pace()
        real = folder if node else await resolve(self.slot, folder)
        for name in await (node.names() if node else self.slot.backend.names(real)):
            await pace()
            with contextlib.suppress(FileNotFoundError):
                path = join(real, name)
                found.append(
                    (name, await (self.stat(path, follow=False) if node else self.slot.backend.stat(path)))
                )
        return found

    async def read(self, path: str, offset: int, size: int, *, is_seen: bool = False) -> tuple[int, bytes]:
        """The file's size, and a part of it. Only what the agent gets to see counts as read by it."""
        if isinstance(node := await self._generated(path), Text):
            handle = await node.open(self._caller, os.O_RDONLY)
            try:
                return len(data := await handle.read(0, 2**31)), data[offset : offset + size]
            finally:
                await handle.close()
        async with self.slot.between_changes():
            st, data = await self.slot.backend.peek(real := await resolve(self.slot, path), offset, size)
            if is_seen:
                await self.slot.emit(Quoted(self._caller, real, st, is_first_read=False))
        return st.st_size, data

    async def change(self, path: str, how: How, text: bytes, old: bytes) -> None:
        with self._call.changing(self._root, how):
            if (node := await self._generated(path)) is None:
                await edit_file(self._root, self._caller, path, how, text, old, self._call.receipt)
            elif isinstance(node, WarningsPage) and how == "delete":
                await node.dismiss(self._caller)
            elif isinstance(node, Intake) and how in ("append", "overwrite"):
                await node.check_open(self._caller)
                node.check_start(text)
                await node.deliver(self._caller, text, self._call.receipt)
            else:
                raise node.refusal() if isinstance(node, Text) else failure(errno.EISDIR)
