"""Letting a run commit, while it cannot change what makes git run a program: hooks and config."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from backends.anchor import Anchor
from backends.git.repository import GitError
from fsmount.host.worktrees import WorkTree, is_git_dir, named_git_dir
from fsmount.sandbox import git_config
from fsmount.sandbox.guards import Guards
from fsmount.sandbox.view import View
from policy.names import is_within
from policy.runs.git_settings import Settings, may_outlast

# The entries of a git folder that can make git run a program, or that say where such entries are.
_CONFIGS = ("config", "config.worktree")
_STEERING = (*_CONFIGS, "commondir", "gitdir")


class GitGuard:
    def __init__(self, view: View, guards: Guards) -> None:
        self._view, self._guards = view, guards
        self.opened: str | None = None
        """The working folder's git folder, if the run can commit there."""
        self.notices: list[str] = []
        self.rewritten_hooks: list[str] = []
        """Folders of hooks that a package manager writes anew at each install. The run gets copies."""
        self._git_dirs: set[str] = set()
        self._configs: set[str] = set()
        self._users_hooks = self._guard_configs(_users_configs(), os.path.expanduser("~"))
        self.users_configs = sorted(self._configs)
        """With the files that they include."""
        self._guard_hooks(filter(os.path.isabs, self._users_hooks), os.path.expanduser("~"))

    def open(self, tree: WorkTree, hidden: Sequence[str]) -> None:
        """Make the git folder of the working folder's `tree` writable, wherever it lies."""
        view = self._view
        if tree.git_dir is None or tree.common_dir is None:
            if not view.can_write(named_git_dir(tree.top) or os.path.realpath(f"{tree.top}/.git")):
                self._decline(
                    f"the repository does not point back to {tree.top}/.git."
                    " If it has been moved, run `git worktree repair`"
                )
        elif any(is_within(tree.common_dir, os.path.realpath(path)) for path in hidden):
            self._decline(f"{tree.common_dir} is hidden")
        elif os.stat(tree.common_dir).st_uid != os.geteuid() and not view.can_write(tree.common_dir):
            self._decline(f"{tree.common_dir} is not yours to change")
        else:
            if not view.shows(tree.top):
                view.keep_readable([tree.top])  # Or git would take the files beside ours for deleted.
            view.make_writable(tree.common_dir)
            self.opened = tree.common_dir
            self.guard_work_tree(tree.top)

    def _decline(self, reason: str) -> None:
        self.notices.append(f"git cannot commit in this run: {reason}. --write opens a folder as it is.")

    def guard_work_tree(self, top: str) -> None:
        """Guard the repository that `top` has or is, if any, with those of its work trees and submodules."""
        git_dir = _git_dir_of(top)
        if not git_dir:
            return
        if os.path.islink(f"{top}/.git") or os.path.isfile(f"{top}/.git"):
            self._guards.keep(f"{top}/.git", top)
        if git_dir != top and not os.path.lexists(f"{top}/HEAD"):
            self._guards.keep(f"{top}/HEAD", top)  # With that, it could pass for a bare repository.
        common_dir = _common_dir_of(git_dir)
        if self._guards.is_opened(common_dir, top.removesuffix("/.git")):
            self._git_dirs |= set(_git_dirs_in(common_dir))
            return
        for folder in {git_dir, *_git_dirs_in(common_dir)} - self._git_dirs:
            self._guard_git_dir(folder, top)
        configs = [f"{common_dir}/config", f"{git_dir}/config.worktree"]
        self._guard_hooks([*self._users_hooks, *self._guard_configs(configs, top)], top)

    def _guard_git_dir(self, folder: str, top: str) -> None:
        self._git_dirs.add(folder)
        if not self._view.can_write(folder):
            return
        is_repository = os.path.exists(f"{folder}/config")
        # A mount is surer than a watch, and git ignores an empty hooks folder or config.
        with contextlib.suppress(OSError):
            os.close(os.open(f"{folder}/config.worktree", os.O_CREAT | os.O_EXCL, 0o666))
        if is_repository:
            with contextlib.suppress(OSError):
                os.mkdir(f"{folder}/hooks")
            self._guard_hooks([f"{folder}/hooks"], top)
            self.notices += self._guards.set_aside(f"{folder}/commondir")  # Git never puts one here.
        for name in _STEERING:
            self._guards.keep(f"{folder}/{name}", top)

    def _guard_configs(self, files: Iterable[str], top: str) -> list[str]:
        """Guard them and all that they include, under any condition. Returns each `core.hooksPath`."""
        pending, seen, hooks = list(files), set(), list[str]()
        while pending:
            file = pending.pop()
            self._guards.keep(file, top)
            if os.path.realpath(file) in seen or not os.path.isfile(file):
                continue
            seen.add(os.path.realpath(file))
            with contextlib.suppress(GitError, OSError):  # Git itself will say what is wrong.
                is_plain = not re.search(rb"(?i)include|hookspath|fsmonitor", Path(file).read_bytes())
                for key, values in () if is_plain else git_config.settings_in(file).items():
                    paths = map(os.path.expanduser, values)
                    if re.fullmatch(r"include(if\..*)?\.path", key):
                        pending += (os.path.join(os.path.dirname(file), path) for path in paths)
                    elif key == "core.hookspath":
                        hooks += paths
                    elif key == "core.fsmonitor":
                        hooks += (path for path in paths if "/" in path)
        self._configs |= seen
        return hooks

    def _guard_hooks(self, folders: Iterable[str], top: str) -> None:
        """A relative one starts at `top`."""
        for folder in (os.path.normpath(os.path.join(top, folder)) for folder in folders):
            if folder.endswith("/.husky/_"):  # These only call the ones above them.
                is_writable = self._view.can_write(folder) and os.path.realpath(folder) == folder
                self.rewritten_hooks += [folder] if is_writable and os.path.isdir(folder) else []
                folder = os.path.dirname(folder)
            self._guards.keep(folder, top)
            with contextlib.suppress(OSError), os.scandir(folder) as hooks:
                for link in (hook.path for hook in hooks if hook.is_symlink()):
                    self._guards.keep(link, top)

    def disarm_new(self, tops: Iterable[str]) -> Iterator[str]:
        """Take hooks and harmful settings out of the git folders that the run has made. Yields notices."""
        for git_dir in filter(None, map(_git_dir_of, sorted(tops))):
            for folder in sorted({*_git_dirs_in(git_dir), *_git_dirs_in(_common_dir_of(git_dir))}):
                yield from self._disarm(folder)
                if (common_dir := _common_dir_of(folder)) != folder:
                    yield from self._disarm(common_dir)

    def _disarm(self, folder: str) -> Iterator[str]:
        view = self._view
        if (
            folder in self._git_dirs
            or not view.can_write(folder)
            or self._guards.is_opened(folder, view.workdir)
        ):
            return
        self._git_dirs.add(folder)
        hooks = f"{folder}/hooks"
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            is_open = not os.path.islink(hooks) and os.access(hooks, os.R_OK)
            if not is_open or not all(name.endswith(".sample") for name in os.listdir(hooks)):
                yield from self._guards.set_aside(hooks)
        for config in filter(os.path.lexists, (f"{folder}/{name}" for name in _CONFIGS)):
            yield from self._disarm_config(config)

    def _disarm_config(self, config: str) -> Iterator[str]:
        """It is replaced by its harmless part."""
        settings: Settings = {}
        with contextlib.suppress(GitError):
            if os.path.isfile(config):
                settings = git_config.settings_in(config)
                if not os.path.islink(config) and all(may_outlast(key, {}, settings) for key in settings):
                    return
        yield from self._guards.set_aside(config)
        with tempfile.TemporaryDirectory() as private, contextlib.closing(Anchor("/")) as root:
            (draft := Path(private, "config")).touch()
            with contextlib.suppress(GitError, OSError):
                git_config.take_harmless(draft, {}, settings)
                root.write_new(os.path.dirname(config)[1:], os.path.basename(config), draft.read_bytes())


