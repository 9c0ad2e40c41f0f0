"""`slotfs inbox`."""

import contextlib
from collections.abc import Iterable

import trio

from backends.git.repository import GitError
from backends.git.source import GitSource
from fsmount.cli.options import AS_JSON, Command, flag
from fsmount.daemon.call import Call
from fsmount.learning import review
from fsmount.learning.branches import open_branches
from fsmount.learning.commands._reviewing import (
    accept_and_print,
    ask_for_wording,
    edited_wording,
    print_sizes,
)
from fsmount.learning.inbox import Inbox
from fsmount.learning.proposals import Submission
from policy.errors import SlotfsError, UsageError


@Command("Learning")
async def inbox(
    call: Call,
    step: bool = flag("--review", "Decide on each in turn, at a terminal."),
    as_json: bool = AS_JSON,
) -> None:
    """Show the proposals that wait for review, and the learning branches that are not merged.

    Example: slotfs inbox --review
    """
    if step and (as_json or not call.terminal.terminals[0]):
        raise UsageError("--review needs a terminal, and prints no JSON. Use `accept ID` and `reject ID`.")
    if call.is_confirmed:
        await _go_on(call, *call.state(tuple[list[str], bool]))
        return
    await (core := call.core).config.refresh()
    await call.warn_of_unusable()
    await core[Inbox].refresh()
    pending, in_git = await core[Inbox].pending(), review.git_sources(core)
    if step and pending:
        await _present(call, [submission.id for submission in pending])
    branches = await trio.to_thread.run_sync(_open_branches, in_git.values()) if in_git else []
    if as_json:
        proposals = [
            review.as_json_of(core, one) | {"diff": await review.preview(core, one)} for one in pending
        ]
        await call.render(call.out_json, {"proposals": proposals, "branches": branches})
        return
    for submission in pending:
        await _print_proposal(call, submission)
    call.out(
        "Decide with `slotfs accept ID` or `slotfs reject ID`." if pending else "No proposals are waiting"
    )
    if any(one.slot in in_git and not one.edits for one in pending):
        call.out("`slotfs learn` puts those for a git memory on a branch, for review in the repository.")
    call.out(*(f"Open learning branch: {branch['branch']} in {branch['repo']}" for branch in branches))


def _open_branches(sources: Iterable[GitSource]) -> list[dict[str, str]]:
    found: set[tuple[str, str]] = set()
    for source in sources:
        with contextlib.suppress(GitError):  # The proposals can be reviewed all the same.
            found |= {(source.repo, branch) for branch in open_branches(source)}
    return [{"repo": repo, "branch": branch} for repo, branch in sorted(found)]


async def _print_proposal(call: Call, submission: Submission) -> None:
    call.out(str(submission))
    if summary := review.as_json_of(call.core, submission)["summary"]:
        call.out(f"Summary: {summary}")
    print_sizes(call, submission.edits)
    call.out_lines(f"{await review.preview(call.core, submission)}\n")


async def _present(call: Call, queue: list[str], *, is_shown: bool = False) -> None:
    """Ask what is to become of the first proposal in the queue."""
    submission = await review.find(call.core, queue[0])
    if not is_shown:
        await _print_proposal(call, submission)
    choices = ["accept", *(() if submission.edits else ["edit"]), "reject", "skip", "quit"]
    call.interact("choose", choices, state=(queue, False))


async def _go_on(call: Call, queue: list[str], was_edited: bool) -> None:
    """Act on the answer about the first proposal in the queue, and come to the next."""
    choice = "accept" if was_edited else call.answer(str)
    try:
        if choice == "edit":
            ask_for_wording(call, await review.find(call.core, queue[0]), (queue, True))
        elif choice == "accept":
            await accept_and_print(
                call, queue[0], edited_wording(call) if was_edited else None, as_json=False
            )
        elif choice == "reject":
            call.out(f"Rejected {(await review.reject(call.core, queue[0])).id}")
    except SlotfsError as error:
        call.err(str(error), *error.listing)
        await _present(call, queue, is_shown=True)
    if choice != "quit":
        call.out("")
        if queue[1:]:
            await _present(call, queue[1:])
