"""What the daemon tells the kernel unasked: to drop what it has cached, and to raise file events."""

import contextlib
import errno
import marshal
import os
import subprocess
import sys
from collections.abc import Callable

import pyfuse3
import trio

from backends import syscalls
from backends.anchor import closing, failure, write_all
from backends.background import Worker
from backends.interface import Stat
from backends.journal import Journal
from fsmount.host.mounts import trees_of
from fsmount.vfs.cache import Event
from fsmount.vfs.nodes import Node
from fsmount.vfs.synthetic.base import Folder, Text

_ANNOUNCER = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "announcer.py")]
_QUIET_SECONDS, _LONGEST_WAIT_SECONDS = 0.2, 1.0
_MOST_WAITING = 4096


class Notifications:
    """The `Kernel` of `vfs/cache.py`."""

    def __init__(
        self, home: str, mountpoint: str, journal: Journal, keep_open: Callable[[Node], None]
    ) -> None:
        self._home, self._mountpoint, self._journal, self.keep_open = home, mountpoint, journal, keep_open
        self.announcer_pid = -1
        """Whose requests are to have no effect."""
        self._waiting: dict[tuple[Node, str], Event] = {}
        self._announcing: dict[tuple[Node, str], Event] = {}
        self._worker = Worker[None](self._run_announcer, quiet=_QUIET_SECONDS, longest=_LONGEST_WAIT_SECONDS)

    def invalidate_attributes(self, number: int) -> bool:
        try:
            pyfuse3.invalidate_inode(number, attr_only=True)
        except OSError:
            return False
        return True

    def store(self, number: int, content: bytes) -> bool:
        try:
            pyfuse3.notify_store(number, 0, content)
        except OSError:
            return False
        return True

    async def invalidate_pages(self, number: int) -> None:
        await _in_own_thread(pyfuse3.invalidate_inode, number, abandon=True)

    async def invalidate_entry(self, parent: int, *names: str, abandon: bool) -> None:
        def invalidate() -> None:
            for name in names:
                with contextlib.suppress(OSError):  # The kernel may not know the name.
                    pyfuse3.invalidate_entry(parent, os.fsencode(name))

        await _in_own_thread(invalidate, abandon=abandon)

    def announce(self, folder: Node, name: str, event: Event) -> None:
        is_news = event is not Event.MODIFIED or (folder, name) not in self._waiting
        if is_news and len(self._waiting) < _MOST_WAITING:
            self._waiting[folder, name] = event
            self._worker.mark([None])

    async def find_for_announcer(self, folder: Node, name: str) -> tuple[Node, Stat]:
        """Answer a lookup with things as they were before the change."""
        event = self._announcing.get((folder, name))
        if event in (Event.CREATED, Event.FOLDER_CREATED):
            raise failure(errno.ENOENT)
        try:
            return await folder.find(name)
        except FileNotFoundError:
            if event not in (Event.DELETED, Event.FOLDER_DELETED):
                raise
            ghost = Text() if event is Event.DELETED else Folder()
            return ghost, await ghost.stat()

    async def make_for_announcer(self, folder: Node, name: str) -> tuple[Node, Stat]:
        self._announcing.pop((folder, name), None)
        return await folder.find(name)

    async def _run_announcer(self, _: object) -> None:
        self._announcing, self._waiting, events = self._waiting, {}, []
        for (folder, name), event in self._announcing.items():
            if event is not Event.MODIFIED:  # The kernel must ask us, and not answer from its cache.
                await self.invalidate_entry(folder.number, name, abandon=True)
            place = f"{self._mountpoint}/{folder.slot and folder.slot.spec.address}/{folder.path}"
            events.append((os.fsencode(place), os.fsencode(name), event.value))
        for tree in (tree for tree in trees_of(self._home) if tree.point == self._mountpoint):
            # Any failure costs only file events.
            with contextlib.suppress(OSError), closing(syscalls.memfd_create("events")) as file:
                device = os.makedev(*map(int, tree.device.split(":")))
                write_all(file, marshal.dumps((os.getpid(), device, events)), 0)
                # Not from a worker thread: the script dies with the thread that starts it.
                script = subprocess.Popen(_ANNOUNCER, stdin=file)
                self._journal.set("announcer", pid := script.pid)
                self.announcer_pid = pid
                while script.poll() is None:
                    await trio.sleep(0.02)
        self._journal.set("announcer", None)
        self.announcer_pid, self._announcing = -1, {}


async def _in_own_thread(call: Callable[..., None], *arguments: object, abandon: bool) -> None:
    """Not one from the common pool: it may wait for a request that needs one of those."""
    with contextlib.suppress(OSError):  # The kernel may have forgotten the node, or the mount have ended.
        await trio.to_thread.run_sync(
            call, *arguments, abandon_on_cancel=abandon, limiter=trio.CapacityLimiter(1)
        )
