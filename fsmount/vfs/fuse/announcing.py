"""File events on the mount, for the changes that slotfs makes by itself."""

import errno
import json
import os
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import trio

from backends.anchor import failure
from backends.interface import Stat
from backends.journal import Journal
from fsmount.host.mounts import trees_of
from fsmount.vfs.cache import Event
from fsmount.vfs.nodes import Node
from fsmount.vfs.synthetic.base import Text
from policy.callers import Caller

_SCRIPT = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "announcer.py")]
_GATHERING_SECONDS, _IDLE_SECONDS, _LOOK_SECONDS = 0.05, 5.0, 0.002
_MOST_WAITING = 4096


class Announcement(NamedTuple):
    folder: int
    name: str
    path: str
    """In the tree."""
    event: Event


class Announcer:
    """Runs `announcer.py` for as long as there is work for it."""

    def __init__(self, home: str, mountpoint: str, journal: Journal) -> None:
        self._home, self._mountpoint, self._journal = home, mountpoint, journal
        self.pid = -1
        """Whose requests are to have no effect."""
        self._waiting: dict[Announcement, None] = {}
        self._current: Announcement | None = None
        self._has_work = trio.Event()

    def add(self, announcement: Announcement) -> None:
        self._waiting.pop(announcement, None)
        if len(self._waiting) < _MOST_WAITING:
            self._waiting[announcement] = None
        self._has_work.set()

    async def find(self, folder: Node, name: str) -> tuple[Node, Stat]:
        """For the script's lookups: things as they were before the change."""
        now = self._current
        if now is None or now[:2] != (folder.number, name) or now.event is Event.MODIFIED:
            return await folder.find(name)
        if now.event is Event.DELETED:
            try:
                (await folder.find(name))[0].prune()
            except FileNotFoundError:
                return (ghost := Text(_nothing)), await ghost.stat()
        raise failure(errno.ENOENT)

    async def run(self, invalidate_entry: Callable[[int, str], Awaitable[None]]) -> None:
        while True:
            await self._has_work.wait()
            await trio.sleep(_GATHERING_SECONDS)
            try:
                await self._run_script(invalidate_entry)
            except (OSError, trio.BrokenResourceError):
                self._waiting, self._has_work = {}, trio.Event()

    async def _run_script(self, invalidate_entry: Callable[[int, str], Awaitable[None]]) -> None:
        devices = [tree.device for tree in trees_of(self._home) if tree.point == self._mountpoint]
        if not devices:
            raise failure(errno.ENOENT)
        command = [*_SCRIPT, str(os.getpid()), str(os.makedev(*map(int, devices[-1].split(":"))))]
        ours, theirs = socket.socketpair()
        with trio.socket.from_stdlib_socket(ours) as channel:
            with theirs:  # Not from a worker thread: the script dies with the one that starts it.
                script = subprocess.Popen(command, stdin=theirs.fileno())
            self.pid = script.pid
            try:
                self._journal.set("announcer", script.pid)
                await self._feed(trio.SocketStream(channel), invalidate_entry)
            finally:
                script.kill()
                with trio.CancelScope(shield=True):
                    while script.poll() is None:
                        await trio.sleep(_LOOK_SECONDS)
                self.pid = -1
                self._journal.set("announcer", None)

    async def _feed(
        self, script: trio.SocketStream, invalidate_entry: Callable[[int, str], Awaitable[None]]
    ) -> None:
        while self._waiting:
            batch, self._waiting, self._has_work = self._waiting, {}, trio.Event()
            for announcement in batch:
                self._current = folder, name, path, event = announcement
                if event in (Event.CREATED, Event.DELETED):  # Or the kernel would know better.
                    await invalidate_entry(folder, name)
                await script.send_all(json.dumps([f"{self._mountpoint}/{path}", event]).encode() + b"\n")
                await script.receive_some()
            with trio.move_on_after(_IDLE_SECONDS):
                await self._has_work.wait()
                await trio.sleep(_GATHERING_SECONDS)


async def _nothing(caller: Caller | None) -> bytes:
    return b""
