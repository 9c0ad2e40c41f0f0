"""Commands for agents. They work alike inside a run and outside one."""

import json
import os
import sys
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from fsmount.cli.options import AsJson, Config, Home, Memory, Mission, RunId
from fsmount.cli.output import err, out, out_json, out_lines
from fsmount.host.membership import current_run, has_context_already
from fsmount.host.places import Places, find_places
from policy.errors import UsageError
from policy.names import MISSION_SLOT
from policy.recall import hits
from policy.units import parse_size


class ContextFormat(StrEnum):
    markdown = "markdown"
    json = "json"
    claude_hook = "claude-hook"


def context(
    mission: Mission = None,
    includes: Annotated[
        list[str] | None,
        typer.Option("--include", metavar="FILE", help="A file to put ahead of the lessons. Repeatable."),
    ] = None,
    budget: Annotated[
        str, typer.Option("--budget", metavar="SIZE", help="The most that the text may take.")
    ] = "64KiB",
    task: Annotated[
        str, typer.Option("--for", metavar="TEXT", help="Add the passages that best fit this task.")
    ] = "",
    paths_only: Annotated[
        bool, typer.Option("--paths-only", help="Name the notes instead of quoting them.")
    ] = False,
    form: Annotated[
        ContextFormat, typer.Option("--format", help="How to print it.")
    ] = ContextFormat.markdown,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Print the text that an agent should start with: its slots, skills and notes.

    Example: slotfs context --include AGENTS.md --budget 32KiB
    """
    from fsmount.client.context import HOOK_BUDGET, context_of
    from fsmount.client.slots import find_slots
    from policy.context.rendering import SMALLEST_BUDGET

    size = _budget(budget, SMALLEST_BUDGET)
    for_hook = form is ContextFormat.claude_hook
    if for_hook and has_context_already():
        print("{}")
        return
    result = context_of(
        find_slots(lambda: find_places(home, config), mission),
        includes=includes or [],
        budget=min(size, HOOK_BUDGET) if for_hook else size,
        paths_only=paths_only,
        task=task,
        with_mountpoint=for_hook or paths_only,
    )
    if for_hook:
        print(
            json.dumps(
                {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": result.text}}
            )
        )
    elif as_json or form is ContextFormat.json:
        out_json(result._asdict())
    else:
        sys.stdout.buffer.write(result.text.encode())


def _budget(given: str, smallest: int) -> int:
    try:
        size = parse_size(given)
    except ValueError as expected:
        raise UsageError(f"--budget cannot be `{given}`. Write {expected}.") from None
    if size < smallest:
        raise UsageError(f"--budget {given} leaves no room for the instructions. Give at least {smallest}.")
    return size


def recall(
    words: Annotated[list[str], typer.Argument(metavar="QUERY", help="Plain words.")],
    mission: Mission = None,
    slot: Annotated[str | None, typer.Option("--slot", metavar="SLOT", help="Only this memory.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every mission's memories. For the owner.")
    ] = False,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, max=10**6, metavar="N", help="At most N passages.")
    ] = hits.DEFAULT_LIMIT,
    budget: Annotated[
        str, typer.Option("--budget", metavar="SIZE", help="The most that the reply may take.")
    ] = str(hits.DEFAULT_BUDGET),
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Find the passages in memory that best answer some words.

    Example: slotfs recall "staging database VPN"
    """
    from fsmount.client.slots import recall_anywhere

    size = min(_budget(budget, hits.SMALLEST_BUDGET), 2**62)
    found = recall_anywhere(
        lambda: find_places(home, config), " ".join(words), limit, size, mission, slot, everything
    )
    if as_json:
        out_json({"hits": [hit._asdict() for hit in found.hits], "complete": found.is_complete})
    elif found.hits:
        sys.stdout.buffer.write(found.render().encode())
    if found.notice and (as_json or not found.hits):
        err(" ".join(found.notice.splitlines()))


def remember(
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="The fact. `-` reads standard input.")],
    replaces: Annotated[
        str | None,
        typer.Option("--replaces", metavar="WORDS", help="Take out the one bullet that holds these."),
    ] = None,
    slot: Memory = MISSION_SLOT,
    mission: Mission = None,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Add one dated line to a memory's memory.md.

    Example: slotfs remember "The staging database needs the VPN"
    """
    from fsmount.client.slots import find_memory
    from policy.notes.remember import LARGEST_TEXT

    places = partial(find_places, home, config)
    folder = find_memory(places, mission, slot)
    _edit_memory(places, folder, _text_of(words, LARGEST_TEXT), replaces, as_json)


def forget(
    words: Annotated[list[str], typer.Argument(metavar="WORDS", help="Enough of the bullet to name it.")],
    slot: Memory = MISSION_SLOT,
    mission: Mission = None,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Take the one bullet that holds some words out of a memory's memory.md. It can be undone.

    Example: slotfs forget "staging VPN"
    """
    from fsmount.client.slots import find_memory

    places = partial(find_places, home, config)
    _edit_memory(places, find_memory(places, mission, slot), None, " ".join(words), as_json)


