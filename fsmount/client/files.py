"""Files in the mount, reached by descriptors: no link is followed, and no path is too long or too deep."""

import contextlib
import os
import secrets
import stat
from collections.abc import Callable, Iterator

from backends.anchor import Anchor, Cursor, closing, open_file, readable
from fsmount.client.paths import FolderOf
from policy.addresses import Address, SlotPath
from policy.history.plans import State
from policy.history.versions import Kind
from policy.names import STAGING_PREFIX


def staging_name() -> str:
    """Keep what gets this name open: the daemon removes one that nobody has open."""
    return STAGING_PREFIX + secrets.token_hex(6)


class SlotFiles:
    def __init__(self, folder_of: FolderOf) -> None:
        self.folder_of = folder_of
        self._cursors: dict[Address, Cursor] = {}
        self._opened = contextlib.ExitStack()

    def cursor(self, slot: Address) -> Cursor:
        if slot not in self._cursors:
            anchor = self._opened.enter_context(contextlib.closing(Anchor(self.folder_of(slot))))
            self._cursors[slot] = self._opened.enter_context(contextlib.closing(Cursor(anchor)))
        return self._cursors[slot]

    def close(self) -> None:
        self._opened.close()

    def parent_of(self, place: SlotPath, *, create: bool = False) -> tuple[int, str]:
        """A descriptor of its folder, which lasts until the next call, and its name there."""
        return self.cursor(place.slot).parent_of(place.path, create=create)

    def stat(self, place: SlotPath) -> os.stat_result | None:
        try:
            parent, name = self.parent_of(place)
            return os.lstat(name, dir_fd=parent)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def names(self, folder: SlotPath) -> list[str]:
        with closing(readable(self.cursor(folder.slot).enter(folder.path))) as listing:
            return os.listdir(listing)

    def read(self, place: SlotPath, largest: int) -> State | None:
        """Without the content of a file that is past `largest`, or cannot be read."""
        st = self.stat(place)
        if st is None:
            return None
        (parent, name), mode = self.parent_of(place), stat.S_IMODE(st.st_mode)
        if stat.S_ISDIR(st.st_mode):
            return State(Kind.FOLDER, mode)
        kind = Kind.LINK if stat.S_ISLNK(st.st_mode) else Kind.FILE
        with contextlib.suppress(PermissionError):
            if kind is Kind.LINK:
                return State(kind, mode, os.fsencode(os.readlink(name, dir_fd=parent)))
            if stat.S_ISREG(st.st_mode) and st.st_size <= largest:
                with open(open_file(parent, name, os.O_RDONLY), "rb") as file:
                    return State(kind, mode, file.read())
        return State(kind, mode)

    def walk(
        self, top: SlotPath, wanted: Callable[[SlotPath], bool] | None = None
    ) -> Iterator[tuple[SlotPath, os.stat_result]]:
        """`top` and all below it that is `wanted`, each folder before its contents."""
        pending = [top]
        while pending:
            place = pending.pop()
            if st := self.stat(place):
                yield place, st
                names = self.names(place) if stat.S_ISDIR(st.st_mode) else ()
                pending += filter(wanted, (place / name for name in names))

    def remove_tree(self, top: SlotPath) -> None:
        for place, st in reversed(list(self.walk(top))):
            parent, name = self.parent_of(place)
            (os.rmdir if stat.S_ISDIR(st.st_mode) else os.unlink)(name, dir_fd=parent)
