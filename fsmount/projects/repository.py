"""What a project's repository says of it, and the store's record of which repository a folder held."""

import contextlib
import hashlib
import json
import os
from datetime import datetime
from pathlib import Path

from backends.git.repository import GitError, Repository
from backends.store import Store
from fsmount.notes.outdated import Gone, gone_paths
from policy.config.projects import Identity, remote_key

Removals = dict[str, dict[str, str | None]]
"""By commit: each file that it took away, with its new name or None."""
_MOST_COMMITS = 5000


class ProjectRepository(Repository):
    """For plumbing that only reads. A partial clone fetches nothing, which would run its config's ssh."""

    def __init__(self, top: str, project: str, git_dir: str, common_dir: str) -> None:
        """The folder of the `project` is at or below `top`."""
        super().__init__(top)
        self._prefix = f"{project}/"[len(top) + 1 :]
        self._changing = [f"{git_dir}/HEAD", f"{git_dir}/logs/HEAD"]
        self._changing += [f"{common_dir}/{name}" for name in ("config", "refs/heads", "reftable")]
        self.environment |= {"GIT_DIR": git_dir, "GIT_COMMON_DIR": common_dir}
        self.environment |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}

    def stamp(self) -> object:
        """It changes with each commit, checkout and new remote."""
        return [os.path.exists(path) and os.stat(path).st_ctime_ns for path in self._changing]

    def gone_paths(self, known: Removals) -> dict[str, Gone]:
        """What both HEAD and the main branch lack, and HEAD's past had. It adds to what is `known`."""
        listing = self.git(
            "rev-list", "--first-parent", "--parents", "--timestamp", f"-{_MOST_COMMITS}", "HEAD", "--"
        )
        commits = [row.split()[:3] for row in listing.split("\n")]
        pairs = "".join(f"{' '.join(ids)}\n" for _, *ids in commits if ids[0] not in known)
        options = ("--stdin", "-r", "-z", "-M", "--name-status", "--diff-filter=DR")
        words = iter(
            self.git("diff-tree", *options, f"--relative={self._prefix}", feed=pairs).split("\0")[:-1]
        )
        removals: dict[str, str | None] = {}
        for word in words:
            if word[0] in "DR":
                old = next(words)
                removals[old] = next(words) if word[0] == "R" else None
            else:
                removals = known.setdefault(word, {})
        tips = {"HEAD", *(self.base(self.refs("refs/heads/"), "\0") or ())[1:]}
        trees = (self.git("ls-tree", "-r", "-z", "--name-only", f"{tip}:{self._prefix}") for tip in tips)
        dated = (
            (f"{datetime.fromtimestamp(int(time)):%Y-%m-%d}", known.setdefault(commit, {}))
            for time, commit, *_ in commits
        )
        return gone_paths(dated, {path for tree in trees for path in tree.split("\0")})

    def identity(self) -> Identity | None:
        """None before its first commit, and for a project that is only a part of it."""
        if self._prefix:
            return None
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


def record_move(store: Store, old: str, new: str) -> None:
    store.save(f"{_record_of(old)}.moved", json.dumps(new))


def present_place(store: Store, folder: str) -> str:
    """Where the project is now that `folder` was a part of, if that is gone. Else `folder`."""
    seen = set[str]()
    while folder not in seen and not os.path.lexists(folder):
        seen.add(folder)
        records = (
            store.state / f"{_record_of(str(top))}.moved" for top in (Path(folder), *Path(folder).parents)
        )
        folder = next((json.loads(record.read_bytes()) for record in records if record.exists()), folder)
    return folder
