"""Which git work tree a folder is in.

Whoever can write in a work tree can write its `.git` file. So that file counts only if the repository
that it names points back, and git is never asked to look for itself.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

from backends.anchor import closing
from backends.unreadable import suppress_unreadable
from policy.names import is_within

_LONGEST_POINTER = 8192


class WorkTree(NamedTuple):
    top: str
    git_dir: str | None = None
    """None if `.git` leads to a repository that does not point back."""
    common_dir: str | None = None
    """Where the objects, the config and the hooks are."""

    @property
    def main_top(self) -> str:
        """For a linked work tree, the top of the main one, or the bare repository."""
        if self.common_dir is None or self.common_dir == self.git_dir:
            return self.top
        beside = os.path.dirname(self.common_dir)
        if self.common_dir in (f"{beside}/.git", named_git_dir(beside)):
            return beside
        return _resolved(self.common_dir, _configured_work_tree(self.common_dir))


def ancestors(folder: str) -> Iterator[str]:
    """The absolute `folder`, then each one above it."""
    yield folder
    while folder != os.path.dirname(folder):
        yield (folder := os.path.dirname(folder))


def find_work_tree(folder: str) -> WorkTree | None:
    """`folder` is a real path."""
    return next(filter(None, map(_work_tree_at, ancestors(folder))), None)


class Place(NamedTuple):
    """Where a folder stands among projects."""

    top: str
    """Its project's folder, unless the config says otherwise: its repository's top, or itself."""
    candidates: list[str]
    """The folders by which the config may name its project, nearest first."""
    in_main_tree: str
    """The folder itself, or for one in a linked work tree, its like in the main one."""
    is_repository: bool


def project_place(folder: str) -> Place:
    """`folder` is a real path. A repository has its work trees and its submodules, and no other repository.

    The home folder and those above it would take in every project, so they stand only for themselves.
    """
    candidates, step, in_main_tree = [folder], folder, folder
    home = os.path.realpath(os.path.expanduser("~"))
    while not is_within(home, step):
        if tree := _work_tree_at(step):
            if tree.main_top != step:
                in_main_tree = tree.main_top + in_main_tree[len(step) :]
                candidates += (one for one in ancestors(in_main_tree) if is_within(one, tree.main_top))
            if not _is_submodule(tree):
                return Place(tree.main_top, candidates, in_main_tree, True)
            step = tree.main_top
        step = os.path.dirname(step)
        candidates += [] if is_within(home, step) else [step]
    return Place(folder, candidates, folder, False)


def _is_submodule(tree: WorkTree) -> bool:
    """Git keeps a submodule's repository inside that of the work tree around it."""
    outer = (
        tree.common_dir
        and "/modules/" in tree.common_dir
        and project_work_tree(os.path.dirname(tree.main_top))
    )
    return bool(outer and outer.common_dir and is_within(str(tree.common_dir), outer.common_dir))


def is_git_dir(path: str) -> bool:
    return os.path.isfile(f"{path}/HEAD") and os.path.isdir(f"{path}/objects")


def named_git_dir(top: str) -> str | None:
    """What a `.git` file in `top` claims."""
    pointer = _pointer_in(os.path.join(top, ".git"))
    return _resolved(top, pointer.removeprefix("gitdir: ")) if pointer.startswith("gitdir: ") else None


def _work_tree_at(top: str) -> WorkTree | None:
    dot_git = os.path.join(top, ".git")
    if is_git_dir(dot_git):
        return WorkTree(top) if os.path.islink(dot_git) else WorkTree(top, dot_git, dot_git)
    git_dir = named_git_dir(top)
    if git_dir is None:
        return None
    common_dir, is_linked, _ = git_dir.rpartition("/worktrees/")
    if is_linked and is_git_dir(common_dir) and (back := _pointer_in(f"{git_dir}/gitdir")):
        return WorkTree(top, git_dir, common_dir) if _resolved(git_dir, back) == dot_git else WorkTree(top)
    if is_git_dir(git_dir) and _resolved(git_dir, _configured_work_tree(git_dir)) == top != git_dir:
        return WorkTree(top, git_dir, git_dir)
    return WorkTree(top)


def _resolved(start: str, path: str) -> str:
    return os.path.realpath(os.path.join(start, path))


def _pointer_in(file: str) -> str:
    """Empty if it cannot be read."""
    with suppress_unreadable(), closing(os.open(file, os.O_RDONLY | os.O_NONBLOCK)) as fd:
        return os.fsdecode(os.read(fd, _LONGEST_POINTER).partition(b"\0")[0].rstrip(b"\r\n"))
    return ""


def _configured_work_tree(git_dir: str) -> str:
    """How a submodule's repository points back. Empty if it does not."""
    import subprocess

    if not os.path.isfile(f"{git_dir}/config"):
        return ""
    command = ["git", "config", "--file", f"{git_dir}/config", "--null", "core.worktree"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/")
    return os.fsdecode(done.stdout.rstrip(b"\0"))


def project_work_tree(folder: str) -> WorkTree | None:
    """A home folder that is under git is no project: it would take in all the others."""
    tree = find_work_tree(folder)
    return None if tree is None or tree.top == os.path.realpath(os.path.expanduser("~")) else tree
