"""Following each line of a text through its versions, to take some of those versions back.

Comparing contents is not enough: a line that was removed and then written again by somebody else looks the
same, and is theirs.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple

from patiencediff import PatienceSequenceMatcher

from fsmount.history.plans import CannotUndo
from policy.text import count


class Revision(NamedTuple):
    """A version, as the weave needs to know it. Later ones have higher ids."""

    id: int
    is_own: bool = False
    """Whether it is to be taken back."""
    revives: bool = False
    """Whether it brings old lines back, as an undo or a restore does, and writes none of its own."""
    takes_back: Collection[int] = ()


@dataclass(slots=True, eq=False)
class Line:
    text: bytes
    origin: int
    added_by: int
    """The origin, or the revision that last brought it back."""
    removed_by: int | None = None
    continues: bool = False
    """Whether it was appended to a line that had no end yet."""

    @property
    def key(self) -> bytes:
        return self.text.rstrip(b"\r\n")


class _Hunk(NamedTuple):
    removed: list[Line]
    added: list[Line]
    is_append: bool


def _is_open(text: bytearray) -> bool:
    return bool(text) and not text.endswith(b"\n")


class Weave:
    """Every line that a text has had, in order."""

    def __init__(self, path: str) -> None:
        # Only in notes does a line mean something by itself, whatever stands around it.
        self._is_note = path.lower().endswith((".md", ".txt"))
        self._lines: list[Line] = []
        self._text = bytearray()
        self._own: set[int] = set()
        self._reviving: set[int] = set()
        self._taken_back: set[int] = set()
        self._hunks: list[_Hunk] = []
        self._was_emptied = False

    def append(self, revision: Revision, data: bytes) -> None:
        added = [Line(text, revision.id, revision.id) for text in BytesIO(data)]
        if added and _is_open(self._text):
            added[0].continues = True
        if revision.is_own:
            self._own.add(revision.id)
            self._was_emptied &= not data
            self._hunks.append(_Hunk([], added, bool(self._text) or self._is_note))
        self._lines += added
        self._text += data

    def write(self, revision: Revision, text: bytes) -> None:
        if text.startswith(self._text) and not revision.revives:
            self.append(revision, text[len(self._text) :])
            return
        self._reviving.update([revision.id] * revision.revives)
        for line in self._lines:  # Of two equal lines, a comparison cannot tell which one an undo took out.
            if line.removed_by is None and (
                line.origin in revision.takes_back or line.added_by in revision.takes_back
            ):
                line.removed_by = revision.id
        hunks = list(self._compared(revision, list(BytesIO(text))))
        known = self._known_lines(revision)
        before: dict[Line | None, list[Line]] = {}
        for removed, texts, next_line in hunks:
            before[next_line] = added = [_line_for(revision, text, known) for text in texts]
            if revision.is_own:
                self._hunks.append(_Hunk(removed, added, not removed and next_line is None))
        placed = {line for added in before.values() for line in added}
        kept = (line for line in self._lines if line not in placed)
        self._lines = [each for line in kept for each in (*before.get(line, ()), line)] + before.get(None, [])
        self._text[:] = text
        if revision.is_own:
            self._own.add(revision.id)
            self._was_emptied = not text
            self._hunks.append(
                _Hunk([line for line in self._lines if line.removed_by == revision.id], [], False)
            )

    def _compared(
        self, revision: Revision, new: list[bytes]
    ) -> Iterator[tuple[list[Line], list[bytes], Line | None]]:
        """Mark what `new` lacks as removed. Yields that, with the lines in its place and the one after."""
        rows: list[list[Line]] = []
        for line in self._lines:
            if line.removed_by is None and line.continues and rows and rows[-1][-1].text[-1:] != b"\n":
                rows[-1].append(line)
            elif line.removed_by is None:
                rows.append([line])
        old = [b"".join(line.text for line in row) for row in rows]
        # A line stays its author's when somebody else changes only its ending.
        keys = [[text if revision.is_own else text.rstrip(b"\r\n") for text in side] for side in (old, new)]
        at = new_at = 0
        for row, index in [*_matches(keys[0], keys[1]), (len(old), len(new))]:
            removed = [line for lines in rows[at:row] for line in lines]
            for line in removed:
                line.removed_by = revision.id
            if removed or new_at < index:
                yield removed, new[new_at:index], rows[row][0] if row < len(old) else None
            if row < len(old):
                rows[row][-1].text = new[index][len(old[row]) - len(rows[row][-1].text) :]
            at, new_at = row + 1, index + 1

    def _known_lines(self, revision: Revision) -> dict[bytes, list[Line]]:
        """The removed lines that an added one may be: moved by this revision, or brought back."""
        known: dict[bytes, list[Line]] = defaultdict(list)
        self._taken_back.update(revision.takes_back)

        def likelihood(line: Line) -> tuple[bool, ...]:
            is_due = line.removed_by in revision.takes_back
            return line.removed_by == revision.id, is_due, is_due and line.added_by not in self._taken_back

        for line in sorted(self._lines, key=lambda line: (likelihood(line), line.removed_by or 0)):
            if line.removed_by and (
                not revision.is_own if line.removed_by == revision.id else revision.revives
            ):
                known[line.key].append(line)
        return known

    def without_own(
        self, is_withdrawn: Callable[[Line], bool] = lambda line: False, also: Container[int] = ()
    ) -> tuple[bytes, str]:
        """The text without the own revisions, and what to tell the user. Raises CannotUndo.

        A line that `is_withdrawn` does not come back. One that a revision in `also` has removed does.
        """
        own, missing = self._own, 0
        for removed, added, is_append in self._hunks:
            added = [line for line in added if line.key.strip()]
            lost = [line for line in added if line.removed_by and line.removed_by not in own]
            lost = [line for line in lost if line.removed_by not in self._reviving]
            if lost and (removed or (len(lost) < len(added) and not is_append)):
                raise CannotUndo("the same lines have been changed since")
            missing += len(lost)
        theirs = [line for line in self._lines if line.origin not in own and line.added_by not in own]
        back = {
            line
            for line in theirs
            if (line.removed_by in own or line.removed_by in also) and not is_withdrawn(line)
        }
        again = self._written_again(back, theirs)
        if self._was_emptied and self._text and back - again and (again or not self._is_note):
            raise CannotUndo("it has been written anew since")
        back -= again if self._is_note or again == back else set()
        text = _joined([line for line in theirs if line.removed_by is None or line in back])
        return text, f"{count(missing, 'appended line')} had been edited or removed since" if missing else ""

    def _written_again(self, removed: set[Line], theirs: Sequence[Line]) -> set[Line]:
        since, again = min(self._own, default=0), set()
        later = Counter(line.key for line in theirs if line.removed_by is None and line.origin > since)
        for line in theirs:
            if line in removed and later[line.key] > 0:
                later[line.key] -= 1
                again.add(line)
        return again if again == removed else {line for line in again if line.key.strip()}


def _matches(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    """The indices of the lines that both have, in order."""
    at = new_at = 0
    for start, new_start, length in PatienceSequenceMatcher(None, old, new).get_matching_blocks():
        # That matcher passes over repeated lines. Here each of the shorter side takes the next equal one.
        gaps = range(at, start), range(new_at, new_start)
        is_shrunk = len(gaps[0]) > len(gaps[1])
        (short, shorter), (long, longer) = [(old, gaps[0]), (new, gaps[1])][:: -1 if is_shrunk else 1]
        places, last = defaultdict[bytes, list[int]](list), -1
        for index in longer if shorter else ():
            places[long[index]].append(index)
        for index in shorter:
            if (found := bisect_right(alike := places[short[index]], last)) < len(alike):
                last = alike[found]
                yield (last, index) if is_shrunk else (index, last)
        at, new_at = start + length, new_start + length
        yield from zip(range(start, at), range(new_start, new_at), strict=True)


def _line_for(revision: Revision, text: bytes, known: dict[bytes, list[Line]]) -> Line:
    if not (alike := known.get(text.rstrip(b"\r\n"))):
        return Line(text, revision.id, revision.id)
    line = alike.pop()
    line.added_by = line.added_by if line.removed_by == revision.id else revision.id
    line.text, line.removed_by, line.continues = text, None, False
    return line


def _joined(lines: Sequence[Line]) -> bytes:
    """No two lines become one, and the end of a line that is gone leaves no empty one."""
    text = bytearray()
    for line in lines:
        is_open = _is_open(text)
        if is_open and not line.continues:
            text += b"\r\n" if line.text.endswith(b"\r\n") else b"\n"
        if is_open or line.key or not line.continues:
            text += line.text
    return bytes(text)


def take_back(path: str, before: bytes, after: bytes, now: bytes) -> tuple[bytes, str]:
    """`now` without the change from `before` to `after`, and what to tell the user. Raises CannotUndo."""
    weave = Weave(path)
    for number, text in enumerate((before, after, now), 1):
        weave.write(Revision(number, is_own=number == 2), text)
    return weave.without_own()
