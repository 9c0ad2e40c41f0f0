"""Guarding the git repositories and the agent programs' project settings in the folders that a run writes."""

import contextlib
import filecmp
import os
from collections.abc import Collection, Iterator

from backends.git.repository import GitError, Repository
from fsmount.sandbox.guards import Guards, folders_with
from fsmount.sandbox.repository import GitGuard
from fsmount.sandbox.view import View


class WorkingFolder:
    def __init__(self, view: View, guards: Guards, git: GitGuard, settings: Collection[str]) -> None:
        """`settings` are the paths, from any folder, of project settings that can run code."""
        self._view, self._guards, self._git, self._settings = view, guards, git, settings
        self._known = {os.getcwd(), *view.given, *self._folders()}
        for folder in sorted(filter(os.path.isdir, self._known)):
            git.guard_work_tree(folder)
            for name in settings:
                guards.keep(f"{folder}/{name}", folder)

    def _folders(self) -> set[str]:
        """Those with a repository or with settings."""
        view, names = self._view, {".git", *(name.partition("/")[0] for name in self._settings)}
        found = folders_with(names, view.workdir) if view.can_write(view.workdir) else set()
        return set(filter(view.can_write, found))

    def _submodules(self) -> set[str]:
        """`git status` enters these, even in a build folder."""
        with contextlib.suppress(GitError):
            if self._git.opened:
                rows = Repository(self._view.workdir).git("ls-files", "--stage", "-z").split("\0")
                names = (row.partition("\t")[2] for row in rows if row.startswith("160000"))
                return {os.path.realpath(f"{self._view.workdir}/{name}") for name in names}
        return set()

    def disarm(self) -> Iterator[str]:
        """Once the run has ended: set aside what it has added that could run code. Yields notices."""
        yield from self._guards.patrol()
        folders = self._known | self._folders()
        yield from self._git.disarm_new(folders)
        yield from self._git.disarm_new(self._submodules() - folders)
        for folder in sorted(folders - self._known):
            for name in self._settings:
                path = f"{folder}/{name}"
                if not self._guards.is_opened(path, self._view.workdir) and not self._is_copy(path, name):
                    yield from self._guards.set_aside(path)

    def _is_copy(self, path: str, name: str) -> bool:
        """Whether it is the same as the working folder's own, as it is in a new work tree."""
        with contextlib.suppress(OSError):
            return _is_same(path, f"{self._view.workdir}/{name}")
        return False


def _is_same(copy: str, original: str) -> bool:
    if os.path.islink(copy) or not os.path.isdir(copy):
        return filecmp.cmp(copy, original, shallow=False)
    return all(_is_same(f"{copy}/{name}", f"{original}/{name}") for name in os.listdir(copy))
