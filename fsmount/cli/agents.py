"""Commands for agents. They work alike inside a run and outside one."""

import gc
import json
import sys
from enum import StrEnum
from typing import Annotated

import typer

from fsmount.cli.options import AsJson, Config, Home, Memory, Mission, RunId
from fsmount.cli.output import say, say_json, say_lines, tell
from fsmount.host.membership import has_context_already
from fsmount.host.places import find_places
from policy.errors import UsageError
from policy.names import MISSION_SLOT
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
    from policy.context import SMALLEST_BUDGET

    try:
        size = parse_size(budget)
    except ValueError as expected:
        raise UsageError(f"--budget cannot be `{budget}`. Write {expected}.") from None
    if size < SMALLEST_BUDGET:
        raise UsageError(
            f"--budget {budget} leaves no room for the instructions. Give at least {SMALLEST_BUDGET}."
        )
    for_hook = form is ContextFormat.claude_hook
    if for_hook and has_context_already():
        print("{}")
        return
    told = context_of(
        find_slots(lambda: find_places(home, config), mission),
        includes=includes or [],
        budget=min(size, HOOK_BUDGET) if for_hook else size,
        paths_only=paths_only,
        with_mountpoint=for_hook or paths_only,
    )
    if for_hook:
        print(
            json.dumps(
                {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": told.text}}
            )
        )
    elif as_json or form is ContextFormat.json:
        say_json(told._asdict())
    else:
        sys.stdout.buffer.write(told.text.encode())


def remember(
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="The fact. `-` reads standard input.")],
    slot: Memory = MISSION_SLOT,
    mission: Mission = None,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Add one dated line to a memory's memory.md.

    Example: slotfs remember "The staging database needs the VPN"
    """
    from fsmount.client import remember as remembering
    from fsmount.client.slots import find_memory
    from policy.remember import LARGEST_TEXT

    folder = find_memory(lambda: find_places(home, config), mission, slot)
    done = remembering.remember(folder, _text_of(words, LARGEST_TEXT))
    if as_json:
        say_json(done.to_json())
        return
    say(f"Remembered. {done.slot}/memory.md is {done.file_bytes} bytes.")
    if done.warning:
        say(f"Warning: {done.warning}")


def _text_of(words: list[str], limit: int) -> bytes:
    """One byte past the `limit` is enough to be refused."""
    return sys.stdin.buffer.read(limit + 1) if words == ["-"] else " ".join(words).encode(errors="replace")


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
    from fsmount.client import remember as remembering
    from fsmount.client.slots import find_memory
    from policy.proposals import LARGEST_PROPOSAL
    from policy.text import decode

    folder = find_memory(lambda: find_places(home, config), mission, slot)
    text = decode(_text_of(words, LARGEST_PROPOSAL))
    fields = {"skill_name": skill, "skill_edit": text} if skill else {"lesson": text}
    receipt = remembering.propose(folder, fields | {"summary": summary}).strip()
    if as_json:
        say_json({"proposed": True, "message": receipt})
    else:
        say(receipt)


def mcp(mission: Mission = None, run_id: RunId = None, home: Home = None, config: Config = None) -> None:
    """Serve the slots as MCP tools, on standard input and output. Outside a run, this is a run of its own.

    Example: slotfs mcp --mission default
    """
    from fsmount.mcp.joining import join_or_start

    slots, notice = join_or_start(home, config, mission, run_id)
    if notice:
        tell(notice)

    gc.disable()  # The SDK's import leaves little garbage, and agents wait for it.
    from fsmount.mcp.server import serve

    gc.freeze()
    gc.enable()
    serve(slots, notice, with_context=not has_context_already())


def core(mission: Mission = None, as_json: AsJson = False, home: Home = None, config: Config = None) -> None:
    """Print the mission memory's core.md. Exits 3 if it is known to be absent, and 4 if that is unknown.

    Example: slotfs core --mission analyst
    """
    from fsmount.client.core import read_core
    from fsmount.client.slots import find_slots
    from policy.text import decode

    found = read_core(find_slots(lambda: find_places(home, config), mission).folder(MISSION_SLOT))
    text = None if found.content is None else decode(found.content)
    if as_json:
        say_json({"state": found.state, "text": text, "reason": found.reason, "caution": found.caution})
    elif found.content is None:
        tell(
            f"slotfs: core.md cannot be had. {found.reason}"
            if found.reason
            else "slotfs: There is no core.md."
        )
    elif sys.stdout.isatty():
        say_lines(text or "")
    else:
        sys.stdout.buffer.write(found.content)
    if found.caution and not found.reason and not as_json:
        tell(f"slotfs: {found.caution}")
    raise typer.Exit({"present": 0, "absent": 3, "unknown": 4}[found.state])
