"""The one parser. The daemon uses it for command lines, and the client for help, errors and completion."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, Literal

import typer
import typer.main

from fsmount import VERSION, features
from fsmount.cli.options import Command, Parameter, flag, option
from fsmount.cli.output import out

PLACES = {"home": "SLOTFS_HOME", "config": "SLOTFS_CONFIG"}
"""Parameters of every command, and the variables that they stand for."""
_PLACE_OPTIONS = {
    "home": option("--home", "DIR", "The store. Also $SLOTFS_HOME."),
    "config": option("--config", "PATH", "A config file, or a folder of them. Also $SLOTFS_CONFIG."),
}
_EVERY_DAY = "Every day"
_ORDINARY = "setup import recall remember forget diff why undo inbox agent status check".split()  # noqa: SIM905
_HELP = """Memory for AI agents that is just files.

Example: slotfs setup
"""
Carry = Callable[[str, list[str], dict[str, Any]], int]
"""Carries out a command, given its name, its words and their values."""


def _for_typer(name: str, kind: Any, declared: Parameter, **about: Any) -> inspect.Parameter:
    about |= {"help": declared.about, "metavar": declared.metavar or None, "hidden": not declared.about}
    if declared.flags and "|" in declared.metavar:
        kind = Literal[*declared.metavar.split("|")]
    if kind in (int, int | None):
        about |= {"min": 1, "max": 10**9}
    default = (typer.Option if declared.flags else typer.Argument)(declared.default, *declared.flags, **about)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)


def _taking(parameters: list[inspect.Parameter], function: Callable[..., None]) -> Callable[..., None]:
    """Give `function` the signature that typer is to see: these parameters, and the places."""
    for name, declared in _PLACE_OPTIONS.items():
        parameters.append(_for_typer(name, str | None, declared, rich_help_panel="Places"))
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__annotations__ = {one.name: one.annotation for one in parameters}
    return function


def _own_parameters(command: Command) -> list[inspect.Parameter]:
    kinds = command.function.__annotations__
    return [_for_typer(name, kinds[name], declared) for name, declared in command.parameters.items()]


def take_places(values: dict[str, Any]) -> dict[str, str]:
    """Take `--home` and `--config` out of `values`, and return them as variables."""
    return {variable: path for name, variable in PLACES.items() if (path := values.pop(name))}


@functools.cache
def _silent(command: Command) -> Any:
    app = typer.Typer(add_completion=False, context_settings={"help_option_names": []})
    parameters = [*_own_parameters(command), _for_typer("help", bool, flag("--help -h"))]
    app.command(context_settings=command.parsing)(_taking(parameters, lambda **values: values))  # type: ignore[arg-type]
    return typer.main.get_command(app)


def parse(command: Command, words: list[str]) -> dict[str, Any] | None:
    """The values of the words after a command's name. None for help or an error, which the client prints."""
    try:
        with _silent(command).make_context("slotfs", list(words)) as context:
            values: dict[str, Any] = _silent(command).invoke(context)
    except typer.TyperException:
        return None
    return None if values.pop("help") else values


def parse_here(words: list[str], carry: Carry) -> int:
    """Print help, completions or an error; or else have the command carried out."""
    modules, lists_all = features.command_modules(), "--help-all" in words[:1]
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["--help", "-h"]},
    )

    def start(version: bool, help_all: bool, **values: Any) -> None:
        os.environ.update(take_places(values))

    def add(name: str, command: Command) -> None:
        def run(**values: Any) -> None:
            os.environ.update(take_places(values))
            at = next(at for at, word in enumerate(words) if word == name and not _is_place(words, at))
            raise typer.Exit(carry(name, words[at:], values))

        app.command(
            name,
            help=command.function.__doc__,
            rich_help_panel=command.heading if lists_all else _EVERY_DAY,
            context_settings=command.parsing,
        )(_taking(_own_parameters(command), run))

    own = [
        _for_typer("version", bool, flag("--version", "Show the version."), callback=_version, is_eager=True),
        _for_typer("help_all", bool, flag("--help-all", "Show every command.")),
    ]
    more = f"`slotfs --help-all` lists the other {len(modules) - len(_ORDINARY)} commands."
    app.callback(help=_HELP, epilog=None if lists_all else more)(_taking(own, start))
    # Loading a command takes milliseconds, so only those are loaded that may be wanted.
    is_short_help = words[:1] in ([], ["--help"], ["-h"]) and "_SLOTFS_COMPLETE" not in os.environ
    for name in _ORDINARY if is_short_help else words[:1] if words and words[0] in modules else modules:
        add(name, features.load_command(modules[name]))
    return int(app(["--help"] if lists_all else words, prog_name="slotfs"))


def _is_place(words: list[str], at: int) -> bool:
    return at > 0 and words[at - 1] in ("--home", "--config")


def _version(wanted: bool) -> None:
    if wanted:
        out(f"slotfs {VERSION}")
        raise typer.Exit
