"""Keeping a run from changing files that make programs outside it run code.

What exists is mounted read-only. A mount can neither keep a name free nor hold a symlink in place, so those
are watched: whatever appears there is renamed, and nothing is deleted.
"""

import contextlib
import os
import subprocess
from collections.abc import Collection, Iterator

from backends.anchor import Anchor
from fsmount.host.paths import free_path, steps
from fsmount.host.worktrees import ancestors
from fsmount.sandbox.view import View
from policy.names import is_within
from policy.runs.sandbox import BUILD_FOLDERS, SET_ASIDE

_SYSTEM_PATH = "/usr/bin:/bin:/run/current-system/sw/bin"


class Guards:
    def __init__(self, view: View) -> None:
        self._view = view
        self.kept: set[str] = set()
        """The real paths that the run cannot change."""
        self._absent: set[str] = set()
        self._links: dict[str, str] = {}

    def is_opened(self, path: str, top: str) -> bool:
        """Whether the user has made `path` writable by its name, and not merely as a part of `top`."""
        return any(is_within(path, named) and not is_within(top, named) for named in self._view.writes)

    def keep(self, as_named: str, top: str) -> None:
        """Keep a path as it is, or absent, unless it `is_opened`."""
        path, view = os.path.realpath(as_named), self._view
        if self.is_opened(path, top) or path in view.given:
            return
        links = (step for step in steps(as_named) if view.can_write(step) and os.path.islink(step))
        self._links |= {link: os.readlink(link) for link in links}
        if view.can_write(path):
            self.kept.add(path)
            view.keep_readable([path])
            self._absent |= set() if os.path.exists(path) else {path}

    def patrol(self) -> Iterator[str]:
        """Undo what has happened to the links and the free names. Yields notices."""
        for link, target in self._links.items():
            if not os.path.islink(link) or os.readlink(link) != target:
                yield from self.set_aside(link)
                with contextlib.suppress(OSError), parent_of(link) as folder:
                    os.symlink(target, os.path.basename(link), dir_fd=folder)
        for path in self._absent:
            yield from self.set_aside(path)

    def set_aside(self, path: str) -> Iterator[str]:
        """Rename what has been planted at a path that was real, or the link that now leads there."""
        if not os.path.lexists(path) or _is_empty(path):  # A program's own sandbox makes empty mount points.
            return
        path = next(filter(os.path.islink, reversed(list(ancestors(path)))), path)
        if not self._view.can_write(path):
            return
        try:
            with parent_of(path) as folder:
                free = os.path.basename(free_path(path + SET_ASIDE))
                os.rename(os.path.basename(path), free, src_dir_fd=folder, dst_dir_fd=folder)
            yield f"{path} appeared during the run and can run code outside it, so it is now {free}."
        except FileNotFoundError:  # Another run has seen to it.
            pass
        except OSError as error:
            yield f"Cannot rename {path}: {error.strerror}. It can run code, so read it before you go on."


@contextlib.contextmanager
def parent_of(path: str) -> Iterator[int]:
    """A descriptor of the folder that holds `path`, reached by no link. A run may have locked it."""
    with contextlib.closing(Anchor("/")) as root, root.folder(os.path.dirname(path)[1:]) as folder:
        if (mode := os.fstat(folder).st_mode) & 0o300 != 0o300:
            os.chmod(f"/proc/self/fd/{folder}", mode | 0o300)
        yield folder


def _is_empty(path: str) -> bool:
    with contextlib.suppress(OSError):
        if not os.path.islink(path):
            return not os.listdir(path) if os.path.isdir(path) else not os.path.getsize(path)
    return False


def folders_with(names: Collection[str], top: str) -> set[str]:
    """The folders at or below `top` that have an entry of one of these names. Build folders are skipped."""

    def any_of(names: Collection[str]) -> list[str]:
        return ["(", *[word for name in names for word in ("-o", "-name", name)][1:], ")"]

    command = ["find", top, "-xdev", "-mindepth", "1", *any_of(names), "-print0", "-false"]
    command += ["-o", *any_of([".git", *BUILD_FOLDERS]), "-prune", "-false"]
    # Not by the PATH, on which the run may have a folder.
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={"PATH": _SYSTEM_PATH})
    return {os.path.dirname(os.fsdecode(path)) for path in done.stdout.split(b"\0") if path}
