"""`slotfs learn`. It runs in the client, where git and `gh` have the user's credentials and terminal."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from backends.git.repository import GitError
from backends.git.source import GitSource
from backends.store import Store
from fsmount.cli.launch import mounted
from fsmount.cli.options import AS_JSON, Command, flag
from fsmount.cli.output import TERMINAL, out, out_json
from fsmount.learning.branches import LearningBranch
from fsmount.learning.proposals import Submission
from fsmount.learning.pull_requests import NotOpened, open_or_reuse
from fsmount.learning.requests import ListGitMemories, MarkLearned
from fsmount.learning.tidying import diff_of
from policy.addresses import Address
from policy.errors import SlotfsError, UsageError
from policy.notes.secrets import leaks_in
from policy.text import count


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


@Command("Learning")
def learn(
    dry_run: bool = flag("--dry-run", "Only show what would be committed."), as_json: bool = AS_JSON
) -> None:
    """Put the pending proposals of git memories on the day's branch, for review. It never merges.

    Example: slotfs learn --dry-run
    """
    with Store(mounted().home).lock("review", wait=True):
        results = list(_learn_all(dry_run))
    learned = [result for result in results if not isinstance(result, SlotfsError)]
    errors = [str(result) for result in results if isinstance(result, SlotfsError)]
    if as_json:
        out_json({"dry_run": dry_run, "branches": [one._asdict() for one in learned], "errors": errors})
    elif not results:
        out("No proposals are waiting for a git memory")
    for one in () if as_json else learned:
        _print_learned(one, dry_run)
    if errors:
        raise SlotfsError(" ".join(errors))


def _learn_all(dry_run: bool) -> Iterator[Learned | SlotfsError]:
    """One result for each branch. A failure leaves its proposals pending, and the others go on."""
    if not (memories := ListGitMemories().ask()):
        raise UsageError('No memory has a backend of type "git". Add one, or use `slotfs accept`.')
    groups: dict[tuple[str, str], dict[str, GitSource]] = {}
    pending = []
    for address, memory in memories.items():
        source = GitSource(**memory.source)
        groups.setdefault((source.repo, source.branch_prefix), {})[address] = source
        for submission in memory.pending:
            if memory.scans_secrets and (
                leaks := leaks_in("\n".join(filter(None, submission.proposal)).encode())
            ):
                yield SlotfsError(
                    f"Proposal {submission.id} holds {leaks[0].kind}, so it was not pushed."
                    " Revoke that and run `slotfs redact --text -`, or reject the proposal."
                )
            else:
                pending.append(submission)
    for sources in groups.values():
        try:
            if own := sorted((one for one in pending if one.slot in sources), key=lambda one: one.time):
                yield _learn(LearningBranch(sources, time.time()), own, dry_run)
        except GitError as error:
            yield SlotfsError(f"{error} The proposals stay pending; run `slotfs learn` again.")


def _learn(branch: LearningBranch, submissions: list[Submission], dry_run: bool) -> Learned:
    repo = branch.repository.folder
    tip, edits = branch.commit(submissions, dry_run=dry_run)
    diff = "".join(diff_of(Address(repo), edit, mask=True) for edit in edits)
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
        MarkLearned(submission.id).ask()
    return learned


def _print_learned(learned: Learned, dry_run: bool) -> None:
    TERMINAL.out_lines(learned.diff)
    what = f"{count(len(learned.proposals), 'proposal')} on {learned.branch} in {learned.repo}"
    if dry_run:
        out(f"Would put {what}")
        return
    out(f"Put {what}" + (f", and pushed it to {learned.remote}" if learned.remote else ""))
    for notice in learned.remarks:
        out(notice)
    if learned.branch != learned.base:
        out(f"Review and merge: {learned.pull_request or learned.branch}, into {learned.base}")
