"""A conversation's page as exchanges: what the user said, and how the agent's turn on that ended."""

import re
from dataclasses import dataclass, field

from fsmount.conversations.pages import Turn, turns_in
from fsmount.programs.entries import USER

_CHANGE = re.compile(
    r"^- (?i:(apply_patch|patch)|(?:multi|notebook)?edit|write(?:_file)?|replace|create|str_replace\w*): "
    r"(`+) ?(.+?) ?\2$",
    re.MULTILINE,
)
_PLAN_FILE = re.compile(r"/\.\w+/plans/")  # Where a program keeps a plan that is still a proposal.


@dataclass
class Message:
    turn: Turn
    """With the number of the message's own first line."""
    lines: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


@dataclass
class Exchange:
    line: int = 0
    time: float = 0
    """Of the user's turn, or of the first after it."""
    opening: Message | None = None
    """The user's. None if the text starts in the agent's turn."""
    closing: Message | None = None
    """What the agent left the user with. Words that a call follows are narration, and are not kept."""
    changed: list[str] = field(default_factory=list)

    @property
    def asked(self) -> str:
        return self.opening.text if self.opening else ""

    @property
    def result(self) -> str:
        return "\n".join([self.closing.text if self.closing else "", *self.changed])


def files_changed_in(text: str) -> list[str]:
    """As a page's calls name them. A call that failed or was refused has changed nothing."""
    paths = (
        path for patch, _, paths in _CHANGE.findall(text) for path in (paths.split() if patch else [paths])
    )
    return [path for path in paths if not _PLAN_FILE.search(path)]


def exchanges_in(text: str, first_line: int = 1, heading: str = "") -> list[Exchange]:
    """`heading` is that of the turn in which the text starts."""
    headings = {turn.line - 2: turn for turn in turns_in(f"{heading.strip()}\n{text}")}
    turn, message = headings.get(-1), None
    exchanges = [Exchange(first_line, turn.time if turn else 0)]
    for at, line in enumerate(text.split("\n")):
        exchange = exchanges[-1]
        if at in headings:
            turn, message = headings[at], None
            if turn.speaker == USER:
                message = Message(turn._replace(line=first_line + at + 2))
                exchanges.append(Exchange(first_line + at, turn.time, message))
            elif not exchange.opening:
                exchange.time = turn.time
        elif turn and line.startswith(">"):
            if message is None:
                message = Message(turn._replace(line=first_line + at))
                if turn.speaker != USER and turn.kind != "subagent":
                    exchange.closing = message
            message.lines.append(line[2:])
        elif turn and turn.speaker != USER:
            message = None
            if line.startswith("- "):
                exchange.changed += files_changed_in(line)
                exchange.closing = exchange.closing if turn.kind in ("plan", "question") else None
    return exchanges
