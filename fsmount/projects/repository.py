"""What a project's repository says of it."""

import contextlib
import os
from datetime import datetime

from backends.git.repository import GitError, Repository
from fsmount.host.worktrees import find_work_tree
from fsmount.notes.outdated import Gone, gone_paths
from policy.project_identity import remote_key

Removals = dict[str, dict[str, str | None]]
"""By commit: each file that it took away, with its new name or None."""
_MOST_COMMITS = 5000


class ProjectRepository(Repository):
    """For plumbing that only reads. A partial clone fetches nothing, which would run its config's ssh."""

    def __init__(self, top: str, project: str, git_dir: str, common_dir: str) -> None:
        """The folder of the `project` is at or below `top`."""
        super().__init__(top)
        self.common_dir = common_dir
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

    def first_commit(self) -> str | None:
        """None before there is one, and for a shallow clone."""
        with contextlib.suppress(GitError):
            if not os.path.exists(f"{self.common_dir}/shallow"):
                return self.git("rev-list", "--max-parents=0", "--first-parent", "HEAD", "--")
        return None

    def remote_address(self) -> str | None:
        with contextlib.suppress(GitError):
            if (name := self.remote()) and (url := self.git("config", "--default", "", f"remote.{name}.url")):
                return remote_key(url, self.folder)
        return None


def repository_at(folder: str) -> ProjectRepository | None:
    top, git_dir, common_dir = find_work_tree(folder) or (folder, None, None)
    return ProjectRepository(top, folder, git_dir, common_dir) if git_dir and common_dir else None
