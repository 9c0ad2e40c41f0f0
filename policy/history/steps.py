"""What one author did to each path, from the versions of those paths."""

import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from policy.addresses import SlotPath
from policy.callers import Author
from policy.history.versions import SAVE_SECONDS, Action, Kind, Version, is_same_step

Span = tuple[int, int]
"""Where some bytes start and end."""


class Step(NamedTuple):
    """What one author did to one path: with nobody else in between, or by appending in turns with others."""

    before: Version | None
    first: Version
    after: Version
    place_now: SlotPath
    """Others may have renamed the file since."""
    is_latest: bool
    is_undone: bool
    spans: Sequence[Span] = ()
    """For appends in turns: the parts of `after` that are this author's."""

    @property
    def effect(self) -> str | None:
        """`created`, `changed` or `deleted`. None if the path ended as it began."""
        old, new = (
            version and version.kind and (version.kind, version.mode, version.content)
            for version in (self.before, self.after)
        )
        if old == new and not self.after.gap:
            return None
        return "changed" if old and new else "created" if new else "deleted"


def undo_prefix(run: str | None) -> str:
    """The start of the id of every undo of `run`, by which a second one can tell what the first has done."""
    return f"undo-{zlib.crc32((run or '').encode()):08x}"


class _Past:
    """One path's versions."""

    def __init__(self) -> None:
        self.versions: list[Version] = []
        self.removals: list[int] = []
        """Indices into `versions`."""
        self.undos: dict[str, Version] = {}
        """The last version that each undo left."""

    def add(self, version: Version) -> None:
        if version.kind is None:
            self.removals.append(len(self.versions))
        if version.author.role == "owner" and version.author.run:
            self.undos[version.author.run] = version
        self.versions.append(version)

    def removal_after(self, number: int) -> tuple[Version, Version | None] | None:
        """The first one after version `number`, and the version that follows it."""
        at = bisect_right(self.removals, number, key=lambda index: self.versions[index].id)
        if at == len(self.removals):
            return None
        gone, *later = self.versions[self.removals[at] : self.removals[at] + 2]
        return gone, next(iter(later), None)

    def has_undone(self, version: Version) -> bool:
        prefix = undo_prefix(version.author.run)
        undos = (undo for run, undo in self.undos.items() if run.startswith(prefix) and undo.id > version.id)
        return any(not self.has_undone(undo) for undo in undos)


class Trail(NamedTuple):
    author: Author
    versions: list[Version]
    """In order: all of each path that the author changed, and of wherever those were moved afterwards."""
    bases: dict[int, int]
    """For a content that is stored as an append, the content that it follows."""
    undos: dict[str, int]
    """The id of each undo that history has, with its first version."""

    def steps(self, author: Author | None = None) -> list[Step]:
        """Oldest first. By default those of the trail's own author."""
        pasts: dict[SlotPath, _Past] = defaultdict(_Past)
        for version in self.versions:
            if version.action is not Action.STRAY:
                pasts[version.place].add(version)
        steps = (
            s for past in pasts.values() for s in _steps_in(author or self.author, past, pasts, self.bases)
        )
        return sorted(steps, key=lambda step: step.after.id)

    def steps_of_undone_runs(self) -> Iterator[tuple[Step, int]]:
        """What runs that have been undone did to these paths, each with the first version of the undo."""
        others = {version.author for version in self.versions if version.author.as_run} - {self.author}
        for author in others if self.author.as_run else ():
            if undone_at := self._undone_at(author.run):
                yield from ((step, undone_at) for step in self.steps(author))

    def _undone_at(self, run: str | None) -> int | None:
        prefix = undo_prefix(run)
        standing = (
            at for undo, at in self.undos.items() if undo.startswith(prefix) and not self._undone_at(undo)
        )
        return max(standing, default=None)


def _steps_in(
    author: Author, past: _Past, pasts: Mapping[SlotPath, _Past], bases: Mapping[int, int]
) -> list[Step]:
    steps: list[Step] = []
    before: Version | None = None
    spans: list[Span] = []
    """Of the author's appends since the last change that was no append."""
    for who, group in groupby(past.versions, lambda version: version.author):
        turn = list(group)
        appends = all(_extends(old, new, bases) for old, new in zip([before, *turn], turn, strict=False))
        spans = spans if appends else []
        if who == author:
            last, place = turn[-1], _place_now(turn[-1], pasts)
            is_undone = place in pasts and pasts[place].has_undone(last)
            step = Step(before, turn[0], last, place, last is past.versions[-1], is_undone)
            if appends and before and not is_undone:
                spans.append((before.size, last.size))
            if len(spans) > 1:  # As one step, the file is read once, however many turns there were.
                earlier = steps.pop()
                step = step._replace(before=earlier.before, first=earlier.first, spans=spans)
            steps.append(step)
        before = turn[-1]
    return steps


def _extends(old: Version | None, new: Version, bases: Mapping[int, int]) -> bool:
    if old is None or not (old.kind is new.kind is Kind.FILE and old.content and new.content):
        return False
    is_append = new.action is Action.APPEND or bases.get(new.content) == old.content
    return is_append and old.mode == new.mode and old.size <= new.size


def _place_now(version: Version, pasts: Mapping[SlotPath, _Past]) -> SlotPath:
    """Follow the file through others' renames."""
    place, since = version.place, version.id
    while version.kind is not None and place in pasts and (removal := pasts[place].removal_after(since)):
        gone, successor = removal
        if pasts[place].has_undone(gone):
            since = gone.id
            continue
        if gone.author == version.author or not gone.other:
            break
        aside = place._replace(path=gone.other)
        if successor and _was_saved(gone, successor, pasts.get(aside)):
            since = successor.id
        else:
            place, since = aside, gone.id
    return place


def _was_saved(gone: Version, successor: Version, aside: _Past | None) -> bool:
    """Whether a file was moved aside only to write it anew, and the old one was then deleted."""
    removal = aside and aside.removal_after(gone.id)
    return bool(
        is_same_step(gone, successor.author, successor.time, SAVE_SECONDS)
        and removal
        and removal[0].action is Action.DELETE
        and is_same_step(successor, removal[0].author, removal[0].time, SAVE_SECONDS)
    )
