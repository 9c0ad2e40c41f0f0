"""`slotfs init`: a mission for the current project, with the memory that Claude Code has for it."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple

from backends.anchor import open_file
from backends.store import Store
from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.rpc import hand_in
from fsmount.host.worktrees import WorkTree, find_work_tree
from fsmount.notes.file_tools import LARGEST_WRITE
from fsmount.protocol.owner import LinkProject
from policy.access.patterns import Protection
from policy.addresses import MISSIONS, Address
from policy.errors import SlotfsError
from policy.names import MEMORY_FILE, is_within
from policy.text import count

_OWN_MEMORY = ". For a memory of its own: slotfs init NAME"


class InitReport(NamedTuple):
    mission: str
    folder: str
    config_file: str
    created: bool
    imported: list[str]
    """The files that were copied from Claude Code's memory."""
    not_imported: dict[str, str]
    """With the reason."""
    imported_from: str | None
    known_from: str | None = None
    """The folder by whose repository it was recognised."""
    moved: bool = False

    def report(self) -> Iterator[str]:
        if self.known_from:
            how = "has moved from" if self.moved else "is another clone of"
            yield f"{self.folder} {how} {self.known_from}, and has its mission, {self.mission}"
            yield f"That is in {self.config_file}" + ("" if self.moved else _OWN_MEMORY)
            return
        if not self.created:
            yield f"{self.folder} has the mission {self.mission} already, in {self.config_file}"
            return
        yield f"Gave {self.folder} the mission {self.mission}, in {self.config_file}"
        if is_within(os.path.realpath(os.path.expanduser("~")), self.folder):
            yield "Every project in your home folder now shares that memory, until you run `init` in it."
        if self.imported:
            files = count(len(self.imported), "file")
            yield f"Copied {files} of Claude Code's memory from {self.imported_from}"
        for path, reason in self.not_imported.items():
            yield f"Left {self.imported_from}/{path} where it is: {reason}"


def current_work_tree() -> WorkTree | None:
    """A home folder that is under git is no project: it would take in all the others."""
    tree = find_work_tree(os.getcwd())
    return None if tree is None or tree.top == os.path.realpath(os.path.expanduser("~")) else tree


def init_project(daemon: Daemon, name: str | None) -> InitReport:
    tree = current_work_tree()
    folder = tree.main_top if tree else os.getcwd()
    # Held through the import, so that an agent that starts meanwhile gets all of it.
    with Store(daemon.home).lock("init", wait=True):
        if tree and (link := daemon.ask(LinkProject(folder, name))):
            return InitReport(
                link.mission, folder, link.file, False, [], {}, None, link.known_from, link.has_moved
            )
        made = daemon.ask(protocol.InitProject(folder, name))
        project = InitReport(made.mission, folder, made.file, made.is_new, [], {}, None)
        memory = Address.of(MISSIONS, made.mission)
        source = made.is_new and memory in daemon.ask(protocol.ListMemories()) and _claude_memory(folder)
        return _import(project, source, daemon.folder_of(memory)) if source else project


def init_if_needed(daemon: Daemon) -> InitReport | None:
    """In a git work tree that has no project."""
    if current_work_tree() is None or daemon.ask(protocol.FindProject(os.getcwd())):
        return None
    return init_project(daemon, None)


def _claude_memory(folder: str) -> str | None:
    """Claude Code names a project after its path, and adds a hash of its own to a long one."""
    projects = os.path.expanduser(f"{os.environ.get('CLAUDE_CONFIG_DIR') or '~/.claude'}/projects")
    # It counts in UTF-16, in which a character beyond the first plane is two.
    name = re.sub("[^a-zA-Z0-9]", "-", re.sub("[\U00010000-\U0010ffff]", "--", folder))
    if len(name) > 200 and os.path.isdir(projects):
        known = [other for other in os.listdir(projects) if other.startswith(f"{name[:200]}-")]
        name = known[0] if len(known) == 1 else name[:200]
    return f"{projects}/{name}/memory" if os.path.isdir(f"{projects}/{name}/memory") else None


def _import(project: InitReport, source: str, memory: str) -> InitReport:
    """An agent wrote these files, so they get no more rights than its own writes would."""
    protection = Protection((), memory=True)
    for folder, subfolders, files, parent in os.fwalk(os.path.realpath(source)):
        links = [name for name in subfolders if stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode)]
        for name in sorted(files + links):
            path = os.path.relpath(f"{folder}/{name}", os.path.realpath(source))
            try:
                if protection.covers(path, False):
                    raise OSError(errno.EPERM, "only a person may put a file at that name")
                _copy(parent, name, memory, path)
                project.imported.append(path)
            except (OSError, SlotfsError) as error:
                project.not_imported[path] = str(getattr(error, "strerror", error))
    return project._replace(imported_from=source)


def _copy(parent: int, name: str, memory: str, path: str) -> None:
    if not stat.S_ISREG((st := os.lstat(name, dir_fd=parent)).st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    if st.st_size > LARGEST_WRITE:
        raise OSError(errno.EFBIG, "it is larger than 24 MiB")
    with open(open_file(parent, name, os.O_RDONLY), "rb") as original:
        # A new memory has a memory.md already.
        hand_in(
            memory,
            protocol.EditFile(path, "append" if path == MEMORY_FILE else "create", original.read(), b""),
        )
