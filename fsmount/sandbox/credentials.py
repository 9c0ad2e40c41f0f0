"""Keeping the user's keys and logins out of a run's sight."""

import contextlib
import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from fsmount.sandbox.view import View
from policy.names import is_within
from policy.runs import credentials


def hide_credentials(view: View, git_configs: Iterable[str]) -> None:
    """A file is shown empty, since tools give up on one that they cannot open."""
    hidden = [path for name in credentials.HIDDEN for path in places_of(name)]
    linked = [file for path in hidden if _is_exposed(view, path) for file in _linked_from(path)]
    for path in [*_ssh_keys(view), *hidden, *linked]:
        if _is_exposed(view, path) and os.path.isdir(path):
            view.show_only(path, [])
        elif _is_exposed(view, path) and os.path.isfile(path):
            view.show_instead(path, b"")
    for path in (*git_configs, *(path for name in credentials.REDACTED for path in places_of(name))):
        text = _text(path) if _is_exposed(view, path) else b""
        if (redacted := credentials.without_logins(text)) != text:
            view.show_instead(path, redacted)


def places_of(name: str) -> list[str]:
    """The real paths at which there is what usually lies at `name` in the home folder."""
    patterns = [f"{glob.escape(os.path.expanduser('~'))}/{name}"]
    for variable, usual in credentials.MOVED_FOLDERS.items():
        if is_within(name, usual):
            tops = filter(None, os.environ.get(variable, "").split(":"))
            patterns += (glob.escape(top) + name[len(usual) :] for top in tops)
    paths = (path for pattern in patterns for path in glob.glob(pattern))
    return [os.path.realpath(path) for path in paths if os.path.exists(path)]


def _is_exposed(view: View, path: str) -> bool:
    return view.shows(path) and not view.lets_through(path)


def _text(path: str) -> bytes:
    with contextlib.suppress(OSError):  # Then the run cannot read it either.
        return Path(path).read_bytes() if os.path.isfile(path) else b""
    return b""


def _linked_from(folder: str) -> Iterator[str]:
    """Managers of dotfiles link each file into its folder. A program or instructions are no login."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and not (os.access(entry, os.X_OK) or entry.name.endswith(".md")):
                yield os.path.realpath(entry)


def _ssh_keys(view: View) -> Iterator[str]:
    """Leave only what is public in ~/.ssh. Yields the keys among that, and those that it names elsewhere."""
    for folder in places_of(".ssh"):
        if view.lets_through(folder) or not os.access(f"{folder}/.", os.R_OK):
            continue
        names, configs = os.listdir(folder), ssh_configs(f"{folder}/config")
        public = [name for name in names if any(fnmatchcase(name, p) for p in credentials.PUBLIC_IN_SSH)]
        public += [os.path.relpath(path, folder) for path in configs if is_within(path, folder)]
        linked = {name: os.path.realpath(f"{folder}/{name}") for name in names if name not in public}
        if view.shows(folder):
            view.show_only(folder, [*public, *(name for name in linked if view.lets_through(linked[name]))])
        yield from (path for path in linked.values() if not any(is_within(one, path) for one in configs))
        shown = (path for name in public for path in (Path(folder, name), *Path(folder, name).glob("**/*")))
        for path, text in ({path: _text(path) for path in map(os.path.realpath, shown)} | configs).items():
            if credentials.PRIVATE_KEY.search(text):
                yield path
            keys = (os.path.realpath(key) for key in _ssh_paths(text, "IdentityFile"))
            yield from (key for key in keys if os.path.isfile(key) and not key.endswith(".pub"))


def ssh_configs(first: str) -> dict[str, bytes]:
    """One of ssh's config files and all that it includes, by their real paths."""
    configs, pending = dict[str, bytes](), [first]
    while pending:
        if (path := os.path.realpath(pending.pop())) not in configs and (text := _text(path)):
            configs[path] = text
            for pattern in _ssh_paths(text, "Include"):
                pending += glob.glob(os.path.join(os.path.dirname(first), pattern))
    return configs


def _ssh_paths(config: bytes, keyword: str) -> Iterator[str]:
    for line in re.findall(rf"(?im)^[ \t]*{keyword}[ \t=]+(.*)$", os.fsdecode(config)):
        with contextlib.suppress(ValueError):  # ssh itself will say what is wrong.
            for word in shlex.split(line, comments=True):
                yield os.path.expanduser(os.path.expandvars(word.replace("%d", "~")))
