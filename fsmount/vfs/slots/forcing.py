"""Edits that no mode may stand in the way of: the owner takes back, or redacts, what an agent has locked."""

import contextlib
import os
import stat
from collections.abc import Sequence
from itertools import accumulate

from backends.interface import OpenSource
from fsmount.vfs.slots import service
from fsmount.vfs.slots.file_nodes import SlotRoot
from policy.callers import Caller
from policy.edits import Edit, Kind, State, by_depth_first
from policy.names import join

_NEEDED = {Kind.FOLDER: stat.S_IRWXU, Kind.FILE: stat.S_IRUSR | stat.S_IWUSR, Kind.LINK: 0}


async def apply(
    root: SlotRoot, caller: Caller, edits: Sequence[Edit], open_source: OpenSource | None = None
) -> None:
    """Like `service.apply`. Each path gets back its own mode afterwards, unless an edit gave it one."""
    ways = {way for edit in edits for way in accumulate(edit.path.split("/"), join)} if os.geteuid() else ()
    unlocked: dict[str, Edit] = {}
    try:
        for path in sorted(ways, key=by_depth_first):
            if (now := await service.read(root.slot, path, -1)) and ~now.mode & _NEEDED[now.kind]:
                unlocked[path] = Edit(path, now, now._replace(mode=now.mode | _NEEDED[now.kind]))
                await service.apply(root, caller, [unlocked[path]])
        rebased = [_from_unlocked(edit, unlocked.get(edit.path)) for edit in edits]
        await service.apply(root, caller, rebased, open_source)
        for edit in edits:
            unlocked.pop(edit.path, None)
    finally:
        for path, old, new, _ in reversed(unlocked.values()):
            with contextlib.suppress(OSError):  # The other modes still go back, and the first error is kept.
                await service.apply(root, caller, [Edit(path, new, old)])


def _from_unlocked(edit: Edit, unlocking: Edit | None) -> Edit:
    if edit.old and unlocking and isinstance(unlocking.new, State):
        return edit._replace(old=edit.old._replace(mode=unlocking.new.mode))
    return edit
