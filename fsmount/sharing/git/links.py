"""What the store knows of a git remote, and of each memory that is linked to one of its branches."""

import errno
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Self

import msgspec
import trio
from msgspec import Struct

from backends.git.mirror import Entry, Mirror
from backends.store import folder_of
from fsmount.daemon.core import Core
from fsmount.host.births import birth_of_folder
from fsmount.vfs.slots import service
from fsmount.vfs.slots.file_nodes import SlotRoot
from policy.addresses import Address
from policy.branches import LARGEST_FILE, PERSONAL_PREFIX, path_of
from policy.callers import Author
from policy.edits import Kind, State, ended
from policy.errors import Refusal
from policy.names import STATE_FOLDER
from policy.notes.warnings import NoteWarning
from policy.project_identity import Identity, remote_key
from policy.slots import Rules

REMOTES, LINKS = "git remote ", "git link "
"""How the names of their facts start."""
Conflict = tuple[str, int, int]
"""A path, and the checksums of two wordings of a line. With 0, the file is the other side's version."""
_TRAILER = "Slotfs: "


class Record(Struct):
    """As JSON that keeps names which are not UTF-8."""

    def dumped(self) -> str:
        return json.dumps(msgspec.structs.asdict(self))

    @classmethod
    def loaded(cls, text: str) -> Self:
        return msgspec.convert(json.loads(text), cls)


class RemoteRecord(Record):
    url: str
    """Without a password."""
    settings: list[str]
    """For git: the whole URL, and how the clone reaches it."""
    committer: str
    origin: str
    """The person and the machine."""
    takes_all: bool = False
    sends_history: bool = False

    @property
    def key(self) -> str:
        return key_of(self.url)


class LinkRecord(Record):
    url: str
    branch: str
    birth: str | None
    """Of the memory's folder."""
    unsent_since: float
    founds: bool = False
    """Whether the branch is yet to be made."""
    sends_history: bool = False
    sends_proposals: bool = False
    has_left: bool = False
    project: Identity | None = None
    base: str | None = None
    """The latest commit that the files have taken in. Where they differ from it, that is our change."""
    pushed: list[str] = []
    """Our commits on top of that, which may have landed though no answer came."""
    arriving: tuple[str, Author, str] | None = None
    """The commit that is being taken in, its author and its origin."""
    replays_after: int = 0
    """While a rewritten branch is taken in: history's latest version before that began."""
    resends: bool = False
    """Whether our next commits may repeat old lines: after a forced push, or from a backup."""
    refused: dict[str, str] = {}
    """What the branch has and the memory may not have, with the reason. Its absence is no deletion."""
    conflicts: list[Conflict] = []
    synced: float | None = None


class Provenance(Record):
    """The last line of a commit's message."""

    author: Author
    origin: str
    conflicts: list[Conflict] = []
    resends: bool = False

    def message(self, subject: str) -> str:
        return f"{subject}\n\n[skip ci]\n{_TRAILER}{self.dumped()}\n"

    @classmethod
    def in_message(cls, message: str) -> Self | None:
        try:
            return cls.loaded(message.rpartition(f"\n{_TRAILER}")[2])
        except (ValueError, RecursionError):
            return None


def mirror_folder(home: str, key: str) -> Path:
    return Path(home, STATE_FOLDER, "git", hashlib.sha256(os.fsencode(key)).hexdigest()[:16])


def key_of(url: str) -> str:
    return remote_key(url, "/")


def project_in(data: bytes) -> Identity:
    """From a branch's project file. Anybody may have written that, and its prefix leads to a folder."""
    try:
        first_commit, remote, prefix = msgspec.json.decode(data, type=tuple[str | None, str | None, str])
    except ValueError:
        return Identity()
    return (
        Identity(first_commit, remote, prefix=prefix)
        if re.fullmatch(r"(/(?!\.\.)[^/\0]+)*", prefix)
        else Identity()
    )


def project_file(project: Identity) -> State:
    fields = project.first_commit, project.remote, project.prefix
    return State(Kind.FILE, 0o644, f"{json.dumps(fields)}\n".encode())


def birth_of_memory(core: Core, address: Address) -> str | None:
    folders = core.slots.config.memories[address].source.folders
    return birth_of_folder(folders[0] if folders else f"{core.store.home}/{folder_of(address)}")


class Link:
    def __init__(self, core: Core, address: Address, record: LinkRecord) -> None:
        self.core, self.address, self.record = core, address, record
        self.lock = trio.Lock()
        """Held while the files are compared with the base, and while that moves. Never for the network."""
        self.marked = {""}
        """The paths that may have changed since they were last compared, each with all below it."""
        self.unsent: dict[str, State | None] = {}
        self.withheld: dict[str, NoteWarning] = {}
        self.problem: str | None = None
        self.settled: str | None = None
        """The commit whose proposals and project have been seen to."""
        self.arriving: dict[str, Entry | None] | None = None
        """What the commit that is being taken in changes."""
        self.rules: Rules | None = None
        """Those under which the files were last compared."""
        self._tree: dict[str, Entry] | None = None

    @property
    def root(self) -> SlotRoot:
        return self.core.slots.root_of(self.address)

    @property
    def key(self) -> str:
        """Of its remote."""
        return key_of(self.record.url)

    @property
    def is_for_team(self) -> bool:
        return not self.record.branch.startswith(PERSONAL_PREFIX)

    @property
    def has_its_folder(self) -> bool:
        """False once the memory's folder has been made anew."""
        return self.record.birth == birth_of_memory(self.core, self.address)

    def save(self) -> None:
        self.core.store.db.set_fact(LINKS + self.address, self.record.dumped())

    async def tree(self, mirror: Mirror) -> dict[str, Entry]:
        """The base's files, by their paths in the memory."""
        if self._tree is None:
            files = await mirror.changes(None, self.record.base) if self.record.base else []
            self._tree = {path_of(entry.name): entry for _, entry in files if entry}
        return self._tree

    def advance(self, commit: str | None, changes: dict[str, Entry | None] | None = None) -> None:
        """Make it the base. Unless its `changes` are known, everything is compared anew."""
        record = self.record
        record.base, record.pushed, record.arriving = commit, [], None
        record.founds &= commit is None
        record.sends_history &= commit is None
        self.marked.update([""] if changes is None else changes)
        if changes is None or self._tree is None:
            self._tree = None
        else:
            for path in changes:
                self._tree.pop(path, None)
            self._tree.update((path, entry) for path, entry in changes.items() if entry)
        self.save()

    async def present(self, path: str) -> State | None:
        """Raises EBUSY for a file that is half written, whose missing lines would pass for removed."""
        root = self.root
        async with root.slot.lock:
            state = await service.read(root.slot, path, LARGEST_FILE)
            text = (state and state.text) or b""
            for writer in service.writers_of(root.known(path)):
                if not (writer.flags & os.O_APPEND and text and ended(text) == text):
                    raise Refusal(errno.EBUSY, path, "A program has it open for writing", "Let it finish")
        return state
