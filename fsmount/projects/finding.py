"""Whose memory is this? The one answer, for every command, tool and hook."""

import os
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.host.worktrees import Place, project_place
from fsmount.projects import declaring
from fsmount.projects.occupants import Occupants
from fsmount.projects.requests import InitReport
from policy.addresses import CONVERSATIONS, MISSIONS, SCRATCHPADS
from policy.config.projects import mission_name, refuse_unfit_project
from policy.errors import SlotfsError, UsageError
from policy.names import DEFAULT_MISSION, NO_MISSION
from policy.project_identity import Occupant, recognise

_in_thread = partial(trio.to_thread.run_sync, abandon_on_cancel=True)


class Projects:
    def __init__(self, core: Core) -> None:
        self._core, self.occupants = core, Occupants(core.store)
        self._lock = trio.Lock()
        """Held while a project is being made, so that whoever asks meanwhile gets all of it."""
        self.in_use: set[str] = set()
        """The projects' folders that have been asked about."""
        self.when_started: list[Callable[[str], None]] = []
        """They are given the mission of each new conversation."""
        self.when_renamed: list[Callable[[str, str], Awaitable[None]]] = []
        """They are given a mission's old and new name, once its memory has moved."""
        self.furnish: Callable[[Call, InitReport], Awaitable[InitReport]]
        """Gives a new project its first notes. The feature `automemory` provides it."""

    async def mission_at(self, call: Call, folder: str, keeps: bool) -> str:
        """`folder` is a real path. Only if the caller `keeps` something there is a mission made for it."""
        if self._core.is_in_mount(folder):
            return self._shown_at(folder, keeps)
        place, declared = await self._look_up(folder)
        if (declared is None or self._lock.locked()) and (call.is_owner or call.may_declare):
            async with self._lock:
                place, declared = await self._look_up(folder)
                if declared is None and (report := await self._settle(call, place, keeps=keeps)):
                    call.tell(report.report())
                    _, declared = await self._look_up(folder)
        if declared and declared != folder and (call.is_owner or call.may_declare):
            declared = await self._follow_inner_move(call, place, declared) or declared
        if declared is None and keeps:
            raise SlotfsError(f"{folder} is in no project. Its owner can make it one with `slotfs init`.")
        mission = self._core.config.current.projects[declared].mission if declared else NO_MISSION
        for listener in self.when_started if call.may_declare else ():
            listener(mission)
        return mission

    async def _follow_inner_move(self, call: Call, place: Place, outer: str) -> str | None:
        """A project that has moved to a folder inside the `outer` one is not taken for a part of that."""
        for step in place.candidates[: place.candidates.index(outer)]:
            known = await _in_thread(self.occupants.moved_to, step)
            if known and known.mission in self._core.config.current.missions and not self._is_unlinked(known):
                async with self._lock:
                    if not await self.holds_its_project(step):
                        call.tell((await self._link(step, known, False)).report())
                return step
        return None

    def _shown_at(self, folder: str, keeps: bool) -> str:
        _, area, name, *_ = *folder.removeprefix(str(self._core.mountpoint)).split("/"), "", ""
        if area in (MISSIONS, SCRATCHPADS, CONVERSATIONS) and name in self._core.config.current.missions:
            return name
        if keeps:
            raise UsageError(
                "This folder of the mount is no project's. Go to the project, or give --mission."
            )
        return NO_MISSION

    async def known_mission_at(self, folder: str) -> str | None:
        """For the daemon's own work: it declares nothing, and the project does not count as in use."""
        declared = None if self._core.is_in_mount(folder) else (await self._find(folder))[1]
        project = self._core.config.current.projects.get(declared or "")
        return project.mission if project else None

    async def _look_up(self, folder: str) -> tuple[Place, str | None]:
        await self._core.config.refresh()
        place, declared = await self._find(folder)
        self.in_use.update([declared] if declared else ())
        return place, declared

    async def _find(self, folder: str) -> tuple[Place, str | None]:
        """With the nearest folder that the config declares for it, and that still holds its project."""
        place = await _in_thread(project_place, folder)
        for step in place.candidates:
            project = self._core.config.current.projects.get(step)
            is_covered = project and (project.has_subfolders or step in (folder, place.top))
            if is_covered and await self.holds_its_project(step):
                return place, step
        return place, None

    async def holds_its_project(self, folder: str) -> bool:
        if (project := self._core.config.current.projects.get(folder)) is None:
            return False
        is_pinned = declaring.written_block_of(self._core, folder) is None
        return await _in_thread(
            partial(self.occupants.is_still_there, folder, project.mission, is_pinned=is_pinned)
        )

    async def init(self, call: Call, name: str | None) -> InitReport:
        """With a `name`, the working folder itself becomes a project, also inside another."""
        if self._core.is_in_mount(call.folder):
            raise UsageError("A folder in the mount cannot be a project. Go to the project's own folder.")
        async with self._lock:
            place, declared = await self._look_up(call.folder)
            projects = self._core.config.current.projects
            is_named = declared and name == projects[declared].mission
            folder = declared if is_named else place.in_main_tree if name else place.top
            if declared and (declared == folder or (place.is_repository and not name)):
                return await self._init_again(declared, name)
            report = await self._settle(
                call, place._replace(top=str(folder)), name, keeps=True, is_asked=True
            )
            assert report
            return report

    async def _init_again(self, folder: str, name: str | None) -> InitReport:
        core, project = self._core, self._core.config.current.projects[folder]
        mission, block = name or project.mission, declaring.written_block_of(core, folder)
        refuse_unfit_project(folder, name)
        if mission == project.mission and (project.has_subfolders or not block):
            return InitReport(mission, folder, project.file, created=False)
        if mission != project.mission:
            self._refuse_another_projects(mission)
            is_link = core.config.loaded.texts[1][project.file] == block
            if not block or not (is_link or declaring.is_taken(core, mission)):
                raise SlotfsError(
                    f"{folder} has the mission `{project.mission}` already. To change its name, run"
                    f" `slotfs project --rename {mission}`; for anything else, edit {project.declared_at}."
                )
        return InitReport(mission, folder, await self.give(folder, mission, subfolders=True), created=True)

    def _refuse_another_projects(self, mission: str) -> None:
        for folder, project in self._core.config.current.projects.items():
            if project.mission == mission != DEFAULT_MISSION and os.path.lexists(folder):
                raise SlotfsError(
                    f"`{mission}` is the mission of the project in {folder}. Choose another name. If this"
                    f" folder is to share its memory, add it to `folders` at {project.declared_at}."
                )

    async def _settle(
        self, call: Call, place: Place, name: str | None = None, *, keeps: bool, is_asked: bool = False
    ) -> InitReport | None:
        """Give a folder the project that it turns out to be, or else, if it `keeps` something, a new one."""
        core, top = self._core, place.top
        if not keeps and (core.config.error or not core.config.files.is_folder or not os.path.isdir(top)):
            return None
        if not os.path.isdir(top):
            raise SlotfsError(f"The folder {top} is not there. Go to one that is.")
        if keeps:
            refuse_unfit_project(top, name)
            declaring.refuse_fixed_config(core, "`project` block", " or give --mission,")
        known = [one for one in await self._recognise(top) if name in (None, one.mission)]
        reports = {
            one.identity.prefix: await self._link(top + one.identity.prefix, one, is_asked)
            for one in known
            if (keeps or one.mission in core.config.current.missions)
            and os.path.isdir(top + one.identity.prefix)
        }
        if not keeps or "" in reports or (not is_asked and (await self._look_up(place.in_main_tree))[1]):
            return reports.get("") or next(iter(reports.values()), None)
        if name:
            self._refuse_another_projects(name)
        mission, former = (
            name or mission_name(top, partial(declaring.is_taken, core)),
            core.config.current.projects.get(top),
        )
        is_new = not declaring.is_taken(core, mission)
        file = await self.give(top, mission, subfolders=is_asked or place.is_repository)
        report = InitReport(mission, top, file, created=True, displaced=former.mission if former else None)
        return await self.furnish(call, report) if is_new else report

    async def _recognise(self, top: str) -> list[Occupant]:
        own = await _in_thread(self.occupants.identity_at, top)
        if own.prefix:
            return []
        recorded = {(one.folder, one.mission): one.identity for one in self.occupants.all() if not one.until}
        for folder, project in self._core.config.current.projects.items():
            # One may have got its first commit or its remote since we last looked.
            if (own.first_commit or own.remote) and (
                (theirs := recorded.get((folder, project.mission))) is None
                or theirs.first_commit in (None, own.first_commit)
            ):
                await self.holds_its_project(folder)
        known = [one for one in self.occupants.all() if not self._is_unlinked(one)]
        return await _in_thread(recognise, top, own, known, self._is_gone)

    def _is_unlinked(self, one: Occupant) -> bool:
        """Whether the user has taken the folder from the mission, in the config."""
        config = self._core.config.current
        declared = config.projects.get(one.folder)
        return (
            not one.until
            and one.mission in config.missions
            and (not declared or declared.mission != one.mission)
        )

    def _is_gone(self, one: Occupant) -> bool:
        return bool(one.until) or not (
            os.path.isdir(one.folder)
            and one.identity.may_be_at_its_place(self.occupants.identity_at(one.folder))
        )

    async def _link(self, folder: str, known: Occupant, is_asked: bool) -> InitReport:
        old = self._core.config.current.projects.get(known.folder)
        has_moved = await _in_thread(self._is_gone, known)
        is_wide = is_asked or not known.identity.is_plain_folder or bool(old and old.has_subfolders)
        if has_moved and not known.until:
            # Or the next project at the old path would get this one's memory.
            if old and old.mission == known.mission and declaring.written_block_of(self._core, known.folder):
                await declaring.unbind(self._core, known.folder)
            await _in_thread(self.occupants.record_leaving, known)
        file = await self.give(folder, known.mission, subfolders=is_wide)
        return InitReport(known.mission, folder, file, False, known_from=known.folder, moved=has_moved)

    async def give(self, folder: str, mission: str, *, subfolders: bool) -> str:
        """Returns the file."""
        core, identity = self._core, await _in_thread(self.occupants.identity_at, folder)
        if former := core.config.current.projects.get(folder):
            await declaring.unbind(core, folder)
        for known in self.occupants.recorded_at(folder):  # Also a retired one, which the config lacks.
            is_displaced = former or not known.identity.may_be_at_its_place(identity)
            if is_displaced and known.mission != mission:
                await _in_thread(self.occupants.record_leaving, known)
        file = await declaring.bind(core, folder, mission, subfolders=subfolders)
        self.occupants.record(Occupant(folder, mission, identity))
        return file
