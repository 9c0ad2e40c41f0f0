"""Parrot, a made-up agent program: the one file that a new program needs."""

from fsmount.programs.arguments import CommandLine
from fsmount.programs.entries import AGENT, USER, said, seconds
from fsmount.programs.hooks import Hooks
from fsmount.programs.program import SERVER, AgentProgram
from fsmount.programs.transcripts import Place, Transcript, Transcripts

_FOLDER = Place("PARROT_HOME", "~/.parrot")


def _settings(wiring):
    yield (
        "perch.json",
        {"on": wiring.hooks, "servers": {SERVER: wiring.mcp_server}, "may_edit": wiring.folders},
    )


def _launch(handover, arguments):
    return ["--perch", handover.write("perch.json", handover.settings["perch.json"]), *arguments]


def _find_transcripts(search):
    for path, st in search.files(f"{search.place(_FOLDER)}/talks", 0, r".*\.jsonl"):
        yield Transcript(PROGRAM.name, path, st)


def _read_record(record, facts):
    facts.learn(id=record["talk"], folder=record["in"])
    yield said(
        USER if record["by"] == "owner" else AGENT, record["words"], seconds(record["at"]), record["at"]
    )


PROGRAM = AgentProgram(
    name="parrot",
    title="Parrot CLI",
    package="parrot",
    folder=_FOLDER,
    hooks=Hooks(
        "perch.json",
        events={"prompt": "heard", "turn": "spoke"},
        entry=lambda line, timeout: {"run": line},
        form=lambda event, reply: {"after": event, "repeat": reply.text, "squawk": reply.notice},
    ),
    transcripts=Transcripts(_find_transcripts, _read_record),
    command_line=CommandLine(piped=["--listen"], resuming=["--again"], takes_context=False),
    settings=_settings,
    launch=_launch,
)
