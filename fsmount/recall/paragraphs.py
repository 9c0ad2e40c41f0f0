"""The pieces of a message that can be quoted by themselves."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from fsmount.conversations.pages import Turn
from fsmount.programs.entries import USER
from fsmount.recall import wording
from fsmount.recall.exchanges import Message
from policy.notes.fences import fenced

LONGEST = 700
_ITEM = re.compile(r"(?:[-*+•]|\d+[.)])\s")


class Quote(NamedTuple):
    turn: Turn
    """With the number of the quote's own first line."""
    text: str
    label: str = "Said"


def leads_on(line: str) -> bool:
    return line.rstrip("*_ ").endswith((":", "\uff1a"))


def is_in_list(line: str) -> bool:
    return bool(_ITEM.match(line)) or line[:1].isspace()


def paragraphs_of(message: Message, longest: int = LONGEST) -> Iterator[Quote]:
    """Each with the list that it leads into. Of a long list, each item is one, after the same lead."""
    for _, group in groupby(_lasting_lines(message), key=lambda line: line[0]):
        _, places, lines = zip(*group, strict=True)
        items = [at for at, line in enumerate(lines) if _ITEM.match(line)]
        items = items if items and sum(map(len, lines)) > longest else [0]
        for start, end in pairwise([*items, len(lines)]):
            if text := _start_of([*lines[: items[0]], *lines[start:end]], longest):
                yield Quote(message.turn._replace(line=message.turn.line + places[start]), text)


def _lasting_lines(message: Message) -> list[tuple[int, int, str]]:
    """Each after its paragraph's number and its own. No code, tables, or words said in passing."""
    code, kept, number = fenced(message.lines), list[tuple[int, int, str]](), 0
    for at, line in enumerate([*message.lines, "#"]):
        if at in code or line.startswith(("|", "#", "---")):
            while kept and leads_on(kept[-1][2]):
                kept.pop()
            number += 1
        elif line.strip():
            number += not (kept and (leads_on(kept[-1][2]) or is_in_list(line)))
            if message.turn.speaker != USER:
                line = " ".join(filter(wording.is_lasting, wording.sentences_of(line)))
            kept += [(number, at, line.rstrip())] * bool(line.strip())
    return kept


def _start_of(lines: list[str], room: int) -> str:
    """As many whole lines as fit, or sentences of the first, with a sign if more follows."""
    joint, pieces = ("\n", lines) if len(lines[0]) <= room else (" ", wording.sentences_of(lines[0]))
    kept = list[str]()
    for piece in pieces:
        if (room := room - len(piece)) < 0:
            break
        kept.append(piece)
    while kept and leads_on(kept[-1]):
        kept.pop()
    return joint.join([*kept, *["…"] * (room < 0)]) if kept else ""
