"""Requests about the mount and its memories."""

import dataclasses

import trio

from backends.git.source import GitSource
from backends.scratchpads import Scratchpads
from fsmount import protocol
from fsmount.daemon.config_watch import ConfigWatch
from fsmount.daemon.handover import KeeperLink
from fsmount.daemon.retention import Retention
from fsmount.daemon.runs import Runs
from fsmount.host.processes import bound_folders
from fsmount.routing import Router
from fsmount.vfs.fuse.session import FuseSession
from fsmount.vfs.registry import SlotRegistry
from fsmount.vfs.slots import outside
from fsmount.vfs.slots.file_nodes import SlotRoot
from policy.addresses import Address, resolve_slot
from policy.errors import SlotfsError
from policy.text import count


class MountRequests:
    def __init__(
        self,
        router: Router[int],
        about: protocol.Greeting,
        config: ConfigWatch,
        slots: SlotRegistry,
        runs: Runs,
        session: FuseSession,
        retention: Retention,
        scratchpads: Scratchpads,
        stopping: trio.Event,
        link: KeeperLink,
    ) -> None:
        self._link = link
        self._about, self._config, self._slots, self._runs = about, config, slots, runs
        self._session, self._retention, self._scratchpads, self._stopping = (
            session,
            retention,
            scratchpads,
            stopping,
        )
        router.add(protocol.Hello, self._hello)
        router.add(protocol.Unmount, self._unmount)
        router.add(protocol.Restart, self._restart)
        router.add(protocol.Sweep, self._sweep)
        router.add(protocol.CountSwept, self._count_swept)
        router.add(protocol.AdmitConfig, self._admit_config)
        router.add(protocol.ListMemories, self._list_memories)
        router.add(protocol.Leave, self._leave)
        router.add(protocol.Salvage, self._salvage)

    async def _hello(self, pid: int, request: protocol.Hello) -> protocol.Greeting:
        return self._about

    async def _unmount(self, pid: int, request: protocol.Unmount) -> None:
        if not request.force:
            binds = await trio.to_thread.run_sync(bound_folders, self._about.home)
            writing = {handle.node for handle in self._session.handles if handle.writable}
            uses = [f"run {run.id} is live" for run in sorted(self._runs.live)]
            uses = uses or [f"{root[1:]} is bind-mounted" for root in sorted(binds)]
            uses += [f"{count(len(writing), 'file')} open for writing"] if writing else []
            if uses:
                raise SlotfsError(
                    f"The mount is in use: {', '.join(uses[:10])}. Wait, or unmount with --yes."
                )
        self._stopping.set()

    async def _restart(self, pid: int, request: protocol.Restart) -> None:
        await self._link.line_up_successor(request.python)
        self._stopping.set()

    async def _sweep(self, pid: int, request: protocol.Sweep) -> protocol.SweepReport:
        return await self._retention.sweep(request.dry_run)

    async def _count_swept(self, pid: int, request: protocol.CountSwept) -> int:
        return self._scratchpads.deleted

    async def _admit_config(self, pid: int, request: protocol.AdmitConfig) -> str | None:
        self._config.admission.admit_all(await self._config.find())
        await self._config.refresh()
        await self._slots.prepare()
        return self._config.error

    async def _list_memories(
        self, pid: int, request: protocol.ListMemories
    ) -> dict[Address, protocol.MemoryInfo]:
        await self._config.refresh()
        return {
            slot.spec.address: protocol.MemoryInfo(
                slot.spec.rules.history_max_file,
                slot.is_remote,
                slot.spec.rules.scan_secrets,
                dataclasses.asdict(slot.spec.source) if isinstance(slot.spec.source, GitSource) else None,
            )
            for slot in self._slots.memories
        }

    async def _remote(self, given: str) -> SlotRoot:
        await self._config.refresh()
        remote = [slot.spec.address for slot in self._slots.memories if slot.is_remote]
        return self._slots.root_of(resolve_slot(given, remote, None, "remote memory"))

    async def _leave(self, pid: int, request: protocol.Leave) -> Address:
        root = await self._remote(request.slot)
        await outside.leave(root)
        return root.slot.spec.address

    async def _salvage(self, pid: int, request: protocol.Salvage) -> protocol.Salvaged:
        slot = (await self._remote(request.slot)).slot
        return protocol.Salvaged(slot.spec.address, *await slot.backend.salvage(dry_run=request.dry_run))
