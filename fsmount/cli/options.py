"""Declaring a command's parameters, and parsing the plain command lines without typer, which loads slowly.

A parameter's default is a `Parameter`, and its annotation says what it takes. `cli/app.py` gives the same
declarations to typer, which does the help, the completion and every error.
"""

TYPE_CHECKING = False  # Even `typing` is a tenth of a short command's time.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PLACES = {"--home": "SLOTFS_HOME", "--config": "SLOTFS_CONFIG"}
"""Options of every command, and the variables that they stand for."""


class Parameter:
    def __init__(self, flags: str, metavar: str, about: str, default: object) -> None:
        """Without `flags`, it is an argument. Without `about`, it is hidden. A default of `...` is none."""
        self.flags, self.metavar, self.about, self.default = flags.split(), metavar, about, default


def argument(metavar: str, about: str) -> "Any":
    """One whose `metavar` is in brackets may be left out."""
    return Parameter("", metavar, about, None if metavar.startswith("[") else ...)


def option(flags: str, metavar: str, about: str, default: object = None) -> "Any":
    """A `metavar` with `|` in it lists the choices."""
    return Parameter(flags, metavar, about, default)


def flag(flags: str, about: str = "") -> "Any":
    return Parameter(flags, "", about, False)


REQUIRE_MEMORY = flag("--require-memory", "Fail if one of its memories cannot be reached.")
AS_JSON = flag("--json", "Print JSON.")
YES = flag("--yes -y", "Go ahead without asking.")
NEEDLESS_YES = flag("--yes -y")  # For a command that asks nothing, though a script may expect it to.
MISSION = option("--mission", "M", "By default the current run's, else the project's, else `default`.")
RUN_ID = option("--id", "RUN", "Name the run. A known id resumes it.")
COMMAND = argument("-- COMMAND...", "The agent, with its arguments.")
WRITES = option("--write", "PATH", "Let it write here too. Repeatable.")
NO_NETWORK = flag("--no-network", "Cut it off from the network.")
ONLY_SLOT = option("--slot", "SLOT", "Only this memory.")


def parameters_of(command: "Callable[..., object]") -> "dict[str, Parameter]":
    names = (name for name in command.__annotations__ if name != "return")
    return dict(zip(names, command.__defaults__ or (), strict=True))


def parse(command: "Callable[..., object]", words: list[str]) -> "dict[str, Any] | None":
    """The command's arguments, and the places under their flags. None if typer has to look at it."""
    declared, kinds = parameters_of(command), command.__annotations__
    by_flag = {flag: name for name, one in declared.items() for flag in one.flags} | {f: f for f in PLACES}
    values: dict[str, Any] = {name: one.default for name, one in declared.items()}
    rest, words = list[str](), words[::-1]
    while words:
        if (word := words.pop()) == "--" and not (rest and command.__name__ == "run"):
            break
        if not word.startswith("-") or word == "-":
            rest.append(word)
        elif (name := by_flag.get(word)) is None or (rest and command.__name__ == "run"):
            return None
        elif kinds.get(name) is bool:
            values[name] = True
        elif not words or (value := _value(words.pop(), kinds.get(name), declared.get(name))) is None:
            return None
        else:
            values[name] = [*(values[name] or ()), value] if kinds.get(name) == list[str] | None else value
    rest += words[::-1]
    for name in (name for name, one in declared.items() if not one.flags):
        if rest and kinds[name] in (list[str], list[str] | None):
            values[name], rest = rest, []
        elif rest:
            values[name] = rest.pop(0)
    return None if rest or ... in values.values() else values


def _value(word: str, kind: object, declared: Parameter | None) -> str | int | None:
    if kind in (int, int | None):
        return int(word) if word.isascii() and word.isdigit() and len(word) < 7 and int(word) else None
    return None if declared and "|" in declared.metavar and word not in declared.metavar.split("|") else word
