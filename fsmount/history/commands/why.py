"""`slotfs why`."""

import contextlib
import re
import stat
from functools import partial

from fsmount.cli.options import AS_JSON, MISSION, Command, argument
from fsmount.daemon.call import Call
from fsmount.daemon.paths import in_memory, mode_at, with_lines
from fsmount.history.reports import Trace, local_time
from fsmount.history.sight import sight_of
from fsmount.history.tracing import trace_lines
from fsmount.notes.terms import gist_of
from fsmount.recall.operations import recall_for
from policy.addresses import SlotPath
from policy.errors import SlotfsError, UsageError
from policy.text import count

_MOST_LINES, _MOST_READERS, _BUDGET = 3, 10, 64 * 1024


@Command("History", for_agents=True)
async def why(
    call: Call,
    words: list[str] = argument("WORDS... | PATH[:LINE]", "Some words of a line, or its place."),
    mission: str | None = MISSION,
    as_json: bool = AS_JSON,
) -> None:
    """Show where a line of memory came from, which runs were told it, and how to correct it.

    Example: slotfs why staging VPN
    """
    given, sight = " ".join(words), await sight_of(call)
    asked = await _at_path(call, given) or await _with_words(call, given, mission)
    await sight.warn_of_unusable(call)
    traces = [
        sight.of_trace(trace)
        for place, numbers in asked
        for trace in await trace_lines(call.core, place, numbers)
    ]
    await call.render(
        call.out_json if as_json else partial(_print_lines if asked[0][1] else _print_file, call), traces
    )


async def _at_path(call: Call, given: str) -> list[tuple[SlotPath, list[int]]]:
    """With no numbers for a whole file."""
    with contextlib.suppress(UsageError):
        place, lines = await with_lines(call, given)
        if place.slot.traits.imported:
            await in_memory(call, given)
        if stat.S_ISREG(await mode_at(call, place)) or (lines and re.search(r"\.md:", given)):
            return [(place, [] if lines is None else list(lines) or [0])]
    return []


async def _with_words(call: Call, words: str, mission: str | None) -> list[tuple[SlotPath, list[int]]]:
    """Of the lines that `recall` finds, those that have most of the words."""
    wanted = gist_of(words)
    scores = {
        (SlotPath(hit.slot, hit.path), number): len(wanted & gist_of(line))
        for hit in (await recall_for(call, words, 100, _BUDGET, mission=mission)).hits
        for number, line in enumerate(hit.text.split("\n"), hit.first_line)
        if line.strip() and hit.slot.traits.history
    }
    if not scores:
        raise SlotfsError("No note has those words or that path. `slotfs diff` shows lines that have gone.")
    highest = max(scores.values())
    best = [line for line, score in scores.items() if score == highest]
    return [(place, [number]) for place, number in best[:_MOST_LINES]]


def _print_file(call: Call, traces: list[Trace]) -> None:
    for trace in traces:
        first = trace.history[0] if trace.history else None
        known = (
            first and first.what != "older" and f"{local_time(first.time, call.zone)} {first.run or first.by}"
        )
        origin = known or ("older than history" if first else "not recorded yet")
        call.out(f"{trace.line:4} {origin:29} {trace.text}")
    for trace in traces[-1:]:
        call.out(f"For more about a line, and how to correct it: slotfs why {trace.path}:{trace.line}")


def _print_lines(call: Call, traces: list[Trace]) -> None:
    for at, trace in enumerate(traces):
        call.out(*[""] * bool(at), *_story(call, trace))


def _story(call: Call, trace: Trace) -> list[str]:
    lines = [f"{trace.path}:{trace.line}", f"> {trace.text}", ""]
    lines += [] if trace.history else ["History has not recorded it yet."]
    for step in trace.history:
        is_older = step.what == "older"
        lines.append(
            f"It is older than history, which has it from {local_time(step.time, call.zone)}."
            if is_older
            else f"{step.what.capitalize()} {step.describe(call.zone)}"
        )
        lines += [f"  in {step.path}"] * (step.path != trace.path)
        lines += [f"  in place of: {line}" for line in step.replaced]
        lines += [f"  from {step.conversation}", *(f"  > {line}" for line in step.said)] * bool(step.said)
    runs = {(reader.mission, reader.run) for reader in trace.readers}
    lines.append(f"It has reached {count(len(runs), 'other run')}{':' if runs else '.'}")
    lines += ["  …"] * (len(trace.readers) > _MOST_READERS)
    lines += [
        f"  {local_time(r.time, call.zone)}, run {r.run}: {r.how}" for r in trace.readers[-_MOST_READERS:]
    ]
    lines += ["", "To correct it, one of:"] * bool(trace.commands)
    return [*lines, *(f"  {command}" for command in trace.commands)]
