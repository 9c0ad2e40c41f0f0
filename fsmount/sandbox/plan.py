"""One command's sandbox: what it sees and may change, for `run`, `agent` and `retro` alike."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from fsmount.host.mounts import read_mounts, source_name
from fsmount.host.paths import holds_home
from fsmount.host.worktrees import WorkTree, find_work_tree
from fsmount.sandbox import bubblewrap
from fsmount.sandbox.checkouts import GIT_PLACE, guard_checkouts
from fsmount.sandbox.credentials import hide_credentials, places_of, ssh_configs
from fsmount.sandbox.git_wrapper import login_profile, wrapped_git
from fsmount.sandbox.guards import Guards
from fsmount.sandbox.remounting import Remounter, identity_of
from fsmount.sandbox.repository import GitGuard
from fsmount.sandbox.supervise import Exchange
from fsmount.sandbox.view import View
from fsmount.sandbox.warden import warded
from fsmount.sandbox.working_folder import WorkingFolder
from policy.errors import UsageError
from policy.names import is_within
from policy.runs.sandbox import HiddenPaths, SandboxSettings

_ATTEMPTS = 4


class AgentFolders(Protocol):
    """What a sandbox needs to know of the agent programs."""

    @property
    def project_settings(self) -> Collection[str]:
        """The paths, from any folder, of settings that can run code."""

    def borrowed_logins(self) -> Sequence[str]:
        """The credentials that the run's program logs in with, by their usual paths in the home folder."""

    def cover(self, view: View, guards: Guards) -> None:
        """Hide the programs' folders, and give the run its project's own."""

    def furnish(self, view: View) -> Iterator[str]:
        """Just before the run. Yields notices."""

    def hand_back(self) -> Iterator[str]:
        """After the run. Yields notices."""


class Sandbox:
    def __init__(
        self,
        hidden_paths: HiddenPaths,
        settings: SandboxSettings,
        home_as_named: str,
        agents: AgentFolders,
        *,
        readable: Sequence[str] = (),
        writes_in_workdir: bool = True,
        whole_work_tree: bool = False,
    ) -> None:
        """Raises UsageError if there can be no such sandbox. `readable` is shown wherever it lies.

        With `whole_work_tree`, the top of the git work tree counts as the working folder.
        """
        start, writes = existing_path("."), [existing_path(path) for path in settings.write]
        self._network, self._agents, self._notices = settings.has_network, agents, []
        if writes_in_workdir and holds_home(start) and not any(is_within(start, w) for w in writes):
            writes_in_workdir = False
            self._notices.append(
                f"{start} is read-only in this run, to guard your home folder. --write opens it."
            )
        mounts = [mount.point for mount in read_mounts() if mount.source == source_name(hidden_paths.home)]
        hidden = [absolute_path(path) for path in settings.hide]
        unseen = [hidden_paths.home, *mounts, *hidden_paths.secrets.folders, *hidden]
        tree = find_work_tree(start) if writes_in_workdir else None
        guarded = [*unseen, *(path for _, paths in hidden_paths.secrets.repositories for path in paths)]
        workdir = tree.top if tree and whole_work_tree and _is_project(tree, start, guarded) else start
        self._top = tree and tree.top
        reads = _reads(settings.read, [*guarded, *hidden_paths.secrets.files, *hidden_paths.config_files])
        borrowed = [path for name in agents.borrowed_logins() for path in places_of(name)]
        reads += [path for path in borrowed if not any(is_within(path, os.path.realpath(h)) for h in hidden)]
        self.view = view = View(workdir, writes, reads, writes_in_workdir=writes_in_workdir)
        self._guards = Guards(view)
        self._git = GitGuard(view, self._guards)
        if tree:
            self._git.open(tree, unseen)
        view.hide_paths(hidden)
        view.keep_readable([*_installation(), "/etc/resolv.conf"])
        view.hide(hidden_paths, mounts, home_as_named)
        agents.cover(view, self._guards)
        hide_credentials(view, self._git.users_configs)
        view.keep_readable(path for path in readable if not view.shows(path))
        self._folder = WorkingFolder(view, self._guards, self._git, agents.project_settings)
        view.devices = [_device(path) for path in settings.devices]

    def run(
        self,
        binds: Sequence[str],
        command: Sequence[str],
        environment: Mapping[str, str],
        exchange: Exchange | None = None,
        notify: Callable[[str], None] = lambda line: None,
    ) -> int:
        """Returns the exit status. `binds` are further arguments for bubblewrap."""
        view, path = self.view, environment.get("PATH", os.defpath)
        environment = {**environment, "PATH": ":".join(map(_reachable, path.split(":")))}
        for notice in (*self._notices, *self._git.notices, *self._agents.furnish(view)):
            notify(notice)
        # In a run root's files seem to be nobody's, and ssh refuses those.
        copies = ssh_configs("/etc/ssh/ssh_config") if os.geteuid() else {}
        with contextlib.ExitStack() as stack:
            if view.repositories or self._git.opened:
                binds = [*binds, *self._git_arguments(stack, environment, notify)]
                copies |= login_profile()
            patrols = [self._guards.patrol, Remounter(view.guarded_paths()).patrol]
            stack.enter_context(warded(patrols, self._finish, notify))
            copies = {path: text for path, text in (copies | view.copies).items() if view.shows(path)}
            start = partial(
                bubblewrap.run_sandboxed,
                command=command,
                environment=environment,
                copies=copies,
                network=self._network,
                exchange=exchange,
            )
            return self._masking_sockets(start, binds, notify)

    def _masking_sockets(
        self, start: Callable[[list[str]], int], binds: Sequence[str], notify: Callable[[str], None]
    ) -> int:
        """They are listed at the last moment: any program's come and go, and a mask needs one to lie on."""
        view, attempts_left = self.view, _ATTEMPTS
        while True:
            attempts_left -= 1
            sockets = {path: identity_of(path) for path in _listening_sockets() if view.masks_socket(path)}
            try:
                return start(view.arguments(binds, sockets))
            except bubblewrap.NotStarted:
                all_stayed = all(was and identity_of(path) == was for path, was in sockets.items())
                if all_stayed or not attempts_left:
                    raise
            notify("A socket went away while it was being hidden. Trying again.")

    def _git_arguments(
        self, stack: contextlib.ExitStack, environment: dict[str, str], notify: Callable[[str], None]
    ) -> list[str]:
        view, opened, files = self.view, self._git.opened, stack.enter_context(private_folder())
        guard_checkouts(view, self._top if opened else None, self._guards.kept, files, environment)
        binds = ["--ro-bind", files, GIT_PLACE]
        for number, hooks in enumerate(self._git.rewritten_hooks):
            binds += ["--bind", shutil.copytree(hooks, f"{files}/hooks-{number}", symlinks=True), hooks]
        if opened:
            binds += stack.enter_context(wrapped_git(view, opened, files, environment, notify))
        return binds

    def _finish(self) -> Iterator[str]:
        yield from self._folder.disarm()
        yield from self._agents.hand_back()


