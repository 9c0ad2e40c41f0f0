"""Each mission's package caches, as folders in the store's state."""

import contextlib
import os

from backends.store import Store
from policy.names import STATE_FOLDER, name_fault

CACHES_FOLDER = f"{STATE_FOLDER}/caches"
# Backup programs leave out a folder that has this file, with this first line.
_TAG = ("CACHEDIR.TAG", b"Signature: 8a477f597d28d172789f06886806bc55\n")


class Caches:
    """The mtime of a mission's folder is the time of its last use. Runs see only its subfolder `files`."""

    def __init__(self, store: Store) -> None:
        self._anchor, self._top = store.anchor, f"{store.home}/{CACHES_FOLDER}"

    def use(self, mission: str) -> tuple[str, bool]:
        """Returns the cache folder for the mission's runs, and whether it has just been made."""
        self._anchor.write_new(CACHES_FOLDER, *_TAG)
        folder = f"{self._top}/{mission}"
        is_new = not os.path.isdir(f"{folder}/files")
        os.makedirs(f"{folder}/files", 0o700, exist_ok=True)
        os.chmod(f"{folder}/files", 0o700)  # An earlier run may have locked it.
        self.touch(mission)
        return f"{folder}/files", is_new

    def touch(self, mission: str) -> None:
        with contextlib.suppress(OSError):
            os.utime(f"{self._top}/{mission}")

    def unused_since(self, cutoff: float) -> list[str]:
        """The missions whose caches were last used before `cutoff`."""
        missions = (name for name in self._anchor.subfolders(CACHES_FOLDER) if not name_fault(name))
        return [name for name in missions if os.stat(f"{self._top}/{name}").st_mtime < cutoff]
