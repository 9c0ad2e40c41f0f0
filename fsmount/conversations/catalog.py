"""The heads of a project's pages. Each is read once, and again when its page has changed."""

import functools
import os

from backends.unreadable import suppress_unreadable
from fsmount.conversations.archive import PAGES_FOLDER
from fsmount.conversations.pages import LARGEST_HEAD, parse_head
from policy.text import decode

_USUAL_HEAD, _FIRST_TURN = 2048, b"\n## "


class Listed:
    def __init__(self, home: str, path: str, stamp: object) -> None:
        with open(f"{home}/{path}", "rb", buffering=0) as file:
            head = file.read(_USUAL_HEAD)
            head += b"" if _FIRST_TURN in head else file.read(LARGEST_HEAD)
        self._first_line, newline, fields = decode(head.partition(_FIRST_TURN)[0]).partition("\n")
        self.stamp, self.path = stamp, path
        """In the tree."""
        self.head = parse_head(newline + fields)
        """Without its title. Only those that are asked for are worth masking."""

    @functools.cached_property
    def title(self) -> str:
        return parse_head(self._first_line).title


_known: dict[tuple[str, str], dict[str, Listed]] = {}


def last_import(home: str, mission: str) -> int:
    """It changes with any page, since an import renames each into place."""
    with suppress_unreadable():
        return os.stat(f"{home}/{PAGES_FOLDER}/{mission}").st_mtime_ns
    return 0


def pages_of(home: str, mission: str) -> list[Listed]:
    """The one that ended last comes last."""
    known, found = _known.get((home, mission), {}), {}
    with suppress_unreadable(), os.scandir(f"{home}/{PAGES_FOLDER}/{mission}") as entries:
        for entry in entries:
            if entry.name.endswith(".md") and entry.is_file(follow_symlinks=False):
                with suppress_unreadable():
                    stamp, page = (entry.inode(), entry.stat().st_ctime_ns), known.get(entry.name)
                    if not page or page.stamp != stamp:
                        page = Listed(home, f"{PAGES_FOLDER}/{mission}/{entry.name}", stamp)
                    found[entry.name] = page
    _known[home, mission] = found
    return sorted(found.values(), key=lambda page: (page.head.ended, page.path))
