"""The list of agent programs. Each is the `PROGRAM` of the module of its name."""

from collections.abc import Iterator
from importlib import import_module

from fsmount.programs.program import AgentProgram
from fsmount.programs.transcripts import Search, Transcript, handed_out
from policy.errors import UsageError

_NAMES = ("claude", "codex", "gemini", "opencode", "copilot", "qwen")

PROGRAMS: dict[str, AgentProgram] = {
    name: import_module(f"fsmount.programs.{name}").PROGRAM for name in _NAMES
}
CONVERSATION_VARIABLES = [name for program in PROGRAMS.values() for name in program.hooks.variables]


def program_named(name: str, advice: str = "") -> AgentProgram:
    """Raises UsageError, which ends with `advice`, if there is none."""
    if name not in PROGRAMS:
        raise UsageError(
            f"There is no adapter for `{name}`. There are: {', '.join(PROGRAMS)}. {advice}".strip()
        )
    return PROGRAMS[name]


def find_transcripts(search: Search, only: str | None = None) -> Iterator[Transcript]:
    """Those of every program, or `only` of the one of that name."""
    programs = [program for program in PROGRAMS.values() if only in (None, program.name)]
    for place in (search, *search.homes()):
        found = [transcript for program in programs for transcript in program.transcripts.find(place)]
        # Only now, since a path is noted just before its transcript appears.
        claims = handed_out(place.store) if place.store else {}
        for transcript in found:
            transcript.mission = place.mission or claims.get(transcript.path)
        yield from found
