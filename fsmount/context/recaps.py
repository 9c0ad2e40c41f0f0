"""A conversation's page in short: where it stood, for the next one; and what the user said, for itself."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from fsmount.conversations.pages import Turn, turns_in
from fsmount.programs.entries import USER
from fsmount.recall.exchanges import files_changed_in
from fsmount.recall.relevance import terms_in
from fsmount.recall.wording import is_objection
from policy.text import clip, count, printable, quoted

_CUT_OFF = "- Cut off"
_KINDS = {"answer": "answered", "refusal": "refused a step, saying", "approval": "approved a step, saying"}
_SHORTEST_SHARE, _LAST_WORDS, _QUESTION, _SHORT_REQUEST = 350, 500, 250, 60
_MOST_FILES, _MOST_WEIGHED, _LONGEST_SAID = 10, 200, 3000


class Said(NamedTuple):
    turn: Turn
    text: str


class Recap(NamedTuple):
    said: list[Said]
    """In order: the user's words, and of each of the agent's turns the last."""
    changed: list[str]
    ending: str
    """The page's last line, if that is a call or says that the turn was cut off."""
    is_answered: bool

    @property
    def requests(self) -> list[Said]:
        return [one for one in self.said if one.turn.speaker == USER]

    @property
    def stands_alone(self) -> bool:
        """False for one that was only told to go on, or that never got an answer."""
        has_subject = any(terms_in(one.text[:_LONGEST_SAID]) for one in self.requests)
        return has_subject and len(self.requests) < len(self.said) + len(self.changed)


def recap_of(page: str, screen: Callable[[str], str]) -> Recap:
    """`screen` masks secrets, before anything is cut."""
    lines, said = page.rstrip().split("\n"), list[Said]()
    turns = turns_in(page)
    for turn, following in pairwise([*turns, Turn(len(lines) + 1, "", 0)]):
        blocks = groupby(lines[turn.line : following.line - 1], lambda line: line.startswith(">"))
        texts = ["\n".join(line[2:] for line in block) for is_quoted, block in blocks if is_quoted]
        if texts and turn.kind != "subagent":
            said.append(Said(turn, "\n".join(texts) if turn.speaker == USER else texts[-1]))
    said = said[:1] + said[1:][-2 * _MOST_WEIGHED :]
    changed = list(dict.fromkeys(reversed(files_changed_in(page))))
    return Recap(
        [one._replace(text=_ends_of(screen(one.text), _LONGEST_SAID)) for one in said],
        screen("\n".join(changed)).splitlines(),
        screen(lines[-1]) if turns and lines[-1].startswith("- ") else "",
        bool(turns) and turns[-1].speaker != USER and not turns[-1].kind and lines[-1].startswith(">"),
    )


def shown_requests(recap: Recap, room: int) -> list[Said]:
    """Within about `room` bytes: the last, the first, the corrections, and then the latest of the others."""
    requests = recap.requests
    if not requests:
        return []
    # The last "go on" is of use. Earlier ones are not.
    wanted = [one for one in requests[:-1] if one.turn.kind or _is_correction(one) or terms_in(one.text)]
    later = sorted(wanted[1:], key=lambda one: (_is_correction(one), one.turn), reverse=True)
    ordered = {one.text: one for one in reversed([requests[-1], *wanted[:1], *later])}
    share, chosen = max(room // len(ordered), _SHORTEST_SHARE), list[Said]()
    for one in [one for one in (requests[-1], *wanted[:1], *later) if ordered[one.text] is one]:
        shown = [one._replace(text=_ends_of(one.text, share))]
        above = recap.said[max(recap.said.index(one) - 1, 0)]
        if above.turn.kind == "question" and one.turn.kind:
            shown.append(above._replace(text=_ends_of(above.text, _QUESTION)))
        if (size := len(_rendered(shown).encode())) <= room or len(chosen) < 2:
            chosen, room = chosen + shown, room - size
    return sorted(chosen)


def _is_correction(said: Said) -> bool:
    return bool(said.turn.kind) or is_objection(said.text[:_SHORTEST_SHARE])


def render_requests(recap: Recap, room: int, page: str) -> str:
    shown = shown_requests(recap, room)
    left_out = len(recap.requests) - sum(one.turn.speaker == USER for one in shown)
    rest = f" {count(left_out, 'more message')} and all else" if left_out else " All else"
    lead = f"- In their own words, oldest first. A later one overrules an earlier.{rest}: {page}\n"
    return f"## What the user said before the compaction\n\n{lead}{_rendered(shown)}" if shown else ""


def render_standing(recap: Recap, room: int, top: str, *, is_open: bool) -> str:
    """`top` is the work tree's. `is_open` is whether its program still runs."""
    shown, last = shown_requests(recap, room), recap.requests[-1:]
    words = [one for one in recap.said if one.turn.speaker != USER]
    closing = [one._replace(text=_ends_of(one.text, _LAST_WORDS)) for one in words[-1:]]
    if last and len(last[0].text) < _SHORT_REQUEST:  # "Yes, do that" needs what it answers.
        closing += [o._replace(text=_ends_of(o.text, _QUESTION)) for o in words if o < last[0]][-1:]
    text = _rendered(sorted({one.turn: one for one in (*shown, *reversed(closing))}.values()))
    names = dict.fromkeys(os.path.normpath(path).removeprefix(f"{top}/") for path in recap.changed)
    if names:
        more = f" and {len(names) - _MOST_FILES} more" if len(names) > _MOST_FILES else ""
        listed = ", ".join(clip(printable(name), 100) for name in list(names)[:_MOST_FILES])
        text += f"- Its file tools changed:\n> {listed}{more}\n"
    if recap.is_answered:
        return text + "- That turn ended normally.\n"
    if recap.ending.startswith(_CUT_OFF):
        return text + f"- That turn was cut off{clip(printable(recap.ending.removeprefix(_CUT_OFF)), 200)}\n"
    state = "has not ended: it was cut off, or is still at work" if is_open else "was cut off"
    step = f" Its last call:\n> {clip(printable(recap.ending[2:]), 200)}" if recap.ending else ""
    return text + f"- That turn {state}.{step}\n"


def without(recap: Recap, is_stale: Callable[[Turn, str], bool]) -> Recap:
    """Without the lines that are stale."""
    kept = (
        one._replace(text="\n".join(line for line in one.text.split("\n") if not is_stale(one.turn, line)))
        for one in recap.said
    )
    return recap._replace(said=[one for one in kept if one.text.strip()])


def lines_of(said: Collection[Said]) -> set[str]:
    return {line for one in said for line in one.text.split("\n") if line}


def _rendered(said: Sequence[Said]) -> str:
    def label(turn: Turn) -> str:
        if turn.speaker == USER:
            return f"The user {_KINDS.get(turn.kind, 'said')}"
        return {"question": "The agent asked", "plan": "The agent planned"}.get(turn.kind, "The agent said")

    return "".join(f"- {label(turn)}:\n{quoted(text)}" for turn, text in said)


def _ends_of(text: str, size: int) -> str:
    """Within about `size` bytes as it is quoted. A request often follows a long paste."""
    text = re.sub(r"\n\s*\n", "\n", text.strip())
    length = len(text) * size // max(len(quoted(text[: 4 * size]).encode()), len(text), 1)
    if len(text) <= length:
        return text
    while (
        len(quoted(cut := f"{text[: length * 3 // 5]} […] {text[-length * 2 // 5 :]}").encode()) > size + 16
    ):
        length = length * 4 // 5
    return cut
