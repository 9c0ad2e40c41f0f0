"""The commands as typer has them: for help, completion, and any command line that is not plain."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

from fsmount.cli.commands import COMMANDS, load, set_places
from fsmount.cli.options import Parameter, parameters_of
from fsmount.cli.output import out

_DAILY = ("remember", "recall", "diff", "why", "undo", "inbox")
_Home = Annotated[
    str | None,
    typer.Option("--home", metavar="DIR", help="The store. Also $SLOTFS_HOME.", rich_help_panel="Places"),
]
_Config = Annotated[
    str | None,
    typer.Option(
        "--config",
        metavar="PATH",
        help="A config file, or a folder of them. Also $SLOTFS_CONFIG.",
        rich_help_panel="Places",
    ),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from fsmount import VERSION

        out(f"slotfs {VERSION}")
        raise typer.Exit


def slotfs(
    home: _Home = None,
    config: _Config = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Memory for AI agents that is just files.

    Example: slotfs setup
    """
    set_places({"--home": home, "--config": config})


def _for_typer(name: str, kind: Any, declared: Parameter) -> inspect.Parameter:
    about: dict[str, Any] = {
        "help": declared.about,
        "metavar": declared.metavar or None,
        "hidden": not declared.about,
    }
    if declared.flags and "|" in declared.metavar:
        kind = Literal[*declared.metavar.split("|")]
    if kind in (int, int | None):
        about |= {"min": 1, "max": 10**9}
    default = (typer.Option if declared.flags else typer.Argument)(declared.default, *declared.flags, **about)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)


def _adapted(command: Callable[..., int | None]) -> Callable[..., None]:
    def call(home: _Home = None, config: _Config = None, **values: object) -> None:
        set_places({"--home": home, "--config": config})
        raise typer.Exit(command(**values) or 0)

    own = [
        _for_typer(name, command.__annotations__[name], one) for name, one in parameters_of(command).items()
    ]
    places = [
        one.replace(kind=one.KEYWORD_ONLY) for one in list(inspect.signature(call).parameters.values())[:2]
    ]
    vars(call)["__signature__"] = inspect.Signature([*own, *places])
    call.__annotations__ = {one.name: one.annotation for one in [*own, *places]}
    return call


def build_app(wanted: str) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(slotfs)
    # Loading a command and building its parser take milliseconds, so only the one that is named gets that.
    for name in [wanted] if wanted in COMMANDS else sorted(COMMANDS, key=lambda name: name not in _DAILY):
        parsing = {"allow_interspersed_args": name != "run", "ignore_unknown_options": name == "agent"}
        command, heading = load(name), "Every day" if name in _DAILY else COMMANDS[name][0]
        app.command(name, help=command.__doc__, rich_help_panel=heading, context_settings=parsing)(
            _adapted(command)
        )
    return app
