"""A project is known by what it is, and not by where it lies."""

import posixpath
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Identity(NamedTuple):
    """Any part may be unknown."""

    first_commit: str | None = None
    remote: str | None = None
    birth: str | None = None
    """Tells the folder from every other, also after a rename. For a repository, that is its `.git`."""
    top_birth: str | None = None
    """The same for the folder itself, or for the repository's top."""
    prefix: str = ""
    """Where in its repository the project is."""
    own_birth: str | None = None
    """That of the project's own folder, which may lie below the repository's top."""

    @property
    def is_plain_folder(self) -> bool:
        return self.birth is not None and self.birth == self.top_birth

    def is_same_folder(self, other: "Identity") -> bool:
        if self.birth is not None and self.birth == other.birth:
            return True
        # Before its first commit, a folder may have become a repository, or stopped being one.
        has_two_pasts = self.first_commit and other.first_commit
        return self.top_birth is not None and self.top_birth == other.top_birth and not has_two_pasts

    def may_be_at_its_place(self, found: "Identity") -> bool:
        """Whether what is now `found` at the project's path is still that project."""
        if self.is_same_folder(found):
            return True
        if self.remote and found.remote:
            return self.remote == found.remote or (self.birth is None and self.has_start_of(found))
        if self.first_commit or self.remote:
            return self.has_start_of(found)
        return None in (self.top_birth, found.top_birth)

    def has_start_of(self, other: "Identity") -> bool:
        return self.first_commit is not None and self.first_commit == other.first_commit


class Occupant(NamedTuple):
    """A project that is in a folder, or was."""

    folder: str
    mission: str
    identity: Identity
    until: float | None = None
    """When it left."""

    @property
    def top(self) -> str:
        return self.folder.removesuffix(self.identity.prefix)


def recognise(
    top: str, own: Identity, known: Sequence[Occupant], is_gone: Callable[[Occupant], bool]
) -> list[Occupant]:
    """Those of the `known` projects that the folder or repository at `top` is. A monorepo may be several."""

    def is_clone(one: Occupant) -> bool:
        theirs = one.identity
        has_other_start = own.first_commit and theirs.first_commit and not own.has_start_of(theirs)
        is_of_it = own.remote is not None and own.remote in (theirs.remote, remote_key(one.top, "/"))
        return is_of_it and not has_other_start

    def is_renamed(one: Occupant) -> bool:
        """While the original is still there, this is a fork or a copy."""
        places = (other for other in known if other.mission == one.mission)
        return one.identity.has_start_of(own) and one.top != top and all(map(is_gone, places))

    tests: tuple[Callable[[Occupant], bool], ...] = (
        lambda one: one.identity.is_same_folder(own),
        lambda one: one.top == top and one.until is None and one.identity.may_be_at_its_place(own),
        is_clone,
        is_renamed,
    )
    for test in tests:
        if found := list(filter(test, known)):
            by_prefix = {one.identity.prefix: one for one in reversed(found)}
            is_doubtful = any(by_prefix[one.identity.prefix].mission != one.mission for one in found)
            return [] if is_doubtful and test is is_renamed else list(by_prefix.values())
    return []


def remote_key(url: str, top: str) -> str:
    """Alike for a repository's ssh and https addresses, and without a password. A path starts at `top`."""
    address = re.fullmatch(r"\w[\w+]*://(?:[^/]*@)?([^/]+?)(?::\d+)?/(.*)", url) or re.fullmatch(
        r"(?:[^/]*@)?([^/:]+):(?!//)/?(.*)", url
    )
    place = (
        "/".join(address.groups()).lower() if address else posixpath.join(top, url.removeprefix("file://"))
    )
    return posixpath.normpath(place).removesuffix(".git").rstrip("/")
