"""The folders in which the slots of a run without a sandbox are linked, in the store's state."""

import contextlib
import errno
import os
from collections.abc import Mapping

from backends.store import Store
from policy.callers import Run
from policy.names import LINKS_FOLDER


class RunLinks:
    def __init__(self, store: Store) -> None:
        self._anchor, self._home = store.anchor, store.home

    def make(self, run: Run, targets: Mapping[str, str]) -> None:
        """`targets` are by the links' names. Any other link there goes."""
        os.makedirs(folder := f"{self._home}/{LINKS_FOLDER}/{run}", exist_ok=True)
        for entry in os.scandir(folder):
            if entry.is_symlink() and os.readlink(entry) != targets.get(entry.name):
                os.unlink(entry)
        for name, target in targets.items():
            with contextlib.suppress(FileExistsError):
                os.symlink(target, f"{folder}/{name}")

    def missions(self) -> list[str]:
        return self._anchor.subfolders(LINKS_FOLDER)

    def runs_of(self, mission: str) -> list[Run]:
        return [Run(mission, name) for name in self._anchor.subfolders(f"{LINKS_FOLDER}/{mission}")]

    def remove(self, run: Run) -> None:
        """Remove the run's links. A file that the run has put beside them stays, and with it the folder."""
        self.make(run, {})
        self.remove_if_empty(str(run))

    def remove_if_empty(self, path: str) -> None:
        """`path` is a mission, or `<mission>/<id>`."""
        try:
            os.rmdir(f"{self._home}/{LINKS_FOLDER}/{path}")
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