def _users_configs() -> list[str]:
    xdg = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    files = [os.environ.get("GIT_CONFIG_GLOBAL"), "~/.gitconfig", f"{xdg}/git/config", "/etc/gitconfig"]
    return [os.path.abspath(os.path.expanduser(file)) for file in files if file]


def _git_dir_of(top: str) -> str | None:
    if os.path.isdir(f"{top}/.git"):
        return os.path.realpath(f"{top}/.git")
    return named_git_dir(top) or (top if is_git_dir(top) else None)


def _common_dir_of(git_dir: str) -> str:
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(file := f"{git_dir}/commondir"):
            named = os.fsdecode(Path(file).read_bytes().rstrip(b"\r\n"))
            return os.path.realpath(os.path.join(git_dir, named))
    return git_dir


def _git_dirs_in(git_dir: str) -> Iterator[str]:
    """`git_dir`, and the git folders of its linked work trees and submodules."""
    yield git_dir
    pending = [f"{git_dir}/worktrees", f"{git_dir}/modules"]
    while pending:
        folder = pending.pop()
        if os.path.islink(folder) or not os.access(f"{folder}/.", os.R_OK):
            continue
        if os.path.lexists(f"{folder}/HEAD") and not os.path.isdir(f"{folder}/HEAD"):
            yield folder
            pending += [f"{folder}/worktrees", f"{folder}/modules"]
        else:
            pending += (entry.path for entry in os.scandir(folder))  # A submodule's name may hold slashes.
