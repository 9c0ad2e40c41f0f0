"""Mounting and unmounting, and getting a mount point ready."""

import errno
import os
import socket
import subprocess

from fsmount.host import apparmor
from fsmount.host.mounts import FILESYSTEM_TYPE, read_mounts, source_name, trees_of
from policy.errors import SlotfsError, UsageError


def mount(home: str, point: str, *, allow_other: bool) -> int:
    """Returns the FUSE descriptor. The mount lasts while any process holds that."""
    options = [f"fsname={source_name(home)}", "subtype=slotfs", "nosuid", "nodev"]
    # Alone, the daemon's user meets the store's own permissions, and a refusal keeps its errno and
    # reason. For other users the kernel has to check.
    options += ["allow_other", "default_permissions"] if allow_other else []
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            done = subprocess.run(
                ["fusermount3", "-o", ",".join(options), "--", point],
                env={**os.environ, "_FUSE_COMMFD": str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                capture_output=True,
                text=True,
                errors="replace",
            )
        if done.returncode:
            is_denied = os.strerror(errno.EACCES) in done.stderr
            remedy = is_denied and apparmor.confinement(point, was_denied=True)
            raise SlotfsError(
                f"Cannot mount at {point} ({done.stderr.strip()}). {remedy or 'Run `slotfs check`.'}"
            )
        (device,) = socket.recv_fds(ours, 1, 1)[1]
    os.set_inheritable(device, False)
    return device


def unmount(home: str, point: str) -> None:
    """Does nothing if the store's tree is no longer mounted at `point`."""
    if any(tree.point == point for tree in trees_of(home)):
        _detach(point)


def clear_dead(home: str) -> bool:
    """Detach what a crashed daemon of this store left. The caller holds the store's lock."""
    dead = trees_of(home)
    for tree in reversed(dead):
        _detach(tree.point)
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
    """Make the mount point an empty folder, detaching a dead mount there. Returns its real path."""
    real = os.path.realpath(mountpoint)
    if any(other.point == real and other.type == FILESYSTEM_TYPE for other in read_mounts()):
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
