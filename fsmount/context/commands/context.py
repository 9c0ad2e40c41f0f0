"""`slotfs context`."""

import json
import os

from fsmount.cli.options import AS_JSON, MISSION, REQUIRE_MEMORY, Command, flag, option
from fsmount.cli.requests import Count
from fsmount.context.composing import compose
from fsmount.context.rendering import SMALLEST_BUDGET
from fsmount.context.slot_context import Note
from fsmount.daemon.call import Call
from fsmount.runs.live import Runs
from policy.notes.encoding import legible, whole_characters
from policy.units import MIB, parse_budget

# Claude Code shows only a preview of more than 10,000 characters, and no character is less than a byte.
_HOOK_BUDGET = 10_000
_LONGEST_END = 4 * MIB


@Command("For agents", for_agents=True)
async def context(
    call: Call,
    mission: str | None = MISSION,
    includes: list[str] | None = option(
        "--include", "FILE", "A file to put ahead of the lessons. Repeatable."
    ),
    budget: str = option("--budget", "SIZE", "The most that the text may take.", "64KiB"),
    task: str = option("--for", "TEXT", "Add the passages that best fit this task.", ""),
    paths_only: bool = flag("--paths-only", "Name the notes instead of quoting them."),
    form: str = option("--format", "markdown|json|claude-hook", "How to print it.", "markdown"),
    requires_memory: bool = REQUIRE_MEMORY,
    as_json: bool = AS_JSON,
) -> None:
    """Print the text that an agent should start with: its slots, skills and notes.

    Example: slotfs context --include AGENTS.md --budget 32KiB
    """
    size, for_hook = parse_budget(budget, SMALLEST_BUDGET), form == "claude-hook"
    if for_hook and call.caller.run and call.core[Runs].records.get(call.caller.run).is_conversation:
        call.write("{}\n")  # `agent` or our own hook gives it the context.
        return
    size = min(size, _HOOK_BUDGET) if for_hook else size
    notes = [_included(call, path, min(size, _LONGEST_END)) for path in includes or ()]
    if requires_memory:
        await call.missing_memories(await call.mission(mission), required=True)
    result = await compose(
        call,
        mission,
        includes=notes,
        budget=size,
        paths_only=paths_only,
        task=task,
        with_mountpoint=for_hook or paths_only,
    )
    if for_hook:
        added = {"hookEventName": "SessionStart", "additionalContext": result.text}
        call.write(json.dumps({"hookSpecificOutput": added}) + "\n")
    elif as_json or form == "json":
        call.out_json(result._asdict())
    else:
        call.write(result.text)


def _included(call: Call, path: str, reach: int) -> Note:
    """Only the two ends of a large file are read."""
    size, *ends = call.ask("file", tuple[Count, str, str], path, reach)
    start, end = (
        legible(whole_characters(os.fsencode(text), offset, size))
        for text, offset in zip(ends, (0, size - reach), strict=True)
    )
    return Note(path, size, start, end) if ends[1] else Note(path, len(start), start)
