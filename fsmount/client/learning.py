"""The owner's side of proposals: reviewing them, and letting them in."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from backends.anchor import open_file
from backends.git import pull_requests
from backends.git.learning import LearningBranch, open_branches
from backends.git.repository import GitError
from backends.git.source import GitSource
from backends.store import Store
from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.files import SlotFiles
from fsmount.client.history.diffs import render_diff
from fsmount.client.paths import in_mount
from fsmount.client.rpc import Attempt, resolve_to_write
from policy.addresses import Address, SlotPath
from policy.errors import SlotfsError, UsageError
from policy.history.plans import Change, State
from policy.history.versions import Kind
from policy.learning.proposals import Submission, Verdict, addition


class Learned(NamedTuple):
    repo: str
    branch: str
    base: str
    proposals: list[str]
    diff: str
    remote: str | None = None
    """Where the branch was pushed."""
    pull_request: str | None = None
    remarks: tuple[str, ...] = ()


class Review:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._memories = daemon.ask(protocol.ListMemories())
        self._git = {
            address: GitSource(**memory.git) for address, memory in self._memories.items() if memory.git
        }
        self.folder_of = in_mount(daemon)

    def submissions(self) -> list[Submission]:
        return self._daemon.ask(protocol.ListProposals())

    def pending(self) -> list[Submission]:
        return [submission for submission in self.submissions() if submission.verdict is Verdict.PENDING]

    def is_for_git(self, submission: Submission) -> bool:
        return submission.slot in self._git

    def place(self, submission: Submission) -> SlotPath:
        return SlotPath(submission.slot, submission.proposal.path)

    def diff(self, submission: Submission) -> str:
        """What accepting it would change."""
        place, old = self.place(submission), None
        with contextlib.suppress(OSError), open(f"{self.folder_of(place.slot)}/{place.path}", "rb") as file:
            old = file.read()
        return _diff(place, old, (old or b"") + addition(submission, old))

    def open_branches(self) -> list[dict[str, str]]:
        found: set[tuple[str, str]] = set()
        for source in self._git.values():
            with contextlib.suppress(GitError):  # The proposals can be reviewed all the same.
                found |= {(source.repo, branch) for branch in open_branches(source)}
        return [{"repo": repo, "branch": branch} for repo, branch in sorted(found)]

    def accept(self, given: str) -> Submission:
        """Returns it as it was before. Whatever step fails, a retry adds it once."""
        with self._alone():
            submission = self._find(given)
            if submission.verdict in (Verdict.PENDING, Verdict.REJECTED):
                if submission.slot not in self._memories:
                    raise SlotfsError(
                        f"{submission.slot} is no longer in the config. Put it back, or reject this."
                    )
                self._append(submission)
                self._decide(submission, Verdict.ACCEPTED)
            return submission

    def _append(self, submission: Submission) -> None:
        place, folder = self.place(submission), self.folder_of(submission.slot)
        attempt = Attempt(folder)
        try:
            real = place._replace(path=resolve_to_write(folder, place.path, follow_last=True))
            with contextlib.closing(SlotFiles(self.folder_of)) as files:
                present = files.read(real, sys.maxsize)
                if added := addition(submission, present and present.data):
                    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
                    with open(open_file(*files.parent_of(real, create=True), flags, 0o666), "wb") as file:
                        file.write(added)
                        file.flush()
                        os.fsync(file)
        except (OSError, SlotfsError) as error:
            reason = attempt.explain(error) if isinstance(error, OSError) else error
            raise SlotfsError(f"Cannot add to {place}, so the proposal still waits. {reason}") from None

    def reject(self, given: str) -> Submission:
        with self._alone():
            submission = self._find(given)
            if submission.verdict in (Verdict.ACCEPTED, Verdict.LEARNED):
                where = "on its branch" if submission.verdict is Verdict.LEARNED else f"in {submission.slot}"
                raise SlotfsError(
                    f"{submission.id} is {submission.verdict} already."
                    f" Take its line out of {submission.proposal.path} {where}."
                )
            self._decide(submission, Verdict.REJECTED)
            return submission

    def learn(self, *, dry_run: bool) -> Iterator[Learned | SlotfsError]:
        """One result for each branch. A failure leaves its proposals pending, and the others go on."""
        if not self._git:
            raise UsageError('No memory has a backend of type "git". Add one, or use `slotfs accept`.')
        groups: dict[tuple[str, str], dict[str, GitSource]] = {}
        for address, source in self._git.items():
            groups.setdefault((source.repo, source.branch_prefix), {})[address] = source
        with self._alone():
            pending = self.pending()
            for sources in groups.values():
                try:
                    if own := [submission for submission in pending if submission.slot in sources]:
                        yield self._learn(LearningBranch(sources, time.time()), own, dry_run)
                except GitError as error:
                    yield SlotfsError(f"{error} The proposals stay pending; run `slotfs learn` again.")

    def _learn(self, branch: LearningBranch, submissions: list[Submission], dry_run: bool) -> Learned:
        repo = branch.repository.folder
        tip, edits = branch.commit(submissions, dry_run=dry_run)
        diff = "".join(_diff(SlotPath(Address(repo), edit.path), edit.old, edit.new) for edit in edits)
        learned = Learned(
            repo, branch.name, branch.base.name, [submission.id for submission in submissions], diff
        )
        if dry_run:
            return learned
        if tip != branch.base.commit:  # Else the main branch has every one of them already.
            branch.publish(tip)
            request = branch.remote and pull_requests.open_or_reuse(
                branch.repository, branch.name, branch.base.name
            )
            remarks = tuple(branch.clear_way_for_pull())
            learned = learned._replace(remote=branch.remote, pull_request=request, remarks=remarks)
        else:
            learned = learned._replace(branch=branch.base.name)
        for submission in submissions:
            self._decide(submission, Verdict.LEARNED)
        return learned

    def _alone(self) -> contextlib.AbstractContextManager[None]:
        return Store(self._daemon.home).lock("review", wait=True)

    def _decide(self, submission: Submission, verdict: Verdict) -> None:
        self._daemon.ask(protocol.Decide(submission.id, verdict))

    def _find(self, given: str) -> Submission:
        known = self.submissions()
        for submission in known:
            if submission.id == given:
                return submission
        for submission in known:
            if submission.author.run == given and submission.verdict is Verdict.PENDING:
                raise SlotfsError(f"`{given}` is a run. Its proposal is {submission.id}: name that.")
        raise SlotfsError(
            f"There is no proposal `{given}`; its run may have replaced it. See `slotfs inbox`."
        )


def _diff(place: SlotPath, old: bytes | None, new: bytes) -> str:
    return render_diff(
        Change(place, None if old is None else State(Kind.FILE, 0, old), State(Kind.FILE, 0, new))
    )
