"""Requests that start and end runs."""

import functools
import os

from backends.invocations import Invocation
from backends.scratchpads import Scratchpads
from backends.store import Store
from fsmount import protocol
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.daemon.runs import Runs, links_folder
from fsmount.routing import Router
from fsmount.vfs.registry import SlotRegistry
from policy.addresses import Address
from policy.callers import Author
from policy.errors import SlotfsError
from policy.names import is_within
from policy.notes.warnings import NoteWarning
from policy.runs.expiry import shown_expiry
from policy.runs.sandbox import Secrets


class RunRequests:
    def __init__(
        self,
        router: Router[int],
        store: Store,
        config: ConfigWatch,
        slots: SlotRegistry,
        runs: Runs,
        scratchpads: Scratchpads,
    ) -> None:
        self._store, self._config, self._slots = store, config, slots
        self._runs, self._scratchpads = runs, scratchpads
        router.add(protocol.ListSlots, self._list_slots)
        router.add(protocol.ListPackets, self._list_packets)
        router.add(protocol.DescribeSandbox, self._describe_sandbox)
        router.add(protocol.StartRun, self._start_run)
        router.add(protocol.StartRetro, self._start_retro)
        router.add(protocol.EndRun, self._end_run)

    async def _list_slots(self, pid: int, request: protocol.ListSlots) -> protocol.MissionSlots:
        plan = (await self._config.refresh()).mission(request.mission)
        return protocol.MissionSlots(list(plan.memories), plan.has_scratchpad, list(plan.packets))

    async def _list_packets(self, pid: int, request: protocol.ListPackets) -> list[Address]:
        return list((await self._config.refresh()).packets)

    async def _describe_sandbox(self, pid: int, request: protocol.DescribeSandbox) -> protocol.SandboxInfo:
        config, files = await self._config.refresh(), self._config.files
        each = (spec.source.secrets() for spec in config.memories.values())
        secrets = functools.reduce(Secrets.joined, each, Secrets())
        packets = [folder for spec in config.packets.values() for folder in spec.source.folders]
        hidden = protocol.HiddenPaths(
            self._store.home, files.root, self._config.present, files.texts, secrets, packets
        )
        return protocol.SandboxInfo(config.mission(request.mission).sandbox, hidden, self._config.error)

    async def _start_run(self, pid: int, request: protocol.StartRun) -> protocol.RunInfo:
        config, files = await self._config.refresh(), self._config.files
        run, record = self._runs.start(request.mission, request.name)
        plan = config.mission(run.mission)
        for address in plan.readable:
            if missing := await self._slots.root_of(address).slot.missing():
                raise SlotfsError(missing)
        self._scratchpads.invocations.save(run, Invocation(request.program, request.folder))
        if request.program is not None:
            root = os.path.realpath(files.root)
            exposed = files.is_folder and any(is_within(path, root) for path in request.writable)
            self._runs.hold(pid, Author("agent", *run), reaches_config=exposed)
        slots = [*plan.readable, *([run.scratch_address] if plan.has_scratchpad else [])]
        return protocol.RunInfo(
            run.mission, run.id, slots, shown_expiry(record), links_folder(self._store, str(run))
        )

    async def _start_retro(self, pid: int, request: protocol.StartRetro) -> protocol.RunInfo:
        config, run = await self._config.refresh(), (await self._runs.author_of(request.run)).as_run
        if run is None:
            raise SlotfsError(f"`{request.run}` is an undo or a restore. Name an agent's run.")
        if self._runs.is_live(run):
            raise SlotfsError(f"Run {run.id} is still going, or is in another retro. Let that end first.")
        slots = list(config.mission(run.mission).readable)
        if config.has_scratchpads(run.mission) and self._scratchpads.exists(run):
            slots.append(run.scratch_address)
        self._runs.hold(pid, Author("retro", *run))
        return protocol.RunInfo(run.mission, run.id, slots)

    async def _end_run(self, pid: int, request: protocol.EndRun) -> list[NoteWarning]:
        self._runs.release(pid, request.exit_status)
        return await self._slots.warnings(request.slots)
