"""The text that tells a prompt of earlier conversations."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence

from fsmount.recall.briefs import Brief
from fsmount.recall.hits import quoted_line
from fsmount.recall.paragraphs import Quote
from policy.text import printable
from policy.units import show_time

_MOST_NAMES = 3


def fitted(briefs: Sequence[Brief], render: Callable[[Sequence[Brief]], str], room: int) -> list[Brief]:
    """Each conversation gets its most telling quotes or none, before any gets more."""
    kept: dict[int, Brief] = {}

    def keep(at: int, brief: Brief) -> bool:
        if fits := len(render(list((kept | {at: brief}).values())).encode()) <= room:
            kept[at] = brief
        return fits

    for at, brief in enumerate(briefs):
        if not keep(at, brief._replace(groups=brief.groups[:1])) and not keep(at, brief._replace(groups=())):
            break
    for at, brief in list(kept.items()):
        for group in briefs[at].groups[1:] if brief.groups else ():
            keep(at, brief._replace(groups=[*kept[at].groups, group]))
    return list(kept.values())


def render(slot: str, unmerged: Collection[str], briefs: Sequence[Brief]) -> str:
    """The oldest first."""
    in_order = enumerate(sorted(briefs, key=lambda brief: brief.time))
    return "".join(
        line for at, brief in in_order for line in _rendered(brief, slot, unmerged, is_later=at > 0)
    )


def _rendered(brief: Brief, slot: str, unmerged: Collection[str], *, is_later: bool) -> Iterator[str]:
    quotes, head = _quotes_of(brief), brief.head
    kind = "A later conversation" if is_later else "A conversation"
    branch = head.branch and f", on branch {head.branch}{' (not merged)' * (head.branch in unmerged)}"
    place = f"{slot}/{brief.path}:{quotes[0].turn.line if quotes else brief.line}"
    yield "\n" + printable(f"{kind}, {show_time(brief.time)[:10]}{branch}: {place}") + "\n"
    if head.title:
        yield quoted_line(f"# {head.title}")
    for turn, text, label in quotes:
        yield f"{label} ({turn.speaker}, {show_time(turn.time)[:10]}):\n"
        yield from map(quoted_line, filter(None, text.split("\n")))
    files = list(dict.fromkeys(map(os.path.basename, brief.changed)))
    for verb, names in (("mentions", () if quotes else brief.shared), ("changed", files)):
        if names:
            more = " and more" if verb == "changed" and names[_MOST_NAMES:] else ""
            yield (
                printable(f"It {verb} {', '.join(f'`{name}`' for name in names[:_MOST_NAMES])}{more}.") + "\n"
            )


def _quotes_of(brief: Brief) -> list[Quote]:
    """In the order in which they were said."""
    quotes = {quote.text: quote for group in brief.groups for quote in group}
    return sorted(quotes.values(), key=lambda quote: quote.turn.line)
