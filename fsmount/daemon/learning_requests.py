"""What the owner's commands may ask about proposals."""

import os

from fsmount.daemon.service import Service
from fsmount.daemon.status import Json
from policy.callers import Author
from policy.errors import SlotfsError, UsageError
from policy.names import SCRATCH_SLOT
from policy.proposals import Submission, Verdict
from policy.retro import read_answer
from policy.slots import GitSource


class LearningRequests:
    """Each public method is a request. `pid` is the process that sent it."""

    def __init__(self, service: Service, pid: int) -> None:
        self._service = service
        self._pid = pid

    async def proposals(self) -> list[Submission]:
        """Oldest first, decided ones too."""
        return await self._service.inbox.all()

    async def decide(self, submission_id: str, verdict: str) -> None:
        if verdict not in list(Verdict):
            raise UsageError(f"There is no verdict `{verdict}`. There are: {', '.join(Verdict)}.")
        await self._service.inbox.decide(submission_id, Verdict(verdict))

    async def git_sources(self) -> dict[str, Json]:
        await self._service.refresh_config()
        memories = self._service.tree.config.memories
        return {address: vars(s.source) for address, s in memories.items() if isinstance(s.source, GitSource)}

    async def start_retro(self, name: str) -> Json:
        """From now on the sender and its descendants may read the run's slots, and change nothing."""
        service = self._service
        await service.refresh_config()
        run, config = (await service.author_of_run(name)).as_run, service.tree.config
        if run is None:
            raise SlotfsError(f"`{name}` is an undo or a restore. Name an agent's run.")
        if service.runs.is_live(run):
            raise SlotfsError(f"Run {run.id} is still going, or is in another retro. Let that end first.")
        slots = {config.memories[address].name: address for address in config.mission(run.mission).memories}
        if config.has_scratchpads(run.mission) and service.scratchpads.exists(run):
            slots[SCRATCH_SLOT] = run.scratch_address
        service.runs.hold(self._pid, Author("retro", *run))
        return {"mission": run.mission, "id": run.id, "slots": slots}

    async def propose(self, run: str, slot: str, output: str) -> Submission | None:
        """`output` is what a retro's command printed."""
        author, proposal = await self._service.author_of_run(run), read_answer(os.fsencode(output))
        return proposal and await self._service.inbox.add(slot, author, proposal)
