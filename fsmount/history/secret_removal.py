"""Taking a secret out of the present notes."""

import contextlib
import os
import stat
from collections.abc import Iterable

import trio

from backends.interface import Stat
from fsmount.vfs.nodes import Handle
from fsmount.vfs.slots import files, forcing, service
from fsmount.vfs.slots.file_nodes import FileNode, SlotRoot
from fsmount.vfs.slots.symlinks import read_target
from policy.addresses import SlotPath
from policy.callers import Caller
from policy.edits import Edit
from policy.redacting import Redaction
from policy.units import MIB
from policy.versions import is_versioned

_CHUNK = 16 * MIB
_LARGEST_REWRITE = 256 * MIB


class NoteScrubber:
    """One memory's present files."""

    def __init__(self, root: SlotRoot, caller: Caller, job: Redaction, top: str = "") -> None:
        """`top` is the folder to name them by, if the memory is not in the tree."""
        assert job.secret
        self._root, self._caller, self._job, self._secret = root, caller, job, job.secret
        self._top = top or root.slot.spec.address

    async def scrub(self) -> None:
        slot, job = self._root.slot, self._job
        try:
            await slot.backend.stat("")
            entries = await slot.backend.walk("", is_versioned, strict=True)
        except OSError as error:
            job.left.append(
                f"{self._top} was not searched in full: {_cause(error)}. Mend that, and redact again."
            )
            entries = await slot.backend.walk("", is_versioned)
        for path, st in entries:
            if self._secret.is_in(os.fsencode(path)):
                job.named.add(SlotPath(slot.spec.address, path))
            if self._secret.is_in(os.fsencode(path.rpartition("/")[2])):
                job.left.append(f"{self._shown(path)} has it in its name. Rename it, and redact again.")
            try:
                await self._scrub_entry(path, st)
            except OSError as error:
                job.left.append(
                    f"{self._shown(path)} may have it: {_cause(error)}. Mend that, and redact again."
                )
            await trio.lowlevel.checkpoint()

    async def scrub_deleted(self, handles: Iterable[Handle]) -> None:
        """History takes in such a file when its writer closes it."""
        for node in {handle.node for handle in handles if handle.writable}:
            if isinstance(node, FileNode) and node.root is self._root and not node.present:
                shown = self._shown(node.path)
                try:
                    with contextlib.closing((await node.open(os.O_RDONLY))[0]) as file:
                        if not self._secret.is_in(await file.read(0, min(node.size, _LARGEST_REWRITE))):
                            continue
                    if not self._job.dry_run:
                        await files.patch(self._caller, node, self._secret.blanked_in)
                    self._job.notes.append(shown)
                except OSError:
                    self._job.left.append(f"The deleted {shown} is open. Close it, and redact again.")

    def _shown(self, path: str) -> str:
        return f"{self._top}/{self._secret.removed_from_name(path)}"

    async def _scrub_entry(self, path: str, st: Stat) -> None:
        slot, job, shown = self._root.slot, self._job, self._shown(path)
        if stat.S_ISDIR(st.st_mode) and path.rpartition("/")[2] == ".git":
            job.repositories.add(shown)
        elif stat.S_ISLNK(st.st_mode) and self._secret.is_in(os.fsencode(await read_target(slot, path))):
            job.left.append(f"{shown} is a link whose target has it. Remove it, and redact again.")
        elif stat.S_ISREG(st.st_mode) and await self._holds(path, st.st_size):
            if st.st_size > _LARGEST_REWRITE:
                job.left.append(f"{shown} has it, and is over 256 MiB. Edit or delete it, and redact again.")
                return
            if not job.dry_run:
                await self._rewrite(path)
            job.notes.append(shown)

    async def _rewrite(self, path: str) -> None:
        root, secret = self._root, self._secret
        if (node := root.known(path)) and any(not w.flags & os.O_APPEND for w in service.writers_of(node)):
            await files.patch(self._caller, node, secret.blanked_in)
        elif (now := await service.read(root.slot, path, _LARGEST_REWRITE)) and now.text is not None:
            await forcing.apply(
                root, self._caller, [Edit(path, now, now._replace(data=secret.removed_from(now.text)))]
            )

    async def _holds(self, path: str, size: int) -> bool:
        for offset in range(0, size, _CHUNK):
            _, chunk = await self._root.slot.backend.peek(path, offset, _CHUNK + self._secret.longest)
            if self._secret.is_in(chunk):
                return True
        return False


def _cause(error: OSError) -> str:
    return str(error.strerror).rstrip(".")
