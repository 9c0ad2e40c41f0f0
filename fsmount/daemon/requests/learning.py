"""Requests about proposals."""

from backends.inbox import Inbox
from fsmount import protocol
from fsmount.daemon.runs import Runs
from fsmount.routing import Router
from policy.learning.proposals import Submission
from policy.learning.retro import read_answer


class LearningRequests:
    def __init__(self, router: Router[int], inbox: Inbox, runs: Runs) -> None:
        self._inbox, self._runs = inbox, runs
        router.add(protocol.ListProposals, self._list)
        router.add(protocol.Decide, self._decide)
        router.add(protocol.ProposeForRun, self._propose)

    async def _list(self, pid: int, request: protocol.ListProposals) -> list[Submission]:
        return await self._inbox.all()

    async def _decide(self, pid: int, request: protocol.Decide) -> None:
        await self._inbox.decide(request.submission, request.verdict)

    async def _propose(self, pid: int, request: protocol.ProposeForRun) -> protocol.Proposed | None:
        author, proposal = await self._runs.author_of(request.run), read_answer(request.output)
        return protocol.Proposed(*await self._inbox.add(request.slot, author, proposal)) if proposal else None
