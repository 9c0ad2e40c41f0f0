"""What a project's repository says of it, and the store's record of which repository a folder held."""

import contextlib
import hashlib
import json
import os

from backends.git.repository import GitError, Repository
from backends.store import Store
from policy.config.projects import Identity, remote_key


class ProjectRepository(Repository):
    """For plumbing that only reads. A partial clone fetches nothing, which would run its config's ssh."""

    def __init__(self, top: str, git_dir: str, common_dir: str) -> None:
        super().__init__(top)
        self.environment |= {"GIT_DIR": git_dir, "GIT_COMMON_DIR": common_dir}
        self.environment |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}

    def identity(self) -> Identity | None:
        """None before its first commit."""
        with contextlib.suppress(GitError):
            first = self.git("rev-list", "--max-parents=0", "--first-parent", "HEAD", "--")
            is_shallow = self.git("rev-parse", "--is-shallow-repository") == "true"
            name = self.remote()
            url = name and self.git("config", "--default", "", f"remote.{name}.url")
            return Identity(None if is_shallow else first, remote_key(url, self.folder) if url else None)
        return None


def _record_of(folder: str) -> str:
    return f"projects/{hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]}.json"


def recorded_identity(store: Store, folder: str) -> Identity | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Identity(*json.loads((store.state / _record_of(folder)).read_bytes()))
    return None


def record_identity(store: Store, folder: str, identity: Identity | None) -> None:
    if identity and identity != recorded_identity(store, folder):
        with contextlib.suppress(OSError):
            store.save(_record_of(folder), json.dumps(identity))
