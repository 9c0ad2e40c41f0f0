"""From ranked lines to the passages of a reply, within a budget."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from fsmount.conversations.pages import Turn
from fsmount.notes.bullets import date_of, fact_of, headings_over, section_of, statement_of
from fsmount.programs.entries import USER
from fsmount.recall.hits import INCOMPLETE, LEAD, OTHER_TIME, Hit, Recalled, quoted_line
from fsmount.recall.paragraphs import is_in_list, leads_on
from fsmount.recall.ranking import Candidate, Unit
from fsmount.recall.wording import is_objection, is_proposal, sentences_of
from policy.notes.fences import fenced
from policy.units import show_time

_LONGEST_PASSAGE = 9
_WEAKEST_NEIGHBOUR = 0.3
_SHORTEST_SENTENCE = 20
_MOST_LED, _MOST_OF_A_REPLY = 60, 3


@dataclass(eq=False)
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
        self._room -= len(OTHER_TIME) * reply.is_other_time
        self._said: dict[str, list[Unit]] = defaultdict(list)
        """The lines so far that have each sentence."""
        self._passages: list[_Passage] = []
        self._sections: dict[int, list[tuple[str, ...]]] = {}

    def choose(self, ranked: dict[Unit, float]) -> Recalled:
        # Of equal bullets the newer wins, and the others are left out.
        ages = {unit: self._age(unit) for unit in ranked}
        newest, best = dict[object, Unit](), defaultdict[object, float](float)
        for unit in sorted(ranked, key=ages.__getitem__):
            key: object = self._fact(unit) or unit
            newest[key], best[key] = unit, max(best[key], ranked[unit])
        for key in sorted(newest, key=lambda key: (round(best[key], 6), ages[newest[key]]), reverse=True):
            if self._room < 8:
                break
            self._add_whole(newest[key], best[key])
        return self._reply._replace(hits=list(map(self._hit, self._passages)))

    def _fact(self, unit: Unit) -> tuple[object, ...] | None:
        """Alike for equal dated bullets, and None for any other line."""
        note = self._notes[unit.note]
        if note.turns or not date_of(line := note.lines[unit.line]):
            return None
        return self._section(unit), fact_of(line)

    def _section(self, unit: Unit) -> tuple[str, ...]:
        note = self._notes[unit.note]
        if unit.note not in self._sections:
            lines = [*note.part.heading.splitlines(), *note.lines]
            headings = headings_over(lines)[-len(note.lines) :]
            sections = {one: section_of(lines, one) for one in set(headings)}
            self._sections[unit.note] = [sections[one] for one in headings]
        return self._sections[unit.note][unit.line]

    def _age(self, unit: Unit) -> tuple[str, int, int]:
        note = self._notes[unit.note]
        date = date_of(note.lines[unit.line])
        return date, note.changed_ns, unit.line if date else -unit.line

    def _add_whole(self, unit: Unit, score: float) -> None:
        """A line brings the list or the code that it leads into, and a proposal brings its reply."""
        note = self._notes[unit.note]
        cost = len(quoted_line(note.lines[unit.line]).encode())
        longest_label = 6 * sum(map(len, note.place)) + 64
        if cost > max(self._room, self._whole - longest_label) and not self._reply.too_long:
            self._note_too_long(_Passage(unit.note, unit.line, unit.line, score))
        # A piece that joins its line saves its `> `.
        if cost - 2 > self._room or self._shown(unit) or self._is_repeated(unit):
            return
        reply = [Unit(unit.note, line) for line in _reply_to(note, unit.line)]
        reply = [] if not reply or self._shown(reply[0]) or self._limit == 1 else reply
        answer = _Passage(unit.note, reply[0].line, reply[-1].line, score) if reply else None
        reserved = self._size(answer) if answer else 0
        self._room, self._limit = self._room - reserved, self._limit - bool(answer)
        self._add(unit, score)
        if passage := self._shown(unit):
            self._extend(passage, _end_of_lead(note, unit.line))
            for sentence in sentences_of(statement_of(note.lines[unit.line])):
                self._said[sentence].append(unit)
        self._room, self._limit = self._room + reserved, self._limit + bool(answer)
        if passage and answer:
            self._passages.insert(self._passages.index(passage) + 1, answer)
            self._room -= reserved
            self._extend(answer, answer.last)

    def _shown(self, unit: Unit) -> _Passage | None:
        return next((p for p in self._by_note(unit.note) if p.first <= unit.line <= p.last), None)

    def _by_note(self, note: int) -> list[_Passage]:
        return [passage for passage in self._passages if passage.note == note]

    def _is_repeated(self, unit: Unit) -> bool:
        """A line that leads into something, or is short, takes its meaning from what is around it."""
        note = self._notes[unit.note]
        if self._fact(unit) or len(line := note.lines[unit.line]) < _SHORTEST_SENTENCE:
            return False

        def covers(shown: Unit) -> bool:
            """In a note, a sentence belongs to its file and its headings."""
            is_in_file = self._notes[shown.note].place == note.place
            return bool(note.turns) or (is_in_file and self._section(shown) == self._section(unit))

        is_said = all(any(map(covers, self._said[one])) for one in sentences_of(statement_of(line)))
        return is_said and _end_of_lead(note, unit.line) == unit.line

    def _extend(self, passage: _Passage, end: int) -> None:
        """As far as there is room. It takes in the passages that it runs into."""
        for last in range(max(end, passage.last), passage.last - 1, -1):
            others = (one for one in self._by_note(passage.note) if one is not passage)
            met = [one for one in others if passage.first <= one.first <= last]
            longer = replace(passage, last=max([last, *(one.last for one in met)]))
            is_same = last == passage.last and not met
            cost = 0 if is_same else self._size(longer) - sum(map(self._size, [passage, *met]))
            if cost <= self._room:
                self._passages = [one for one in self._passages if one not in met]
                passage.last, self._room = longer.last, self._room - cost
                return

    def _add(self, unit: Unit, score: float) -> None:
        lines, turns = self._notes[unit.note].lines, self._notes[unit.note].turns
        for step in () if self._fact(unit) else (-1, 1):
            near = unit.line + step
            gap = 0 <= near < len(lines) and not lines[near].strip()
            passage = self._shown(beside := Unit(unit.note, near + step * gap))
            if passage and (self._fact(beside) or (turns and turns[near][1:] != turns[unit.line][1:])):
                continue  # A dated bullet stands alone, and a hit has one speaker.
            if passage and passage.last - passage.first < _LONGEST_PASSAGE:
                longer = _Passage(
                    unit.note, min(passage.first, unit.line), max(passage.last, unit.line), passage.score
                )
                cost = self._size(longer) - self._size(passage)
                if cost <= self._room and score >= _WEAKEST_NEIGHBOUR * passage.score:
                    passage.first, passage.last = longer.first, longer.last
                    self._room -= cost
                return
        new = _Passage(unit.note, unit.line, unit.line, score)
        if len(self._passages) < self._limit and (cost := self._size(new)) <= self._room:
            self._passages.append(new)
            self._room -= cost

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


def _end_of_lead(note: Candidate, at: int) -> int:
    """The last line of the list or the code that a line leads into. Its own, if there is none."""
    line, below = note.lines[at], note.lines[at + 1 : at + _MOST_LED]
    if note.turns:
        below = below[: _lines_in_turn(note.turns[at : at + _MOST_LED]) - 1]
    end, code, indent = at, fenced(below), len(line) - len(line.lstrip())
    if code and at in fenced(note.lines):
        return at  # What looks like an opening fence closes the line's own block.
    is_item, is_lead = is_in_list(line), leads_on(line) or not (note.turns or line.startswith("#"))
    for number, other in enumerate(below):
        is_led = len(other) - len(other.lstrip()) > indent if is_item else is_lead and is_in_list(other)
        if other.strip() and not (is_led or (number in code and (leads_on(line) or not is_item))):
            break
        end = at + 1 + number if other.strip() else end
    return end


def _reply_to(note: Candidate, at: int) -> range:
    """The start of the user's next turn, if the agent's line is a proposal or the user objected."""
    turns = note.turns
    first = next((line for line in range(at, len(turns)) if turns[line].speaker == USER), at)
    if first == at:
        return range(0)
    is_ruling = turns[first].kind or is_objection(note.lines[first])
    if not (is_ruling or turns[at].kind in ("plan", "question") or is_proposal(note.lines[at])):
        return range(0)
    return range(first, first + _lines_in_turn(turns[first : first + _MOST_OF_A_REPLY]))


def _lines_in_turn(turns: Sequence[Turn]) -> int:
    """How many of these lines, from the first, belong to one turn."""
    return len(list(takewhile(lambda turn: turn[1:] == turns[0][1:], turns)))
