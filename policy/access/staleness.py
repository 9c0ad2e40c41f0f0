"""The guard against lost updates: who has read a file, and who has changed it since."""

import errno
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from policy.callers import NOBODY, Author, Caller, Run
from policy.errors import Refusal

Stamp = tuple[int, int]
"""Size and time of change, which give away an edit made directly in the store."""


class Writer(NamedTuple):
    """Someone else who has changed a file, and has not closed it yet."""

    author: Author
    only_appends: bool


def lock_covers(locked: str, name: str, is_in_place: bool) -> bool:
    """Whether a lock on one file may stand for another in its folder.

    A database changes its files in place, with a lock on one of them or on a lock file. It also deletes its
    side files, which are named after the one that it locks.
    """
    is_same_database = name.startswith(re.sub(r"-\w+\Z", "", locked)) or "lock" in locked.lower()
    return name.startswith(f"{locked}-") or (is_in_place and is_same_database)


@dataclass(slots=True)
class _File:
    stamp: Stamp
    missed: dict[Run, Author | None] = field(default_factory=dict)
    """For each run that read the file, whose change it has not seen."""
    suspect: Author | None = None
    """Who was changing it when an earlier daemon crashed."""

    def changed_by(self, author: Author) -> None:
        for run in self.missed:
            if author.as_run != run:
                self.missed[run] = author


class Readers:
    """Which runs have read each file of one slot, and which changes they have missed since."""

    def __init__(self, outsider: Author = NOBODY) -> None:
        """`outsider` is who makes the changes that do not pass the mount."""
        self._outsider = outsider
        self._files: dict[str, _File] = {}
        self.unsaved: set[str] = set()
        """The paths for which `saved` has changed."""

    def saved(self, path: str, changing: Author | None) -> tuple[object, ...] | None:
        """What is known of the file, as plain values for the journal. `changing` is about to change it."""
        if (file := self._files.get(path)) is None:
            return None
        missed = [(*run, by and tuple(by)) for run, by in file.missed.items()]
        return file.stamp, missed, changing and tuple(changing)

    def recover(self, path: str, saved: Any) -> None:
        stamp, missed, changing = saved
        by_run = {Run(mission, name): by and Author(*by) for mission, name, by in missed}
        self._files[path] = _File(stamp, by_run, changing and Author(*changing))

    def observe(self, path: str, stamp: Stamp) -> None:
        """Call with the file's stamp before each use, to notice a change that did not pass the mount."""
        file = self._files.get(path)
        if file is not None:
            if file.stamp != stamp:
                file.changed_by(file.suspect or self._outsider)
                self.restamp(path, stamp)
            file.suspect = None

    def restamp(self, path: str, stamp: Stamp) -> None:
        """Call after each change through the mount."""
        if file := self._files.get(path):
            file.stamp = stamp
            self.unsaved.add(path)

    def read(
        self, run: Run, path: str, stamp: Stamp, writer: Writer | None, *, first: bool = False
    ) -> Author | None:
        """Note that `run` has read the file. Returns whose change it had missed until now.

        `first` leaves an earlier read as it stands. With a `writer` at work, what is read may be half done.
        """
        self.observe(path, stamp)
        file = self._files.get(path) or self._files.setdefault(path, _File(stamp))
        missed = file.missed.get(run)
        if not (first and run in file.missed):
            file.missed[run] = None if writer is None or writer.only_appends else writer.author
            self.unsaved.add(path)
        return missed

    def miss(self, run: Run, path: str, author: Author) -> None:
        """Note that `run` has read `path` as it was before a change by `author`."""
        if author.as_run != run:
            self._files.setdefault(path, _File((-1, -1))).missed[run] = author
            self.unsaved.add(path)

    def changed(self, path: str, author: Author) -> None:
        if file := self._files.get(path):
            file.changed_by(author)
            self.unsaved.add(path)

    def created(self, caller: Caller, path: str, stamp: Stamp) -> None:
        """Note a new file. Nothing was there to lose, so its creator has missed nothing."""
        self.changed(path, caller.author)
        self.restamp(path, stamp)
        if (file := self._files.get(path)) and caller.run in file.missed:
            file.missed[caller.run] = None

    def moved(self, caller: Caller, old: str, new: str, stamp: Stamp) -> None:
        """What the caller has read of `old`, and has missed there, holds for `new`."""
        readers = self._files[old].missed.copy() if old in self._files else {}
        self.changed(old, caller.author)
        self.created(caller, new, stamp)
        if caller.run and caller.run in readers:
            missed = readers[caller.run]
            self.read(caller.run, new, stamp, missed and Writer(missed, only_appends=False))

    def decide_replace(self, caller: Caller, path: str, writer: Writer | None) -> None:
        """Raise ESTALE if replacing or removing `path` would drop a change that the caller has not seen."""
        file, run = self._files.get(path), caller.run
        if file is None or run is None or run not in file.missed:
            return
        if writer is not None:
            state = "open for appending" if writer.only_appends else "being changed"
            raise Refusal(errno.ESTALE, path, f"The file is {state} by {writer.author}", _WAIT)
        if missed := file.missed[run]:
            by = "directly in the store" if missed == NOBODY else f"by {missed}"
            raise Refusal(errno.ESTALE, path, f"The file was changed {by} after you read it", _REMEDY)

    def drop(self, is_over: Callable[[Run], bool]) -> None:
        for path, file in list(self._files.items()):
            self.unsaved.update([path] if any(map(is_over, file.missed)) else ())
            file.missed = {run: missed for run, missed in file.missed.items() if not is_over(run)}
            if not file.missed:
                del self._files[path]


_REMEDY = "Read it again, redo your edit on the new text and retry; or append, which is never refused"
_WAIT = (
    "A retry cannot help until that has closed it. Wait and then read it again;"
    " or append, which is never refused"
)
