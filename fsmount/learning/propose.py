"""`propose`: the one implementation behind the file, the command and the tool."""

import errno
import json
import secrets
from collections.abc import Mapping

from msgspec import Struct

from fsmount.daemon.call import Call
from fsmount.learning import proposals
from fsmount.learning.inbox import Inbox
from fsmount.learning.proposals import Submission, Verdict
from fsmount.notes.facts import LARGEST_TEXT
from fsmount.notes.remember import refuse_if_never_sent
from fsmount.vfs.idempotency import Receipt
from fsmount.vfs.slots.slot import Slot
from fsmount.vfs.synthetic.intake import Intake
from policy.access.decision import Act
from policy.callers import Caller
from policy.errors import Refusal
from policy.names import PROPOSE_PATH
from policy.remote import WAITING


class Proposed(Struct):
    submission: Submission
    replaced: list[Submission]
    is_waiting: bool = False
    """Whether it is on this machine alone, for lack of a connection."""

    def __str__(self) -> str:
        rule = "A run has one proposal for each memory, so that one is kept as rejected"
        replaced = "".join(f"It replaces {earlier}. {rule}.\n" for earlier in self.replaced)
        return f"Waiting for review: {self.submission}\n{replaced}" + f"{WAITING}\n" * self.is_waiting


async def propose_for(
    call: Call, slot: str | None, mission: str | None, fields: Mapping[str, str | None]
) -> Proposed:
    """For the command and the tool."""
    text = json.dumps({name: value for name, value in fields.items() if value}, ensure_ascii=False)
    root, data = await call.slot(slot, mission), text.encode(errors="replace")[: LARGEST_TEXT + 1]
    with call.changing(root, "propose"):
        return await _propose(root.slot, call.core[Inbox], call.caller, data, call.receipt)


async def _propose(slot: Slot, inbox: Inbox, caller: Caller, text: bytes, receipt: Receipt) -> Proposed:
    _check(slot, caller)
    proposal = proposals.parse_proposal(text)
    try:
        if not isinstance(receipt.note, str):
            receipt.begin(secrets.token_hex(6))
        elif earlier := [one for one in await inbox.all() if one.id == receipt.note]:
            return Proposed(earlier[0], [])
        return Proposed(
            *await inbox.add(slot.spec.address, caller.author, proposal, name=receipt.note, by_run=True)
        )
    except Refusal:
        raise
    except OSError as error:
        reason = f"The proposal was not saved: {error.strerror}"
        raise Refusal(
            error.errno or errno.EIO, PROPOSE_PATH, reason, "Mend that and write it again"
        ) from None


def _check(slot: Slot, caller: Caller) -> None:
    if not slot.spec.is_memory:
        raise Refusal(errno.EPERM, PROPOSE_PATH, "A scratchpad has no lessons", "Propose to a memory slot")
    slot.check(caller, Act.PROPOSE, PROPOSE_PATH)


class ProposeFile(Intake):
    def __init__(self, slot: Slot, inbox: Inbox) -> None:
        super().__init__(slot)
        self._inbox = inbox

    async def report(self, caller: Caller | None) -> bytes:
        everyones = (one for one in await self._inbox.all() if one.slot == self.slot.spec.address)
        own = [one for one in everyones if caller and one.author == caller.author]
        if not own or own[-1].verdict is not Verdict.PENDING:
            return b"No proposal of yours is waiting.\n"
        replaced = [one for one in own[-2:-1] if one.verdict is Verdict.REJECTED and one.author.as_run]
        return str(Proposed(own[-1], replaced)).encode()

    async def check_open(self, caller: Caller) -> None:
        _check(self.slot, caller)
        await refuse_if_never_sent(self.slot)

    def check_start(self, text: bytes) -> None:
        proposals.refuse_too_long(len(text))
        proposals.refuse_early(text)

    async def deliver(self, caller: Caller, text: bytes, receipt: Receipt) -> None:
        await _propose(self.slot, self._inbox, caller, text, receipt)
