"""What a program's module says of the notes that the program keeps by itself."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from fsmount.programs.transcripts import Search
from policy.names import STATE_FOLDER


class NotesFolder(NamedTuple):
    path: str
    top: str
    """The working folder whose notes it has."""


class AutoMemory(NamedTuple):
    """For a program that has a folder of Markdown notes for each project, with MEMORY.md as their index."""

    locate: Callable[[str, Search, bool], NotesFolder]
    """Takes a real working folder, and whether to prepare a place if the program has not chosen one."""
    is_on: Callable[[str, Mapping[str, str], Sequence[str]], bool] = lambda *_: True
    """Whether it keeps notes at all, given its working folder, its environment and its arguments."""
    is_elsewhere: Callable[[str, Mapping[str, str], Sequence[str]], bool] = lambda *_: False
    """Whether the user has chosen another folder for them, which any project may be using."""
    most_lines: int | None = None
    """Of the index, in its prompt."""
    loads_before_hooks: bool = False
    in_sandbox: Literal["moved", "linked", "apart"] = "linked"
    """Its launch points it at the memory; or its folder is a link to that; or it keeps its own there."""
    reserved: Collection[str] = ()
    """Subfolders that mean more to the program than notes."""


def removal_mark(store: str, program: str) -> Path:
    """While this file exists, the program's folders are left alone. `setup --remove` makes it."""
    return Path(store, STATE_FOLDER, "setup", f"{program}.removed")
