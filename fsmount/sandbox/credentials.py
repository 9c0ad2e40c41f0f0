"""Keeping the user's keys and logins out of a run's sight."""

import contextlib
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from fsmount.sandbox.view import View
from policy.names import is_within
from policy.runs import credentials


def hide_credentials(view: View) -> None:
    """A file is shown empty, since tools give up on one that they cannot open."""
    for path in [*_ssh_keys(view), *(path for name in credentials.HIDDEN for path in places_of(name))]:
        if _is_exposed(view, path) and os.path.isdir(path):
            view.show_only(path, [])
        elif _is_exposed(view, path) and os.path.isfile(path):
            view.show_instead(path, b"")
    for path in (path for name in credentials.REDACTED for path in places_of(name)):
        with contextlib.suppress(OSError):  # Then the run cannot read it either.
            if _is_exposed(view, path) and os.path.isfile(path):
                text = Path(path).read_bytes()
                if (redacted := credentials.without_logins(text)) != text:
                    view.show_instead(path, redacted)


def places_of(name: str) -> list[str]:
    """The real paths at which there is what usually lies at `name` in the home folder."""
    paths = [os.path.expanduser(f"~/{name}")]
    for variable, usual in credentials.MOVED_FOLDERS.items():
        if is_within(name, usual):
            paths += (top + name[len(usual) :] for top in os.environ.get(variable, "").split(":") if top)
    return [os.path.realpath(path) for path in paths if os.path.exists(path)]


def _is_exposed(view: View, path: str) -> bool:
    return view.shows(path) and not view.lets_through(path)


def _ssh_keys(view: View) -> Iterator[str]:
    """Leave only what is public in ~/.ssh. Yields the keys that it names elsewhere."""
    for folder in places_of(".ssh"):
        if view.lets_through(folder) or not os.access(f"{folder}/.", os.R_OK):
            continue
        names = os.listdir(folder)
        public = [name for name in names if any(fnmatchcase(name, p) for p in credentials.PUBLIC_IN_SSH)]
        linked = {name: os.path.realpath(f"{folder}/{name}") for name in names if name not in public}
        if view.shows(folder):
            view.show_only(folder, [*public, *(name for name in linked if view.lets_through(linked[name]))])
        yield from linked.values()
        for config in (*Path(folder).glob("config*"), *Path(folder).glob("conf*.d/*")):
            with contextlib.suppress(OSError):
                text = os.fsdecode(config.read_bytes()) if config.is_file() else ""
                for key in re.findall(r'(?im)^\s*IdentityFile[\s=]+"?(.*?)(?<!\.pub)"?\s*$', text):
                    path = os.path.realpath(os.path.expanduser(key.replace("%d", "~")))
                    yield from [path] if os.path.isfile(path) and not path.endswith(".pub") else []
