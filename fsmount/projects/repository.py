"""What a project's repository says of it."""

import contextlib
import glob
import os
from datetime import datetime

from backends.git.repository import GitError, Repository
from fsmount.host.births import birth_of_folder, time_of
from fsmount.host.worktrees import find_work_tree
from fsmount.notes.outdated import Gone, gone_paths
from policy.project_identity import remote_key

Removals = dict[str, dict[str, str | None]]
"""By commit: each file that it took away, with its new name or None."""
_MOST_COMMITS, _MOST_BRANCHES = 5000, 30


class ProjectRepository(Repository):
    """For plumbing that only reads. A partial clone fetches nothing, which would run its config's ssh."""

    def __init__(self, top: str, project: str, git_dir: str, common_dir: str) -> None:
        """The folder of the `project` is at or below `top`."""
        super().__init__(top)
        self.common_dir = common_dir
        self._prefix = f"{project}/"[len(top) + 1 :]
        self._changing = [f"{git_dir}/HEAD", f"{git_dir}/logs/HEAD"]
        self._changing += [
            f"{common_dir}/{name}" for name in ("config", "refs/heads", "reftable", "packed-refs")
        ]
        self._trees = f"{glob.escape(common_dir)}/worktrees/*/logs/HEAD"
        self.environment |= {"GIT_DIR": git_dir, "GIT_COMMON_DIR": common_dir}
        self.environment |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}

    def stamp(self) -> object:
        """It changes with each commit and checkout in any work tree, and each new remote."""
        paths = [*self._changing, *sorted(glob.glob(self._trees))]
        return [os.path.exists(path) and os.stat(path).st_ctime_ns for path in paths]

    def unmerged_branches(self, known: dict[tuple[str, str], bool]) -> frozenset[str]:
        """Those of the latest that the main branch lacks, also as a squash. It adds to what is `known`."""
        if not (base := self.base(self.refs("refs/heads/"), "\0")):
            return frozenset()
        options = (f"--no-merged={base.commit}", "--sort=-committerdate", f"--count={_MOST_BRANCHES}")
        fields = "--format=%(refname:lstrip=2) %(objectname)"
        rows = self.git("for-each-ref", *options, fields, "refs/heads/").split("\n")
        tips = dict(row.split(" ") for row in rows if row)
        for commit in tips.values():
            if (commit, base.commit) not in known:
                known[commit, base.commit] = False
                with contextlib.suppress(GitError, OSError):
                    files = self.changes_outside(base.commit, commit, [])
                    known[commit, base.commit] = self.is_merged(commit, base.commit, files)
        return frozenset(name for name, commit in tips.items() if not known[commit, base.commit])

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


def branch_at(folder: str) -> str | None:
    """The one that is checked out there. It starts no git."""
    with contextlib.suppress(OSError):
        if (tree := find_work_tree(folder)) and tree[1]:
            with open(os.open(f"{tree[1]}/HEAD", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as head:
                return os.fsdecode(head.read(4096) or b"").strip().removeprefix("ref: refs/heads/")
    return None


def repository_at(folder: str) -> ProjectRepository | None:
    top, git_dir, common_dir = find_work_tree(folder) or (folder, None, None)
    return ProjectRepository(top, folder, git_dir, common_dir) if git_dir and common_dir else None


def beginning_of(folder: str) -> float:
    """Since when both the repository there and its history exist. 0 if that is not known."""
    if not ((repository := repository_at(folder)) and (first := repository.first_commit())):
        return 0
    committed = int(repository.git("rev-list", "--timestamp", first, "--").split()[0])
    return min(committed, time_of(birth_of_folder(repository.folder)))
