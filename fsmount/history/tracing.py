"""Where a line came from, and who was told."""

import contextlib
import functools
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from fsmount.daemon.core import Core
from fsmount.history import queries, readers
from fsmount.history.activity import RunFacts
from fsmount.history.blame import Blame, Event, numbered, said_before
from fsmount.history.database import Database, History
from fsmount.history.lines import lines_in
from fsmount.history.reports import LineEvent, Reader, Trace
from fsmount.notes.bullets import date_of, fact_of
from fsmount.vfs.slots import service
from policy.access.patterns import compiled
from policy.addresses import SlotPath
from policy.callers import Run
from policy.errors import UsageError
from policy.notes.secrets import masked
from policy.slots import Rules
from policy.text import decode
from policy.units import show_time
from policy.versions import Version


async def trace_lines(core: Core, place: SlotPath, numbers: Collection[int]) -> list[Trace]:
    """Of the lines with these `numbers`, or without any of all."""
    slot = core.memory(place.slot).slot
    state = await service.read(slot, place.path, slot.spec.rules.history_max_file)
    if state is None or not (text := state.text) or b"\0" in text:
        raise UsageError(
            f"{place} is no text file that history keeps. Name a note, or give some of its words."
        )
    await core[History].catch_up(place.slot)
    traces = await core[History].read(
        lambda db: list(_traces(core, db, place, set(numbers), text, slot.spec.rules))
    )
    if not traces:
        raise UsageError(f"There is no text there. `slotfs why {place}` numbers its lines.")
    return traces


def _traces(
    core: Core, db: Database, place: SlotPath, asked: set[int], text: bytes, rules: Rules
) -> Iterator[Trace]:
    screen = masked if rules.scan_secrets else bytes
    lines = {
        n: line for n, line in enumerate(numbered(text), 1) if line[0].strip() and (n in asked or not asked)
    }
    texts, shown = queries.texts(db, queries.search(db, SlotPath(place.slot))), lines_in(screen(text))
    last = next(reversed(texts.pasts.get(place, [])), None)
    recorded = set(numbered(texts.text(last))).intersection(lines.values())
    events = Blame(texts).of(last, recorded) if last and recorded else {}
    since = min((past[0].version.time for past in events.values()), default=0)
    facts, cipher = RunFacts(core.store, since), db.ciphers[place.slot]
    forms = {
        n: {readers.digest(cipher, form) for form in (shown[n - 1], *(e.text for e in events.get(line, ())))}
        for n, line in lines.items()
    }
    told, wanted = defaultdict[bytes, list[tuple[float, Run, str]]](list), set[bytes]().union(*forms.values())
    for _, _, run, how, time, digests in readers.of_lines(db, place.slot, wanted):
        for digest in digests & wanted:
            told[digest].append((time, run, how))

    @functools.lru_cache(8)
    def shown_in(version: Version | None) -> dict[bytes, bytes]:
        """Each line as it is shown. By itself, one from the middle of a key would pass for no secret."""
        whole = texts.text(version)
        return dict(zip(lines_in(whole), lines_in(screen(whole)), strict=False))

    def step(event: Event, now: int) -> LineEvent:
        what, version, own, replaced, replaced_in = event
        done = LineEvent(
            **facts.of(version),
            what=what,
            version=version.id,
            path=str(version.place),
            text=decode(shown[now - 1] if own == lines[now][0] else shown_in(version).get(own, screen(own))),
            replaced=[decode(old) for line in replaced if (old := shown_in(replaced_in)[line])],
        )
        if asked and what == "written" and done.conversation:
            with contextlib.suppress(OSError):
                page = decode(Path(core.store.home, done.conversation).read_bytes())
                done.said = said_before(page, version.time, own)
        return done

    for number, line in lines.items():
        past = events.get(line, [])
        steps, others = [step(event, number) for event in past], dict[object, Reader]()
        for time, run, how in sorted(entry for form in forms[number] for entry in told[form]):
            if not past or run != past[0].version.author.as_run:
                others.setdefault((run, how), Reader(show_time(time), run.mission, run.id, how))
        now = decode(shown[number - 1])
        undo = steps[0].undo_command if steps and steps[0].what == "written" else None
        commands = [*_corrections(core, place, now, rules), *filter(None, [undo])]
        yield Trace(str(place), number, now, steps, list(others.values()), commands)


def _corrections(core: Core, place: SlotPath, line: str, rules: Rules) -> list[str]:
    fact = line[2:] if date_of(line) else fact_of(line.strip())
    if not fact or not compiled(rules.inject).matches(place.path):
        return [f"$EDITOR {shlex.quote(f'{core.mountpoint}/{place}')}"] * bool(core.mountpoint)
    words = f"{shlex.quote(fact.lstrip('-'))} --slot {shlex.quote(place.slot)}"
    return [f'slotfs remember "WHAT IS TRUE" --replaces {words}', f"slotfs forget {words}"]
