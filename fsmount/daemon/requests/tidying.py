"""Requests for a clean-up of a memory."""

import stat

from backends.inbox import Inbox
from backends.usage import UsageLog
from fsmount import protocol
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.daemon.runs import Runs, new_id
from fsmount.routing import Router
from fsmount.vfs.observers.contents import is_searched
from fsmount.vfs.observers.usage import UseRecorder
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots.editing import apply_edits
from fsmount.vfs.slots.file_nodes import SlotRoot
from policy.addresses import Address, SlotPath, resolve_slot
from policy.callers import Author, Caller
from policy.errors import Refusal, SlotfsError
from policy.learning.proposals import Proposal, Submission
from policy.learning.tidying import refuse_unfit


class TidyRequests:
    def __init__(
        self,
        router: Router[int],
        config: ConfigWatch,
        slots: SlotRegistry,
        runs: Runs,
        inbox: Inbox,
        usage: UsageLog,
    ) -> None:
        self._config, self._slots, self._runs, self._inbox, self._usage = config, slots, runs, inbox, usage
        router.add(protocol.GetUsage, self._get_usage)
        router.add(protocol.StartTidy, self._start)
        router.add(protocol.ProposeEdits, self._propose)
        router.add(protocol.ApplyEdits, self._apply)

    def _root(self, address: Address) -> SlotRoot:
        return self._slots.root_of(resolve_slot(address, self._slots.config.memories, None, "memory"))

    async def _get_usage(self, pid: int, request: protocol.GetUsage) -> protocol.Usage:
        slot = self._root(request.slot).slot
        slot.observer(UseRecorder).tick()
        paths = [path async for path, st in slot.backend.scan("", is_searched) if stat.S_ISREG(st.st_mode)]
        uses = {path: self._usage.last_use(SlotPath(request.slot, path)) for path in paths}
        return protocol.Usage(self._usage.since, {path: time for path, time in uses.items() if time})

    async def _start(self, pid: int, request: protocol.StartTidy) -> protocol.RunInfo:
        plan, name = (await self._config.refresh()).mission(request.mission), f"tidy-{new_id()[:8]}"
        self._runs.hold(pid, Author("retro", plan.name, name))
        return protocol.RunInfo(plan.name, name, list(plan.readable))

    async def _propose(self, pid: int, request: protocol.ProposeEdits) -> Submission:
        author = self._runs.acting_as(pid)
        if author is None or not request.edits:
            raise SlotfsError("There is no clean-up to propose. Run `slotfs tidy` again.")
        refuse_unfit(self._root(request.slot).slot.spec, request.edits)
        return (
            await self._inbox.add(request.slot, author._replace(role="agent"), Proposal(), request.edits)
        )[0]

    async def _apply(self, pid: int, request: protocol.ApplyEdits) -> bool:
        root = self._root(request.slot)
        refuse_unfit(root.slot.spec, request.edits)
        try:
            return await apply_edits(Caller(pid, Author("owner", None, request.run)), root, request.edits)
        except OSError as error:
            where = f"{error.path}: " if isinstance(error, Refusal) else ""
            raise SlotfsError(f"{where}{str(error.strerror).rstrip('.')}.") from None
