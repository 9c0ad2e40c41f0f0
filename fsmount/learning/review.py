"""The owner's side of proposals: reviewing them, and letting them in."""

import contextlib
import time
from collections.abc import Iterator
from typing import NamedTuple

from backends.git.repository import GitError
from backends.git.source import GitSource
from backends.store import Store
from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.files import files_in
from fsmount.history.diffs import render_diff, without_secrets
from fsmount.history.plans import Change
from fsmount.learning.branches import LearningBranch, open_branches
from fsmount.learning.proposals import Submission, TextEdit, Verdict, addition
from fsmount.learning.pull_requests import NotOpened, open_or_reuse
from policy.addresses import Address, SlotPath
from policy.edits import Kind, State
from policy.errors import SlotfsError, UsageError
from policy.notes.secrets import leaks_in, mask_for
from policy.notes.warnings import NoteWarning
from policy.runs.ids import new_id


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
                contextlib.suppress(OSError, SlotfsError),
                files_in(self._daemon.folder_of(place.slot)).open(place.path, is_seen=True) as file,
            ):
                old = file.read()
            edits = (TextEdit(place.path, old, (old or b"") + addition(submission, old)),)
        return "".join(_diff(place.slot, edit, mask=self.scans_secrets(place.slot)) for edit in edits)

    def open_branches(self) -> list[dict[str, str]]:
        found: set[tuple[str, str]] = set()
        for source in self._git.values():
            with contextlib.suppress(GitError):  # The proposals can be reviewed all the same.
                found |= {(source.repo, branch) for branch in open_branches(source)}
        return [{"repo": repo, "branch": branch} for repo, branch in sorted(found)]

    def accept(self, given: str, wording: str | None = None) -> tuple[Submission, list[NoteWarning]]:
        """Returns it with the verdict that it had before, and the warnings of its memory."""
        with self._alone():
            submission = self.find(given)
            if submission.verdict not in (Verdict.PENDING, Verdict.REJECTED):
                return submission, []
            warnings = self._daemon.ask(protocol.Accept(new_id(), submission.id, wording))
        proposal = submission.proposal if wording is None else submission.proposal.reworded(wording)
        return submission._replace(proposal=proposal), warnings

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


def _diff(slot: Address, edit: TextEdit, *, mask: bool) -> str:
    states = (None if text is None else State(Kind.FILE, 0, text) for text in (edit.old, edit.new))
    change = Change(SlotPath(slot, edit.path), *states)
    return render_diff(without_secrets(change) if mask else change)
