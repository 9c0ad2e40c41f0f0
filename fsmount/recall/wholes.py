"""What has to go with a line that a search has found, for it to be a whole answer."""

from itertools import takewhile

from fsmount.programs.entries import USER
from fsmount.recall import wording
from fsmount.recall.paragraphs import is_in_list, leads_on
from fsmount.recall.ranking import Candidate
from policy.notes.fences import fenced

_MOST_LED, _MOST_OF_A_REPLY = 60, 3


def end_of_lead(note: Candidate, at: int) -> int:
    """The last line of the list or the code that a line leads into. Its own, if there is none."""
    line, below = note.lines[at], note.lines[at + 1 : at + _MOST_LED]
    if note.turns:
        turn = note.turns[at][1:]
        below = below[
            : len(list(takewhile(lambda one: one[1:] == turn, note.turns[at + 1 : at + _MOST_LED])))
        ]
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


def reply_to(note: Candidate, at: int) -> range:
    """The start of the user's next turn, if the agent's line is a proposal or the user objected."""
    turns = note.turns
    first = next((line for line in range(at, len(turns)) if turns[line].speaker == USER), at)
    if first == at:
        return range(0)
    is_ruling = turns[first].kind or wording.is_objection(note.lines[first])
    if not (is_ruling or turns[at].kind in ("plan", "question") or wording.is_proposal(note.lines[at])):
        return range(0)
    same = takewhile(lambda turn: turn[1:] == turns[first][1:], turns[first : first + _MOST_OF_A_REPLY])
    return range(first, first + len(list(same)))
