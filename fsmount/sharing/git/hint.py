"""Telling from a clone alone, without its server, that it could join a memory."""

import contextlib
import os
import shlex
from collections.abc import Iterator

from backends.git.repository import GitError, Repository
from fsmount.host.checks import Finding
from fsmount.sharing.git.links import mirror_folder
from policy.branches import PERSONAL_PREFIX, PREFIX
from policy.project_identity import remote_key


def could_join(home: str) -> Iterator[Finding]:
    with contextlib.suppress(GitError, OSError):
        clone = Repository(os.getcwd())
        for name in clone.git("remote").split():
            if not (branches := clone.refs(f"refs/remotes/{name}/{PREFIX}")):
                continue
            key = remote_key(
                clone.git("remote", "get-url", "--", name), clone.git("rev-parse", "--show-toplevel")
            )
            is_personal = all((PREFIX + branch).startswith(PERSONAL_PREFIX) for branch in branches)
            if not mirror_folder(home, key).exists():
                command = shlex.join(["slotfs", "join", *["--all"] * is_personal, "--git", name])
                yield Finding(f"remote {name}", f"It has a shared memory. To use it: {command}", needed=False)
