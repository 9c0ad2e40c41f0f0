"""Each mission's package caches, as folders in the store's state."""

import contextlib
import os

from backends.purging import condemn, condemned_in
from backends.store import Store
from policy.names import STATE_FOLDER, name_fault

_TOP = f"{STATE_FOLDER}/caches"
# Backup programs leave out a folder that has this file, with this first line.
_TAG = ("CACHEDIR.TAG", b"Signature: 8a477f597d28d172789f06886806bc55\n")


class Caches:
    """The mtime of a mission's folder is the time of its last use. Runs see only its subfolder `files`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def use(self, mission: str) -> tuple[str, bool]:
        """Returns the cache folder for the mission's runs, and whether it has just been made."""
        self._store.anchor.write_new(_TOP, *_TAG)
        folder = f"{self._store.home}/{_TOP}/{mission}"
        is_new = not os.path.isdir(f"{folder}/files")
        os.makedirs(f"{folder}/files", 0o700, exist_ok=True)
        os.chmod(f"{folder}/files", 0o700)  # An earlier run may have locked it.
        self.touch(mission)
        return f"{folder}/files", is_new

    def touch(self, mission: str) -> None:
        with contextlib.suppress(OSError):
            os.utime(f"{self._store.home}/{_TOP}/{mission}")

    def unused_since(self, cutoff: float) -> list[str]:
        """The missions whose caches were last used before `cutoff`."""
        missions = (name for name in self._store.anchor.subfolders(_TOP) if not name_fault(name))
        return [name for name in missions if os.stat(f"{self._store.home}/{_TOP}/{name}").st_mtime < cutoff]

    def condemn(self, mission: str) -> None:
        condemn(self._store.anchor, f"{_TOP}/{mission}")

    def condemned(self) -> list[str]:
        return condemned_in(self._store.anchor, _TOP)
