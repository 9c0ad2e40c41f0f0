"""From ranked lines to the passages of a reply, within a budget."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fsmount.notes.bullets import date_of, fact_of, headings_over, section_of
from fsmount.recall.hits import INCOMPLETE, LEAD, Hit, Recalled, quoted_line
from fsmount.recall.ranking import Candidate, Unit
from policy.units import show_time

_LONGEST_PASSAGE = 9
_WEAKEST_NEIGHBOUR = 0.3


@dataclass
class _Passage:
    note: int
    first: int
    last: int
    score: float


class Selection:
    """The best lines that fit. One that lies next to a passage joins it, which saves a label."""

    def __init__(self, notes: Sequence[Candidate], limit: int, budget: int, reply: Recalled) -> None:
        """`reply` has all but the hits."""
        self._notes, self._limit, self._reply = notes, limit, reply
        self._room = self._whole = budget - len(LEAD) - (0 if reply.is_complete else len(INCOMPLETE))
        self._passages: list[_Passage] = []
        self._by_line: dict[Unit, _Passage] = {}
        self._sections: dict[int, list[tuple[str, ...]]] = {}

    def choose(self, ranked: dict[Unit, float]) -> Recalled:
        # Of equal bullets the newer wins, and the others are left out.
        newest = {self._fact(unit) or unit: unit for unit in sorted(ranked, key=self._age)}
        best: dict[object, float] = defaultdict(float)
        for unit, score in ranked.items():
            best[self._fact(unit) or unit] = max(best[self._fact(unit) or unit], score)
        for key in sorted(
            newest, key=lambda key: (round(best[key], 6), self._age(newest[key])), reverse=True
        ):
            if self._room < 8:
                break
            self._add(newest[key], best[key])
        return self._reply._replace(hits=list(map(self._hit, self._passages)))

    def _fact(self, unit: Unit) -> tuple[object, ...] | None:
        """Alike for equal dated bullets, and None for any other line."""
        note = self._notes[unit.note]
        if note.turns or not date_of(line := note.lines[unit.line]):
            return None
        if unit.note not in self._sections:
            lines = [*note.part.heading.splitlines(), *note.lines]
            headings = headings_over(lines)[-len(note.lines) :]
            sections = {one: section_of(lines, one) for one in set(headings)}
            self._sections[unit.note] = [sections[one] for one in headings]
        return self._sections[unit.note][unit.line], fact_of(line)

    def _age(self, unit: Unit) -> tuple[str, int, int]:
        note = self._notes[unit.note]
        date = date_of(note.lines[unit.line])
        return date, note.changed_ns, unit.line if date else -unit.line

    def _add(self, unit: Unit, score: float) -> None:
        lines, turns = self._notes[unit.note].lines, self._notes[unit.note].turns
        cost = len(quoted_line(lines[unit.line]).encode())
        longest_label = 6 * sum(map(len, self._notes[unit.note].place)) + 64
        if cost > max(self._room, self._whole - longest_label) and not self._reply.too_long:
            self._note_too_long(_Passage(unit.note, unit.line, unit.line, score))
        if cost - 2 > self._room:  # A piece that joins its line saves its `> `.
            return
        for step in () if self._fact(unit) else (-1, 1):
            near = unit.line + step
            gap = 0 <= near < len(lines) and not lines[near].strip()
            passage = self._by_line.get(Unit(unit.note, near + step * gap))
            if passage and turns and turns[near][1:] != turns[unit.line][1:]:
                continue  # A hit has one speaker.
            if passage and passage.last - passage.first < _LONGEST_PASSAGE:
                longer = _Passage(
                    unit.note, min(passage.first, unit.line), max(passage.last, unit.line), passage.score
                )
                cost = self._size(longer) - self._size(passage)
                if cost <= self._room and score >= _WEAKEST_NEIGHBOUR * passage.score:
                    passage.first, passage.last, self._by_line[unit] = longer.first, longer.last, passage
                    self._room -= cost
                return
        new = _Passage(unit.note, unit.line, unit.line, score)
        if (
            len(self._passages) < self._limit
            and cost <= self._room
            and (cost := self._size(new)) <= self._room
        ):
            self._passages.append(new)
            self._room -= cost
            if not self._fact(unit):
                self._by_line[unit] = new

    def _note_too_long(self, passage: _Passage) -> None:
        reply = self._reply._replace(too_long=self._hit(passage).label(self._reply.by_address))
        cost = len(reply._replace(is_complete=True).notice.encode())
        if self._size(passage) > self._whole and cost <= self._room:
            self._reply, self._room = reply, self._room - cost

    def _size(self, passage: _Passage) -> int:
        return len(self._hit(passage).render(self._reply.by_address).encode())

    def _hit(self, passage: _Passage) -> Hit:
        note = self._notes[passage.note]
        text = "\n".join(note.lines[passage.first : passage.last + 1])
        start = note.part.line
        hit = Hit(*note.place, start + passage.first, start + passage.last, text, round(passage.score, 4))
        if not note.turns:
            return hit
        (first, speaker, time, _), last = note.turns[passage.first], note.turns[passage.last].line
        text = text.replace("\n", " ") if first == last else text  # They are pieces of one long line.
        return hit._replace(
            first_line=first, last_line=last, text=text, speaker=speaker, date=show_time(time)[:10]
        )
