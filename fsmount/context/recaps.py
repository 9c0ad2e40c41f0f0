"""A conversation's page in short: where it stood, for the next one; and what the user said, for itself."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fsmount.conversations.pages import Turn, blocks_in
from fsmount.programs.entries import (
    AGENT,
    ANSWER,
    APPROVAL,
    CUT_OFF,
    PLAN,
    QUESTION,
    REFUSAL,
    REFUSED,
    SUBAGENT,
    TOOL,
    USER,
)
from fsmount.recall.exchanges import files_changed_in
from fsmount.recall.relevance import terms_in
from fsmount.recall.retractions import Retracted
from fsmount.recall.wording import is_objection
from policy.text import clip, count, printable, quoted
from policy.units import show_time

_VERBS = {
    ANSWER: "answered",
    REFUSAL: "refused a step, saying",
    APPROVAL: "approved a step, saying",
    QUESTION: "asked",
    REFUSED: "proposed this step",
    PLAN: "had this plan approved",
}
_SHORTEST_SHARE, _LAST_WORDS, _QUESTION, _SHORT_REQUEST, _FILES = 350, 500, 250, 60, 400
"""In bytes."""
_MOST_WEIGHED, _LONGEST_SAID = 400, 3000


class Said(NamedTuple):
    turn: Turn
    """In place of a line, it has the number of its block."""
    text: str


class Recap(NamedTuple):
    said: list[Said]
    """In order: the user's words, and the agent's questions, refused steps, approved plans and last words."""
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
        has_subject = any(map(_has_subject, self.requests))
        return has_subject and len(self.requests) < len(self.said) + len(self.changed)

    def without(self, retracted: Retracted) -> "Recap":
        said = []
        for turn, text in self.said:
            day = show_time(turn.time)[:10]
            kept = [line for line in text.split("\n") if not retracted.applies_to(line, turn.speaker, day)]
            said += [Said(turn, "\n".join(kept))] if "".join(kept).strip() else []
        return self._replace(said=said, ending="" if self.ending in retracted else self.ending)


def recap_of(page: str, screen: Callable[[str], str]) -> Recap:
    """`screen` masks secrets, before anything is cut."""
    blocks, said = [one for one in blocks_in(page) if one.kind != SUBAGENT], list[Said]()
    for at, (speaker, kind, time, body, _) in enumerate(blocks):
        reply = blocks[at + 1] if at + 1 < len(blocks) else None
        is_approved = reply and reply.kind == APPROVAL
        if reply and reply.kind == REFUSAL and reply.body and speaker != USER and kind != QUESTION:
            said.append(Said(Turn(at, AGENT, time, REFUSED), re.sub(r"(?m)^> ?|\A- ", "", body)))
        elif body and speaker != TOOL:
            if speaker == AGENT and said and (said[-1].turn.speaker, said[-1].turn.kind) == (AGENT, ""):
                said.pop()
            turn = Turn(at, speaker, time, "" if kind == PLAN and not is_approved else kind)
            said.append(Said(turn, re.sub("(?m)^> ?", "", body)))
    latest = [one for one in said if one.turn.speaker == AGENT][-2:]
    said = [one for one in said if one.turn.speaker == USER or one.turn.kind or one in latest]
    changed = dict.fromkeys(reversed(files_changed_in(page)))
    last = blocks[-1] if blocks else None
    return Recap(
        [
            one._replace(text=_ends_of(screen(one.text), _LONGEST_SAID))
            for one in said[:1] + said[1:][-_MOST_WEIGHED:]
        ],
        screen("\n".join(changed)).splitlines(),
        screen(last.body[2:] + last.mark) if last and last.speaker == TOOL else "",
        last is not None and (last.speaker, last.kind) == (AGENT, ""),
    )


def shown_requests(recap: Recap, room: int) -> list[Said]:
    """Within about `room` bytes: the last, the first, the corrections, and then the latest of the others."""
    requests = recap.requests
    if not requests:
        return []
    # The last "go on" is of use. Earlier ones are not.
    wanted = [one for one in requests[:-1] if _is_correction(one) or _has_subject(one)]
    later = sorted(wanted[1:], key=lambda one: (_is_correction(one), one.turn), reverse=True)
    ordered = dict[str, Said]()
    for one in (requests[-1], *wanted[:1], *later):
        ordered.setdefault(one.text, one)
    share, chosen = max(room // len(ordered) - _SHORT_REQUEST, _SHORTEST_SHARE), list[Said]()
    for one in ordered.values():
        shown = [one._replace(text=_ends_of(one.text, share))]
        above = recap.said[max(recap.said.index(one) - 1, 0)]
        if above.turn.kind in (QUESTION, REFUSED) and one.turn.kind:
            shown.append(above._replace(text=_ends_of(above.text, _QUESTION)))
        if (size := len(_rendered(shown).encode())) <= room or not chosen:
            chosen, room = chosen + shown, room - size
    return sorted(chosen)


def _has_subject(said: Said) -> bool:
    return len(said.text) > _SHORT_REQUEST or bool(terms_in(said.text))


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
    plans = [one for one in words if one.turn.kind == PLAN]
    closing = [one._replace(text=_ends_of(one.text, _LAST_WORDS)) for one in (*words[-1:], *plans[-1:])]
    if last and len(last[0].text) < _SHORT_REQUEST:  # "Yes, do that" needs what it answers.
        closing += [one._replace(text=_ends_of(one.text, _QUESTION)) for one in words if one < last[0]][-1:]
    text = _rendered(sorted({one.turn: one for one in (*shown, *reversed(closing))}.values()))
    if names := dict.fromkeys(os.path.normpath(path).removeprefix(f"{top}/") for path in recap.changed):
        listed = printable(", ".join(names))
        listed = (
            listed if listed == clip(listed, _FILES) else f"{clip(listed, _FILES)}… ({len(names)} in all)"
        )
        text += f"- Its file tools changed:\n> {listed}\n"
    ending = clip(printable(recap.ending), _QUESTION)
    if recap.is_answered:
        return text + "- That turn ended normally.\n"
    if ending.startswith(CUT_OFF):
        return text + f"- That turn was cut off{ending.removeprefix(CUT_OFF) or '.'}\n"
    state = "has not ended: it was cut off, or is still at work" if is_open else "was cut off"
    return text + f"- That turn {state}." + (f" Its last call:\n> {ending}\n" if ending else "\n")


def _rendered(said: Sequence[Said]) -> str:
    return "".join(
        f"- The {turn.speaker} {_VERBS.get(turn.kind, 'said')}:\n{quoted(text)}" for turn, text in said
    )


def _ends_of(text: str, size: int) -> str:
    """Within `size` bytes as it is quoted. A request often follows a long paste."""
    cut = text = re.sub(r"\n\s*\n", "\n", text.strip())
    length = min(size, len(text))
    while len(cut) > size or len(quoted(cut).encode()) > size:
        length = length * 9 // 10
        cut = f"{text[: length * 3 // 5]} […] {text[-length * 2 // 5 :]}"
    return cut
