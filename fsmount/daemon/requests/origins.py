"""Requests about what the runs have learned, where a line came from, and who was told."""

import contextlib
import math
import os
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import trio

from fsmount.daemon.requests.projects import mission_at
from fsmount.daemon.services import ROUTER, Services
from fsmount.history import queries, readers
from fsmount.history.activity import RunFacts, work_since
from fsmount.history.blame import Blame, Event, numbered, said_before
from fsmount.history.database import Database
from fsmount.history.lines import lines_in
from fsmount.history.reports import LineEvent, Reader, Trace, Work
from fsmount.notes.bullets import date_of, fact_of
from fsmount.protocol.owner import FindRun, ListGiven, ListWork, TraceLines
from fsmount.vfs.slots import service
from policy.access.patterns import compiled
from policy.addresses import Address, SlotPath
from policy.callers import Run
from policy.errors import UsageError
from policy.notes.secrets import masked
from policy.runs.ids import full_name
from policy.slots import Rules
from policy.text import decode
from policy.units import show_time

_LAST_WORDS_SECONDS = 1.0


@ROUTER.handles
async def find_run(daemon: Services, request: FindRun) -> str:
    mission, pads, start = await mission_at(daemon, request.folder), daemon.scratchpads, request.given

    def find(db: Database) -> str:
        runs = {*pads.records.all(), *pads.all()}
        own = [run for run in runs if run.mission == mission and start == "last"]
        started = [(record.started, str(run)) for run in own if (record := daemon.runs.record(run))]
        authors = queries.runs_starting_with(db, start.rpartition("/")[2])
        names = {"/".join(filter(None, name)) for name in (*runs, *authors)}
        return full_name(start, names, max(started)[1] if started else None)

    await daemon.history.catch_up()
    return await daemon.history.read(find)


@ROUTER.handles
async def list_work(daemon: Services, request: ListWork) -> list[Work]:
    own = daemon.runs.acting_as(daemon.sender)
    author = own or (await daemon.runs.author_of(request.run) if request.run else None)
    masking = list(daemon.slots.config.memories.values()) if request.mask else []
    # A run's end does not wait for a new machine to fetch a team's whole history.
    with trio.move_on_after(_LAST_WORDS_SECONDS if own else math.inf):
        await daemon.history.catch_up(trusts_notices=bool(own))
    return await daemon.history.read(
        lambda db: work_since(db, daemon.store, request.within, request.since, masking, author)
    )


@ROUTER.handles
async def list_given(daemon: Services, request: ListGiven) -> list[tuple[Address, str, str, int]]:
    author = await daemon.runs.author_of(request.run)

    def given(db: Database) -> list[tuple[Address, str, str, int]]:
        lines: dict[tuple[Address, bytes, str], set[bytes]] = defaultdict(set)
        for slot, note, _, how, _, digests in readers.select(
            db, "mission = ? AND run = ?", author.mission, author.run
        ):
            lines[slot, note, how] |= digests
        paths = {
            (slot, readers.digest(db.ciphers[slot], os.fsencode(version.path))): version.path
            for slot in {slot for slot, _, _ in lines}
            for version in queries.search(db, SlotPath(slot))
        }
        return [(slot, paths.get((slot, note), "…"), how, len(s)) for (slot, note, how), s in lines.items()]

    return await daemon.history.read(given)


@ROUTER.handles
async def trace_lines(daemon: Services, request: TraceLines) -> list[Trace]:
    await daemon.config.refresh()
    place, slot = request.place, daemon.memory(request.place.slot).slot
    state = await service.read(slot, place.path, slot.spec.rules.history_max_file)
    if state is None or not (text := state.text) or b"\0" in text:
        raise UsageError(
            f"{place} is no text file that history keeps. Name a note, or give some of its words."
        )
    await daemon.history.catch_up(place.slot)
    traces = await daemon.history.read(lambda db: list(_traces(daemon, db, request, text, slot.spec.rules)))
    if not traces:
        raise UsageError(f"There is no text there. `slotfs why {place}` numbers its lines.")
    return traces


def _traces(
    daemon: Services, db: Database, request: TraceLines, text: bytes, rules: Rules
) -> Iterator[Trace]:
    place, screen, asked = request.place, masked if rules.scan_secrets else bytes, set(request.lines or ())
    lines = {
        n: line for n, line in enumerate(numbered(text), 1) if line[0].strip() and (n in asked or not asked)
    }
    texts, shown = queries.texts(db, queries.search(db, SlotPath(place.slot))), lines_in(screen(text))
    last = next(reversed(texts.pasts.get(place, [])), None)
    recorded = set(numbered(texts.text(last))).intersection(lines.values())
    events = Blame(texts).of(last, recorded) if last and recorded else {}
    since = min((past[0].version.time for past in events.values()), default=0)
    facts, cipher = RunFacts(daemon.store, since), db.ciphers[place.slot]
    forms = {
        n: {readers.digest(cipher, form) for form in (shown[n - 1], *(e.text for e in events.get(line, ())))}
        for n, line in lines.items()
    }
    told, wanted = defaultdict[bytes, list[tuple[float, Run, str]]](list), set[bytes]().union(*forms.values())
    for _, _, run, how, time, digests in readers.select(db, "slot = ?", place.slot):
        for digest in digests & wanted:
            told[digest].append((time, run, how))

    def step(event: Event, now: int) -> LineEvent:
        what, version, own, replaced = event
        done = LineEvent(
            **facts.of(version),
            what=what,
            version=version.id,
            path=str(version.place),
            text=decode(shown[now - 1] if own == lines[now][0] else screen(own)),
            replaced=[decode(screen(line)) for line in replaced],
        )
        if asked and what == "written" and done.conversation:
            with contextlib.suppress(OSError):
                page = decode(Path(daemon.store.home, done.conversation).read_bytes())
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
        commands = [*_corrections(daemon, place, now, rules), *filter(None, [undo])]
        yield Trace(str(place), number, now, steps, list(others.values()), commands)


def _corrections(daemon: Services, place: SlotPath, line: str, rules: Rules) -> list[str]:
    fact = line[2:] if date_of(line) else fact_of(line.strip())
    if not fact or not compiled(rules.inject).matches(place.path):
        return [f"$EDITOR {shlex.quote(f'{daemon.about.mountpoint}/{place}')}"] * daemon.has_tree
    words = f"{shlex.quote(fact.lstrip('-'))} --slot {shlex.quote(place.slot)}"
    return [f'slotfs remember "WHAT IS TRUE" --replaces {words}', f"slotfs forget {words}"]
