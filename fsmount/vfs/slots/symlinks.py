"""Making, reading and following symlinks."""

import errno
import posixpath
import stat
from collections.abc import Callable, Sequence
from contextlib import closing

import trio

from backends.anchor import failure
from backends.interface import Stat
from fsmount.host.paths import is_public_program
from fsmount.vfs.slots import entries
from fsmount.vfs.slots.file_nodes import FileNode
from fsmount.vfs.slots.slot import Slot
from policy.access.decision import Act
from policy.access.links import decide_following, decide_leaving_link, leaving_link, stays_inside
from policy.callers import Caller
from policy.names import SANDBOX_SLOTS, SCRATCH_SLOT, is_within, join

_IN_SANDBOX = f"{SANDBOX_SLOTS}/{SCRATCH_SLOT}"
_MOST_LINKS = 40
_PROGRAM_CHECK_SECONDS = 5


class Symlinks:
    def __init__(self, mountpoint: str, home: str, unsandboxed_slots: Callable[[str], str]) -> None:
        """`unsandboxed_slots` gives a run's $SLOTFS_SLOTS from `<mission>/<id>`."""
        self._mountpoint = mountpoint
        self._ours = (mountpoint, home)
        self._unsandboxed_slots = unsandboxed_slots

    async def make(self, caller: Caller, folder: FileNode, name: str, target: str) -> tuple[FileNode, Stat]:
        await self._check(caller, folder.slot, folder.child_path(name), target, making=True)
        return await entries.make(caller, folder, name, stat.S_IFLNK, target)

    async def read(self, caller: Caller, node: FileNode) -> str:
        node.slot.check(caller, Act.READ, node.path, node.type)
        held = node.unlinked_fd
        target = await (held.readlink() if held else read_target(node.slot, await node.located()))
        await self._check(caller, node.slot, node.path, target, making=False)
        return target

    async def _check(self, caller: Caller, slot: Slot, path: str, target: str, *, making: bool) -> None:
        if stays_inside(path, target, self._roots(slot)):
            return
        to_program = False
        if target.startswith("/") and not slot.spec.is_memory and not caller.sandboxed:
            # In a thread and against the clock: the target may be on a network mount that is stuck.
            with trio.move_on_after(_PROGRAM_CHECK_SECONDS):
                to_program = await trio.to_thread.run_sync(
                    is_public_program, target, self._ours, abandon_on_cancel=True
                )
        decide_leaving_link(caller, slot.spec, path, making=making, to_public_program=to_program)

    def _roots(self, slot: Slot) -> Sequence[str]:
        """The absolute paths by which a scratchpad may name itself."""
        if slot.spec.is_memory:
            return ()
        address = slot.spec.address
        return (
            f"{self._mountpoint}/{address}",
            _IN_SANDBOX,
            f"{self._unsandboxed_slots('/'.join(address.names))}/{SCRATCH_SLOT}",
        )


async def read_target(slot: Slot, path: str) -> str:
    with closing(await slot.backend.hold(path)) as held:
        return await held.readlink()


async def resolve(slot: Slot, path: str, *, to_write: bool = False, follow_last: bool = True) -> str:
    """Where `path` leads, for slotfs's own reads and writes. It need not exist. EACCES if it leaves."""
    pending, current = path.split("/")[::-1], ""
    links: list[str] = []
    while pending:
        name = pending.pop()
        step = posixpath.dirname(current) if name == ".." else join(current, name)
        try:
            is_link = stat.S_ISLNK((await slot.backend.stat(step)).st_mode)
        except (FileNotFoundError, NotADirectoryError):
            is_link = False
        if not is_link or not (pending or follow_last):
            current = step
            continue
        target = await read_target(slot, step)
        if not slot.spec.is_memory and is_within(target, _IN_SANDBOX):  # As its run names it.
            target = posixpath.relpath(target, posixpath.dirname(f"{_IN_SANDBOX}/{step}"))
        if not stays_inside(step, target):
            raise leaving_link(step)
        links.append(step)
        if len(links) > _MOST_LINKS:
            raise failure(errno.ELOOP)
        pending += [part for part in target.split("/") if part not in ("", ".")][::-1]
    if to_write:
        decide_following(slot.spec, links, current)
    return current
