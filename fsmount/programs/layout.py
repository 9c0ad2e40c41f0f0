"""What a program keeps where, as far as a sandbox has to know."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from fsmount.programs.settings_files import Settings
from fsmount.programs.transcripts import Place


class StateFile(NamedTuple):
    """A JSON file that the program has to write, and that can also make it run code. A run gets a copy."""

    place: Place
    own_part: Callable[[Settings, str], Settings] = lambda state, folder: state
    """What a run in that working folder may see of it."""
    may_return: Callable[[object], bool] = lambda entry: False
    """Whether a top-level entry is a login, whose renewal in a run the user needs."""


class Layout(NamedTuple):
    """In a run, the program's folders are its project's own. Of the user's, they have only this."""

    settings: Sequence[str] = ()
    """Patterns of names in its folder. These are read-only, as are the files that they mention."""
    logins: Sequence[str] = ()
    """Names in its folder. These are writable, since renewing a token ends the old one."""
    state_files: Sequence[StateFile] = ()
    transcripts: Sequence[Place] = ()
    more_folders: Sequence[Place] = ()
    caches: Sequence[Place] = ()
    project_settings: Sequence[str] = ()
    """The paths, from a working folder, of settings that can make it run code."""
    borrowed_logins: Mapping[str, str] = {}
    """Other tools' credentials, by a pattern that its variables or settings match if it logs in with them."""
