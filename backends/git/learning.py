"""The day's learning branch: one commit on it, a check, and a push. Nothing here merges."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from backends.anchor import Anchor, open_file
from backends.git.repository import Branch, GitError, Repository
from policy.names import LESSONS_FILE, is_within
from policy.proposals import Submission, addition
from policy.slots import GitSource
from policy.templates import LESSONS_TEMPLATE
from policy.text import count

_TRAILER = "Slotfs-Proposal"


class Edit(NamedTuple):
    path: str
    """In the repository."""
    old: bytes | None
    new: bytes


class LearningBranch:
    """For the memories of one repository that share a branch prefix."""

    def __init__(self, sources: Mapping[str, GitSource], now: float) -> None:
        """`sources` are by address. Fetches from the remote, if there is one. Raises GitError."""
        first = next(iter(sources.values()))
        self._sources = sources
        self._allowed = sorted({folder for s in sources.values() for folder in (s.dir, s.skills)})
        self.repository = Repository(first.repo)
        self.name = f"{first.branch_prefix}{datetime.fromtimestamp(now, UTC):%Y%m%d}"
        self.remote = self.repository.remote()
        local = self.repository.refs("refs/heads/")
        if self.remote:
            self.base, published = self._fetch(self.remote)
            self._start = self._joined(local.get(self.name), published)
        else:
            self.base = self._required(self.repository.base(local), "Make a first commit")
            self._start = local.get(self.name, self.base.commit)
        if self.repository.is_ancestor(self._start, self.base.commit):
            self._start = self.base.commit

    def _required(self, base: Branch | None, remedy: str) -> Branch:
        if base is None or base.name == self.name:
            raise GitError(f"{self.repository.folder} has no main branch to start from. {remedy}.")
        return base

    def _fetch(self, remote: str) -> tuple[Branch, str | None]:
        """The remote's main branch, never the checkout's: that may hold commits not meant to be pushed."""
        heads, declared = {}, None
        for row in self.repository.git("ls-remote", "--symref", remote, "HEAD", "refs/heads/*").splitlines():
            target, _, ref = row.partition("\t")
            if target.startswith("ref: "):
                declared = target.removeprefix("ref: refs/heads/") if ref == "HEAD" else declared
            elif ref != "HEAD":
                heads[ref.removeprefix("refs/heads/")] = target
        base = self._required(self.repository.base(heads, declared), f"Push one to {remote}")
        wanted = {base.name, self.name} & heads.keys()
        specs = (f"+refs/heads/{name}:refs/remotes/{remote}/{name}" for name in wanted)
        self.repository.git(
            "fetch", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", remote, *specs
        )
        fetched = self.repository.refs(f"refs/remotes/{remote}/")
        return Branch(base.name, fetched[base.name]), fetched[self.name] if self.name in heads else None

    def _joined(self, local: str | None, published: str | None) -> str:
        """A local branch that ends in our own commit was pushed, so the remote has the last word on it."""
        git, is_ancestor = self.repository.git, self.repository.is_ancestor
        if local is None or f"\n{_TRAILER}: " in git("log", "-1", "--format=%B", local, "--"):
            return published or self.base.commit
        if published is None or is_ancestor(published, local):
            return local
        if is_ancestor(local, published):
            return published
        raise GitError(f"{self.name} has diverged from its copy on {self.remote}. Reconcile the two.")

    def commit(self, submissions: Sequence[Submission], *, dry_run: bool) -> tuple[str, list[Edit]]:
        """Makes a commit that no branch has yet, and checks it. A dry run checks the branch as it is."""
        tip = self._start
        with self._work_tree() as tree:
            edits = [edit for one in submissions if (edit := self._add(tree, one))]
            if edits and not dry_run:
                tree.git("add", "--force", "--sparse", "--", *{edit.path for edit in edits})
                tree.git("commit", "--quiet", "--cleanup=whitespace", "--file=-", feed=_message(submissions))
                tip = tree.git("rev-parse", "HEAD")
        changed = self.repository.changed_paths(self.base.commit, tip)
        if strays := [path for path in changed if not any(is_within(path, ok) for ok in self._allowed)]:
            raise GitError(
                f"{self.name} changes {count(len(strays), 'file')} outside {' and '.join(self._allowed)}:"
                f" {', '.join(strays[:10])}. Nothing was pushed. Take that off the branch."
            )
        return tip, edits

    @contextlib.contextmanager
    def _work_tree(self) -> Iterator[Repository]:
        """With a whole index and no files, so that a large repository costs little."""
        with tempfile.TemporaryDirectory(prefix="slotfs-learn-") as top:
            self.repository.git("worktree", "add", "--detach", "--no-checkout", f"{top}/tree", self._start)
            try:
                tree = Repository(f"{top}/tree")
                tree.git("read-tree", "HEAD")
                present = tree.git("ls-files", "-z", "--", *self._tops())
                tree.git("checkout-index", "-z", "--stdin", feed=present)
                yield tree
            finally:
                self.repository.git("worktree", "remove", "--force", f"{top}/tree")

    def _tops(self) -> set[str]:
        # From the top, so that a link on the way is checked out too, and is met instead of replaced.
        return {folder.partition("/")[0] for folder in self._allowed}

    def _add(self, tree: Repository, submission: Submission) -> Edit | None:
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
                f"Cannot add to {path} on {self.name}: {error.strerror}."
                " It has to be a plain file, reached by no link."
            ) from None
        return Edit(path, old, (old or b"") + added) if added else None

    def publish(self, tip: str) -> None:
        """The local branch moves last, so that a failed push leaves nothing behind."""
        if self.remote is None:
            self.repository.git("branch", "--force", self.name, tip)
            return
        self.repository.git(
            "push", "--no-follow-tags", self.remote, f"{tip}:refs/heads/{self.name}", hooks=True
        )
        with contextlib.suppress(GitError):  # Someone has it checked out, and can pull.
            self.repository.git("branch", "--force", self.name, tip)

    def withdraw_starters(self, tip: str) -> list[str]:
        """Our untouched, untracked starter would keep git from pulling the file that is on its way."""
        withdrawn = []
        for source in self._sources.values():
            path, starter = source.in_repo(LESSONS_FILE), LESSONS_TEMPLATE.encode()
            if self.repository.git("ls-files", "--", path) or not self.repository.git(
                "ls-tree", tip, "--", path
            ):
                continue
            with contextlib.suppress(OSError), contextlib.closing(Anchor(source.repo)) as anchor:
                if anchor.read(source.dir, LESSONS_FILE, len(starter) + 1) == starter:
                    os.unlink(f"{source.repo}/{path}")
                    withdrawn.append(path)
        return withdrawn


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
    bases = [base.commit for base in (repository.base(local), repository.base(fetched, "HEAD")) if base]

    def is_merged(commit: str, base: str) -> bool:
        # After a squash or a rebase, the sign is that the branch has no line left to add.
        rows = repository.git(
            "diff", "--numstat", "--no-renames", base, commit, "--", source.dir, source.skills
        )
        return all(row.startswith("0\t") for row in rows.splitlines()) or repository.is_ancestor(commit, base)

    return sorted(
        name
        for name, commit in (local | fetched).items()
        if name.startswith(source.branch_prefix) and not any(is_merged(commit, base) for base in bases)
    )
