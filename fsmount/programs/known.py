"""The list of agent programs. Each is the `PROGRAM` of the module of its name."""

from collections.abc import Iterator
from importlib import import_module

from fsmount.programs.program import AgentProgram
from fsmount.programs.transcripts import Search, Transcript
from policy.errors import UsageError

_NAMES = ("claude", "codex", "gemini", "opencode", "copilot")

PROGRAMS: dict[str, AgentProgram] = {
    name: import_module(f"fsmount.programs.{name}").PROGRAM for name in _NAMES
}
CONVERSATION_VARIABLES = [program.hooks.variable for program in PROGRAMS.values() if program.hooks.variable]


def program_named(name: str, advice: str = "") -> AgentProgram:
    """Raises UsageError, which ends with `advice`, if there is none."""
    if name not in PROGRAMS:
        raise UsageError(
            f"There is no adapter for `{name}`. There are: {', '.join(PROGRAMS)}. {advice}".strip()
        )
    return PROGRAMS[name]


def find_transcripts(search: Search, only: str | None = None) -> Iterator[Transcript]:
    """Those of every program, or `only` of the one of that name."""
    for program in PROGRAMS.values():
        if only in (None, program.name):
            yield from program.transcripts.find(search)
