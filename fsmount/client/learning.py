"""The owner's side of proposals: reviewing them, and letting them in."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from backends.anchor import open_file
from backends.git.learning import LearningBranch, open_branches
from backends.git.pull_requests import NotOpened, open_or_reuse
from backends.git.repository import GitError
from backends.git.source import GitSource
from backends.store import Store
from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.files import SlotFiles
from fsmount.client.history.diffs import render_diff, without_secrets
from fsmount.client.history.merging import merge
from fsmount.client.paths import in_mount
from fsmount.client.rpc import Attempt, resolve_to_write
from policy.addresses import Address, SlotPath
from policy.errors import SlotfsError, UsageError
from policy.history.merging import CannotUndo
from policy.history.plans import Change, State
from policy.history.versions import Kind
from policy.learning.proposals import Edit, Submission, Verdict, addition
from policy.learning.tidying import LARGEST_CLEANUP, rebased
from policy.notes.secrets import leaks_in, mask_for

_ATTEMPTS = 10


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

    def scans_secrets(self, slot: Address) -> bool:
        return slot not in self._memories or self._memories[slot].scan_secrets

    def to_json(self, submission: Submission) -> dict[str, object]:
        return submission.to_json(mask_for(self.scans_secrets(submission.slot)))

    def place(self, submission: Submission) -> SlotPath:
        return SlotPath(submission.slot, "" if submission.edits else submission.proposal.path)

    def diff(self, submission: Submission) -> str:
        """What accepting it would change, with secrets masked."""
        place, old, edits = self.place(submission), None, submission.edits
        if not edits:
            with (
                contextlib.suppress(OSError),
                open(f"{self.folder_of(place.slot)}/{place.path}", "rb") as file,
            ):
                old = file.read()
            edits = (Edit(place.path, old, (old or b"") + addition(submission, old)),)
        return "".join(_diff(place.slot, edit, mask=self.scans_secrets(place.slot)) for edit in edits)

    def open_branches(self) -> list[dict[str, str]]:
        found: set[tuple[str, str]] = set()
        for source in self._git.values():
            with contextlib.suppress(GitError):  # The proposals can be reviewed all the same.
                found |= {(source.repo, branch) for branch in open_branches(source)}
        return [{"repo": repo, "branch": branch} for repo, branch in sorted(found)]

    def accept(self, given: str, wording: str | None = None) -> Submission:
        """Returns it with the verdict that it had before. Whatever step fails, a retry adds it once."""
        with self._alone():
            submission = self.find(given)
            if submission.verdict in (Verdict.PENDING, Verdict.REJECTED):
                if submission.slot not in self._memories:
                    raise SlotfsError(
                        f"{submission.slot} is no longer in the config. Put it back, or reject this."
                    )
                if wording is not None:
                    submission = submission._replace(proposal=submission.proposal.reworded(wording))
                (self._apply if submission.edits else self._append)(submission)
                self._decide(submission, Verdict.ACCEPTED)
            return submission

    def _apply(self, submission: Submission) -> None:
        for _ in range(_ATTEMPTS):
            edits = self._rebased(submission)
            try:
                if self._daemon.ask(protocol.ApplyEdits(submission.slot, edits, str(submission.author.run))):
                    return
            except SlotfsError as error:
                raise SlotfsError(f"Nothing was changed, and the proposal still waits. {error}") from None
        raise SlotfsError("Nothing was changed, since others keep editing these files. Try again later.")

    def _rebased(self, submission: Submission) -> list[Edit]:
        edits, conflicts = [], []
        with contextlib.closing(SlotFiles(self.folder_of)) as files:
            for edit in submission.edits:
                place = SlotPath(submission.slot, edit.path)
                try:
                    now = files.read(place, LARGEST_CLEANUP)
                    if now is not None and (now.kind is not Kind.FILE or now.data is None):
                        raise CannotUndo("it is no readable text file now")
                    edits.append(rebased(edit, now and now.data, merge))
                except CannotUndo as reason:
                    conflicts.append(f"Conflict in {place}: {reason}")
        if conflicts:
            raise SlotfsError(
                "Nothing was changed: the clean-up conflicts with later edits. Reject it, and tidy again.",
                conflicts,
            )
        return [edit for edit in edits if edit.old != edit.new]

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
            submission = self.find(given)
            if submission.verdict in (Verdict.ACCEPTED, Verdict.LEARNED):
                where = "on its branch" if submission.verdict is Verdict.LEARNED else f"in {submission.slot}"
                remedy = (
                    f"Take it back with `slotfs undo --run {submission.author.run}`"
                    if submission.edits
                    else f"Take its line out of {submission.proposal.path} {where}"
                )
                raise SlotfsError(f"{submission.id} is {submission.verdict} already. {remedy}.")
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
            pending = [one for one in self.pending() if self.is_for_git(one) and not one.edits]
            for submission in [one for one in pending if self.scans_secrets(one.slot)]:
                if leaks := leaks_in("\n".join(filter(None, submission.proposal)).encode()):
                    pending.remove(submission)
                    yield SlotfsError(
                        f"Proposal {submission.id} holds {leaks[0].kind}, so it was not pushed."
                        " Revoke that and run `slotfs redact --text -`, or reject the proposal."
                    )
            for sources in groups.values():
                try:
                    if own := [submission for submission in pending if submission.slot in sources]:
                        yield self._learn(LearningBranch(sources, time.time()), own, dry_run)
                except GitError as error:
                    yield SlotfsError(f"{error} The proposals stay pending; run `slotfs learn` again.")

    def _learn(self, branch: LearningBranch, submissions: list[Submission], dry_run: bool) -> Learned:
        repo = branch.repository.folder
        tip, edits = branch.commit(submissions, dry_run=dry_run)
        diff = "".join(_diff(Address(repo), edit, mask=True) for edit in edits)
        learned = Learned(
            repo, branch.name, branch.base.name, [submission.id for submission in submissions], diff
        )
        if dry_run:
            return learned
        if tip != branch.base.commit:  # Else the main branch has every one of them already.
            branch.publish(tip)
            request, remarks = None, []
            try:
                request = open_or_reuse(branch.repository, branch.remote, branch.name, branch.base.name)
            except NotOpened as reason:
                remarks.append(f"No pull request was opened: {reason}.")
            remarks += branch.clear_way_for_pull()
            learned = learned._replace(remote=branch.remote, pull_request=request, remarks=tuple(remarks))
        else:
            learned = learned._replace(branch=branch.base.name)
        for submission in submissions:
            self._decide(submission, Verdict.LEARNED)
        return learned

    def _alone(self) -> contextlib.AbstractContextManager[int]:
        return Store(self._daemon.home).lock("review", wait=True)

    def _decide(self, submission: Submission, verdict: Verdict) -> None:
        self._daemon.ask(protocol.Decide(submission.id, verdict))

    def find(self, given: str) -> Submission:
        known = self.submissions()
        for submission in known:
            if submission.id == given:
                return submission
        for submission in known:
            if submission.author.run == given and submission.verdict is Verdict.PENDING:
                raise SlotfsError(f"`{given}` is a run. Its proposal is {submission.id}: name that.")
        raise SlotfsError(f"There is no proposal `{given}`. See `slotfs inbox`.")


def _diff(slot: Address, edit: Edit, *, mask: bool) -> str:
    states = (None if text is None else State(Kind.FILE, 0, text) for text in (edit.old, edit.new))
    change = Change(SlotPath(slot, edit.path), *states)
    return render_diff(without_secrets(change) if mask else change)
