"""What an adapter is, and what it is given to work with."""

import functools
import itertools
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from fsmount.client.context import context_of
from fsmount.client.runs import StartedRun
from fsmount.host.membership import AGENT_VARIABLE
from fsmount.sandbox.plan import GIT_PLACE
from fsmount.sandbox.run import Launch
from policy.errors import SlotfsError
from policy.names import SLOT_COMMANDS

SERVER = "slotfs"
"""The name of our MCP server in the program's settings."""
COMMANDS = [f"slotfs {name}" for name in SLOT_COMMANDS]
# High, because Node.js closes the low ones in its children.
_FILES_DESCRIPTOR = 211
# The options without a value that make sense before a subcommand. Any other is taken to have one.
_SWITCHES = ("-d", "--debug", "--strict-config", "--no-daemon", "--skip-trust")
_RECORD = "/run/slotfs/conversations"
# With bubblewrap itself, these decide whether a sandbox can nest.
_NESTING_FACTS = (
    "kernel/random/boot_id",
    "user/max_user_namespaces",
    "kernel/apparmor_restrict_unprivileged_userns",
)


class Handover:
    """One run's memory, for an adapter to pass on in its program's own terms."""

    def __init__(
        self,
        run: StartedRun,
        slots_folder: str,
        files: str,
        records: Path | None,
        afterwards: ExitStack,
        *,
        sandboxed: bool,
        notify: Callable[[str], None],
    ) -> None:
        """`files` is a private folder in RAM, which the run has at the same path.

        `records` is a folder that lasts, for the program's conversations and what we find out about its host.
        """
        self.afterwards = afterwards
        """Takes what is to be done once the program has ended."""
        self.task: str | None = ""
        """A headless program's prompt, for which the context gets the best passages. None: no context."""
        self._run = run
        self._files = files
        self._records = records
        self._binds: list[str] = []
        self._variables = {**run.variables(slots_folder), AGENT_VARIABLE: "1"}
        self.sandboxed = sandboxed
        self.notify = notify
        self.slots = {
            name: f"{slots_folder}/{name}" if sandboxed else f"{run.mountpoint}/{address}"
            for name, address in sorted(run.slots.items())
        }
        """Their real paths, by name."""
        self.slots_folder = slots_folder

    @functools.cached_property
    def can_nest(self) -> bool:
        """Whether the program can start a sandbox of its own. A yes is remembered until the host changes."""
        if not self.sandboxed or os.geteuid() == 0:  # Root cannot, once it has no capabilities.
            return not self.sandboxed
        bwrap, sysctls = shutil.which("bwrap") or "/", (Path("/proc/sys", name) for name in _NESTING_FACTS)
        facts = str(
            [bwrap, os.stat(bwrap).st_ctime, *(file.read_text() for file in sysctls if file.exists())]
        )
        stamp = (self._records or Path(self._files)) / ".nests"
        if stamp.exists() and stamp.read_text() == facts:
            return True
        from fsmount.host.checks import nesting

        if nesting().problem:
            return False
        stamp.write_text(facts)
        return True

    def start_hooks(self) -> list[dict[str, Any]]:
        """For the program's `SessionStart`: they note which conversations this run has."""
        if self._records is None:
            return []
        record = self._records / self._run.id
        os.close(os.open(record, os.O_CREAT, 0o600))
        self._binds = ["--bind", str(record), _RECORD]
        command = f"cat >>{_RECORD if self.sandboxed else shlex.quote(str(record))} || true"
        return [{"hooks": [{"type": "command", "command": command}]}]

    def context(self, omit: Collection[str] = ()) -> str:
        return "" if self.task is None else context_of(self._run.on_host, omit=omit, task=self.task).text

    @property
    def mcp_server(self) -> dict[str, object]:
        variables = {name: value for name, value in self._variables.items() if name != "TMPDIR"}
        return {"command": os.path.realpath(sys.argv[0]), "args": ["mcp"], "env": variables}

    def write(self, name: str, text: str) -> str:
        """A file that lasts as long as the run. Returns its path."""
        path = Path(self._files, name)
        path.parent.mkdir(parents=True, exist_ok=True)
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
        variables = {AGENT_VARIABLE: "1", "BASH_ENV": self._shell_start(), **variables}
        return Launch([*opening, *command], variables, self._binds)

    def _shell_start(self) -> str:
        """Debian's login shells set PATH anew, and would lose `slotfs` and our git. bash reads this later."""
        launcher = shlex.quote(os.path.dirname(os.path.realpath(sys.argv[0])))
        theirs = f". {shlex.quote(file)}\n" if (file := os.environ.get("BASH_ENV")) else ""
        git = (
            f'[ ! -d {GIT_PLACE}/bin ] || [ "${{PATH%%:*}}" = {GIT_PLACE}/bin ] || PATH={GIT_PLACE}/bin:$PATH'
        )
        return self.write(
            "bash-env", f'{theirs}command -v slotfs >/dev/null || PATH="$PATH":{launcher}\n{git}\n'
        )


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
    resuming: Collection[str]
    """Any of these among the arguments means that it continues a conversation."""
    management: Collection[str] = ()
    """Its subcommands that hold no conversation, and refuse what we add."""

    def resumes(self, arguments: Sequence[str]) -> bool:
        return any(word.partition("=")[0] in self.resuming for word in arguments)

    def manages(self, arguments: Sequence[str]) -> bool:
        """Whether the arguments name one of the `management` subcommands."""
        for index, (before, word) in enumerate(itertools.pairwise(["", *arguments])):
            is_value = re.fullmatch(r"-\w|--[\w-]*", before) and before not in _SWITCHES
            if not word.startswith("-") and not is_value:
                return word in self.management or " ".join(arguments[index : index + 2]) in self.management
        return False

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
    return next(reversed(take_values(arguments, *names)), None)


def take_values(arguments: list[str], *names: str) -> list[str]:
    """Remove each use of an option, be it `-s V`, `-sV`, `-s=V` or `--long=V`, and return the values."""
    values, index = [], 0
    while index < len(arguments) and (word := arguments[index]) != "--":
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if name in names and word != name:
            values.append(arguments.pop(index)[len(name) :].removeprefix("="))
        elif name in names and index + 1 < len(arguments):
            values.append(arguments[index + 1])
            del arguments[index : index + 2]
        else:
            index += 1
    return values
