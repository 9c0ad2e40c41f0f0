"""Bringing a program's own notes up to date at its hooks, and learning what it has loaded of them."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import psutil
import trio

from fsmount.automemory.folder import read_note
from fsmount.automemory.link import Link
from fsmount.automemory.links import Links
from fsmount.automemory.writers import Conversation, Writers
from fsmount.daemon.core import Core
from fsmount.history.reader_recorder import Delivered
from fsmount.notes.already_injected import note_injected
from fsmount.programs.hooks import host_in
from fsmount.programs.known import PROGRAMS
from fsmount.runs.live import Runs
from policy.callers import Caller, Run
from policy.notes.auto_memory import INDEX, folder_for
from policy.text import decode

_SECONDS = 0.5


async def sync_at_hook(
    core: Core, caller: Caller, program: str, moment: str, given: Mapping[str, Any], parent: int
) -> list[str]:
    """Before a hook of the process `parent` is answered. Returns notices."""
    if (run := caller.reads_for) is None:
        return []
    links, conversations = core[Links], core[Writers].conversations
    known = conversations.get(run)
    is_new = moment in ("start", "prompt") and not known and not caller.sandboxed
    if is_new or (moment == "start" and known and known.link):
        await _begin(core, caller, program, given, parent)
    else:
        with trio.move_on_after(_SECONDS):
            await links.settle(run.mission)
    if not (conversation := conversations.get(run)) or moment not in ("start", "prompt", "turn"):
        return []
    if moment != "start":
        conversation.is_at_work = moment == "prompt"
    if moment == "prompt" and conversation.loaded:
        note_injected(core[Runs].records, run, [decode(conversation.loaded)])
    return [] if moment == "turn" else links.take_notices(run.mission)


async def sync_after_call(core: Core, run: Run, given: Mapping[str, Any]) -> None:
    """A call that has edited a note says whose change that is."""
    conversation, call = core[Writers].conversations.get(run), given.get("tool_input")
    if conversation and (link := conversation.link) and isinstance(call, dict):
        path = str(call.get("file_path"))
        if path.startswith(f"{link.path}/") and "read" not in str(given.get("tool_name")).lower():
            conversation.has_edited = path.removeprefix(f"{link.path}/")
            with trio.move_on_after(_SECONDS):
                await link.synced()
            conversation.has_edited = None


async def _begin(core: Core, caller: Caller, program: str, given: Mapping[str, Any], parent: int) -> None:
    """Or begin again, after a compaction. By then the program may have changed its working folder."""
    assert caller.run
    links, conversations, own = core[Links], core[Writers].conversations, PROGRAMS[program].auto_memory
    if not (conversation := conversations.get(caller.run)):
        environment, host = environment_of(caller.thread), host_in(given)[0]
        folder = core[Runs].records.get(caller.run).folder or host_in(given)[1] or "/"
        start = folder, environment, _arguments_of(parent)
        is_loaded = (
            own
            and not (host or core.is_in_mount(folder))
            and await trio.to_thread.run_sync(lambda: own.is_on(*start) and not own.is_elsewhere(*start))
        )
        user = program if is_loaded else None
        found = await links.find(caller.run.mission, folder, environment, starting=user, using=user)
        conversation = conversations[caller.run] = Conversation(found.get(user or ""), folder_for(program))
    if own and conversation.link and own.loads_before_hooks:
        conversation.load(own, await _index_of(conversation.link))
    with trio.move_on_after(_SECONDS):
        await links.sync_all(caller.run.mission)
    if own and conversation.link and not own.loads_before_hooks:
        conversation.load(own, await _index_of(conversation.link))
    await note_loaded(core, caller, conversation)


async def _index_of(link: Link) -> bytes | None:
    with contextlib.suppress(OSError):
        return await trio.to_thread.run_sync(read_note, link.path, INDEX)
    return None


async def note_loaded(core: Core, caller: Caller, conversation: Conversation) -> None:
    """For `why`, which names the runs that were given a line."""
    if caller.run and conversation.loaded and (root := core[Links].memory_of(caller.run.mission)):
        await root.slot.emit(Delivered(caller, "given", conversation.index, conversation.loaded))


def environment_of(pid: int) -> Mapping[str, str]:
    """With the daemon's home folder, which is that of the store's owner."""
    with contextlib.suppress(psutil.Error):
        return {name: value for name, value in psutil.Process(pid).environ().items() if name != "HOME"}
    return {}


def _arguments_of(pid: int) -> Sequence[str]:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).cmdline()
    return ()