def _reads(given: Sequence[str], unseen: Sequence[str]) -> list[str]:
    """The real paths of those that exist."""
    paths = [os.path.realpath(path) for path in map(absolute_path, given) if os.path.exists(path)]
    for path in paths:
        if folder := next((one for one in unseen if is_within(path, os.path.realpath(one))), None):
            raise UsageError(
                f"A run cannot read {path}: {folder} is slotfs's own, or is to be hidden."
                " Take it out of --read or the config's `sandbox` block."
            )
    return paths


def _is_project(tree: WorkTree, start: str, guarded: Sequence[str]) -> bool:
    """Whether a run may have all of `tree`: it is ours, holds no home folder, and `start` is not guarded."""
    return (
        tree.git_dir is not None
        and os.stat(tree.top).st_uid == os.geteuid()
        and not holds_home(tree.top)
        and not any(is_within(start, os.path.realpath(path)) for path in guarded)
    )


def _reachable(folder: str) -> str:
    """Resolve a PATH entry below /run, which a run does not see. Some version managers put a link there."""
    return os.path.realpath(folder) if is_within(folder, "/run") else folder


def private_folder() -> contextlib.AbstractContextManager[str]:
    """A temporary folder in RAM, since a remote memory's text must never reach the disk in clear."""
    import tempfile

    return tempfile.TemporaryDirectory("", "slotfs-", "/dev/shm", ignore_cleanup_errors=True)


def absolute_path(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def existing_path(path: str) -> str:
    try:
        return os.path.realpath(os.path.expanduser(path), strict=True)
    except OSError as error:
        raise UsageError(
            f"A run cannot write in {path}: {error.strerror}."
            " Make the folder first, or take it out of --write or the config's `sandbox` block."
        ) from None


def _device(given: str) -> str:
    path = absolute_path(given)
    if not os.path.exists(path):
        raise UsageError(f"There is no device {given}. Check the path, or take it out of the settings.")
    if not all(spelling.startswith("/dev/") for spelling in (path, os.path.realpath(path))):
        raise UsageError(f"{given} is not a device below /dev. For a file or a socket, use --write.")
    return path


def inherited_environment(hidden_paths: HiddenPaths) -> dict[str, str]:
    """This process's environment, without slotfs's variables and secrets, and with `slotfs` on its PATH."""
    secrets = hidden_paths.secrets
    values = {os.environ[name] for name in secrets.variables if os.environ.get(name)}
    names = re.compile("|".join(["SLOTFS_.*", *secrets.variable_patterns]), re.S)
    environment = {k: v for k, v in os.environ.items() if v not in values and not names.fullmatch(k)}
    # The user's `slotfs` may be a link in a folder that is out of sight.
    launcher, path = os.path.dirname(os.path.realpath(sys.argv[0])), environment.get("PATH", os.defpath)
    if shutil.which("slotfs", path=launcher) and launcher not in path.split(":"):
        environment["PATH"] = f"{path}:{launcher}"
    return environment


def _installation() -> list[str]:
    packages = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    return [
        sys.prefix,
        sys.base_prefix,
        *(f"{packages}/{name}" for name in ("fsmount", "backends", "policy")),
    ]


def _listening_sockets() -> Iterator[str]:
    with open("/proc/net/unix", "rb") as table:
        names = {os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in table}
    for name in names:
        with contextlib.suppress(OSError):  # What we cannot reach, the run cannot connect to.
            if name.startswith("/") and not name.startswith("/proc/") and Path(name).is_socket():
                yield os.path.realpath(name)
