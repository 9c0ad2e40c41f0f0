"""Which of this machine's projects and folders `join` may give a team's memory."""

import trio

from fsmount.daemon.core import Core
from fsmount.projects.declaring import written_block_of
from fsmount.projects.finding import Projects
from policy.addresses import MISSIONS, Address
from policy.errors import SlotfsError
from policy.project_identity import Identity, Occupant, recognise


async def occupants_of(core: Core, address: Address) -> list[Occupant]:
    """Where the project that has this memory is, or has been."""
    mission = address.names[0] if address.area == MISSIONS else None
    for folder, project in core.config.current.projects.items():
        if project.mission == mission:
            await core[Projects].holds_its_project(folder)
    return [one for one in core[Projects].occupants.all() if one.mission == mission]


async def refuse_another_project(core: Core, address: Address, folder: str | None, teams: Identity) -> None:
    """A project of the team's name becomes the team's only in its own clone, unless git tells them apart."""
    if not (known := await occupants_of(core, address)):
        return
    here = (
        await trio.to_thread.run_sync(core[Projects].occupants.identity_at, folder) if folder else Identity()
    )
    is_here = folder and recognise(folder, here, known, lambda one: True)
    compared = [ours == theirs for ours, theirs in zip(here[:2], teams[:2], strict=True) if ours and theirs]
    if not is_here or (compared and not any(compared)):
        raise SlotfsError(
            f"`{address.names[0]}` is this machine's project in {known[0].folder}, so nothing was joined."
            " If that is the team's project, join in a clone of it. If not, give it another name, and join"
            f" again: slotfs project {address.names[0]} --rename NAME"
        )


def refuse_pinned(core: Core, mission: str, folder: str) -> None:
    other = core.config.current.projects.get(folder)
    if other and other.mission != mission and not written_block_of(core, folder):
        raise SlotfsError(
            f"{folder} has the mission `{other.mission}`, and the team's is `{mission}`."
            f" Take out the `project` block at {other.declared_at}, and join again."
        )


async def give(core: Core, mission: str, folder: str) -> list[str]:
    """Make it the folder's project. Returns what to say of the one that it had."""
    former = core.config.current.projects.get(folder)
    if former and former.mission == mission:
        return []
    await core[Projects].give(folder, mission, subfolders=True)
    if former is None:
        return []
    return [
        f"This folder's earlier notes were not sent, and stay in {Address.of(MISSIONS, former.mission)},"
        f" with its conversations. To read them: slotfs context --mission {former.mission}"
    ]
