"""A page's title: the program's name for the conversation, or else the first words that say its subject."""

import re
from collections.abc import Iterable, Sequence

from fsmount.conversations.pages import UNTITLED, Block, title_from
from fsmount.programs.entries import PLAN, USER
from policy.redacting import MARKER

_ENOUGH = 50
_LEAD_IN = re.compile(
    r"(?:(?:hi|hey|hello|ok|okay|so|yes|yeah|please|(?:can|could|would) (?:you|we)|let\Ws"
    r"|i (?:want|need|would like) to|i\Wd like to|(?:take|have) a look at)[,:!]? +)+(?=\S+ \S)",
    re.IGNORECASE,
)
# Words that can be said of any work.
_FILLER = re.compile(
    r"\b(?:hi|hey|hello|ok|okay|so|yes|yeah|yep|no|sure|please|thanks|can|could|you|we|i|me|let|s|d|m|do|go"
    r"|on|ahead|continue|proceed|it|this|that|these|the|a|an|and|at|in|for|to|is|of|take|have|got|get|look|check"
    r"|help|implement|following|plan|feedback|changes|local|branch|context|summary|overview|goal|untitled|\d)\b"
    r"(?![./]\w)|\W",
    re.IGNORECASE,
)


def says_subject(text: str) -> bool:
    return bool(_FILLER.sub("", text[:400]))


def subject_in(text: str) -> str:
    """Empty if `text` says none. A line that only leads in is passed over, and a short one goes on."""
    lines = (line.lstrip("#> ").strip() for line in text[:4096].split("\n") if not line.startswith("```"))
    found = ""
    for line in filter(says_subject, lines):
        opening, *rest = re.split(r"[:?.!] +", line, maxsplit=1)
        line = line if says_subject(opening) else "".join(rest)
        found = f"{found} {line[lead.end() :] if (lead := _LEAD_IN.match(line)) else line}"
        if len(found) > _ENOUGH or not found.endswith(":"):
            break
    return title_from(found.rstrip(":")) if found else ""


def chosen(name: str, title: str, before: Sequence[Block], blocks: Sequence[Block]) -> str:
    """For a page that has `title` and gets `blocks`, after or in the place of those `before`.

    `name` is the program's, if that has just been read.
    """
    if MARKER.decode() in title:
        return title
    first = next((block for block in before if block.speaker == USER), None)
    is_makeshift = not says_subject(title) or (first and title == title_from(first.text))
    if name or not is_makeshift:
        return name or title
    better = _title_of(blocks)
    return better if says_subject(better) or not title or before else title


def _title_of(blocks: Iterable[Block]) -> str:
    first = ""
    for block in blocks:
        if block.kind == PLAN or (block.speaker == USER and not block.kind):
            if subject := subject_in(block.text):
                return subject
            first = first or title_from(block.text)
    return first or UNTITLED
