"""What one author did to each path, from the versions of those paths."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from policy.addresses import SlotPath
from policy.callers import Author
from policy.edits import Kind
from policy.versions import Action, Version, is_one_save

Span = tuple[int, int]
"""Where some bytes start and end."""


class Step(NamedTuple):
    """What one author did to one path: with nobody else in between, or by appending in turns with others."""

    before: Version | None
    first: Version
    after: Version
    place_now: SlotPath
    """Others may have renamed the file since."""
    spans: Sequence[Span] = ()
    """For appends in turns: the parts of `after` that are this author's."""

    @property
    def effect(self) -> str | None:
        """`created`, `changed` or `deleted`. None if the path ended as it began."""
        old, new = (
            version
            and version.kind
            and (version.kind, version.mode, version.content, version.large, version.size)
            for version in (self.before, self.after)
        )
        if old == new and not self.after.missing:
            return None
        return "changed" if old and new else "created" if new else "deleted"


class _Past:
    """One path's versions."""

    def __init__(self) -> None:
        self.versions: list[Version] = []
        self.removals: list[int] = []
        """Indices into `versions`."""
        self._undos: dict[str, list[Version]] = defaultdict(list)
        """By the name of what they took back."""

    def add(self, version: Version, *, stands: bool) -> None:
        if version.kind is None:
            self.removals.append(len(self.versions))
        if stands and version.author.reverts:
            self._undos[version.author.reverts].append(version)
        self.versions.append(version)

    def removal_after(self, number: int) -> tuple[Version, Version | None] | None:
        """The first one after version `number`, and the version that follows it."""
        at = bisect_right(self.removals, number, key=lambda index: self.versions[index].id)
        if at == len(self.removals):
            return None
        gone, *later = self.versions[self.removals[at] : self.removals[at] + 2]
        return gone, next(iter(later), None)

    def undone_at(self, version: Version) -> int:
        """The version by which an undo that still stands took this one back, or 0."""
        undos = self._undos.get(version.author.name, ()) if self._undos else ()
        return max(
            (undo.id for undo in undos if undo.id > version.id and not self.undone_at(undo)), default=0
        )


