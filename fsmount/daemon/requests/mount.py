"""Requests about the mount and its memories."""

import dataclasses

import msgspec
import trio

from backends.git.source import GitSource
from fsmount import protocol
from fsmount.daemon.services import ROUTER, Services
from fsmount.host.processes import bound_folders
from fsmount.vfs.slots import outside
from fsmount.vfs.slots.file_nodes import SlotRoot
from policy.addresses import Address, resolve_slot
from policy.errors import SlotfsError
from policy.text import count


@ROUTER.handles
async def hello(daemon: Services, request: protocol.Hello) -> protocol.Greeting:
    return daemon.about if daemon.sender else msgspec.structs.replace(daemon.about, is_owner=False)


@ROUTER.handles
async def unmount(daemon: Services, request: protocol.Unmount) -> None:
    if not request.force:
        binds = await trio.to_thread.run_sync(bound_folders, daemon.about.home)
        writing = {handle.node for handle in daemon.session.handles if handle.writable}
        uses = [f"run {run.id} is live" for run in sorted(daemon.runs.live)]
        uses = uses or [f"{root[1:]} is bind-mounted" for root in sorted(binds)]
        uses += [f"{count(len(writing), 'file')} open for writing"] if writing else []
        if uses:
            raise SlotfsError(f"The mount is in use: {', '.join(uses[:10])}. Wait, or unmount with --yes.")
    daemon.stopping.set()


@ROUTER.handles
async def restart(daemon: Services, request: protocol.Restart) -> None:
    await daemon.link.line_up_successor(request.python)
    daemon.stopping.set()


@ROUTER.handles
async def sweep(daemon: Services, request: protocol.Sweep) -> protocol.SweepReport:
    return await daemon.retention.sweep(request.dry_run)


@ROUTER.handles
async def count_swept(daemon: Services, request: protocol.CountSwept) -> int:
    return daemon.scratchpads.deleted


@ROUTER.handles
async def admit_config(daemon: Services, request: protocol.AdmitConfig) -> str | None:
    daemon.config.admission.admit_all(await daemon.config.find())
    await daemon.config.refresh()
    await daemon.slots.prepare()
    return daemon.config.error


@ROUTER.handles
async def list_memories(
    daemon: Services, request: protocol.ListMemories
) -> dict[Address, protocol.MemoryInfo]:
    await daemon.config.refresh()
    return {
        slot.spec.address: protocol.MemoryInfo(
            slot.spec.rules.history_max_file,
            slot.traits.remote,
            slot.spec.rules.scan_secrets,
            dataclasses.asdict(slot.spec.source) if isinstance(slot.spec.source, GitSource) else None,
        )
        for slot in daemon.slots.memories
    }


async def remote_memory(daemon: Services, given: str) -> SlotRoot:
    await daemon.config.refresh()
    remote = [slot.spec.address for slot in daemon.slots.memories if slot.traits.remote]
    return daemon.slots.root_of(resolve_slot(given, remote, None, "remote memory"))


@ROUTER.handles
async def leave(daemon: Services, request: protocol.Leave) -> Address:
    root = await remote_memory(daemon, request.slot)
    await outside.leave(root)
    return root.slot.spec.address


@ROUTER.handles
async def salvage(daemon: Services, request: protocol.Salvage) -> protocol.Salvaged:
    slot = (await remote_memory(daemon, request.slot)).slot
    return protocol.Salvaged(slot.spec.address, *await slot.backend.salvage(dry_run=request.dry_run))
