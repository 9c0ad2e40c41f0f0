"""Where the store, the config and the mount are."""

import os
from typing import NamedTuple

from fsmount.host.home import store_path
from policy.errors import UsageError
from policy.names import is_within

DEFAULT_MOUNT = "~/agent-memory"
LAST_MOUNT = "mount.json"
"""In the store's state from mount to unmount, so that after a crash `mount` alone comes back the same."""


class Places(NamedTuple):
    """Absolute paths. `config` and `mountpoint` are None where the user named none."""

    home: str
    config: str | None = None
    mountpoint: str | None = None
    wants_tree: bool = True

    @property
    def config_or_default(self) -> str:
        if self.config:
            return self.config
        import platformdirs

        return platformdirs.user_config_dir("slotfs")

    @property
    def mountpoint_or_default(self) -> str:
        return self.mountpoint or os.path.expanduser(DEFAULT_MOUNT)


def find_places(mountpoint: str | None = None) -> Places:
    return Places(
        store_path(),
        _absolute(os.environ.get("SLOTFS_CONFIG")),
        _absolute(mountpoint or os.environ.get("SLOTFS_MOUNT")),
    )


def _absolute(path: str | None) -> str | None:
    return os.path.abspath(os.path.expanduser(path)) if path else None


def overlap(one: str, other: str) -> bool:
    return is_within(one, other) or is_within(other, one)


def refuse_overlap(places: Places) -> None:
    """The daemon would wait for ever on a request to itself."""
    if not places.wants_tree:
        return
    mountpoint = os.path.realpath(places.mountpoint_or_default)
    if overlap(mountpoint, os.path.realpath(places.home)):
        raise UsageError(
            f"The mount point {mountpoint} and the store {places.home} lie one inside the other."
            " Choose a mount point elsewhere."
        )
    if is_within(os.path.realpath(places.config_or_default), mountpoint):
        raise UsageError(f"The config lies inside the mount point {mountpoint}. Move one of them.")
