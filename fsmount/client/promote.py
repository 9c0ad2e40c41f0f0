"""Copying a file or folder into memory, whole or not at all."""

import contextlib
import errno
import os
import secrets
import shutil
import stat
from collections.abc import Callable

from backends.anchor import Anchor, closing, open_file, readable, rename
from backends.interface import RENAME_EXCHANGE, RENAME_NOREPLACE
from fsmount.client.paths import Place
from fsmount.client.slots import explain
from policy.errors import SlotfsError, UsageError
from policy.links import stays_inside
from policy.names import RECORD_FILE, STAGING_PREFIX, WARNINGS_FILE, is_within, join
from policy.units import MIB


def staging_name() -> str:
    return STAGING_PREFIX + secrets.token_hex(6)


def promote(source: Place, destination: Place, *, overwrite: bool, progress: Callable[[int], None]) -> Place:
    """A copy is built under a hidden name and then renamed. Returns where it is.

    Like `cp`, it goes inside a `destination` that is a folder.
    """
    if destination.slot.startswith("scratchpads/"):
        raise UsageError(f"{destination} is in a scratchpad, which expires. Promote into a memory.")
    if not os.path.lexists(source.real):
        raise SlotfsError(f"There is no {source}. Check the path.")
    if os.path.isdir(destination.real):
        destination = destination._replace(path=join(destination.path, os.path.basename(str(source))))
    if source.slot == destination.slot and is_within(destination.path, source.path):
        raise UsageError(f"{source} cannot be promoted into itself. Choose another destination.")
    if os.path.lexists(destination.real) and not overwrite:
        raise SlotfsError(f"{destination} exists. Choose another name, or replace it with --overwrite.")

    # Missing parents are part of what is staged, so that a failure leaves none of them behind.
    top = destination.real
    while not os.path.lexists(os.path.dirname(top)):
        top = os.path.dirname(top)
    staging = os.path.join(os.path.dirname(top), staging_name())
    try:
        copy = staging + destination.real[len(top) :]
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        _copy(source, copy, progress)
        _publish(staging, top, overwrite)
    except OSError as error:
        raise SlotfsError(
            f"Nothing was promoted. {explain(error, destination.folder, source.folder)}"
        ) from None
    finally:
        _discard(staging)
    return destination


def _copy(source: Place, copy: str, progress: Callable[[int], None]) -> None:
    """By descriptors, so that no link is followed even in a scratchpad that is bound past the VFS."""
    with contextlib.closing(Anchor(source.folder)) as anchor:
        pending = [source.path]
        while pending:
            path = pending.pop()
            inner = path[len(source.path) :].lstrip("/")
            target = os.path.join(copy, inner) if inner else copy
            folder, _, name = path.rpartition("/")
            with anchor.folder(folder) as parent:
                found = os.stat(name or ".", dir_fd=parent, follow_symlinks=False)
                if stat.S_ISDIR(found.st_mode):
                    os.mkdir(target, stat.S_IMODE(found.st_mode) | stat.S_IRWXU)
                    below = (join(path, child) for child in anchor.names(path))
                    pending += (child for child in below if child not in (RECORD_FILE, WARNINGS_FILE))
                elif stat.S_ISREG(found.st_mode):
                    _copy_file(parent, name, found, target, progress)
                elif stat.S_ISLNK(found.st_mode) and inner and (link := _inner_link(parent, name, inner)):
                    os.symlink(link, target)
                else:
                    what = (
                        "a symlink that leads out of what is promoted"
                        if stat.S_ISLNK(found.st_mode)
                        else "a special file"
                    )
                    raise SlotfsError(
                        f"Nothing was promoted: {source.slot}/{path} is {what}."
                        " Remove it, or put a copy there."
                    )


def _inner_link(parent: int, name: str, path: str) -> str | None:
    with contextlib.suppress(PermissionError):
        link = os.readlink(name, dir_fd=parent)
        return link if stays_inside(path, link) else None
    return None


def _copy_file(
    parent: int, name: str, found: os.stat_result, target: str, progress: Callable[[int], None]
) -> None:
    with open(open_file(parent, name, os.O_RDONLY), "rb") as original, open(target, "xb") as copy:
        while chunk := original.read(MIB):
            progress(copy.write(chunk))
        copy.flush()
        os.chmod(copy.fileno(), found.st_mode & 0o777)
        os.utime(copy.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
        os.fsync(copy.fileno())


def _publish(staging: str, final: str, overwrite: bool) -> None:
    with closing(os.open(os.path.dirname(final), os.O_PATH)) as folder:
        names = (folder, os.path.basename(staging), folder, os.path.basename(final))
        try:
            rename(*names, 0 if overwrite else RENAME_NOREPLACE)
        except OSError as error:
            if not overwrite or error.errno not in (errno.ENOTEMPTY, errno.EISDIR, errno.ENOTDIR):
                raise
            rename(*names, RENAME_EXCHANGE)
        with closing(readable(folder)) as listing:
            os.fsync(listing)


def _discard(staging: str) -> None:
    shutil.rmtree(staging, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(staging)
