"""How a memory lies on a git branch: the branch's name, the names of its files, and what may travel."""

import errno
import posixpath
import re
from collections.abc import Collection, Iterable
from itertools import accumulate, count
from urllib.parse import unquote

from policy.access.decision import decide_edit
from policy.addresses import MISSIONS, SHARED, Address, split_address
from policy.callers import OWNER, Caller
from policy.edits import Edit, Kind, State
from policy.errors import Refusal
from policy.names import CONTROL_FOLDER, canonical, is_within, join
from policy.project_identity import Identity
from policy.slots import SlotSpec
from policy.text import clip, printable
from policy.units import MIB
from policy.versions import is_transient, is_versioned

PREFIX = "slotfs/"
PERSONAL_PREFIX = f"{PREFIX}all/"
"""Of the branches that `--all` makes, which are one person's."""
PROJECT_FILE = f"{CONTROL_FOLDER}/project.json"
"""No memory has that folder, so on the branch it holds what is not a note."""
LARGEST_FILE = 16 * MIB
_LONGEST_NAME, _LONGEST_PATH = 255, 1024
_CASE_MARK = re.compile(r"(?<![^/])case-\d+~(?=[^/]+\Z)")


def branch_for(address: Address, prefix: str, taken: Collection[str]) -> str:
    name = prefix + re.sub(r"[^\w/-]", lambda odd: "".join(f"%{b:02X}" for b in odd[0].encode()), address)
    choices = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(choice for choice in choices if choice.casefold() not in map(str.casefold, taken))


def address_on(branch: str) -> Address | None:
    """The memory's address on the machine that made the branch. None if that is no branch of ours."""
    place = split_address(unquote(branch.removeprefix(PERSONAL_PREFIX).removeprefix(PREFIX)))
    return place.slot if place and not place.path and place.slot.area in (SHARED, MISSIONS) else None


def is_same_project(one: Identity, other: Identity, *, or_fork: bool = False) -> bool:
    """For projects on two machines, where folders tell nothing."""
    if one.prefix != other.prefix:
        return False
    if one.remote and other.remote and one.remote != other.remote and not or_fork:
        return False
    if one.first_commit and other.first_commit:
        return one.has_start_of(other)
    return one.remote is not None and one.remote == other.remote


def path_of(name: str) -> str:
    """The path in the memory of a file on the branch."""
    return _CASE_MARK.sub("", name) if "case-" in name else name


def names_for(paths: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """The names for new files on a branch that has the `present` ones.

    A Mac cannot check out `MEMORY.md` beside `memory.md`, so the later of such a pair gets a mark.
    """
    paths, names = sorted(paths, key=str.swapcase), {}
    taken = {_folded(name) for name in present}
    folders = {name.rpartition("/")[0] for name in (*taken, *map(_folded, paths))}
    taken.update(way for folder in folders for way in accumulate(folder.split("/"), join))
    for path in paths:
        folder, last = posixpath.split(path)
        choices = (join(folder, f"case-{number}~{last}") if number > 1 else path for number in count(1))
        names[path] = next(name for name in choices if path_of(name) == path and _folded(name) not in taken)
        taken.add(_folded(names[path]))
    return names


def _folded(name: str) -> str:
    return name.lower() if name.isascii() else canonical(name).casefold()


def is_carried(path: str) -> bool:
    """An editor's side files, a repository inside the memory, and what is no path are passed over."""
    names = path.encode(errors="surrogateescape").split(b"/")
    is_path = all(0 < len(name) <= _LONGEST_NAME and name not in (b".", b"..") for name in names)
    return (
        is_path and is_versioned(path.lower()) and not (is_within(path, CONTROL_FOLDER) or is_transient(path))
    )


def refuse_unfit(spec: SlotSpec, path: str, state: State) -> None:
    """The same rules hold for what leaves and for what arrives."""
    if state.data is None:
        reason = "It is no readable file of at most 16 MiB"
        raise Refusal(errno.EFBIG, path, reason, "Keep it elsewhere")
    if len(path) > _LONGEST_PATH:
        raise Refusal(errno.ENAMETOOLONG, path, "Its name is too long", "Rename it")
    if state.kind is Kind.LINK and not re.fullmatch(rb"[^\0]{1,%d}" % _LONGEST_PATH, state.data):
        raise Refusal(errno.EINVAL, path, "This symlink has no proper target", "Remove it")
    for step in dict.fromkeys((path.partition("/")[0], path)):
        new = state if step == path else State(Kind.FOLDER, 0o755)
        decide_edit(Caller(0, OWNER), spec, Edit(step, None, new))


def name_beside(path: str, commit: str) -> str:
    """For the other side's version of what cannot be merged."""
    folder, name = posixpath.split(path)
    stem, ending = (clip(printable(part), 100) for part in posixpath.splitext(name))
    return join(folder, f"{stem}.conflict-{commit[:7]}{ending}")


def without_password(text: str) -> str:
    """A URL, or a message that quotes one. A token may stand in the place of a web address's user."""
    return re.sub(r"(?:(?<=http://)|(?<=https://))[^/\s]*@|(?<=://)[^/\s:]*:[^/\s]*@", "", text)
