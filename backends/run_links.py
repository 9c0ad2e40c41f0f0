"""The folders in which `run --no-sandbox` links a run's slots, in the store's state."""

import errno
import os

from backends.anchor import closing, readable
from backends.store import Store
from policy.callers import Run
from policy.names import STATE_FOLDER

LINKS_FOLDER = f"{STATE_FOLDER}/slots"


class RunLinks:
    def __init__(self, store: Store) -> None:
        self._anchor = store.anchor

    def missions(self) -> list[str]:
        return self._anchor.subfolders(LINKS_FOLDER)

    def runs_of(self, mission: str) -> list[Run]:
        return [Run(mission, name) for name in self._anchor.subfolders(f"{LINKS_FOLDER}/{mission}")]

    def remove(self, run: Run) -> None:
        """Remove the run's links. A file that the run has put beside them stays, and with it the folder."""
        with (
            self._anchor.folder(f"{LINKS_FOLDER}/{run}") as folder,
            closing(readable(folder)) as listing,
            os.scandir(listing) as entries,
        ):
            for name in [entry.name for entry in entries if entry.is_symlink()]:
                os.unlink(name, dir_fd=folder)
        self.remove_if_empty(str(run))

    def remove_if_empty(self, path: str) -> None:
        """`path` is a mission, or `<mission>/<id>`."""
        parent, _, name = f"{LINKS_FOLDER}/{path}".rpartition("/")
        try:
            with self._anchor.folder(parent) as folder:
                os.rmdir(name, dir_fd=folder)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
