"""Declaring a command and its parameters, without typer, which loads slowly.

A parameter's default is a `Parameter`, and its annotation says what it takes. `cli/parser.py` hands these
declarations to typer.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_CO_COROUTINE = 0x80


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


class Command:
    """A decorator that makes a function a command. Its docstring is the help.

    The daemon serves an `async` function, and gives it a `Call` first. Any other runs in the client, as one
    has to that starts or inspects processes. Either may return an exit status.
    """

    function: "Callable[..., Any]"

    def __init__(
        self,
        heading: str,
        *,
        for_agents: bool = False,
        is_repeatable: bool = True,
        in_client: "Callable[..., int | None] | None" = None,
        mounts: bool = True,
        **parsing: bool,
    ) -> None:
        """`in_client` takes a served command's parameters if it hands itself back, or else if no daemon runs
        and it never `mounts`. `is_repeatable`: whether the next daemon may start over if one dies in it.
        """
        self.heading, self.for_agents, self.is_repeatable = heading, for_agents, is_repeatable
        self.in_client, self.mounts, self.parsing = in_client, mounts, parsing

    def __call__(self, function: "Callable[..., Any]") -> "Command":
        self.function, self.is_served = function, bool(function.__code__.co_flags & _CO_COROUTINE)
        if not self.is_served:
            self.in_client, self.mounts = function, False
        return self

    @property
    def parameters(self) -> dict[str, Parameter]:
        names = [name for name in self.function.__annotations__ if name not in ("call", "return")]
        return dict(zip(names, self.function.__defaults__ or (), strict=True))


READ_ONLY = flag("--read-only", "Let it change no memory. Its scratchpad stays writable.")
REQUIRE_MEMORY = flag("--require-memory", "Fail if one of its memories cannot be reached.")
AS_JSON = flag("--json", "Print JSON.")
YES = flag("--yes -y", "Go ahead without asking.")
NEEDLESS_YES = flag("--yes -y")  # For a command that asks nothing, though a script may expect it to.
MISSION = option("--mission", "M", "By default the current run's, else the project's.")
RUN_ID = option("--id", "RUN", "Name the run. A known id resumes it.")
COMMAND = argument("-- COMMAND...", "The agent, with its arguments.")
WRITES = option("--write", "PATH", "Let it write here too. Repeatable.")
NO_NETWORK = flag("--no-network", "Cut it off from the network.")
ONLY_SLOT = option("--slot", "SLOT", "Only this memory.")
MEMORY = option("--slot", "SLOT", "A memory's name or address. By default the mission's.")
SINCE = option("--since", "WHEN", "Such as 36h, 2w or 2026-11-02.")
PATH_HELP = "A real path, one that slotfs has printed, or one in the project's memory."
