"""`slotfs accept`."""

from fsmount.cli.options import AS_JSON, NEEDLESS_YES, Command, flag, option
from fsmount.daemon.call import Call
from fsmount.learning import review
from fsmount.learning.commands._reviewing import PROPOSAL, accept_and_print, ask_for_wording, edited_wording
from policy.errors import UsageError


@Command("Learning")
async def accept(
    call: Call,
    given: str = PROPOSAL,
    edit: bool = flag("--edit", "Reword it in your editor first."),
    text: str | None = option("--text", "TEXT", "Its new wording."),
    as_json: bool = AS_JSON,
    yes: bool = NEEDLESS_YES,
) -> None:
    """Let a proposal in: a lesson as a dated bullet that names its run, and a clean-up whole or not at all.

    Example: slotfs accept 5d41402abc4b
    """
    if edit and text is not None:
        raise UsageError("Give either --edit or --text.")
    if edit and not call.is_confirmed:
        ask_for_wording(call, await review.find(call.core, given))
    await accept_and_print(call, given, edited_wording(call) if edit else text, as_json=as_json)