class Trail:
    """All versions of each path that an author changed, and of wherever those were moved afterwards."""

    def __init__(self, author: Author, versions: Sequence[Version], bases: Mapping[int, int]) -> None:
        """`bases` has, for a content that is stored as an append, the content that it follows."""
        self.author, self.versions, self.bases = author, versions, bases
        self._pasts: dict[SlotPath, _Past] = defaultdict(_Past)
        for version in versions:
            if version.action is not Action.STRAY:
                # The author's own are about to be undone.
                self._pasts[version.place].add(version, stands=version.author != author)
        self._undos = [version for version in versions if version.author.reverts]

    def steps(self) -> list[Step]:
        """The author's, oldest first."""
        steps = (step for past in list(self._pasts.values()) for step in self._steps_in(past))
        return sorted(steps, key=lambda step: step.after.id)

    def _steps_in(self, past: _Past) -> list[Step]:
        steps: list[Step] = []
        before: Version | None = None
        spans: list[Span] = []
        """Of the author's appends since the last change that was no append."""
        for who, group in groupby(past.versions, lambda version: version.author):
            turn = list(group)
            appends = all(
                _extends(old, new, self.bases) for old, new in zip([before, *turn], turn, strict=False)
            )
            spans = spans if appends else []
            if who == self.author:
                step = Step(before, turn[0], turn[-1], self._route(turn[-1])[-1][0])
                if appends and before:
                    spans.append((before.size, step.after.size))
                if len(spans) > 1:  # As one step, the file is read once, however many turns there were.
                    earlier = steps.pop()
                    step = step._replace(before=earlier.before, first=earlier.first, spans=spans)
                steps.append(step)
            before = turn[-1]
        return steps

    def undone_at(self, version: Version) -> int:
        """The version by which an undo that still stands took this one back, or 0."""
        return self._pasts[self._route(version)[-1][0]].undone_at(version) if self._undos else 0

    def standing_before(self, step: Step) -> Version | None:
        """What was there before the step, but for what has been undone since."""
        if step.before is None or not self.undone_at(step.before):
            return step.before
        earlier = (v for v in reversed(self._pasts[step.first.place].versions) if v.id < step.first.id)
        return next((version for version in earlier if not self.undone_at(version)), None)

    def latest_bearing_on(self, lineage: Sequence[Version]) -> Version:
        """The last version that bears on this lineage: its own, or that of a later undo anywhere."""
        return max([lineage[-1], *self._undos[-1:]])

    def lineages(self, steps: Sequence[Step]) -> Iterator[tuple[list[Step], list[Version]]]:
        """`steps` by the file that they changed, each with its versions under all of its names.

        Those begin just before the first step; or before an earlier version, if that was undone later.
        """
        while steps:
            first, route = steps[0].first, self._route(steps[0].after)
            past = self._pasts[first.place].versions
            start, undos = past.index(first), list(self._undos)
            while undos and undos[-1].id > past[start].id:
                undone = undos.pop().author.reverts
                start = next((at for at in range(start) if past[at].author.name == undone), start)
            route[0] = first.place, past[max(start - 1, 0)].id - 1
            ends = [*(since for _, since in route[1:]), math.inf]
            lineage = [
                version
                for (place, since), end in zip(route, ends, strict=True)
                for version in self._pasts[place].versions
                if since < version.id < end
            ]
            known = set(lineage)
            yield [step for step in steps if step.after in known], lineage
            steps = [step for step in steps if step.after not in known]

    def versions_of(self, steps: Sequence[Step], lineage: Sequence[Version]) -> set[int]:
        """Those of the steps, and of the undos that have made them anew by taking an undo back."""
        own, undoing, redoing = set(), {self.author.name}, set[str]()
        for version in (version for version in lineage if version.id >= steps[0].first.id):
            if version.author == self.author and not self.undone_at(version):
                own.add(version.id)
            elif version.author.reverts in redoing:
                own.add(version.id)
                undoing.add(version.author.name)
            elif version.author.reverts in undoing:
                redoing.add(version.author.name)
        return own

    def _route(self, version: Version) -> list[tuple[SlotPath, int]]:
        """Follow a file through others' renames: each place, with the version after which it was there."""
        route, since = [(version.place, version.id)], version.id
        while version.kind and (removal := (past := self._pasts[route[-1][0]]).removal_after(since)):
            gone, successor = removal
            since = gone.id
            if past.undone_at(gone):
                continue
            if gone.author == version.author or not gone.other:
                break
            aside = gone.place._replace(path=gone.other)
            if successor and _was_saved(gone, successor, self._pasts[aside]):
                since = successor.id
            else:
                route.append((aside, gone.id))
        return route


def _was_saved(gone: Version, successor: Version, aside: _Past) -> bool:
    """Whether a file was moved aside only to write it anew, and the old one was then deleted."""
    end, _ = aside.removal_after(gone.id) or (None, None)
    return bool(
        end and end.action is Action.DELETE and is_one_save(gone, successor) and is_one_save(successor, end)
    )


def _extends(old: Version | None, new: Version, bases: Mapping[int, int]) -> bool:
    if old is None or not (old.kind is new.kind is Kind.FILE and old.content and new.content):
        return False
    is_append = new.action is Action.APPEND or bases.get(new.content) == old.content
    is_undo = new.author.role == "owner" and new.author.run is not None
    return is_append and not is_undo and old.mode == new.mode and old.size <= new.size


def append_series(versions: Sequence[Version], bases: Mapping[int, int]) -> list[list[Version]]:
    """`versions` in groups, in each of which the later ones only append to the first."""
    series: list[list[Version]] = []
    for version in versions:
        if series and _extends(series[-1][-1], version, bases):
            series[-1].append(version)
        else:
            series.append([version])
    return series
