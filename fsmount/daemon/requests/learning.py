"""Requests about proposals."""

import errno

import trio

from fsmount import protocol
from fsmount.daemon.services import ROUTER, Services
from fsmount.history.plans import CannotUndo
from fsmount.learning import tidying
from fsmount.learning.proposals import Submission, Verdict, addition
from fsmount.learning.retro import read_answer
from fsmount.vfs.slots import service
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import resolve
from policy.callers import OWNER, Author, Caller
from policy.edits import Append, Edit, Kind, State
from policy.errors import Refusal, SlotfsError
from policy.notes.warnings import NoteWarning


@ROUTER.handles
async def list_proposals(daemon: Services, request: protocol.ListProposals) -> list[Submission]:
    await daemon.for_slots.inbox.refresh()
    return await daemon.for_slots.inbox.all()


@ROUTER.handles
async def decide(daemon: Services, request: protocol.Decide) -> None:
    await daemon.for_slots.inbox.decide(request.submission, request.verdict)


@ROUTER.handles
async def propose(daemon: Services, request: protocol.ProposeForRun) -> protocol.Proposed | None:
    author, proposal = await daemon.runs.author_of(request.run), read_answer(request.output)
    return (
        protocol.Proposed(*await daemon.for_slots.inbox.add(request.slot, author, proposal))
        if proposal
        else None
    )


@ROUTER.handles
async def accept(daemon: Services, request: protocol.Accept) -> list[NoteWarning]:
    """The sender holds the store's `review` lock. Whatever step fails, a retry lets it in once."""
    await (inbox := daemon.for_slots.inbox).refresh()
    if (submission := next((one for one in await inbox.all() if one.id == request.submission), None)) is None:
        raise SlotfsError(f"There is no proposal `{request.submission}`. See `slotfs inbox`.")
    if submission.slot not in (await daemon.config.refresh()).memories:
        raise SlotfsError(f"{submission.slot} is no longer in the config. Put it back, or reject this.")
    verdict = inbox.verdict_on(submission, Verdict.ACCEPTED)
    if request.wording is not None:
        submission = submission._replace(proposal=submission.proposal.reworded(request.wording))
    root = daemon.slots.root_of(submission.slot)
    # A clean-up can be undone by its run's id.
    author = Author("owner", None, submission.author.run) if submission.edits else OWNER

    async def plan() -> tuple[list[Edit] | Append, None]:
        return await (_clean_up if submission.edits else _addition)(root.slot, submission), None

    try:
        await daemon.receipts.of(request.id).edit(root, Caller(daemon.sender, author), plan, [verdict])
    except OSError as error:
        if error.errno == errno.EALREADY:
            raise
        path = (
            error.path if isinstance(error, Refusal) else "" if submission.edits else submission.proposal.path
        )
        cause = f"{f'{path}: ' if path else ''}{str(error.strerror).rstrip('.')}"
        raise SlotfsError(f"Nothing was changed, and the proposal still waits. {cause}.") from None
    await inbox.decide(submission.id, Verdict.ACCEPTED)
    return await root.slot.warnings()


async def _addition(slot: Slot, submission: Submission) -> list[Edit] | Append:
    path = await resolve(slot, submission.proposal.path, to_write=True)
    now = await service.read(slot, path, 2**62)
    added = addition(submission, now and now.text)
    if now is None:
        return [Edit(path, None, State(Kind.FILE, 0o644, added))]
    return Append(path, added, starts_line=False) if added else []


async def _clean_up(slot: Slot, submission: Submission) -> list[Edit]:
    tidying.refuse_unfit(slot.spec, submission.edits)
    present = {
        edit.path: await service.read(slot, edit.path, tidying.LARGEST_CLEANUP) for edit in submission.edits
    }
    # A file that is moved keeps its mode.
    modes = {e.old: now.mode for e in submission.edits if e.new is None and (now := present[e.path])}
    edits, conflicts = [], []
    for edit in submission.edits:
        try:
            edits.append(
                await trio.to_thread.run_sync(
                    tidying.merged, edit, present[edit.path], modes.get(edit.new, 0o644)
                )
            )
        except CannotUndo as reason:
            conflicts.append(f"Conflict in {submission.slot}/{edit.path}: {reason}")
    if conflicts:
        raise SlotfsError(
            "Nothing was changed: the clean-up conflicts with later edits. Reject it, and tidy again.",
            conflicts,
        )
    return [edit for edit in edits if edit.old != edit.new]
