"""What an adapter is, and what it is given to work with."""

import os
import shlex
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from fsmount.client.context import context_of
from fsmount.client.runs import StartedRun
from fsmount.host.membership import AGENT_VARIABLE
from fsmount.sandbox.run import Launch
from policy.errors import SlotfsError
from policy.names import SLOT_COMMANDS

SERVER = "slotfs"
"""The name of our MCP server in the program's settings."""
COMMANDS = [f"slotfs {name}" for name in SLOT_COMMANDS]
# High, because Node.js closes the low ones in its children.
_FILES_DESCRIPTOR = 211


class Handover:
    """One run's memory, for an adapter to pass on in its program's own terms."""

    def __init__(
        self,
        run: StartedRun,
        slots_folder: str,
        files: str,
        afterwards: ExitStack,
        *,
        sandboxed: bool,
        notify: Callable[[str], None],
    ) -> None:
        """`files` is a private folder in RAM, which the run has at the same path."""
        self.afterwards = afterwards
        """Takes what is to be done once the program has ended."""
        self.task: str | None = ""
        """A headless program's prompt, for which the context gets the best passages. None: no context."""
        self._run = run
        self._files = files
        self._variables = {**run.variables(slots_folder), AGENT_VARIABLE: "1"}
        self.sandboxed = sandboxed
        self.notify = notify
        self.slots = {
            name: f"{slots_folder}/{name}" if sandboxed else f"{run.mountpoint}/{address}"
            for name, address in sorted(run.slots.items())
        }
        """Their real paths, by name."""
        self.slots_folder = slots_folder

    @property
    def can_nest(self) -> bool:
        """Whether the program can start a sandbox of its own. Root cannot, once it has no capabilities."""
        return not self.sandboxed or os.geteuid() != 0

    def context(self, omit: Collection[str] = ()) -> str:
        return "" if self.task is None else context_of(self._run.on_host, omit=omit, task=self.task).text

    @property
    def mcp_server(self) -> dict[str, object]:
        variables = {name: value for name, value in self._variables.items() if name != "TMPDIR"}
        return {"command": os.path.realpath(sys.argv[0]), "args": ["mcp"], "env": variables}

    def write(self, name: str, text: str) -> str:
        """A file that lasts as long as the run. Returns its path."""
        path = Path(self._files, name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8", "surrogateescape")
        return str(path)

    def link(self, path: str, name: str) -> None:
        """Make the written `name` appear at `path` to this run's program alone.

        For a program that reads only its own folder. The link stays, and dangles for every other process.
        """
        target = f"/proc/self/fd/{_FILES_DESCRIPTOR}/{name}"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            os.symlink(target, path)
        except FileExistsError:
            if not os.path.islink(path) or os.readlink(path) != target:
                raise SlotfsError(f"slotfs needs the name {path}, which is taken. Rename that.") from None

    def launch(self, command: Sequence[str], **variables: str) -> Launch:
        # Opened inside the sandbox: a descriptor of a folder outside it would be a way out.
        opening = ["bash", "--posix", "-c", f'exec "$@" {_FILES_DESCRIPTOR}<"$0"', self._files]
        return Launch(
            [*opening, *command], {AGENT_VARIABLE: "1", "BASH_ENV": self._shell_start(), **variables}
        )

    def _shell_start(self) -> str:
        """Debian's login shells set PATH anew, and would lose `slotfs`. bash reads this file after that."""
        launcher = shlex.quote(os.path.dirname(os.path.realpath(sys.argv[0])))
        theirs = f". {shlex.quote(file)}\n" if (file := os.environ.get("BASH_ENV")) else ""
        return self.write("bash-env", f'{theirs}command -v slotfs >/dev/null || PATH="$PATH":{launcher}\n')


class Adapter(NamedTuple):
    package: str
    """On npm."""
    state: Callable[[], list[str]]
    """Makes and returns the paths that the program has to write: its login, settings and sessions."""
    launch: Callable[[Handover, str, list[str]], Launch]
    """From the handover, the program's path and the user's arguments."""
    headless: Collection[str]
    """Any of these among the arguments means that they hold the prompt."""
    piped: Sequence[str]
    """The arguments that make it work on the prompt on standard input, and end."""

    def task_in(self, arguments: Sequence[str]) -> str:
        """Of all that is no option, the one with the most words: no other value is prose."""
        if not any(word.partition("=")[0] in self.headless for word in arguments):
            return ""
        values = (
            word.partition("=")[2] if word.startswith("-") else word
            for word in arguments
            if word not in self.headless
        )
        return max(values, key=lambda value: (len(value.split()), len(value)), default="")


def state_folder(path: str) -> str:
    folder = os.path.abspath(os.path.expanduser(path))
    os.makedirs(folder, 0o700, exist_ok=True)
    return folder


def take_option(arguments: list[str], *names: str) -> str | None:
    """Remove an option that we set too, and return the last value that the user gave it."""
    value, index = None, 0
    while index < len(arguments) and arguments[index] != "--":
        name, has_value, attached = arguments[index].partition("=")
        if name in names and has_value:
            value = attached
            del arguments[index]
        elif name in names and index + 1 < len(arguments):
            value = arguments[index + 1]
            del arguments[index : index + 2]
        else:
            index += 1
    return value
