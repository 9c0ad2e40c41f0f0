"""From the `path` that an agent gives to the file that it means."""

import contextlib
import os
import posixpath

from policy.errors import UsageError
from policy.names import canonical, join
from policy.text import printable


def path_in_slot(top: str, given: str) -> str:
    """As the slot at `top` spells it; empty for its top. Symlinks are the filesystem's to judge."""
    path = posixpath.normpath(given)
    if "\0" in path:
        raise UsageError("The path holds a NUL character. Remove it.")
    if path.startswith("/"):
        raise UsageError(f"`{given}` is absolute. Give a path relative to the slot.")
    if path.partition("/")[0] == "..":
        raise UsageError(f"`{given}` leaves the slot. Stay inside it, or name another slot.")
    found = ""
    for name in [] if path == "." else path.split("/"):
        found = join(found, _stored_name(f"{top}/{found}", name))
    return found


def _stored_name(folder: str, name: str) -> str:
    """An agent cannot see a name's normal form, and gives back an escape as the listing showed it."""
    if (name.isascii() and "\\" not in name) or os.path.lexists(f"{folder}/{name}"):
        return name
    with contextlib.suppress(OSError):
        alike = (stored for stored in os.listdir(folder) if canonical(printable(stored)) == canonical(name))
        return min(alike, default=name)
    return name
