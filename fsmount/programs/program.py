"""What a module says of its agent program, and what it is given to work with.

The daemon imports every program's module, so these import nothing of ours that is slow or lies above them.
"""

import contextlib
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from fsmount.programs.arguments import CommandLine
from fsmount.programs.auto_memory import AutoMemory
from fsmount.programs.hooks import AT_A_CALL, WITHIN_A_TURN, Hooks, Moment
from fsmount.programs.layout import Layout
from fsmount.programs.settings_files import Settings
from fsmount.programs.transcripts import Place, Transcripts
from policy.errors import SlotfsError
from policy.names import SLOT_COMMANDS

SERVER = "slotfs"
"""The name of our MCP server in the program's settings."""
OWN_NAMES = ("slotfs", os.path.realpath(sys.argv[0]))
"""The context names the second to a shell that lacks the first."""
COMMANDS = [f"{shlex.quote(own)} {name}" for own in OWN_NAMES for name in SLOT_COMMANDS]
FILES_DESCRIPTOR = 211
"""Of a run's private folder. It is high, because Node.js closes the low ones in its children."""
# A hook ends itself well before. Some programs allow less at a conversation's end.
_HOOK_SECONDS, _LAST_HOOK_SECONDS = 5, 2
_QUICK_HOOK = Path(__file__).parent.with_name("context") / "commands/_quick_hook.py"

SettingsFiles = Iterator[tuple[str, Settings | str]]
"""Files, by their paths from the program's folder. Each has what to add, or its text if it is all ours."""


class AgentProgram(NamedTuple):
    name: str
    """Of its command, and of its module."""
    title: str
    package: str
    """On npm."""
    folder: Place
    """Where it keeps its settings."""
    hooks: Hooks
    transcripts: Transcripts
    command_line: CommandLine
    settings: Callable[["Wiring"], SettingsFiles]
    """Our hooks, server and permissions in its terms. `setup` adds them to the user's files."""
    launch: Callable[["Handover", list[str]], list[str]]
    """For `agent`: points it at a private copy of those `settings`. Takes and returns its arguments."""
    layout: Layout = Layout()
    link: str = ""
    """In its `folder`: the link that its launch leaves there."""
    setup_note: str = ""
    """What the user has to know before agreeing to `setup`."""
    auto_memory: AutoMemory | None = None
    obstacles: Callable[["Wiring"], Iterable[str]] = lambda wiring: ()
    """What in its settings, as they hold in this folder, keeps it from using ours. Each has its remedy."""

    def has_hooks(self) -> bool:
        """Whether `setup` has given it hooks, be they of another slotfs."""
        with contextlib.suppress(OSError):
            return bool(
                re.search(rb"slotfs.{0,3} hook ", Path(self.folder.path(), self.hooks.file).read_bytes())
            )
        return False


class Wiring(NamedTuple):
    """What a program's settings have to name: the store for `setup`, and one run for `agent`."""

    program: AgentProgram
    moments: Collection[Moment]
    """Those that need a hook. With a prompt, so do those within its turn."""
    mcp_server: Settings
    """Its `command`, `args` and perhaps `env`."""
    folders: Sequence[str]
    """Those that hold the slots."""
    variables: Mapping[str, str] = {}
    """For the hooks."""
    planned: Callable[[str], Any] = lambda file: {}
    """The settings in one of the user's files, with the additions so far."""

    @property
    def hooks(self) -> dict[str, list[Settings]]:
        """The entries for the settings, by event."""
        hooks, entries = self.program.hooks, {}
        for moment, event in hooks.events.items():
            if moment in self.moments or (moment in WITHIN_A_TURN and "prompt" in self.moments):
                matcher = {"matcher": hooks.matchers[moment]} if moment in hooks.matchers else {}
                seconds = _LAST_HOOK_SECONDS if moment == "end" else _HOOK_SECONDS
                line = self.hook_line(moment, is_quick=moment in AT_A_CALL)
                entries[event] = [matcher | hooks.entry(line, seconds)]
        return entries

    def hook_line(self, moment: str, *, is_quick: bool = False) -> str:
        """For a shell. The line succeeds even if slotfs is gone, since a failure may block a prompt."""
        notice = json.dumps(
            {"systemMessage": "slotfs cannot be started. Install it again, or delete its hooks."}
        )
        variables = "".join(f"{name}={shlex.quote(path)} " for name, path in self.variables.items())
        words = [sys.executable, "-IS", str(_QUICK_HOOK)] if is_quick else [own_command()]
        call = f"{shlex.join(words)} hook {self.program.name} {moment}"
        otherwise = f"echo {shlex.quote(notice)}" if moment == "start" else "true"
        return f"{variables}{call} 2>/dev/null || {otherwise}"


class Handover(Struct):
    """One run's memory, for a launch to pass on."""

    wiring: Wiring
    settings: Mapping[str, Any]
    """What the program's `settings` yield for that wiring."""
    context: str
    """Empty unless it `takes_context`. Keep it off the command line, which other users can read."""
    own_notes: str | None
    """The folder, in the project's memory, for the notes that the program keeps by itself."""
    slots_folder: str
    slots: Mapping[str, str]
    """Their real paths, by name."""
    writable: Sequence[str]
    """Those of the paths that can be written."""
    sandboxed: bool
    home: str
    """In a sandbox: a folder that lasts, is the project's own, and that no run can write."""
    files: str
    """A private folder in RAM, which the run has at the same path."""
    variables: dict[str, str]
    """Takes what is to be set in the program's environment."""
    afterwards: contextlib.ExitStack
    """Takes what is to be done once the program has ended."""
    notify: Callable[[str], None]
    forbids_writes: bool = False
    """A launch sets this to make our sandbox read-only, but for the slots and the program's own folders."""

    def can_nest(self) -> bool:
        """Whether the program can start a sandbox of its own. In ours, root lacks the capabilities."""
        if not self.sandboxed:
            return True
        from fsmount.host.checks import nesting

        return os.geteuid() != 0 and not nesting().problem

    def write(self, name: str, content: Settings | str) -> str:
        """Make a file that lasts as long as the run, and return its path. Settings are written as JSON."""
        path = Path(self.files, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            content if isinstance(content, str) else json.dumps(content), "utf-8", "surrogateescape"
        )
        return str(path)

    def link(self, path: str, name: str) -> None:
        """Make the written `name` appear at `path` to this run's program alone.

        For a program that reads only its own folder. The link stays, and dangles for every other process.
        """
        target = f"/proc/self/fd/{FILES_DESCRIPTOR}/{name}"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            os.symlink(target, path)
        except FileExistsError:
            if not os.path.islink(path) or os.readlink(path) != target:
                raise SlotfsError(f"slotfs needs the name {path}, which is taken. Rename that.") from None


def own_command() -> str:
    return os.path.realpath(sys.argv[0])
