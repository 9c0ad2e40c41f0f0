"""Where the store, the config and the mount are."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from policy.addresses import SCRATCHPADS
from policy.errors import UsageError
from policy.names import SOCKET_NAME, STATE_FOLDER, behind_socket, is_within

DEFAULT_MOUNT = "~/agent-memory"
LAST_MOUNT = "mount.json"
"""In the store's state from mount to unmount, so that after a crash `mount` alone comes back the same."""


class Places(NamedTuple):
    """Absolute paths. `config` and `mountpoint` are None where the user named none."""

    home: str
    config: str | None = None
    mountpoint: str | None = None

    @property
    def config_or_default(self) -> str:
        if self.config:
            return self.config
        import platformdirs

        return platformdirs.user_config_dir("slotfs")

    @property
    def mountpoint_or_default(self) -> str:
        return self.mountpoint or os.path.expanduser(DEFAULT_MOUNT)

    def without_tree(self) -> "Places":
        return self._replace(mountpoint=f"{self.home}/{STATE_FOLDER}/{SOCKET_NAME}")


def slot_folder(mountpoint: str, address: str) -> str:
    """Without a tree, a scratchpad is its plain folder in the store."""
    served = behind_socket(mountpoint)
    return f"{served[0] if served and address.startswith(SCRATCHPADS) else mountpoint}/{address}"


def find_places(mountpoint: str | None = None) -> Places:
    home = _absolute(os.environ.get("SLOTFS_HOME"))
    if home is None:
        import platformdirs

        home = platformdirs.user_data_dir("slotfs")
    return Places(
        home,
        _absolute(os.environ.get("SLOTFS_CONFIG")),
        _absolute(mountpoint or os.environ.get("SLOTFS_MOUNT")),
    )


def _absolute(path: str | None) -> str | None:
    return os.path.abspath(os.path.expanduser(path)) if path else None


@contextlib.contextmanager
def socket_address(home: str) -> Iterator[str]:
    """By way of a descriptor, since a socket's address holds only 107 bytes."""
    state = os.open(os.path.join(home, STATE_FOLDER), os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{state}/{SOCKET_NAME}"
    finally:
        os.close(state)


def overlap(one: str, other: str) -> bool:
    return is_within(one, other) or is_within(other, one)


def refuse_overlap(places: Places) -> None:
    """The daemon would wait for ever on a request to itself."""
    if behind_socket(places.mountpoint_or_default):
        return
    mountpoint = os.path.realpath(places.mountpoint_or_default)
    if overlap(mountpoint, os.path.realpath(places.home)):
        raise UsageError(
            f"The mount point {mountpoint} and the store {places.home} lie one inside the other."
            " Choose a mount point elsewhere."
        )
    if is_within(os.path.realpath(places.config_or_default), mountpoint):
        raise UsageError(f"The config lies inside the mount point {mountpoint}. Move one of them.")
