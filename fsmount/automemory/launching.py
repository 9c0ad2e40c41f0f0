"""Under `agent`, a program writes its own notes straight into the memory."""

import contextlib
import os

import trio

from fsmount.automemory import old_notes
from fsmount.automemory.hooks import environment_of, note_loaded
from fsmount.automemory.link import Link, keep_out_of_git
from fsmount.automemory.links import Links
from fsmount.automemory.requests import OpenAutoMemory
from fsmount.automemory.writers import Conversation, Writers
from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.daemon.router import handles
from fsmount.programs.auto_memory import AutoMemory, removal_mark
from fsmount.programs.known import program_named
from fsmount.programs.transcripts import Search, real_folder
from fsmount.vfs.slots import service
from fsmount.vfs.slots.file_nodes import SlotRoot
from policy.callers import OWNER, Caller
from policy.edits import Edit, Kind, Outdated, State
from policy.errors import UsageError
from policy.names import MISSION_SLOT, SANDBOX_SLOTS
from policy.notes.auto_memory import LARGEST_NOTE, folder_for


@handles
async def _open(call: Call, request: OpenAutoMemory) -> tuple[bool, list[str]]:
    core, run, name = call.core, call.caller.run, request.program
    if not run or not (own := program_named(name).auto_memory):
        raise UsageError("Only a run of a program that keeps notes of its own can ask this.")
    links, root = core[Links], core[Links].memory_of(run.mission)
    user = None if request.is_sandboxed or (own.in_sandbox == "moved" and root) else name
    removal_mark(core.store.home, name).unlink(missing_ok=True)
    found = await links.find(run.mission, call.folder, environment_of(call.caller.thread), name, user)
    await links.sync_all(run.mission)
    conversation = core[Writers].conversations[run] = Conversation(found.get(user or ""), folder_for(name))
    if request.is_sandboxed and own.in_sandbox == "apart":
        return False, links.take_notices(run.mission)
    try:
        if root:
            await _prepare(core, root, name)
        if request.is_sandboxed and own.in_sandbox == "linked":
            await _link_in_home(core, root, run.mission, name, own, call.folder)
        is_one = bool(root and (conversation.link or not user))
        if root and is_one and request.is_loaded:
            index = await service.read(root.slot, conversation.index, LARGEST_NOTE)
            conversation.load(own, index and index.text)
            await note_loaded(core, call.caller, conversation)
    except OSError as error:
        return False, [f"The program's own notes are not this project's memory now. {error.strerror}."]
    return is_one, links.take_notices(run.mission)


async def _prepare(core: Core, root: SlotRoot, program: str) -> None:
    """The folder is the owner's, so that a run which keeps no note has changed nothing."""
    await keep_out_of_git(root)
    if program == old_notes.PROGRAM and not await service.lstat(root.slot, folder_for(program)):
        await old_notes.move_old_notes(core, root, None, set())
    if not await service.lstat(root.slot, folder_for(program)):
        with contextlib.suppress(Outdated):
            await service.apply(
                root, Caller(0, OWNER), [Edit(folder_for(program), None, State(Kind.FOLDER, 0o755))]
            )


async def _link_in_home(
    core: Core, root: SlotRoot | None, mission: str, program: str, own: AutoMemory, folder: str
) -> None:
    """What earlier runs have kept in the sandbox's own folder moves into the memory first."""
    with Search.of_home(core.store.home, mission) as search:
        notes = await trio.to_thread.run_sync(own.locate, folder, search, True)
    target, (above, name) = f"{SANDBOX_SLOTS}/{MISSION_SLOT}/{folder_for(program)}", os.path.split(notes.path)
    with real_folder(above) as parent:
        if os.path.islink(notes.path):
            if root and os.readlink(name, dir_fd=parent) == target:
                return
            os.unlink(name, dir_fd=parent)
        elif root and os.path.isdir(notes.path):
            old = Link(core, mission, program, notes, folder, lambda link: trio.sleep(0))
            await old.sync(root, await old.files(), may_create=lambda name: False)
            await old.withdraw()
            if os.listdir(notes.path):
                os.rename(name, f"{name}.{os.urandom(4).hex()}", src_dir_fd=parent, dst_dir_fd=parent)
            else:
                os.rmdir(name, dir_fd=parent)
        if root:
            with contextlib.suppress(FileExistsError):
                os.symlink(target, name, dir_fd=parent)
