"""The store: its layout, who may control it, and its format version."""

import contextlib
import fcntl
import functools
import grp
import os
import pwd
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from backends.anchor import Anchor, closing, sync_folder
from backends.state import StateDatabase
from policy.addresses import MISSIONS, SHARED, Address
from policy.errors import SlotfsError, UsageError
from policy.names import STATE_FOLDER

FORMAT = 2
MEMORY_FOLDERS = {SHARED: "memories/shared", MISSIONS: "memories/mission"}
"""From the first part of an address to the folder that holds such slots."""


class Store:
    def __init__(self, home: str) -> None:
        """Opens the store at `home`, making it if need be. Raises SlotfsError if it cannot be trusted."""
        try:
            os.makedirs(home, 0o700, exist_ok=True)
            refuse_unfit(home)
            _make_private(home)
            self.home = os.path.realpath(home)
            self.state = Path(self.home, STATE_FOLDER)
            self.state.mkdir(0o700, exist_ok=True)
            refuse_unfit(str(self.state))
            _make_private(str(self.state))
            if not (self.state / "format").exists():
                self.save("format", f"{FORMAT}\n")
            self.format = known_format(self.home)
            self.anchor = Anchor(self.home)
        except OSError as error:
            raise SlotfsError(
                f"Cannot use {home} as the store: {error.strerror}."
                " Fix that, or name another folder with --home."
            ) from None

    @functools.cached_property
    def db(self) -> StateDatabase:
        """Only for the holder of the `daemon` lock."""
        return StateDatabase(self.state / "state.db")

    def close(self) -> None:
        """Before a fork, which no open database may cross."""
        if db := self.__dict__.pop("db", None):
            db.close()

    def save(self, name: str, text: str | bytes, *, durable: bool = False) -> None:
        """Replace a file of our own state, whole or not at all. If `durable`, this waits for the disk."""
        path = self.state / name
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path, durable=durable) as file:
            file.write(os.fsencode(text))

    @contextlib.contextmanager
    def lock(self, name: str, *, wait: bool) -> Iterator[int]:
        """Raises BlockingIOError if another process holds it and `wait` is false."""
        # NFS gives an exclusive lock only to a descriptor that can write.
        with closing(os.open(self.state / f"{name}.lock", os.O_RDWR | os.O_CREAT, 0o600)) as fd:
            fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            yield fd

    @contextlib.contextmanager
    def without_daemon(self) -> Iterator[int]:
        """One daemon serves one store. It holds this, and so does whatever stands in for it."""
        with contextlib.ExitStack() as stack:
            try:
                fd = stack.enter_context(self.lock("daemon", wait=False))
            except BlockingIOError:
                raise SlotfsError(
                    f"A daemon already serves {self.home}. Stop it with `slotfs unmount`."
                ) from None
            yield fd

    def stored_memories(self) -> list[Address]:
        """The addresses that have a folder here, in the config or not."""
        return [
            Address.of(area, name)
            for area, folder in MEMORY_FOLDERS.items()
            for name in self.anchor.subfolders(folder)
        ]


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool) -> Iterator[BinaryIO]:
    """Yields a private file that then takes the place of `path`. If `durable`, this waits for the disk."""
    draft = path.with_name(f".draft-{threading.get_native_id()}")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        sync_folder(path.parent)


def folder_of(address: Address) -> str:
    """Where in the store a slot is, unless a `backend` block puts it elsewhere."""
    return f"{MEMORY_FOLDERS[address.area]}/{address.names[0]}" if address.area in MEMORY_FOLDERS else address


def known_format(home: str) -> int:
    path = Path(home, STATE_FOLDER, "format")
    found = path.read_text(errors="replace").strip() if path.exists() else str(FORMAT)
    if found not in map(str, range(1, FORMAT + 1)):
        raise SlotfsError(
            f"{path} says this store has format `{found[:20]}`, and this slotfs knows format {FORMAT}."
            " Upgrade slotfs. Nothing was changed, and the files under memories/ can be read as they are."
        )
    return int(found)


def _make_private(folder: str) -> None:
    """What is below keeps its modes, which the mount shows. Nobody else gets past this folder to use them."""
    if (mode := stat.S_IMODE(os.stat(folder).st_mode)) & 0o077:
        os.chmod(folder, mode & ~0o077)


def refuse_unfit(folder: str) -> None:
    """It has to be ours alone: whoever controls the store decides what every agent is told."""
    real = os.path.realpath(folder)
    st = os.stat(real)
    if st.st_uid != os.geteuid():
        raise UsageError(f"{real} belongs to another user. Use a folder of your own as the store (--home).")
    if os.statvfs(real).f_flag & os.ST_RDONLY:
        raise SlotfsError(
            f"{real} is read-only. Make it writable, or mount a copy (--home)."
            " The files under memories/ can be read as they are."
        )
    if _others_can_write(st):
        raise UsageError(f"Other users can write to {real}. Run: chmod go-w {real}")
    links = [path for path in (Path(folder), *Path(folder).parents) if path.is_symlink()]
    for path in links and [*links, *(link.parent.resolve() for link in links), *Path(real).parents]:
        st = path.lstat()
        open_folder = stat.S_ISDIR(st.st_mode) and not st.st_mode & stat.S_ISVTX and _others_can_write(st)
        if open_folder or st.st_uid not in (0, os.geteuid()):
            raise UsageError(
                f"{folder} leads by a symlink through {path}, which another user controls."
                " Use a folder of your own as the store (--home)."
            )


def _others_can_write(st: os.stat_result) -> bool:
    if st.st_mode & stat.S_IWOTH:
        return True
    if not st.st_mode & stat.S_IWGRP:
        return False
    # Debian and Ubuntu give each user a group of their own, and a umask that lets it write.
    try:
        members = grp.getgrgid(st.st_gid).gr_mem
    except KeyError:
        members = []
    users = [user for user in pwd.getpwall() if user.pw_gid == st.st_gid or user.pw_name in members]
    return st.st_gid != os.getegid() or any(user.pw_uid not in (0, os.geteuid()) for user in users)
