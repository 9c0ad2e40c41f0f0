"""The guard against lost updates: who has read a file, and who has changed it since."""

import errno
from collections.abc import Callable

from policy.callers import NOBODY, Author, Caller, Run
from policy.errors import Refusal

Stamp = tuple[int, int]
"""Size and time of change, which give away an edit made directly in the store."""


class _Readers:
    __slots__ = ("missed", "stamp")

    def __init__(self, stamp: Stamp) -> None:
        self.stamp = stamp
        self.missed: dict[Run, Author | None] = {}
        """For each run that read the file, whose change it has not seen."""

    def changed_by(self, author: Author) -> None:
        for run in self.missed:
            if author.as_run != run:
                self.missed[run] = author


class Reads:
    """For one slot."""

    def __init__(self, outsider: Author = NOBODY) -> None:
        """`outsider` is who makes the changes that do not pass the mount."""
        self._outsider = outsider
        self._files: dict[str, _Readers] = {}

    def observe(self, path: str, stamp: Stamp) -> None:
        """Call with the file's stamp before each use, to notice a change that did not pass the mount."""
        readers = self._files.get(path)
        if readers is not None and readers.stamp != stamp:
            readers.changed_by(self._outsider)
            readers.stamp = stamp

    def restamp(self, path: str, stamp: Stamp) -> None:
        """Call after each change through the mount."""
        if readers := self._files.get(path):
            readers.stamp = stamp

    def read(
        self, run: Run, path: str, stamp: Stamp, writer: Author | None, *, first: bool = False
    ) -> Author | None:
        """`writer` is changing the file now, so what is read may be half of it. `first` leaves an earlier
        read as it stands. Returns whose change the run had missed until now."""
        self.observe(path, stamp)
        readers = self._files.get(path) or self._files.setdefault(path, _Readers(stamp))
        missed = readers.missed.get(run)
        if not (first and run in readers.missed):
            readers.missed[run] = None if writer is None or writer.as_run == run else writer
        return missed

    def miss(self, run: Run, path: str, author: Author) -> None:
        """What `run` has of `path` is from before a change by `author`."""
        if author.as_run != run:
            self._files.setdefault(path, _Readers((-1, -1))).missed[run] = author

    def changed(self, path: str, author: Author) -> None:
        if readers := self._files.get(path):
            readers.changed_by(author)

    def created(self, caller: Caller, path: str) -> None:
        """Nothing was there to lose, so the creator is up to date."""
        self.changed(path, caller.author)
        if (readers := self._files.get(path)) and caller.run in readers.missed:
            readers.missed[caller.run] = None

    def moved(self, caller: Caller, old: str, new: str, stamp: Stamp) -> None:
        had_read = old in self._files and caller.run in self._files[old].missed
        missed = self._files[old].missed[caller.run] if had_read and caller.run else None
        self.changed(old, caller.author)
        self.created(caller, new)
        self.restamp(new, stamp)
        if had_read and caller.run:
            self.read(caller.run, new, stamp, missed)

    def decide_replace(self, caller: Caller, path: str, writer: Author | None) -> None:
        """Raise ESTALE if replacing or removing `path` would drop a change that the caller has not seen."""
        readers, run = self._files.get(path), caller.run
        if readers is None or run is None or run not in readers.missed:
            return
        if writer is not None and writer.as_run != run:
            raise Refusal(errno.ESTALE, path, f"The file is being changed by {writer}", _REMEDY)
        if missed := readers.missed[run]:
            by = "directly in the store" if missed == NOBODY else f"by {missed}"
            raise Refusal(errno.ESTALE, path, f"The file was changed {by} after you read it", _REMEDY)

    def keep_only(self, wanted: Callable[[Run], bool]) -> None:
        for path, readers in list(self._files.items()):
            readers.missed = {run: missed for run, missed in readers.missed.items() if wanted(run)}
            if not readers.missed:
                del self._files[path]


_REMEDY = "Read it again, redo your edit on the new text and retry; or append, which is never refused"
