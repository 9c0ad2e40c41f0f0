"""Which symlinks may be made and followed."""

import errno
from collections.abc import Iterable

from policy.callers import Caller
from policy.errors import Refusal
from policy.names import is_within
from policy.slots import SlotSpec


def stays_inside(path: str, target: str, roots: Iterable[str] = ()) -> bool:
    """Whether a link at `path` leads into its own slot, which is at each of the absolute `roots`.

    `..` may only lead: after a name it would start from wherever that name, perhaps a link, points.
    """
    depth = path.count("/")
    if target.startswith("/"):
        root = next((root for root in roots if is_within(target, root)), None)
        if root is None:
            return False
        depth, target = 0, target[len(root) :]
    parts = [part for part in target.split("/") if part not in ("", ".")]
    leading_ups = next((index for index, part in enumerate(parts) if part != ".."), len(parts))
    return ".." not in parts[min(depth, leading_ups) :]


def decide_leaving_link(
    caller: Caller, slot: SlotSpec, path: str, *, making: bool, to_public_program: bool
) -> None:
    """Raise a Refusal unless this link, which does not stay inside, may be made or read."""
    if not slot.is_memory and (caller.sandboxed or to_public_program):
        return
    raise leaving_link(path, making=making)


def leaving_link(path: str, *, making: bool = False) -> Refusal:
    return Refusal(
        errno.EPERM if making else errno.EACCES,
        path,
        "This symlink leads out of its slot",
        "Copy the file in, or link by a relative path that has `../` only at its start and stays inside",
    )


def decide_following(slot: SlotSpec, links: Iterable[str], destination: str) -> None:
    """Raise a Refusal if links would lead a write that slotfs makes into a protected path.

    That holds for the owner too, unless each link is protected itself: an agent may have left the others.
    """
    for link in links:
        if slot.protects(destination, False) and not slot.protects(link, False):
            reason = f"{link} is a symlink that leads to the protected {destination}"
            raise Refusal(errno.EACCES, link, reason, "Remove the link, or name the real path")