def _edit_memory(
    places: Callable[[], Places], folder: str, text: bytes | None, replaces: str | None, as_json: bool
) -> None:
    from fsmount import protocol
    from fsmount.client import rpc
    from fsmount.client.launch import ensure_mounted

    run = None
    if replaces is not None and current_run() is None:
        run = ensure_mounted(places()).daemon.ask(protocol.ActAs("forget-"))
    done = rpc.remember(folder, text, replaces)
    if as_json:
        out_json(done.to_json("forgotten" if text is None else "remembered") | ({"run": run} if run else {}))
        return
    out(f"{'Forgotten' if text is None else 'Remembered'}. {done.slot}/memory.md is {done.file_bytes} bytes.")
    if done.removed:
        out_lines(f"Taken out:\n> {done.removed}\n")
    if run:
        out(f"To take this back: slotfs undo --run {run}")
    if done.close:
        out_lines("These earlier bullets are close to it:\n" + "".join(f"> {line}\n" for line in done.close))
        out(
            'If one is wrong now: slotfs forget "ITS WORDS". Next time: remember TEXT --replaces "ITS WORDS".'
        )
    for warning in done.warnings:
        out(f"Warning: {warning}")


def _text_of(words: list[str], limit: int) -> bytes:
    """One byte past the `limit` is enough to be refused."""
    return sys.stdin.buffer.read(limit + 1) if words == ["-"] else os.fsencode(" ".join(words))


def propose(
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="The lesson. `-` reads standard input.")],
    skill: Annotated[
        str | None, typer.Option("--skill", metavar="NAME", help="TEXT is an edit of this skill instead.")
    ] = None,
    summary: Annotated[
        str | None, typer.Option("--summary", metavar="TEXT", help="Why, for the reviewer.")
    ] = None,
    slot: Memory = MISSION_SLOT,
    mission: Mission = None,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Suggest a lesson, or an edit of a skill, for a person to review.

    Example: slotfs propose "Run the migrations before the tests"
    """
    from fsmount.client import rpc
    from fsmount.client.slots import find_memory
    from policy.learning.proposals import LARGEST_PROPOSAL
    from policy.notes.encoding import first_bad_line
    from policy.text import decode

    folder = find_memory(lambda: find_places(home, config), mission, slot)
    data = _text_of(words, LARGEST_PROPOSAL)
    if len(data) <= LARGEST_PROPOSAL and first_bad_line(data):
        raise UsageError("The text is not UTF-8, so nothing was proposed. Give it as UTF-8.")
    text = decode(data)
    fields = {"skill_name": skill, "skill_edit": text} if skill else {"lesson": text}
    done = rpc.propose(folder, fields | {"summary": summary})
    if as_json:
        out_json(done.submission.to_json() | {"replaced": [earlier.id for earlier in done.replaced]})
    else:
        out_lines(str(done))


def mcp(mission: Mission = None, run_id: RunId = None, home: Home = None, config: Config = None) -> None:
    """Serve the slots as MCP tools, on standard input and output. Outside a run, this is a run of its own.

    Example: slotfs mcp --mission default
    """
    from fsmount.mcp.joining import join_or_start

    slots, notice = join_or_start(home, config, mission, run_id)
    if notice:
        err(notice)

    from fsmount.mcp.server import serve

    serve(slots, notice, with_context=not has_context_already())


def core(mission: Mission = None, as_json: AsJson = False, home: Home = None, config: Config = None) -> None:
    """Print the mission memory's core.md. Exits 3 if it is known to be absent, and 4 if that is unknown.

    Example: slotfs core --mission analyst
    """
    from fsmount.client.rpc import read_core
    from fsmount.client.slots import find_slots
    from policy.notes.encoding import REMEDY, first_bad_line, legible
    from policy.text import decode

    report = read_core(find_slots(lambda: find_places(home, config), mission).folder(MISSION_SLOT))
    text = None if report.content is None else decode(legible(report.content))
    if line := first_bad_line(report.content or b""):
        err(f"slotfs: core.md is not UTF-8 text on line {line}. {REMEDY}.")
    if as_json:
        out_json(
            {"state": report.state, "text": text, "reason": report.reason, "caution": report.availability}
        )
    elif report.content is None:
        err(
            f"slotfs: core.md cannot be had. {report.reason}"
            if report.reason
            else "slotfs: There is no core.md."
        )
    elif sys.stdout.isatty():
        out_lines(text or "")
    else:
        sys.stdout.buffer.write(report.content)
    if report.availability and not report.reason and not as_json:
        err(f"slotfs: {report.availability}")
    raise typer.Exit({"present": 0, "absent": 3, "unknown": 4}[report.state])
