"""Serving a command line that a client has forwarded."""

import functools
import os
from typing import Any

from msgspec import Struct

from fsmount import features
from fsmount.cli.options import Command
from fsmount.cli.parser import PLACES, parse, take_places
from fsmount.cli.requests import Json, Request, Text
from fsmount.daemon.call import Call, HandBack, Question, Terminal, WrongDoor
from fsmount.daemon.router import explained, handles, require_owner
from policy.errors import SlotfsError


class Outcome(Struct):
    """With none of `status`, `question` and `values`, the client has to parse the line itself."""

    output: list[tuple[int, str]] = []
    status: int | None = None
    question: tuple[Any, ...] | None = None
    values: Json | None = None
    """For the client to carry out the command of this `name` with, after it has set these `variables`."""
    name: str = ""
    variables: dict[str, str] = {}


class CommandLine(Request[Outcome]):
    for_agents, is_attributed = True, False  # That depends on the command.
    words: list[Text]
    places: tuple[Text | None, Text | None] | None
    """The `--home` that the client has guessed, and its $SLOTFS_CONFIG. None if it has checked them."""
    terminal: Terminal


class GetProgress(Request[str | None]):
    for_agents = True
    name: str


@functools.cache
def commands() -> dict[str, Command]:
    """The daemon loads them as it starts: later, an upgrade may have replaced their files."""
    return {name: features.load_command(module) for name, module in features.command_modules().items()}


@handles
async def _serve(call: Call, request: CommandLine) -> Outcome:
    name, *words = request.words or [""]
    if (command := commands().get(name)) is None or (values := parse(command, words)) is None:
        return Outcome()
    variables, outcome, call.terminal = take_places(values), Outcome(), request.terminal
    if request.places and not _means_us(call, variables, *request.places):
        return Outcome()
    try:
        if not command.for_agents:
            require_owner(call)
        if call.origin.attempt and not command.is_repeatable:
            raise SlotfsError("The daemon stopped meanwhile. See what `slotfs status` says, and try again.")
        if not command.is_served:
            raise HandBack
        await call.core.attribute(call)
        outcome.status = await command.function(call, **values) or 0
    except HandBack:
        outcome = Outcome(values=values, name=name, variables=variables)
    except Question as question:
        outcome.question = question.args
    except WrongDoor:
        raise
    except Exception as error:
        told = explained(error, call)
        call.err(f"slotfs: {told}", *told.listing)
        outcome.status = told.exit_code
    outcome.output = [(fd, "".join(parts)) for fd, parts in call.output]
    return outcome


def _means_us(call: Call, variables: dict[str, str], home: str | None, config: str | None) -> bool:
    """Whether the line is plainly for this store and this config. A run has only one of each."""
    config = variables.get(PLACES["config"], config)
    is_ours = (
        not config
        or os.path.normpath(os.path.join(call.origin.folder or "", config)) == call.core.about.config
    )
    return variables.get(PLACES["home"]) == (home or None) and (is_ours or not call.is_owner)


@handles
async def _progress(call: Call, request: GetProgress) -> str | None:
    return line() if (line := call.core.progress.get(request.name)) else None
