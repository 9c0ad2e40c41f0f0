"""What was done: in a period, or to a file. Nothing is ranked, and the newest comes first."""

import contextlib
import os
from datetime import tzinfo

from fsmount.conversations.pages import Part
from fsmount.notes.bullets import date_of
from fsmount.recall.exchanges import Exchange, exchanges_in
from fsmount.recall.hits import Hit
from fsmount.recall.indexer import indexer_of
from fsmount.recall.paragraphs import paragraphs_of
from fsmount.recall.periods import Period
from fsmount.recall.reading import read_candidate, read_lines
from fsmount.vfs.slots.slot import Slot
from policy.units import show_time

_MOST_READ = 500
_Parts = list[tuple[str, Part]]


async def what_was_done(
    slot: Slot, period: Period, limit: int, seconds: float, file: str = "", zone: tzinfo | None = None
) -> tuple[list[Hit], bool]:
    """The hits, and whether the index was complete within `seconds`. Only conversations change a `file`."""
    parts, is_complete = await indexer_of(slot).ask(lambda index: index.newest(period, file), seconds)
    if slot.traits.imported:
        return await _conversations(slot, parts or [], period, limit, file), is_complete
    return (await _dated_bullets(slot, parts or [], period, zone))[:limit], is_complete


async def _conversations(pages: Slot, parts: _Parts, period: Period, limit: int, file: str) -> list[Hit]:
    """One hit for each conversation, or each that changed the `file`: its title, and how the work ended."""
    hits: dict[str, Hit] = {}
    reads = 0
    for path, part in parts:
        if len(hits) >= limit or reads >= _MOST_READ:
            break
        if path not in hits:
            reads += 1
            with contextlib.suppress(OSError):
                _, lines, _ = await read_lines(pages, path, part)
                exchanges = exchanges_in("\n".join(lines), part.line, part.heading)
                done = [
                    one for one in exchanges if period.holds(one.time) and (not file or _changes(one, file))
                ]
                if done:
                    hits[path] = _hit(pages, path, done)
    return list(hits.values())


def _changes(exchange: Exchange, file: str) -> bool:
    """Either path may be the end of the other."""
    wanted = f"/{os.path.normpath(file).lstrip('/')}"
    paths = (f"/{os.path.normpath(path).lstrip('/')}" for path in exchange.changed)
    return any(path.endswith(wanted) or (file.startswith("/") and wanted.endswith(path)) for path in paths)


def _hit(pages: Slot, path: str, exchanges: list[Exchange]) -> Hit:
    """Of the last exchange that changed something. Without a report of that, there is only the title."""
    last = next((one for one in reversed(exchanges) if one.changed), exchanges[-1])
    hit = Hit(pages.spec.address, path, last.line, last.line, "", 0, date=show_time(last.time)[:10], title="")
    if last.changed and last.closing and (report := next(paragraphs_of(last.closing), None)):
        first, text = report.turn.line, report.text
        return hit._replace(first_line=first, last_line=first, text=text, speaker=report.turn.speaker)
    return hit


async def _dated_bullets(memory: Slot, parts: _Parts, period: Period, zone: tzinfo | None) -> list[Hit]:
    hits = []
    for path, part in parts[:_MOST_READ]:
        with contextlib.suppress(OSError):
            for number, line in enumerate((await read_candidate(memory, path, part)).lines, part.line):
                if (day := date_of(line)) and period.holds_day(day, zone):
                    hits.append(Hit(memory.spec.address, path, number, number, line, 0, date=day))
    return sorted(hits, key=lambda hit: (hit.date, hit.first_line), reverse=True)
