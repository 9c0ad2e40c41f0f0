"""Getting a mount point ready."""

import os
import subprocess

from fsmount.host.mounts import FILESYSTEM_TYPE, read_mounts, trees_of
from policy.errors import SlotfsError, UsageError


def clear_dead(home: str) -> bool:
    """Detach what a crashed daemon of this store left. The caller holds the store's lock."""
    dead = trees_of(home)
    for mount in reversed(dead):
        _detach(mount.point)
    return bool(dead)


def _detach(point: str) -> None:
    done = subprocess.run(
        ["fusermount3", "-u", "-z", "--", point], capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise SlotfsError(
            f"Cannot clear the dead mount at {point}: {done.stderr.strip()}. Unmount it as root."
        )


def prepare(mountpoint: str) -> str:
    """Returns its real path."""
    real = os.path.realpath(mountpoint)
    if any(mount.point == real and mount.type == FILESYSTEM_TYPE for mount in read_mounts()):
        try:
            os.statvfs(real)
        except OSError:
            _detach(real)
        else:
            raise SlotfsError(
                f"Another store is mounted at {real}. To mean that one,"
                f" give its --home or set SLOTFS_HOME; or name another folder."
            )
    try:
        os.makedirs(real, exist_ok=True)
        if os.listdir(real):
            raise UsageError(f"{real} is not empty, and a mount would hide its files. Name an empty folder.")
    except OSError as error:
        raise UsageError(
            f"Cannot use {real} as the mount point: {error.strerror}. Name another folder."
        ) from None
    return real
