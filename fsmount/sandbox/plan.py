"""One command's sandbox: what it sees and may change, for `run`, `agent` and `retro` alike."""

import contextlib
import glob
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from fsmount.host.mounts import read_mounts, source_name
from fsmount.host.worktrees import WorkTree, find_work_tree
from fsmount.sandbox import bubblewrap
from fsmount.sandbox.checkouts import guard_checkouts
from fsmount.sandbox.git_wrapper import wrapped_git
from fsmount.sandbox.repository import OpenedRepository
from fsmount.sandbox.supervise import Exchange
from fsmount.sandbox.view import View
from policy.errors import UsageError
from policy.names import is_within
from policy.runs.sandbox import HiddenPaths, SandboxSettings

GIT_PLACE = "/run/slotfs-git"
"""Where a run has our hooks and our wrapper of git, if it needs them."""


class Sandbox:
    def __init__(
        self,
        hidden_paths: HiddenPaths,
        settings: SandboxSettings,
        home_as_named: str,
        *,
        readable: Sequence[str] = (),
        writes_in_workdir: bool = True,
        whole_work_tree: bool = False,
    ) -> None:
        """Raises UsageError if there can be no such sandbox. `readable` is shown wherever it lies.

        With `whole_work_tree`, the top of the git work tree counts as the working folder.
        """
        start, self.writes = existing_path("."), [existing_path(path) for path in settings.write]
        self._network = settings.has_network
        mounts = [mount.point for mount in read_mounts() if mount.source == source_name(hidden_paths.home)]
        hidden = [absolute_path(path) for path in settings.hide]
        unseen = [hidden_paths.home, *mounts, *hidden_paths.secrets.folders, *hidden]
        tree = find_work_tree(start) if writes_in_workdir else None
        guarded = [*unseen, *(path for _, paths in hidden_paths.secrets.repositories for path in paths)]
        self.workdir = tree.top if tree and whole_work_tree and _is_project(tree, start, guarded) else start
        self.view = view = View(self.workdir, self.writes, writes_in_workdir=writes_in_workdir)
        self.repository = tree and OpenedRepository(view, tree, [start, *self.writes], unseen)
        view.hide_paths(hidden)
        view.keep_readable(
            [*_installation(), "/etc/resolv.conf", *(path for path in readable if not view.shows(path))]
        )
        view.hide(hidden_paths, mounts, home_as_named)
        view.hide_sockets(_listening_sockets())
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
        with contextlib.ExitStack() as stack:
            opened = self.repository and self.repository.opened
            if view.repositories or opened:
                files = stack.enter_context(private_folder())
                top = self.repository.top if self.repository and opened else None
                partly_writable = top if top and not view.can_write(top) else None
                guard_checkouts(view, partly_writable, files, GIT_PLACE, environment)
                binds = [*binds, "--ro-bind", files, GIT_PLACE]
                if opened and view.shows(f"{opened}/config"):
                    binds += stack.enter_context(wrapped_git(opened, files, GIT_PLACE, environment, notify))
            return bubblewrap.run_sandboxed(
                view.arguments(binds),
                command,
                environment,
                copies={path: text for path, text in _ssh_config_files().items() if view.shows(path)},
                network=self._network,
                exchange=exchange,
            )


def _is_project(tree: WorkTree, start: str, guarded: Sequence[str]) -> bool:
    """Whether a run may have all of `tree`: it is ours, holds no home folder, and `start` is not guarded."""
    return (
        tree.git_dir is not None
        and os.stat(tree.top).st_uid == os.geteuid()
        and not is_within(os.path.realpath(os.path.expanduser("~")), tree.top)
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


def _ssh_config_files() -> dict[str, bytes]:
    """Copies of ssh's system config. In a run root's files seem to be nobody's, and ssh refuses those."""
    copies: dict[str, bytes] = {}
    pending = ["/etc/ssh/ssh_config"] if os.geteuid() else []
    while pending:
        path = os.path.realpath(pending.pop())
        if path not in copies and os.path.isfile(path):
            with contextlib.suppress(OSError, ValueError):  # ssh itself will say what is wrong.
                copies[path] = Path(path).read_bytes()
                for line in re.findall(rb"(?im)^[ \t]*include[ \t=]+(.*)$", copies[path]):
                    for pattern in shlex.split(os.fsdecode(line), comments=True):
                        pending += glob.glob(os.path.join("/etc/ssh", pattern))
    return copies
