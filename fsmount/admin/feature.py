"""The requests about the mount itself."""

import trio

from fsmount.admin.status import waiting
from fsmount.cli.requests import Daemon, Hello, IsInRun, Remount, Restart, Unmount
from fsmount.daemon.call import Call
from fsmount.daemon.router import handles
from fsmount.host.processes import bound_folders
from fsmount.runs.live import Runs
from fsmount.sharing.git.syncing import GitLinks
from policy.errors import SlotfsError
from policy.text import count

_LAST_SYNC_SECONDS, _FORCED_LAST_SYNC_SECONDS = 20, 3


@handles
async def _hello(call: Call, request: Hello) -> Daemon:
    return call.core.about


@handles
async def _is_in_run(call: Call, request: IsInRun) -> bool:
    return call.caller.run is not None


@handles
async def _unmount(call: Call, request: Unmount) -> None:
    core = call.core
    if not request.force:
        binds = await trio.to_thread.run_sync(bound_folders, core.about.home)
        writing = {handle.node for handle in core.session.handles if handle.writable}
        uses = [f"run {run.id} is live" for run in sorted(core[Runs].live)]
        uses = uses or [f"{root[1:]} is bind-mounted" for root in sorted(binds)]
        uses += [f"{count(len(writing), 'file')} open for writing"] if writing else []
        if uses:
            raise SlotfsError(f"The mount is in use: {', '.join(uses[:10])}. Wait, or unmount with --yes.")
    links = core[GitLinks]
    with trio.move_on_after(_FORCED_LAST_SYNC_SECONDS if request.force else _LAST_SYNC_SECONDS):
        await links.sync([links.all[address] for address in await links.waiting()])
    if not request.force and (unsent := await waiting(core)):
        changes = ", ".join(f"{count(number, 'change')} of {address}" for address, number in unsent.items())
        raise SlotfsError(
            f"Not unmounted, since these wait to be sent: {changes}. `slotfs status` says why."
            " With --yes they stay in the store, and go after the next mount."
        )
    core.stopping.set()


@handles
async def _restart(call: Call, request: Restart) -> None:
    if request.pid == call.core.about.pid:
        await call.core.link.line_up_successor(request.python)
        call.core.stopping.set()


@handles
async def _remount(call: Call, request: Remount) -> str | None:
    (core := call.core).config.admission.admit_all(await core.config.find())
    await core.config.refresh()
    await core.slots.prepare()
    for retry in core.retries:
        retry(request.variables)
    return core.config.error
