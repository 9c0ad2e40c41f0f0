"""Copying a file or folder into memory, whole or not at all."""

import contextlib
import errno
import os
import posixpath
import stat
from collections.abc import Callable

from backends.anchor import RENAME_EXCHANGE, RENAME_NOREPLACE, closing, open_file, readable, rename
from fsmount.client.files import SlotFiles, staging_name
from fsmount.client.paths import FolderOf
from fsmount.client.rpc import Attempt, resolve_to_write
from policy.access.links import stays_inside
from policy.addresses import SlotPath
from policy.errors import SlotfsError, UsageError
from policy.names import RECORD_FILE, WARNINGS_FILE, is_within, join
from policy.units import MIB


class Promotion:
    """The copy is built under a hidden name, and then renamed."""

    def __init__(self, folder_of: FolderOf, progress: Callable[[int], None]) -> None:
        # Each end has its own place, also within one slot.
        self._from, self._to = SlotFiles(folder_of), SlotFiles(folder_of)
        self._progress = progress

    def promote(self, source: SlotPath, destination: SlotPath, *, overwrite: bool) -> SlotPath:
        """Returns where the copy is. Like `cp`, it goes inside a `destination` that is a folder."""
        if not destination.slot.is_memory:
            raise UsageError(f"{destination} is in a scratchpad, which expires. Promote into a memory.")
        attempt = Attempt(self._to.folder_of(destination.slot), self._from.folder_of(source.slot))
        try:
            if self._from.stat(source) is None:
                raise SlotfsError(f"There is no {source}. Check the path.")
            destination = self._final_name(source, destination)
            if source.slot == destination.slot and is_within(destination.path, source.path):
                raise UsageError(f"{source} cannot be promoted into itself. Choose another destination.")
            if self._to.stat(destination) and not overwrite:
                raise SlotfsError(
                    f"{destination} exists. Choose another name, or replace it with --overwrite."
                )
            self._stage_and_publish(source, destination, overwrite)
        except OSError as error:
            raise SlotfsError(f"Nothing was promoted. {attempt.explain(error)}") from None
        return destination

    def _final_name(self, source: SlotPath, given: SlotPath) -> SlotPath:
        """Links on the way are followed, as far as the daemon allows. A link to a file is a name like any."""
        folder, path = self._to.folder_of(given.slot), given.path
        if os.path.isdir(f"{folder}/{path}"):
            path = join(path, posixpath.basename(str(source)))
        return given._replace(path=resolve_to_write(folder, path, follow_last=False))

    def _stage_and_publish(self, source: SlotPath, destination: SlotPath, overwrite: bool) -> None:
        # Missing parents are part of what is staged, so that a failure leaves none of them behind.
        top = destination
        while self._to.stat(parent := top._replace(path=posixpath.dirname(top.path))) is None:
            top = parent
        staging = parent / staging_name()
        copy = staging._replace(path=staging.path + destination.path[len(top.path) :])
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._discard, staging)
            if copy != staging:
                cleanup.enter_context(
                    closing(readable(self._to.cursor(top.slot).enter(staging.path, create=True)))
                )
            for place, st in self._from.walk(source):
                inner = place.path[len(source.path) :].lstrip("/")
                if place.path not in (RECORD_FILE, WARNINGS_FILE):
                    with contextlib.ExitStack() as opened:
                        self._copy(
                            place, st, inner, copy / inner if inner else copy, opened if inner else cleanup
                        )
            self._publish(staging, top, overwrite)

    def _copy(
        self, source: SlotPath, st: os.stat_result, inner: str, target: SlotPath, opened: contextlib.ExitStack
    ) -> None:
        """What it makes stays open until `opened` closes."""
        (old_parent, old), (parent, name) = (
            self._from.parent_of(source),
            self._to.parent_of(target, create=not inner),
        )
        if stat.S_ISDIR(st.st_mode):
            os.mkdir(name, stat.S_IMODE(st.st_mode) | stat.S_IRWXU, dir_fd=parent)
            opened.callback(os.close, open_file(parent, name, os.O_RDONLY))
        elif stat.S_ISREG(st.st_mode):
            with open(open_file(old_parent, old, os.O_RDONLY), "rb") as original:
                opened.callback(
                    os.close, fd := open_file(parent, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                )
                with open(fd, "wb", closefd=False) as copy:
                    while chunk := original.read(MIB):
                        self._progress(copy.write(chunk))
            os.chmod(fd, st.st_mode & 0o777)
            os.utime(fd, ns=(st.st_atime_ns, st.st_mtime_ns))
            os.fsync(fd)
        elif stat.S_ISLNK(st.st_mode) and inner and (link := _inner_link(old_parent, old, inner)):
            os.symlink(link, name, dir_fd=parent)
        else:
            what = (
                "a symlink that leads out of what is promoted"
                if stat.S_ISLNK(st.st_mode)
                else "a special file"
            )
            raise SlotfsError(f"Nothing was promoted: {source} is {what}. Remove it, or put a copy there.")

    def _publish(self, staging: SlotPath, final: SlotPath, overwrite: bool) -> None:
        folder, name = self._to.parent_of(staging)
        names = (folder, name, folder, posixpath.basename(final.path))
        try:
            rename(*names, 0 if overwrite else RENAME_NOREPLACE)
        except OSError as error:
            if not overwrite or error.errno not in (errno.ENOTEMPTY, errno.EISDIR, errno.ENOTDIR):
                raise
            rename(*names, RENAME_EXCHANGE)
        with closing(readable(folder)) as listing:
            os.fsync(listing)

    def _discard(self, staging: SlotPath) -> None:
        with contextlib.suppress(OSError):  # What is left, the daemon removes.
            self._to.remove_tree(staging)


def _inner_link(parent: int, name: str, path: str) -> str | None:
    with contextlib.suppress(PermissionError):
        link = os.readlink(name, dir_fd=parent)
        return link if stays_inside(path, link) else None
    return None
