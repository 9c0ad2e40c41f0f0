"""What an adapter is, and what it is given to work with."""

import contextlib
import functools
import itertools
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from fsmount.client.context import context_of
from fsmount.client.runs import StartedRun
from fsmount.host.membership import AGENT_VARIABLE
from fsmount.host.mounts import trees_of
from fsmount.host.places import Places
from fsmount.programs.hooks import HOOKING, Moment
from fsmount.programs.settings_files import Addition
from fsmount.runs.launch import Launch
from fsmount.sandbox.plan import GIT_PLACE
from policy.errors import SlotfsError
from policy.names import SLOT_COMMANDS

SERVER = "slotfs"
"""The name of our MCP server in the program's settings."""
COMMANDS = [f"slotfs {name}" for name in SLOT_COMMANDS]
# High, because Node.js closes the low ones in its children.
_FILES_DESCRIPTOR = 211
# The options without a value that make sense before a subcommand. Any other is taken to have one.
_SWITCHES = ("-d", "--debug", "--strict-config", "--no-daemon", "--skip-trust")
_HOOK_SECONDS = 5  # A hook ends itself well before.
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

        `records` is a folder that lasts, for what we find out about the host.
        """
        self.afterwards = afterwards
        """Takes what is to be done once the program has ended."""
        self.task: str | None = ""
        """A headless program's prompt, for which the context gets the best passages. None: no context."""
        self.moments: Sequence[Moment] = ()
        """Those for which the program needs hooks from us, since `setup` has given it none."""
        self._run = run
        self._files = files
        self._records = records
        self._variables = {**run.variables(slots_folder), AGENT_VARIABLE: "1"}
        self.sandboxed = sandboxed
        self.notify = notify
        self.slots = {
            name: f"{slots_folder}/{name}" if sandboxed else f"{run.mountpoint}/{address}"
            for name, address in sorted(run.slots.items())
        }
        """Their real paths, by name."""
        self.writable = [path for name, path in self.slots.items() if run.slots[name] not in run.unwritable]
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

    def context(self, omit: Collection[str] = ()) -> str:
        return "" if self.task is None else context_of(self._run.on_host, omit=omit, task=self.task).text

    @property
    def mcp_server(self) -> dict[str, object]:
        variables = {name: value for name, value in self._variables.items() if name != "TMPDIR"}
        return {"command": own_command(), "args": ["mcp"], "env": variables}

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
        return Launch([*opening, *command], variables)

    def _shell_start(self) -> str:
        """Debian's login shells set PATH anew, and would lose `slotfs` and our git. bash reads this later."""
        launcher = shlex.quote(os.path.dirname(own_command()))
        theirs = f". {shlex.quote(file)}\n" if (file := os.environ.get("BASH_ENV")) else ""
        git = (
            f'[ ! -d {GIT_PLACE}/bin ] || [ "${{PATH%%:*}}" = {GIT_PLACE}/bin ] || PATH={GIT_PLACE}/bin:$PATH'
        )
        return self.write(
            "bash-env", f'{theirs}command -v slotfs >/dev/null || PATH="$PATH":{launcher}\n{git}\n'
        )


class Installation(NamedTuple):
    """This slotfs and its store, for an adapter to name in its program's settings."""

    places: Places
    text_of: Callable[[str], str | None]
    """A settings file's, with the additions so far."""

    @property
    def command(self) -> str:
        return own_command()

    @property
    def variables(self) -> dict[str, str]:
        """For the places that are not the usual ones. A program that an editor starts has no shell's."""
        home = self.places.home != os.path.expanduser("~/.local/share/slotfs") and self.places.home
        named = {
            "SLOTFS_HOME": home,
            "SLOTFS_CONFIG": self.places.config,
            "SLOTFS_MOUNT": self.places.mountpoint,
        }
        return {name: path for name, path in named.items() if path}

    @property
    def mountpoint(self) -> str:
        return next((tree.point for tree in trees_of(self.places.home)), self.places.mountpoint_or_default)

    def mcp_server(self, program: str) -> dict[str, Any]:
        server = {"command": self.command, "args": ["mcp", "--for", program]}
        return server | ({"env": self.variables} if self.variables else {})

    def hooks(self, program: str, file: str) -> Iterator[Addition]:
        for event, (group,) in hook_groups(program, HOOKING[program].events, self.variables).items():
            yield Addition(file, ("hooks", event), group, is_item=True)


def own_command() -> str:
    return os.path.realpath(sys.argv[0])


def hook_line(program: str, moment: str, variables: Mapping[str, str] = {}) -> str:
    """For a shell. It succeeds even if slotfs is gone, since a failure may block a prompt."""
    notice = json.dumps({"systemMessage": "slotfs cannot be started. Install it again, or delete its hooks."})
    settings = "".join(f"{name}={shlex.quote(path)} " for name, path in variables.items())
    otherwise = f"echo {shlex.quote(notice)}" if moment == "start" else "true"
    return f"{settings}{shlex.quote(own_command())} hook {program} {moment} 2>/dev/null || {otherwise}"


def hook_groups(program: str, moments: Iterable[Moment], variables: Mapping[str, str] = {}) -> dict[str, Any]:
    """The `hooks` of a program's settings."""

    def group(moment: Moment) -> dict[str, object]:
        line = hook_line(program, moment, variables)
        if program == "copilot":
            return {"type": "command", "bash": line, "timeoutSec": _HOOK_SECONDS}
        # Codex allows less at the end, and Gemini CLI counts in milliseconds.
        seconds = 2 if moment == "end" else _HOOK_SECONDS
        return {
            "hooks": [
                {
                    "type": "command",
                    "command": line,
                    "timeout": seconds * (1000 if program == "gemini" else 1),
                }
            ]
        }

    events = HOOKING[program].events
    return {events[moment]: [group(moment)] for moment in moments if moment in events}


class Adapter(NamedTuple):
    package: str
    """On npm."""
    folder: Callable[[], str]
    """Where the program keeps its settings."""
    hooks_file: str
    """In that folder: where `setup` puts our hooks."""
    additions: Callable[[Installation], Iterator[Addition]]
    """What `setup` adds."""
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

    more_state: Callable[[], list[str]] = list
    """Makes and returns the paths beside its `folder` that the program has to write."""
    link: str = ""
    """In its `folder`: the name of the link that `agent` leaves there."""

    def has_hooks(self) -> bool:
        with contextlib.suppress(OSError):
            return bool(re.search(rb"slotfs.{0,3} hook ", Path(self.folder(), self.hooks_file).read_bytes()))
        return False

    def links(self) -> list[str]:
        return [f"{self.folder()}/{self.link}"] if self.link else []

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


def folder_at(variable: str, default: str, below: str = "") -> str:
    return os.path.abspath(os.path.join(os.path.expanduser(os.environ.get(variable) or default), below))


def made_folder(folder: str) -> str:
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
