"""The lines that files had in each version, and what each author added and took away."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import groupby

from fsmount.history.steps import append_series
from policy.addresses import SlotPath
from policy.callers import Author
from policy.edits import Kind
from policy.text import without_bom
from policy.units import DAY
from policy.versions import Action, Version


def lines_in(text: bytes) -> list[bytes]:
    """Without their ends. A binary file has none."""
    return [] if b"\0" in text else without_bom(text).replace(b"\r\n", b"\n").split(b"\n")


def only_in(text: bytes, other: bytes) -> list[bytes]:
    """The lines that `other` lacks, but for blank ones. One that has only moved is in both."""
    lines = list(filter(bytes.strip, lines_in(text)))
    return list((Counter(lines) - Counter(lines_in(other))).elements()) if lines and other else lines


class Texts:
    """Some files' versions. A series of appends is read once."""

    def __init__(
        self, versions: Sequence[Version], bases: Mapping[int, int], read: Callable[[Version], bytes]
    ) -> None:
        self.pasts: dict[SlotPath, list[Version]] = defaultdict(list)
        for version in versions:
            if version.action is not Action.STRAY:
                self.pasts[version.place].append(version)
        self.series_in, self._read = partial(append_series, bases=bases), lru_cache(8)(read)
        self._longest = {v.id: s[-1] for past in self.pasts.values() for s in self.series_in(past) for v in s}

    def text(self, version: Version | None) -> bytes:
        """Empty where history has no file's content."""
        if version is None or version.kind is not Kind.FILE or version.content is None:
            return b""
        return self._read(self._longest[version.id])[: version.size]

    def sides(self, before: Version | None, after: Version) -> tuple[bytes, bytes]:
        """The two texts of a change; or if lines were only appended, nothing and those."""
        if (
            before
            and before.kind is Kind.FILE
            and before.content
            and self._longest[before.id] is self._longest[after.id]
        ):
            whole = self._read(self._longest[after.id])
            if whole[before.size - 1 : before.size] == b"\n":
                return b"", whole[before.size : after.size]
        old, new = self.text(before), self.text(after)
        return (b"", new[len(old) :]) if old.endswith(b"\n") and new.startswith(old) else (old, new)

    def turns(self, since: float) -> Iterator[tuple[Version | None, Version, Version]]:
        """For each author's turn at a file: the state before it, its first version, and its last state."""
        for past in self.pasts.values():
            latest = next((version for version in reversed(past) if version.time < since), None)
            for _, group in groupby((version for version in past if version.time >= since), work_group_of):
                turn = list(group)
                before, first, latest = latest, turn[0], turn[-1]
                after = [before, *turn][-2] if latest.action is Action.MOVE_OUT else latest
                is_renamed = first.action is Action.MOVE_IN and not (before and before.kind)
                if is_renamed or (before is None and first.action is not Action.CREATE):
                    before = first  # Its lines are older than this.
                if after and Kind.FILE in (after.kind, before and before.kind):
                    yield before, first, after


def work_group_of(version: Version) -> tuple[Author, float]:
    """Alike for all that one run did, and for what anybody else did on one day."""
    return version.author, 0 if version.author.run else version.time // DAY
