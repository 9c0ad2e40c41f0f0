"""`slotfs reject`."""

from fsmount.cli.options import AS_JSON, NEEDLESS_YES, Command
from fsmount.daemon.call import Call
from fsmount.learning import review
from fsmount.learning.commands._reviewing import PROPOSAL


@Command("Learning")
async def reject(
    call: Call, given: str = PROPOSAL, as_json: bool = AS_JSON, yes: bool = NEEDLESS_YES
) -> None:
    """Take a proposal out of the inbox. `accept` can still let it in, for as long as history is kept.

    Example: slotfs reject 5d41402abc4b
    """
    submission = await review.reject(call.core, given)
    if as_json:
        call.out_json(review.as_json_of(call.core, submission) | {"state": "rejected"})
    else:
        call.out(f"Rejected {submission.id}")
