"""Copying in the notes that Claude Code has kept for a project."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Mapping

import psutil

from backends.anchor import open_file
from fsmount.daemon.core import Core
from fsmount.notes.edit_file import edit_file
from fsmount.notes.file_tools import LARGEST_WRITE, How
from fsmount.projects.requests import InitReport
from fsmount.vfs.idempotency import Receipt
from policy.access.patterns import Protection
from policy.addresses import MISSIONS, Address
from policy.callers import OWNER, Caller
from policy.errors import SlotfsError
from policy.names import MEMORY_FILE


async def copy_claude_memory(core: Core, project: InitReport, asker: int) -> InitReport:
    """The environment of the process `asker` says where the user's files are."""
    variables: Mapping[str, str] = {}
    with contextlib.suppress(psutil.Error):
        variables = psutil.Process(asker).environ()
    has_memory = Address.of(MISSIONS, project.mission) in core.slots.config.memories
    source = has_memory and _claude_memory(project.folder, variables)
    return await _import(core, project._replace(imported=[], not_imported={}), source) if source else project


def _claude_memory(folder: str, variables: Mapping[str, str]) -> str | None:
    """Claude Code names a project after its path, and adds a hash of its own to a long one."""
    projects = os.path.expanduser(f"{variables.get('CLAUDE_CONFIG_DIR') or '~/.claude'}/projects")
    # It counts in UTF-16, in which a character beyond the first plane is two.
    name = re.sub("[^a-zA-Z0-9]", "-", re.sub("[\U00010000-\U0010ffff]", "--", folder))
    if len(name) > 200 and os.path.isdir(projects):
        known = [other for other in os.listdir(projects) if other.startswith(f"{name[:200]}-")]
        name = known[0] if len(known) == 1 else name[:200]
    return f"{projects}/{name}/memory" if os.path.isdir(f"{projects}/{name}/memory") else None


async def _import(core: Core, project: InitReport, source: str) -> InitReport:
    """An agent wrote these files, so they get no more rights than its own writes would."""
    protection, root = Protection((), memory=True), core.slots.root_of(Address.of(MISSIONS, project.mission))
    for folder, subfolders, files, parent in os.fwalk(os.path.realpath(source)):
        links = [name for name in subfolders if stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode)]
        for name in sorted(files + links):
            path = os.path.relpath(f"{folder}/{name}", os.path.realpath(source))
            try:
                if protection.covers(path, False):
                    raise OSError(errno.EPERM, "only a person may put a file at that name")
                how: How = "append" if path == MEMORY_FILE else "create"  # A new memory has that file.
                await edit_file(root, Caller(0, OWNER), path, how, _content(parent, name), b"", Receipt())
                project.imported.append(path)
            except (OSError, SlotfsError) as error:
                project.not_imported[path] = str(getattr(error, "strerror", error))
    return project._replace(imported_from=source)


def _content(parent: int, name: str) -> bytes:
    if not stat.S_ISREG((st := os.lstat(name, dir_fd=parent)).st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    if st.st_size > LARGEST_WRITE:
        raise OSError(errno.EFBIG, "it is larger than 24 MiB")
    with open(open_file(parent, name, os.O_RDONLY), "rb") as original:
        return original.read()
