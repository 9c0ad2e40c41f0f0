"""Commands for agents. They work alike inside a run and outside one, and each imports only what it needs."""

import json
import os
import sys

from fsmount.cli.options import AS_JSON, MISSION, ONLY_SLOT, REQUIRE_MEMORY, RUN_ID, argument, flag, option
from fsmount.client import quick

_MEMORY = option("--slot", "SLOT", "A memory's name or address. By default the mission's.")
_LONGEST_INPUT = 64 * 1024 + 1  # One byte past a limit is enough to be refused.


def context(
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
    from fsmount.cli.output import out_json
    from fsmount.client.context import HOOK_BUDGET, context_of
    from fsmount.client.launch import mounted
    from fsmount.client.slots import choose_mission, find_slots, missing_memories
    from fsmount.context.rendering import SMALLEST_BUDGET
    from fsmount.host.membership import has_context_already
    from policy.units import parse_budget

    size, for_hook = parse_budget(budget, SMALLEST_BUDGET), form == "claude-hook"
    if for_hook and (has_context_already() or _has_hooks_from_setup()):
        print("{}")
        return
    if requires_memory:
        missing_memories(daemon := mounted(), choose_mission(daemon, mission), required=True)
    result = context_of(
        find_slots(mission),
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
    elif as_json or form == "json":
        out_json(result._asdict())
    else:
        sys.stdout.buffer.write(result.text.encode())


def _has_hooks_from_setup() -> bool:
    from fsmount.programs.claude import PROGRAM

    return PROGRAM.has_hooks()


def recall(
    words: list[str] = argument("QUERY", "Plain words."),
    mission: str | None = MISSION,
    slot: str | None = ONLY_SLOT,
    everything: bool = flag("--all", "Every mission's memories. For the owner."),
    limit: int = option("--limit -n", "N", "At most N passages.", 30),
    budget: str = option("--budget", "SIZE", "The most that the reply may take.", "4000"),
    as_json: bool = AS_JSON,
) -> None:
    """Find the passages in memory that best answer some words.

    Example: slotfs recall "staging database VPN"
    """
    fields = {"query": " ".join(words), "limit": limit, "budget": budget, "everything": everything}
    _print_reply("recallcommand", mission, slot, as_json, **fields)


def remember(
    words: list[str] = argument("TEXT", "The fact. `-` reads standard input."),
    replaces: str | None = option("--replaces", "WORDS", "Take out the one bullet that holds these."),
    slot: str | None = _MEMORY,
    mission: str | None = MISSION,
    as_json: bool = AS_JSON,
) -> None:
    """Add one dated line to a memory's memory.md.

    Example: slotfs remember "The staging database needs the VPN"
    """
    text = _text_of(words).decode(errors="surrogateescape")
    _print_reply(
        "remembercommand", mission, slot, as_json, text=text, replaces=replaces, id=os.urandom(8).hex()
    )


def forget(
    words: list[str] = argument("WORDS", "Enough of the bullet to name it."),
    slot: str | None = _MEMORY,
    mission: str | None = MISSION,
    as_json: bool = AS_JSON,
) -> None:
    """Take the one bullet that holds some words out of a memory. It can be undone.

    Example: slotfs forget "staging VPN"
    """
    _print_reply(
        "remembercommand", mission, slot, as_json, text=None, replaces=" ".join(words), id=os.urandom(8).hex()
    )


def _print_reply(name: str, mission: str | None, slot: str | None, as_json: bool, **own: object) -> None:
    fields = {"mission": mission, "slot": slot, "as_json": as_json, "folder": quick.working_folder(), **own}
    if (reply := quick.printout(name, fields, slot or "memory")) is None:
        from fsmount.client.slots import printout

        reply = printout(name, fields)
    sys.stdout.buffer.write(reply[0].encode())
    if reply[1]:
        print(reply[1], file=sys.stderr)


def _text_of(words: list[str]) -> bytes:
    return (
        sys.stdin.buffer.read(_LONGEST_INPUT)
        if words == ["-"]
        else os.fsencode(" ".join(words))[:_LONGEST_INPUT]
    )


def propose(
    words: list[str] = argument("TEXT", "The lesson. `-` reads standard input."),
    skill: str | None = option("--skill", "NAME", "TEXT is an edit of this skill instead."),
    summary: str | None = option("--summary", "TEXT", "Why, for the reviewer."),
    slot: str | None = _MEMORY,
    mission: str | None = MISSION,
    as_json: bool = AS_JSON,
) -> None:
    """Suggest a lesson, or an edit of a skill, for a person to review.

    Example: slotfs propose "Run the migrations before the tests"
    """
    from fsmount.cli.output import out_json, out_lines
    from fsmount.client import rpc
    from fsmount.client.slots import find_memory
    from policy.errors import UsageError
    from policy.notes.encoding import first_bad_line
    from policy.text import decode

    folder, data = find_memory(mission, slot or "memory"), _text_of(words)
    if len(data) < _LONGEST_INPUT and first_bad_line(data):
        raise UsageError("The text is not UTF-8, so nothing was proposed. Give it as UTF-8.")
    fields = {"skill_name": skill, "skill_edit": decode(data)} if skill else {"lesson": decode(data)}
    done = rpc.propose(folder, fields | {"summary": summary})
    if as_json:
        out_json(done.submission.to_json() | {"replaced": [earlier.id for earlier in done.replaced]})
    else:
        out_lines(str(done))


def mcp(
    mission: str | None = MISSION,
    run_id: str | None = RUN_ID,
    program: str | None = option("--for", "PROGRAM", "Serve the conversations that its hooks report."),
) -> None:
    """Serve the slots as MCP tools, on standard input and output. Outside a run, this is a run of its own.

    Example: slotfs mcp --mission default
    """
    from fsmount.mcp.server import serve

    serve(mission, run_id, program)


def core(mission: str | None = MISSION, as_json: bool = AS_JSON) -> int:
    """Print the mission memory's core.md. Exits 3 if it is known to be absent, and 4 if that is unknown.

    Example: slotfs core --mission analyst
    """
    from fsmount.cli.output import notify, out_json, out_lines
    from fsmount.client.rpc import read_core
    from fsmount.client.slots import find_slots
    from policy.notes.encoding import REMEDY, first_bad_line, legible
    from policy.text import decode

    report = read_core(find_slots(mission).folder("memory"))
    text = None if report.content is None else decode(legible(report.content))
    if line := first_bad_line(report.content or b""):
        notify(f"core.md is not UTF-8 text on line {line}. {REMEDY}.")
    if as_json:
        out_json(
            {"state": report.state, "text": text, "reason": report.reason, "caution": report.availability}
        )
    elif report.content is None:
        notify(f"core.md cannot be had. {report.reason}" if report.reason else "There is no core.md.")
    elif sys.stdout.isatty():
        out_lines(text or "")
    else:
        sys.stdout.buffer.write(report.content)
    if report.availability and not report.reason and not as_json:
        notify(report.availability)
    return {"present": 0, "absent": 3, "unknown": 4}[report.state]
