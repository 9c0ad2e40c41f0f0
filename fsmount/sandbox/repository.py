"""Letting a run commit when its repository lies outside the working folder."""

import errno
import os
from collections.abc import Iterator, Sequence

from fsmount.host.worktrees import WorkTree, named_git_dir
from fsmount.sandbox.view import View
from policy.names import is_within

# The entries of a git folder that can make git run a program, or that say where such entries are.
_STEERING = ("hooks", "config", "config.worktree", "commondir", "gitdir")


class OpenedRepository:
    """Makes the git folder writable, except for the entries that could make the owner's git run a program."""

    def __init__(self, view: View, tree: WorkTree, given: Sequence[str], hidden: Sequence[str]) -> None:
        """A git folder within one of the `given` paths stays as it is: writable throughout."""
        self.top = tree.top
        self.opened: str | None = None
        """The git folder, if it has been opened."""
        self.notices: list[str] = []
        self._repositories: list[str] = []
        if tree.git_dir is None or tree.common_dir is None:
            if not view.can_write(named_git_dir(tree.top) or os.path.realpath(f"{tree.top}/.git")):
                self._decline(
                    f"the repository does not point back to {tree.top}/.git."
                    " If it has been moved, run `git worktree repair`"
                )
            return
        if any(is_within(tree.common_dir, path) for path in given):
            return
        git_dirs = list(dict.fromkeys([tree.git_dir, *_git_dirs_in(tree.common_dir)]))
        steering = [f"{folder}/{name}" for folder in git_dirs for name in _STEERING]
        if any(is_within(tree.common_dir, os.path.realpath(path)) for path in hidden):
            self._decline(f"{tree.common_dir} is hidden")
        elif os.stat(tree.common_dir).st_uid != os.geteuid() or not os.access(tree.common_dir, os.W_OK):
            self._decline(f"{tree.common_dir} is not yours to change")
        elif link := next(filter(os.path.islink, steering), None):
            self._decline(f"{link} is a symlink, which cannot be kept read-only")
        else:
            self._open(view, tree.top, tree.common_dir, git_dirs, steering)
        if not self.opened and view.can_write(tree.common_dir):
            view.keep_readable([tree.common_dir])

    def _decline(self, reason: str) -> None:
        self.notices.append(f"git cannot commit in this run: {reason}. --write opens a folder as it is.")

    def _open(self, view: View, top: str, common_dir: str, git_dirs: list[str], steering: list[str]) -> None:
        if not view.shows(top):
            view.keep_readable([top])  # Or git would take the files outside the working folder for deleted.
        self._repositories = [folder for folder in git_dirs if os.path.exists(f"{folder}/config")]
        self.notices += self.remove_planted()  # By a run that was killed.
        # Create the missing entries, or the run could. Git ignores an empty hooks folder or config.
        for folder in self._repositories:
            os.makedirs(f"{folder}/hooks", exist_ok=True)
        for folder in git_dirs:
            os.close(os.open(f"{folder}/config.worktree", os.O_RDONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))
        view.make_writable(common_dir)
        self.opened = common_dir
        view.keep_readable([*steering, *([f"{top}/.git"] if os.path.isfile(f"{top}/.git") else [])])

    def remove_planted(self) -> list[str]:
        """Remove each `commondir` from a repository's own folder, where git never puts one. Returns notices.

        It would point git at other hooks and another config, and a mount cannot keep a file absent.
        """
        notices = []
        for path in (f"{folder}/commondir" for folder in self._repositories):
            try:
                os.unlink(path)
                notices.append(f"Removed {path}, which a run left and which would have steered git.")
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EROFS):
                    notices.append(f"Cannot remove {path}: {error.strerror}. Do so before you use git.")
        return notices


def _git_dirs_in(git_dir: str) -> Iterator[str]:
    """`git_dir`, and the git folders of its linked work trees and submodules."""
    yield git_dir
    pending = [f"{git_dir}/worktrees", f"{git_dir}/modules"]
    while pending:
        folder = pending.pop()
        if os.path.islink(folder) or not os.path.isdir(folder):
            continue
        if os.path.lexists(f"{folder}/HEAD") and not os.path.isdir(f"{folder}/HEAD"):
            yield folder
            pending += [f"{folder}/worktrees", f"{folder}/modules"]
        else:
            pending += (entry.path for entry in os.scandir(folder))  # A submodule's name may hold slashes.
