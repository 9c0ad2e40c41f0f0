"""What the commands that review proposals share."""

from collections.abc import Sequence

from fsmount.cli.options import argument
from fsmount.cli.output import Output
from fsmount.daemon.call import Call
from fsmount.learning import review
from fsmount.learning.proposals import Submission, TextEdit, Verdict
from policy.errors import SlotfsError

PROPOSAL = argument("ID", "As `inbox` shows it.")


def print_sizes(output: Output, edits: Sequence[TextEdit]) -> None:
    for path, old, new in edits:
        before, after = ("no file" if text is None else f"{len(text)} bytes" for text in (old, new))
        output.out(f"{path}: {before} before, {after} after")


def ask_for_wording(call: Call, submission: Submission, state: object = None) -> None:
    """Open its text in the user's editor. A clean-up has none, which accepting it then says."""
    if (text := submission.proposal.lesson or submission.proposal.skill_edit) is not None:
        call.interact("edit", f"{text}\n", state=state)


def edited_wording(call: Call) -> str:
    text, failure = call.answer(tuple[str, str | None]) or ("", None)
    if failure:
        raise SlotfsError(f"{failure}, so nothing was accepted. Set $EDITOR, or use --text.")
    return str(text)


async def accept_and_print(call: Call, given: str, wording: str | None, *, as_json: bool) -> None:
    core, submission = call.core, await review.accept(call, given, wording)
    place, is_new = review.place_of(submission), submission.verdict in (Verdict.PENDING, Verdict.REJECTED)
    if as_json:
        state = {"state": Verdict.ACCEPTED} if is_new else {}
        call.out_json(review.as_json_of(core, submission) | {"path": str(place)} | state)
    elif is_new:
        call.out(f"Accepted {submission.id} into {place}")
        if submission.edits:
            call.out(f"To take this back: slotfs undo --run {submission.author.run}")
    else:
        call.out(
            f"{submission.id} is {submission.verdict} already{', as it was worded then' * bool(wording)}"
        )
    if is_new and submission.slot in review.git_sources(core):
        call.err("That is a change in the repository's work tree. Commit it.")
    if is_new:
        call.warn(await core.slots.warnings([submission.slot]))
