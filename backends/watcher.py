"""Hearing of changes in local folders. One inotify instance serves all slots."""

import contextlib
import errno
import threading
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import trio
from inotify_simple import INotify, flags

from backends import syscalls
from backends.anchor import path_of
from policy.names import join

_LEAVING = int(flags.DELETE | flags.MOVED_FROM)
_MOVING, _OF_FOLDER = int(_LEAVING | flags.MOVED_TO), int(flags.ISDIR)
# A write through a mapping shows only as its file is closed.
_EVENTS = _MOVING | flags.CREATE | flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE
_EVENTS |= flags.MOVE_SELF | flags.ONLYDIR | flags.EXCL_UNLINK
_OVERFLOW, _ENDED = int(flags.Q_OVERFLOW), int(flags.IGNORED)
# The statfs(2) types of filesystems that others can change without this kernel knowing.
_WITHOUT_EVENTS = {0x6969, 0x517B, 0xFF534D42, 0xFE534D42, 0x65735546}  # NFS, three of SMB, FUSE
_WITHOUT_EVENTS |= {0x01021997, 0x00C36400, 0x5346414F, 0x6B414653}  # 9P, Ceph, OpenAFS, kAFS
_WITHOUT_EVENTS |= {0x0BD00BD0, 0x47504653, 0x19830326}  # Lustre, GPFS, BeeGFS
_WITHOUT_EVENTS |= {0x01161970, 0x7461636F}  # GFS2, OCFS2
_GATHERING_SECONDS, _DOUBT_SECONDS = 0.1, 30.0


class Listener(Protocol):
    def heard(self, paths: Mapping[str, int], *, moves_folders: bool) -> None:
        """For a path that is gone, the number says how often it was removed. For the others it is 0."""

    def lost(self) -> None:
        """Anything may have changed."""


class InotifyWatch:
    """While it is live, its listener hears of a folder's entries. Whoever moves that keeps `folder` right."""

    __slots__ = ("_number", "_watcher", "folder", "is_live", "listener")

    def __init__(self, watcher: "Watcher", number: int, listener: Listener, folder: str) -> None:
        self._watcher, self._number = watcher, number
        self.listener, self.folder, self.is_live = weakref.ref(listener), folder, True

    def close(self) -> None:
        self.is_live = False
        self._watcher.tidy(self._number)


class Watcher:
    def __init__(self) -> None:
        self._inotify: INotify | None = None
        self._spare = 0
        with contextlib.suppress(OSError):  # Past the limit on instances, no folder is watched.
            self._inotify = INotify(nonblocking=True)
            # The limit is for all of a user's programs, and their editor needs its share.
            self._spare = int(Path("/proc/sys/fs/inotify/max_user_watches").read_bytes()) // 4
        self._watches: dict[int, tuple[InotifyWatch, ...]] = {}
        self._lock = threading.Lock()
        self._doubts_until = 0.0

    @property
    def is_trusted(self) -> bool:
        """Not for a while after events were lost, or watches ran out."""
        if self._doubts_until and time.monotonic() > self._doubts_until:
            self._doubts_until = 0.0
        return not self._doubts_until

    @property
    def has_room(self) -> bool:
        """For a watch that only buys speed."""
        return self.is_trusted and len(self._watches) < self._spare

    def add(self, listener: Listener, fd: int, folder: str) -> InotifyWatch | None:
        """Watch an open folder, which is at `folder` in its slot, from any thread. None if it cannot."""
        if self._inotify is None or syscalls.filesystem_type(fd) in _WITHOUT_EVENTS:
            return None
        with self._lock:
            try:
                number = self._inotify.add_watch(path_of(fd), _EVENTS)
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    self._doubts_until = time.monotonic() + _DOUBT_SECONDS
                return None
            watch = InotifyWatch(self, number, listener, folder)
            self._watches[number] = (*self._watches.get(number, ()), watch)
            return watch

    def tidy(self, number: int) -> None:
        """Give a kernel's watch back if nobody needs it any more."""
        with self._lock, contextlib.suppress(OSError):  # The kernel has ended the watch already.
            if wanted := tuple(w for w in self._watches.get(number, ()) if w.is_live and w.listener()):
                self._watches[number] = wanted
            elif self._watches.pop(number, None) and self._inotify:
                self._inotify.rm_watch(number)

    async def keep_delivering(self) -> None:
        while self._inotify is not None:
            await trio.lowlevel.wait_readable(self._inotify)
            await trio.sleep(_GATHERING_SECONDS)
            self.deliver()

    def deliver(self) -> None:
        """Pass on what has happened since the last call. It does not wait."""
        events = self._inotify.read(timeout=0) if self._inotify else []
        removals = Counter([(number, name) for number, mask, _, name in events if mask & _LEAVING])
        masks = {event.mask for event in events}
        changed: dict[Listener, dict[str, int]] = defaultdict(dict)
        ended: list[InotifyWatch] = []
        for (number, name), mask in {(number, name): mask for number, mask, _, name in events}.items():
            watches = self._watches.get(number, ())
            if mask & _ENDED:
                ended += watches
            for watch in watches:
                # What happens to a folder itself is told by the watch on its parent, unless it is the top.
                if (listener := watch.listener()) is None:
                    self.tidy(number)
                elif name:
                    count = removals[number, name] if mask & _LEAVING else 0
                    changed[listener][join(watch.folder, name)] = count
                elif not watch.folder:
                    changed[listener][""] = 0
        for watch in ended:
            watch.close()
        moves_folders = any(mask & _OF_FOLDER and mask & _MOVING for mask in masks)
        for listener, paths in changed.items():
            listener.heard(paths, moves_folders=moves_folders)
        if any(mask & _OVERFLOW for mask in masks):
            self._doubts_until = time.monotonic() + _DOUBT_SECONDS
            everyone = {watch.listener() for watches in list(self._watches.values()) for watch in watches}
            for listener in filter(None, everyone):
                listener.lost()

    def close(self) -> None:
        if self._inotify is not None:
            self._inotify.close()
