"""The owner's side of proposals: showing them, and letting them in."""

import contextlib
import errno
from collections.abc import AsyncIterator

import trio

from backends.git.source import GitSource
from backends.postgres import records
from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.history.plans import CannotUndo
from fsmount.learning import tidying
from fsmount.learning.inbox import Inbox
from fsmount.learning.proposals import Submission, TextEdit, Verdict, addition
from fsmount.learning.tidying import diff_of
from fsmount.vfs.slots import service
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.slots.symlinks import resolve
from policy.addresses import Address, SlotPath
from policy.callers import OWNER, Author, Caller
from policy.edits import Append, Edit, Kind, State
from policy.errors import Refusal, SlotfsError
from policy.notes.secrets import mask_for

_LOCK_PAUSE_SECONDS = 0.02


def git_sources(core: Core) -> dict[Address, GitSource]:
    specs = core.slots.config.memories.items()
    return {address: spec.source for address, spec in specs if isinstance(spec.source, GitSource)}


def _scans_secrets(core: Core, slot: Address) -> bool:
    return slot not in (memories := core.slots.config.memories) or memories[slot].rules.scan_secrets


def as_json_of(core: Core, submission: Submission) -> dict[str, object]:
    return submission.to_json(mask_for(_scans_secrets(core, submission.slot)))


def place_of(submission: Submission) -> SlotPath:
    return SlotPath(submission.slot, "" if submission.edits else submission.proposal.path)


async def preview(core: Core, submission: Submission) -> str:
    """What accepting it would change, with secrets masked."""
    place, edits = place_of(submission), submission.edits
    if not edits:
        try:
            slot = core.tree.root_of(place.slot).slot
            _, old = await slot.backend.peek(await resolve(slot, place.path), 0, 2**62)
            edits = (TextEdit(place.path, old, old + addition(submission, old)),)
        except (OSError, SlotfsError):  # A file that cannot be read or added to is shown as a new one.
            edits = (TextEdit(place.path, None, addition(submission, None)),)
    mask = _scans_secrets(core, place.slot)
    return await trio.to_thread.run_sync(
        lambda: "".join(diff_of(place.slot, edit, mask=mask) for edit in edits)
    )


async def find(core: Core, given: str) -> Submission:
    await core.config.refresh()
    await core[Inbox].refresh()
    known = await core[Inbox].all()
    for submission in known:
        if submission.id == given:
            return submission
    for submission in known:
        if submission.author.run == given and submission.verdict is Verdict.PENDING:
            raise SlotfsError(f"`{given}` is a run. Its proposal is {submission.id}: name that.")
    raise SlotfsError(f"There is no proposal `{given}`. See `slotfs inbox`.")


@contextlib.asynccontextmanager
async def _alone(core: Core) -> AsyncIterator[None]:
    """One review at a time. The lock is a file's, since `learn` takes it in the client."""
    with contextlib.ExitStack() as stack:
        while True:
            with contextlib.suppress(BlockingIOError):
                stack.enter_context(core.store.lock("review", wait=False))
                break
            await trio.sleep(_LOCK_PAUSE_SECONDS)
        yield


async def reject(core: Core, given: str) -> Submission:
    async with _alone(core):
        submission = await find(core, given)
        if submission.verdict in (Verdict.ACCEPTED, Verdict.LEARNED):
            where = "on its branch" if submission.verdict is Verdict.LEARNED else f"in {submission.slot}"
            remedy = (
                f"Take it back with `slotfs undo --run {submission.author.run}`"
                if submission.edits
                else f"Take its line out of {submission.proposal.path} {where}"
            )
            raise SlotfsError(f"{submission.id} is {submission.verdict} already. {remedy}.")
        await core[Inbox].decide(submission.id, Verdict.REJECTED)
        return submission


async def accept(call: Call, given: str, wording: str | None) -> Submission:
    """Returns it with the verdict that it had before. Whatever step fails, a retry lets it in once."""
    core, inbox = call.core, call.core[Inbox]
    async with _alone(core):
        submission = await find(core, given)
        if submission.verdict not in (Verdict.PENDING, Verdict.REJECTED):
            return submission
        if submission.slot not in core.slots.config.memories:
            raise SlotfsError(f"{submission.slot} is no longer in the config. Put it back, or reject this.")
        verdict = inbox.verdict_on(submission, Verdict.ACCEPTED)
        if wording is not None:
            submission = submission._replace(proposal=submission.proposal.reworded(wording))
        await _let_in(call, submission, verdict)
        await inbox.decide(submission.id, Verdict.ACCEPTED)
        return submission


async def _let_in(call: Call, submission: Submission, verdict: records.Update) -> None:
    root = call.core.slots.root_of(submission.slot)
    # A clean-up can be undone by its run's id.
    author = Author("owner", None, submission.author.run) if submission.edits else OWNER

    async def plan() -> tuple[list[Edit] | Append, None]:
        return await (_clean_up if submission.edits else _addition)(root.slot, submission), None

    try:
        await call.receipt.edit(root, Caller(call.caller.thread, author), plan, [verdict])
    except OSError as error:
        if error.errno == errno.EALREADY:
            raise
        path = error.path if isinstance(error, Refusal) else place_of(submission).path
        cause = f"{f'{path}: ' if path else ''}{str(error.strerror).rstrip('.')}"
        raise SlotfsError(f"Nothing was changed, and the proposal still waits. {cause}.") from None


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
