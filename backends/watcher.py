"""Hearing of changes that others make in local folders. One inotify instance serves all memories."""

import contextlib
import ctypes
import struct
import weakref
from typing import Protocol

from inotify_simple import INotify, flags

from backends.anchor import path_of
from policy.names import join

_EVENTS = (
    flags.MODIFY
    | flags.ATTRIB
    | flags.CREATE
    | flags.DELETE
    | flags.MOVED_FROM
    | flags.MOVED_TO
    | flags.ONLYDIR
)
# Types of filesystem that others can change without this kernel knowing: NFS, SMB, FUSE, 9P, Ceph and AFS.
_WITHOUT_EVENTS = {0x6969, 0x517B, 0xFF534D42, 0xFE534D42, 0x65735546, 0x01021997, 0x00C36400, 0x5346414F}

_libc = ctypes.CDLL(None)


class Watched(Protocol):
    def heard(self, paths: list[str]) -> None: ...


class Watcher:
    def __init__(self) -> None:
        self._inotify: INotify | None = None
        with contextlib.suppress(OSError):  # Past the limit on instances, all memories are rescanned.
            self._inotify = INotify(nonblocking=True)
        self._folders: dict[int, weakref.WeakKeyDictionary[Watched, str]] = {}

    def add(self, watched: Watched, fd: int, folder: str) -> bool:
        """Watch an open folder, which is at `folder` in its slot. False if no events can be had for it."""
        about = ctypes.create_string_buffer(256)
        if self._inotify is None or _libc.fstatfs(fd, about):
            return False
        if struct.unpack_from("l", about)[0] & 0xFFFFFFFF in _WITHOUT_EVENTS:
            return False
        try:
            number = self._inotify.add_watch(path_of(fd), _EVENTS)
        except OSError:
            return False
        self._folders.setdefault(number, weakref.WeakKeyDictionary())[watched] = folder
        return True

    def deliver(self) -> None:
        """Pass on what has happened since the last call. It does not wait."""
        changed: dict[Watched, set[str]] = {}
        for number, mask, _, name in self._inotify.read(timeout=0) if self._inotify else ():
            if mask & flags.Q_OVERFLOW:
                changed = {
                    watched: {""} for folders in list(self._folders.values()) for watched in list(folders)
                }
            elif mask & flags.IGNORED:
                self._folders.pop(number, None)
            elif name and number in self._folders:
                for watched, folder in list(self._folders[number].items()):
                    changed.setdefault(watched, set()).add(join(folder, name))
        for watched, paths in changed.items():
            watched.heard(list(paths))

    def close(self) -> None:
        if self._inotify is not None:
            self._inotify.close()
