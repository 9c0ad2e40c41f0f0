"""Conversations' pages, written as an import would."""

import time
import uuid
from datetime import UTC, datetime

from fsmount.conversations.pages import Head, page_name, render_head
from policy.units import DAY


def write_page(folder, title, *turns, days_ago=1, branch="", conversation=""):
    """A turn is `User: words`, `Agent (plan): words`, or a call's line. Returns the page's name."""
    moment = time.time() - days_ago * DAY
    head = Head(title, "Claude Code", conversation or str(uuid.uuid4()), "/work", branch, moment, moment)
    text, previous = render_head(head), ""
    for turn in turns:
        who, _, words = ("Agent", "", "") if turn.startswith("- ") else turn.partition(": ")
        if who != "Agent" or previous != "Agent":
            speaker, space, kind = who.partition(" ")
            text += f"\n## {speaker}, {datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC{space}{kind}\n"
        lines = [turn] if turn.startswith("- ") else [f"> {line}".rstrip() for line in words.splitlines()]
        text, previous = text + "\n" * bool(lines) + "".join(f"{line}\n" for line in lines), who
    folder.mkdir(parents=True, exist_ok=True)
    (folder / page_name(head)).write_text(text)
    return page_name(head)
