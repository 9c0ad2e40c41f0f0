"""The day's learning branch: one commit on it, a check, and a push. Nothing here merges."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from backends.anchor import Anchor, open_file
from backends.git.clone_files import is_untracked, remove_unused_starter
from backends.git.repository import Branch, GitError, Repository
from backends.git.source import GitSource
from fsmount.learning.proposals import Submission, TextEdit, addition
from policy.names import LESSONS_FILE
from policy.text import count

_PUSHED = "refs/slotfs/pushed/"
_TRAILER = "Slotfs-Proposal"


class LearningBranch:
    """The day's branch for the memories of one repository that share a branch prefix."""

    def __init__(self, sources: Mapping[str, GitSource], now: float) -> None:
        """`sources` are by address. Fetches from the remote, if there is one. Raises GitError."""
        first = next(iter(sources.values()))
        self._sources = sources
        self._prefix = first.branch_prefix
        self._allowed = sorted({folder for s in sources.values() for folder in (s.dir, s.skills)})
        self.repository = Repository(first.repo)
        self.name = f"{first.branch_prefix}{datetime.fromtimestamp(now, UTC):%Y%m%d}"
        self.remote = self.repository.remote()
        local = self.repository.refs("refs/heads/")
        self._published: str | None = None
        if self.remote:
            self.base, self._published = self._fetch(self.remote)
            self._start = self._newer_of(_unpushed_branches(self.repository).get(self.name), self._published)
        else:
            self.base = self._base_among(local)
            self._start = local.get(self.name, self.base.commit)
        if self.repository.is_merged(self._start, self.base.commit, self._allowed):
            self._start = self.base.commit

    def _base_among(self, heads: dict[str, str], declared: str | None = None) -> Branch:
        if base := self.repository.base(heads, self._prefix, declared):
            return base
        if not heads:
            remedy = f"Push one to {self.remote}" if self.remote else "Commit"
            raise GitError(f"There is no branch to start from. {remedy} first.")
        raise GitError(
            "It is not clear which branch is the main one. Name it: git config init.defaultBranch NAME."
        )

    def _fetch(self, remote: str) -> tuple[Branch, str | None]:
        """Fetch the main branch, whose local copy may hold private commits, and the day's if it exists."""
        heads, declared = {}, None
        for row in self.repository.git("ls-remote", "--symref", remote, "HEAD", "refs/heads/*").splitlines():
            target, _, ref = row.partition("\t")
            if target.startswith("ref: "):
                declared = target.removeprefix("ref: refs/heads/") if ref == "HEAD" else declared
            elif ref != "HEAD":
                heads[ref.removeprefix("refs/heads/")] = target
        base = self._base_among(heads, declared)
        wanted = {base.name, self.name} & heads.keys()
        specs = [f"+refs/heads/{name}:refs/remotes/{remote}/{name}" for name in wanted]
        options = ["--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
        # A shallow clone, as in CI, may not reach back to where the day's branch began.
        if self.name in heads and self.repository.git("rev-parse", "--is-shallow-repository") == "true":
            options.append("--unshallow")
        self.repository.git("fetch", *options, remote, *specs)
        fetched = self.repository.refs(f"refs/remotes/{remote}/")
        return Branch(base.name, fetched[base.name]), fetched[self.name] if self.name in heads else None

    def _newer_of(self, local: str | None, published: str | None) -> str:
        is_ancestor = self.repository.is_ancestor
        if local is None:
            return published or self.base.commit
        if published is None or is_ancestor(published, local):
            return local
        if is_ancestor(local, published):
            return published
        raise GitError(
            f"{self.name} has diverged from its copy on {self.remote}. Push it, or delete it here."
        )

    def commit(self, submissions: Sequence[Submission], *, dry_run: bool) -> tuple[str, list[TextEdit]]:
        """Makes a commit that no branch has yet, and checks it. A dry run checks the branch as it is.

        The paths of the edits are in the repository.
        """
        tip = self._start
        with self._work_tree() as tree:
            edits = [edit for one in submissions if (edit := self._add(tree, one))]
            if edits and not dry_run:
                tree.git("add", "--force", "--sparse", "--", *{edit.path for edit in edits})
                tree.git("commit", "--quiet", "--cleanup=whitespace", "--file=-", feed=_message(submissions))
                tip = tree.git("rev-parse", "HEAD")
        if strays := self.repository.changes_outside(self.base.commit, tip, self._allowed):
            where = f"on {self.remote}" if self._start == self._published else f"in {self.repository.folder}"
            raise GitError(
                f"{self.name} changes {count(len(strays), 'file')} outside {' and '.join(self._allowed)}:"
                f" {', '.join(strays[:10])}. Nothing was pushed. Take that off the branch {where}."
            )
        return tip, edits

    @contextlib.contextmanager
    def _work_tree(self) -> Iterator[Repository]:
        """A temporary work tree with only the memories' files, so that a large repository costs little."""
        with tempfile.TemporaryDirectory(prefix="slotfs-learn-") as top:
            self.repository.git("worktree", "add", "--detach", "--no-checkout", f"{top}/tree", self._start)
            try:
                tree = Repository(f"{top}/tree")
                tree.git("read-tree", "HEAD")
                # From the top folder, so that a link on the way is checked out too, and not replaced.
                tops = {folder.partition("/")[0] for folder in self._allowed}
                present = tree.git("ls-files", "-z", "--", *tops)
                tree.git("checkout-index", "-z", "--stdin", feed=present)
                yield tree
            finally:
                self.repository.git("worktree", "remove", "--force", f"{top}/tree")

    def _add(self, tree: Repository, submission: Submission) -> TextEdit | None:
        path = self._sources[submission.slot].in_repo(submission.proposal.path)
        folder, _, name = path.rpartition("/")
        try:
            with (
                contextlib.closing(Anchor(tree.folder)) as anchor,
                anchor.folder(folder, create=True) as parent,
            ):
                exists = name in anchor.names(folder)
                with open(open_file(parent, name, os.O_RDWR | os.O_CREAT, 0o644), "r+b") as file:
                    old = file.read() if exists else None
                    file.write(added := addition(submission, old))
        except OSError as error:
            raise GitError(
                f"Cannot add proposal {submission.id} to {path} on {self.name}: {error.strerror}."
                " It has to be a plain file, reached by no link."
            ) from None
        return TextEdit(path, old, (old or b"") + added) if added else None

    def publish(self, tip: str) -> None:
        """Push `tip` as the day's branch. The local one moves last, so a failed push leaves nothing."""
        if self.remote is None:
            self.repository.git("branch", "--force", self.name, tip)
            return
        ref = f"refs/heads/{self.name}"
        # A branch that was squashed into the main one starts anew, unless someone has just added to it.
        is_anew = self._published and not self.repository.is_ancestor(self._published, tip)
        lease = [f"--force-with-lease={ref}:{self._published}"] if is_anew else []
        self.repository.git("push", "--no-follow-tags", *lease, self.remote, f"{tip}:{ref}", hooks=True)
        with contextlib.suppress(GitError):  # Someone has it checked out, and can pull.
            self.repository.git("branch", "--force", self.name, tip)
            self.repository.git("update-ref", _PUSHED + self.name, tip)
            self.repository.git("branch", f"--set-upstream-to={self.remote}/{self.name}", self.name)

    def clear_way_for_pull(self) -> list[str]:
        """Remove starters that would block a pull of the branch. Returns what the owner should know."""
        remarks = []
        for source in self._sources.values():
            path = source.in_repo(LESSONS_FILE)
            if remove_unused_starter(source):
                remarks.append(
                    f"The untouched starter {path} has moved to the branch, and comes back with the merge."
                )
            elif is_untracked(source):
                remarks.append(
                    f"Your {path} is not in git. Commit it before you pull, or git may refuse or replace it."
                )
        return remarks


def _unpushed_branches(repository: Repository) -> dict[str, str]:
    """The local branches, except those unchanged since our last push: for those the remote's copy counts."""
    pushed = repository.refs(_PUSHED)
    return {
        name: commit for name, commit in repository.refs("refs/heads/").items() if pushed.get(name) != commit
    }


def _message(submissions: Sequence[Submission]) -> str:
    bullets = "".join(
        ": ".join(filter(None, (f"- {one.proposal.kind} from {one.author}", one.proposal.summary))) + "\n"
        for one in submissions
    )
    trailers = "".join(f"{_TRAILER}: {one.id}\n" for one in submissions)
    return f"Learn from {count(len(submissions), 'proposal')}\n\n{bullets}\n{trailers}"


def open_branches(source: GitSource) -> list[str]:
    """Learning branches that are not merged, as of the last fetch. Raises GitError."""
    repository = Repository(source.repo)
    remote = repository.remote()
    local, fetched = repository.refs("refs/heads/"), repository.refs(f"refs/remotes/{remote}/")
    prefix, folders = source.branch_prefix, (source.dir, source.skills)
    bases = list(filter(None, (repository.base(local, prefix), repository.base(fetched, prefix, "HEAD"))))
    return sorted(
        name
        for name, commit in (_unpushed_branches(repository) | fetched).items()
        if name.startswith(prefix)
        and not any(repository.is_merged(commit, base.commit, folders) for base in bases)
    )
