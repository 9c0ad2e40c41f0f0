"""Following lines back to the version that wrote them, through renames, undos and clean-ups.

A line is known by its text, so no version needs a diff. That makes this much quicker than a weave.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import accumulate, count, pairwise
from typing import NamedTuple

from fsmount.conversations.pages import turn_at, turns_in
from fsmount.history.lines import Texts, lines_in, only_in
from fsmount.notes.bullets import fact_of
from fsmount.notes.terms import gist_of, likeness
from fsmount.programs.entries import USER
from policy.text import decode
from policy.versions import SAVE_SECONDS, Action, Version, is_one_save

Line = tuple[bytes, int]
"""Its text, and how many equal lines stand above it."""
_Step = tuple[Version | None, Version]
_CLOSE, _MOST_REPLACED = 0.4, 5
_MOST_SAID, _LONGEST_SAID = 2, 300


class Event(NamedTuple):
    what: str
    """`written`, `moved`, `reworded`, `restored`, or `older` than history."""
    version: Version
    text: bytes
    replaced: Collection[bytes] = ()
    replaced_in: Version | None = None
    """The version that had those lines."""


def numbered(text: bytes) -> list[Line]:
    seen: dict[bytes, Iterator[int]] = defaultdict(count)
    return [(line, next(seen[line])) for line in lines_in(text)]


@lru_cache(4096)
def _gist(line: bytes) -> frozenset[str]:
    return gist_of(fact_of(decode(line)) or decode(line))


def _likeness(one: bytes, other: bytes) -> float:
    return likeness(_gist(one), _gist(other))


def said_before(page: str, time: float, line: bytes) -> list[str]:
    """Of a conversation until then: the start of the last prompt, and the lines that are most like `line`."""
    turns, rows = turns_in(page), page.split("\n")
    spoken = {
        at: turn
        for at, row in enumerate(rows)
        if row.startswith("> ") and (turn := turn_at(turns, at + 1)) and turn.time <= time
    }
    prompts = [turn for turn in spoken.values() if turn.speaker == USER]
    chosen = [at for at, turn in spoken.items() if [turn] == prompts[-1:]][:1]
    scores = sorted((_likeness(line, rows[at][2:].encode()), at) for at in spoken)
    chosen += [at for score, at in scores[-_MOST_SAID:] if score > scores[-1][0] / 2]
    return [f"{spoken[at].speaker}: {rows[at][2:][:_LONGEST_SAID]}" for at in sorted(set(chosen))]


class Blame:
    def __init__(self, texts: Texts) -> None:
        """`texts` are those of one memory."""
        self._texts = texts
        steps = (step for past in texts.pasts.values() for step in pairwise(past))
        self._rewrites = sorted((s for s in steps if s[1].action is not Action.APPEND), key=_time)

    def of(self, last: Version, lines: Collection[Line]) -> dict[Line, list[Event]]:
        """What has happened to each of these lines of `last`, oldest first."""
        events: dict[Line, list[Event]] = {}
        hops: dict[Version, dict[Line, Line]] = defaultdict(dict)
        for (before, version), born in self._births(last, set(lines)):
            for line, event, source in self._explained(before, version, born):
                events[line] = [event]
                if source:
                    hops[source[0]][line] = source[1]
        for holder, earlier in hops.items():
            known = self.of(holder, earlier.values())
            events |= {line: known[old] + events[line] for line, old in earlier.items()}
        return events

    def _births(self, last: Version, pending: set[Line]) -> Iterator[tuple[_Step, Collection[Line]]]:
        """The steps at which the lines last came into their file."""
        past = [version for version in self._texts.pasts[last.place] if version.id <= last.id]
        kept = [
            v
            for v, later in pairwise(past)
            if v.size or v.other or v.action is Action.CREATE or not is_one_save(v, later)
        ]
        for earlier, series in reversed(list(pairwise([[], *self._texts.series_in([*kept, last])]))):
            if len(series) > 1:
                text = self._texts.text(series[-1])
                starts = accumulate((len(line) + 1 for line in text.split(b"\n")), initial=0)
                for line, start in zip(numbered(text), starts, strict=False):
                    if line in pending and (at := bisect_right(series, start, key=lambda v: v.size)):
                        pending.remove(line)
                        yield (series[at - 1], series[at]), [line]
            before = earlier[-1] if earlier else None
            if born := _lacking(self._texts.text(before), pending):
                pending -= born
                yield (before, series[0]), born
            if not pending:
                return

    def _explained(
        self, before: Version | None, version: Version, born: Collection[Line]
    ) -> Iterator[tuple[Line, Event, tuple[Version, Line] | None]]:
        """Each with the earlier version that had it, if there is one, and the line as it was there."""
        texts, author = self._texts, version.author
        is_unknown = before.gap if before else version.action is not Action.CREATE
        old, new = (
            texts.text(v) if before and version.action is not Action.APPEND else b""
            for v in (before, version)
        )
        lost = only_in(old, new)
        holders = self._taken_elsewhere(version) | dict.fromkeys(lost if before else (), before or version)
        revived = self._last_holders(version, born) if author.revives else {}
        for line in born:
            text = line[0]
            close = max(holders, key=lambda other: _likeness(text, other), default=b"")
            if line in revived:
                yield line, Event("restored", version, text), (revived[line], line)
            elif text in holders:
                yield line, Event("moved", version, text), self._in(holders[text], line)
            elif is_unknown:
                yield line, Event("older", version, text), None
            elif _likeness(text, close) < _CLOSE:
                replaced = lost[:_MOST_REPLACED] if lost and len(only_in(new, old)) == 1 else ()
                yield line, Event("written", version, text, replaced, before), None
            elif author.role == "owner" and (author.run or "").startswith("tidy-"):
                source = self._in(holders[close], (close, 0))
                yield line, Event("reworded", version, text, [close], holders[close]), source
            else:
                yield line, Event("written", version, text, [close], holders[close]), None

    def _in(self, holder: Version, line: Line) -> tuple[Version, Line]:
        """The last of equal lines stands in for those that `holder` lacks."""
        equal = lines_in(self._texts.text(holder)).count(line[0]) if line[1] else 1
        return holder, (line[0], min(line[1], equal - 1))

    def _taken_elsewhere(self, version: Version) -> dict[bytes, Version]:
        """The lines that its author took out of other files just then, each with the version that had it."""
        start, end = (
            bisect_left(self._rewrites, version.time + s, key=_time) for s in (-SAVE_SECONDS, SAVE_SECONDS)
        )
        return {
            line: before
            for before, after in self._rewrites[start:end]
            if after.author == version.author and after.path != version.path and before.id < version.id
            if version.other in (None, after.path)
            for line in only_in(self._texts.text(before), self._texts.text(after))
        }

    def _last_holders(self, version: Version, lines: Collection[Line]) -> dict[Line, Version]:
        found: dict[Line, Version] = {}
        earlier = [old for old in self._texts.pasts[version.place] if old.id < version.id]
        for series in reversed(self._texts.series_in(earlier)):
            if pending := set(lines) - found.keys():
                found |= dict.fromkeys(pending - _lacking(self._texts.text(series[-1]), pending), series[-1])
        return found


def _lacking(text: bytes, lines: set[Line]) -> set[Line]:
    if len(lines) == 1:  # Most versions have it, and a search shows that far sooner than a split.
        ((line, above),) = lines
        if not above and (text.startswith(line + b"\n") or b"\n%b\n" % line in text):
            return set()
    held = Counter(lines_in(text))
    return {line for line in lines if held[line[0]] <= line[1]}


def _time(step: tuple[Version, Version]) -> float:
    return step[1].time
