"""`propose`: the one implementation behind the file, the command and the tool."""

import errno

from backends.inbox import Inbox
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.intake import Intake
from policy.access.decision import Act
from policy.callers import Caller
from policy.errors import Refusal
from policy.learning import proposals
from policy.learning.proposals import Submission
from policy.names import PROPOSE_PATH


async def propose(
    slot: Slot, inbox: Inbox, caller: Caller, text: bytes
) -> tuple[Submission, list[Submission]]:
    """Returns it, and those that it has replaced."""
    _check(slot, caller)
    proposal = proposals.parse_proposal(text)
    try:
        earlier = await inbox.pending()
        new = await inbox.add(slot.spec.address, caller.author, proposal)
    except Refusal:
        raise
    except OSError as error:
        reason = f"The proposal was not saved: {error.strerror}"
        raise Refusal(
            error.errno or errno.EIO, PROPOSE_PATH, reason, "Mend that and write it again"
        ) from None
    return new, list(filter(new.replaces, earlier))


def _check(slot: Slot, caller: Caller) -> None:
    if not slot.spec.is_memory:
        raise proposals.not_in_scratchpads()
    slot.check(caller, Act.PROPOSE, PROPOSE_PATH)


class ProposeFile(Intake):
    def __init__(self, slot: Slot, inbox: Inbox) -> None:
        super().__init__(slot)
        self._inbox = inbox

    async def report(self, caller: Caller | None) -> bytes:
        own = [one for one in await self._inbox.pending() if caller and one.author == caller.author]
        return (f"Waiting for review: {own[-1]}\n" if own else "No proposal of yours is waiting.\n").encode()

    async def check_open(self, caller: Caller) -> None:
        _check(self.slot, caller)

    def check_start(self, text: bytes) -> None:
        proposals.refuse_too_long(len(text))
        proposals.refuse_early(text)

    async def deliver(self, caller: Caller, text: bytes) -> None:
        await propose(self.slot, self._inbox, caller, text)
