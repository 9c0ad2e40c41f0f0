"""`slotfs why`."""

import contextlib
import re
import stat

from fsmount.cli.options import AS_JSON, MISSION, argument
from fsmount.cli.output import out, out_json
from fsmount.cli.remote import warn_of_unusable
from fsmount.client.connection import Daemon
from fsmount.client.files import mode_at
from fsmount.client.launch import mounted
from fsmount.client.paths import in_memory, with_lines
from fsmount.client.slots import find_slots
from fsmount.history.reports import Trace, local_time
from fsmount.protocol.owner import TraceLines
from policy.addresses import SlotPath
from policy.errors import SlotfsError, UsageError
from policy.text import count

_MOST_LINES, _MOST_READERS, _BUDGET = 3, 10, 64 * 1024


def why(
    words: list[str] = argument("WORDS... | PATH[:LINE]", "Some words of a line, or its place."),
    mission: str | None = MISSION,
    as_json: bool = AS_JSON,
) -> None:
    """Show where a line of memory came from, which runs were told it, and how to correct it.

    Example: slotfs why staging VPN
    """
    daemon, given = mounted(), " ".join(words)
    warn_of_unusable(daemon)
    asked = _at_path(daemon, given) or _with_words(given, mission)
    traces = [trace for request in asked for trace in daemon.ask(request)]
    if as_json:
        out_json(traces)
    elif asked[0].lines is None:
        _print_file(traces)
    else:
        for at, trace in enumerate(traces):
            _print_line(trace, is_first=not at)


def _at_path(daemon: Daemon, given: str) -> list[TraceLines]:
    with contextlib.suppress(UsageError):
        place, lines = with_lines(daemon, given)
        if place.slot.traits.imported:
            in_memory(daemon, given)
        if stat.S_ISREG(mode_at(daemon, place)) or (lines and re.search(r"\.md:", given)):
            return [TraceLines(place, None if lines is None else list(lines) or [0])]
    return []


def _with_words(words: str, mission: str | None) -> list[TraceLines]:
    """Of the lines that `recall` finds, those that have most of the words."""
    from fsmount.recall.terms import gist_of

    wanted = gist_of(words)
    scores = {
        (SlotPath(hit.slot, hit.path), number): len(wanted & gist_of(line))
        for hit in find_slots(mission).recall(words, 100, _BUDGET).hits
        for number, line in enumerate(hit.text.split("\n"), hit.first_line)
        if line.strip() and hit.slot.traits.history
    }
    if not scores:
        raise SlotfsError("No note has those words or that path. `slotfs diff` shows lines that have gone.")
    best = [line for line, score in scores.items() if score == max(scores.values())]
    return [TraceLines(place, [number]) for place, number in best[:_MOST_LINES]]


def _print_file(traces: list[Trace]) -> None:
    for trace in traces:
        first = trace.history[0] if trace.history else None
        known = first and first.what != "older" and f"{local_time(first.time)} {first.run or first.by}"
        origin = known or ("older than history" if first else "not recorded yet")
        out(f"{trace.line:4} {origin:29} {trace.text}")
    for trace in traces[-1:]:
        out(f"For more about a line, and how to correct it: slotfs why {trace.path}:{trace.line}")


def _print_line(trace: Trace, *, is_first: bool) -> None:
    lines = [*([] if is_first else [""]), f"{trace.path}:{trace.line}", f"> {trace.text}", ""]
    lines += [] if trace.history else ["History has not recorded it yet."]
    for step in trace.history:
        is_older = step.what == "older"
        lines.append(
            f"It is older than history, which has it from {local_time(step.time)}."
            if is_older
            else f"{step.what.capitalize()} {step}"
        )
        lines += [f"  in {step.path}"] * (step.path != trace.path)
        lines += [f"  in place of: {line}" for line in step.replaced]
        lines += [f"  from {step.conversation}", *(f"  > {line}" for line in step.said)] * bool(step.said)
    runs = {(reader.mission, reader.run) for reader in trace.readers}
    lines.append(f"It has reached {count(len(runs), 'other run')}{':' if runs else '.'}")
    lines += ["  …"] * (len(trace.readers) > _MOST_READERS)
    lines += [f"  {local_time(r.time)}, run {r.run}: {r.how}" for r in trace.readers[-_MOST_READERS:]]
    for line in (*lines, "", "To correct it, one of:", *(f"  {command}" for command in trace.commands)):
        out(line)
