"""Which of the programs' folders of notes belongs to which mission, and when each is synced."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from itertools import islice
from pathlib import Path

import trio

from fsmount.automemory import old_notes
from fsmount.automemory.link import SOME_AGENT, Link
from fsmount.automemory.writers import Writers
from fsmount.daemon.core import Core
from fsmount.programs.auto_memory import NotesFolder, removal_mark
from fsmount.programs.known import PROGRAMS
from fsmount.programs.program import AgentProgram
from fsmount.programs.transcripts import Search, home_of
from fsmount.projects.finding import Projects
from fsmount.vfs.slots.file_nodes import SlotRoot
from policy.addresses import MISSIONS, Address
from policy.names import AUTO_MEMORY_FOLDER, is_within
from policy.notes.auto_memory import INDEX, is_auto_note
from policy.redacting import Redaction

_MOST_NOTICES, _FINISHING_SECONDS = 3, 5.0
_in_thread = partial(trio.to_thread.run_sync, abandon_on_cancel=True)


class Links:
    def __init__(self, core: Core, writers: Writers) -> None:
        self._core, self._projects, self._writers = core, core[Projects], writers
        self._links: dict[tuple[str, str], Link] = {}
        """By mission and path."""
        self._locks: dict[str, trio.Lock] = defaultdict(trio.Lock)
        self._notices: dict[str, list[str]] = defaultdict(list)
        """For each mission's next conversation."""
        core.resources.redactors.append(self._redact)

    def of(self, mission: str | None = None) -> list[Link]:
        return [link for link in self._links.values() if mission in (None, link.mission)]

    def memory_of(self, mission: str) -> SlotRoot | None:
        """None if the mission has no memory that may take a program's notes."""
        slots, address = self._core.slots, Address.of(MISSIONS, mission)
        root = slots.root_of(address) if address in slots.config.memories else None
        return root if root and root.slot.source and root.slot.spec.takes_auto_memory else None

    def load(self, mission: str | None = None) -> None:
        """Also after a mission has been renamed, which moves its records."""
        homes = Path(home_of(self._core.store.home, ""))
        known = {link.record for link in self.of(mission)}
        for home in [homes / mission] if mission else homes.glob("*"):
            for record in set(home.glob(f"{AUTO_MEMORY_FOLDER}/*.json")) - known:
                with contextlib.suppress(ValueError, TypeError, KeyError):  # It is then made anew.
                    link = Link.loaded(self._core, record, self._sync)
                    self._links[link.mission, link.path] = link

    async def start(self) -> None:
        """Catch up with what the programs wrote while no daemon ran."""
        for folder, project in self._core.config.current.projects.items():
            await self.find(project.mission, folder, os.environ)
        for link in self.of():  # One at a time, so that a conversation's own need not wait for the rest.
            await link.synced()

    async def find(
        self,
        mission: str,
        folder: str,
        environment: Mapping[str, str],
        starting: str | None = None,
        using: str | None = None,
    ) -> dict[str, Link]:
        """The links for a working folder, by program.

        The one that is `starting` gets a link even if it has no folder yet. The one that is `using` that
        folder may write there.
        """
        self.load(mission)
        found = {}
        for program in PROGRAMS.values():
            if not program.auto_memory or self._is_removed(program):
                continue
            notes = await _in_thread(self._locate, program, folder, environment, program.name == starting)
            if notes and (link := await self._claim(mission, folder, program, notes, program.name == using)):
                found[program.name] = link
        if using in found:
            with contextlib.suppress(OSError):  # Then the program cannot keep a note either.
                os.makedirs(found[using].path, 0o700, exist_ok=True)
        return found

    def _locate(
        self, program: AgentProgram, folder: str, environment: Mapping[str, str], makes: bool
    ) -> NotesFolder | None:
        core = self._core
        if not program.auto_memory or core.is_in_mount(folder):
            return None
        with contextlib.suppress(OSError), Search(environment) as search:
            path = os.path.realpath((notes := program.auto_memory.locate(folder, search, makes)).path)
            if not (core.is_in_mount(path) or is_within(path, core.store.home)):  # Or it is a memory already.
                return notes._replace(path=path) if makes or os.path.isdir(path) else None
        return None

    def _is_removed(self, program: AgentProgram) -> bool:
        return removal_mark(self._core.store.home, program.name).exists()

    async def _claim(
        self, mission: str, folder: str, program: AgentProgram, notes: NotesFolder, is_used: bool
    ) -> Link | None:
        """A project that uses another's folder gets a link too, by which that is known to be mixed."""
        if (mission, notes.path) not in self._links:
            if await self._projects.known_mission_at(notes.top) == mission:
                folder = notes.top
            elif not is_used or await self._projects.known_mission_at(folder) != mission:
                return None
            link = Link(self._core, mission, program.name, notes, folder, self._sync)
            self._links.setdefault((mission, notes.path), link)
        return self._links[mission, notes.path]

    async def _is_current(self, link: Link) -> bool:
        return await self._projects.known_mission_at(link.folder) == link.mission

    def _end(self, link: Link) -> None:
        link.end()
        self._links.pop((link.mission, link.path), None)

    async def _sync(self, link: Link) -> None:
        async with self._locks[link.path]:
            if link.has_lost_record or (link.birth and not os.path.isdir(link.path)):
                self._end(link)
            if link not in self.of(link.mission) or self._is_removed(link.program):
                return
            try:
                if await self._is_current(link):
                    await self._sync_current(link)
                    await link.save()
            except OSError as error:
                link.left = {"": str(error.strerror)}

    async def _sync_current(self, link: Link) -> None:
        root = self.memory_of(link.mission)
        if not os.path.isdir(link.path):
            if not (root and link.folder == link.top and await link.notes_in(root)):
                return
            os.makedirs(link.path, 0o700, exist_ok=True)
        await link.files()
        for rival in [one for one in self.of() if one.path == link.path and one is not link]:
            if not rival.has_lost_record and await self._is_current(rival):
                await self._mix(link, rival)
            elif rival.has_lost_record or await _in_thread(self._is_still_at, link.top, rival.mission):
                link.is_mixed |= rival.is_mixed
                self._end(rival)
            else:
                await self._hand_over(rival, link)
        if link.is_mixed or link.folder != link.top or not root or await root.slot.missing():
            return
        formers = await self._formers(link, await link.files()) if link.is_new else {}
        for mission in set(formers.values()) - {link.mission}:
            old = Link(
                self._core, mission, link.program.name, NotesFolder(link.path, link.top), "", self._sync
            )
            await self._hand_over(old, link)
        files = await link.files()
        formers = await self._formers(link, {name: files[name] for name in files.keys() - link.base.keys()})
        foreign = {name for name, mission in formers.items() if mission != link.mission}
        if link.is_new and link.program.name == old_notes.PROGRAM:
            await old_notes.move_old_notes(self._core, root, link, files.keys() - foreign)

        await link.sync(
            root,
            files,
            foreign,
            lambda name: SOME_AGENT if link.is_new else self._writers.of(link, name),
            lambda name: name != INDEX or not self._writers.lack_index(link),
        )
        link.is_new = False

    async def _formers(self, link: Link, files: Mapping[str, os.stat_result]) -> dict[str, str]:
        """Of the files that were written while a project was there which has left since, its mission."""

        def find() -> dict[str, str]:
            found = {
                name: self._projects.occupants.former(link.top, st.st_mtime) for name, st in files.items()
            }
            left = {one for one in set(found.values()) if one and not self._is_still_at(link.top, one)}
            return {name: mission for name, mission in found.items() if mission in left}

        return await _in_thread(find) if files else {}

    def _is_still_at(self, folder: str, mission: str) -> bool:
        """Whether the project that had that mission is there as before, be it with another mission now."""
        occupants = self._projects.occupants
        known = [one for one in occupants.all() if (one.folder, one.mission) == (folder, mission)]
        return any(one.identity.may_be_at_its_place(occupants.identity_at(folder)) for one in known)

    async def _mix(self, link: Link, rival: Link) -> None:
        if not link.is_mixed:
            self._notices[link.mission].append(
                f"{link.program.title} keeps the notes of {link.mission} and {rival.mission} in one folder,"
                f" {link.path}, so neither memory gets them. `slotfs agent` keeps them apart."
            )
        link.is_mixed, rival.is_mixed, rival.birth = True, True, rival.birth or link.birth
        await rival.save()

    async def _hand_over(self, old: Link, new: Link) -> None:
        """Another project has come to the path. The notes of the one before stay in its memory alone."""
        files, root = await old.files(), self.memory_of(old.mission)
        own = {name for name, mission in (await self._formers(old, files)).items() if mission == old.mission}
        if root and not old.is_mixed and not await root.slot.missing():
            if old.is_new and old.program.name == old_notes.PROGRAM:
                await old_notes.move_old_notes(self._core, root, old, own)
            await old.sync(root, files, {*files, *old.base} - own, may_create=lambda name: False)
        await old.withdraw()
        self._end(old)
        new.is_mixed |= old.is_mixed
        if old.base:
            self._notices[new.mission].append(
                f"{old.program.title}'s earlier notes for this folder are another project's. They are now"
                f" only in {Address.of(MISSIONS, old.mission)}/{old.place}."
            )

    def memory_changed(self, mission: str, paths: Collection[str]) -> None:
        if "" in paths:
            self.load(mission)
        for link in self.of(mission):
            if any(is_within(path, link.place) or is_within(link.place, path) for path in paths):
                link.worker.mark([None])

    def take_notices(self, mission: str) -> list[str]:
        left = (
            f"{link.path}/{name} is not in step with the project's memory: {reason}"
            for link in self.of(mission)
            for name, reason in link.left.items()
            if not name or is_auto_note(name)
        )
        return [*self._notices.pop(mission, ()), *islice(left, _MOST_NOTICES)]

    async def _redact(self, job: Redaction) -> None:
        """No sync reaches the folders of a project that has moved or is retired."""
        for link in self.of():
            async with self._locks[link.path]:
                with contextlib.suppress(OSError):  # The command names what is left.
                    if job.secret and not (self._is_removed(link.program) or await self._is_current(link)):
                        job.notes += await link.redact(job.secret, dry_run=job.dry_run)

    async def finish(self, _: object = None) -> None:
        """Before the daemon ends, and after a redaction. It does not wait long for a team's server."""
        with trio.move_on_after(_FINISHING_SECONDS):
            await self.settle()

    async def sync_all(self, mission: str | None = None) -> None:
        for link in self.of(mission):
            link.worker.mark([None])
        await self.settle(mission)

    async def settle(self, mission: str | None = None) -> None:
        """Wait for the syncs that are due. What one folder brings in goes on to the others."""
        for _ in range(2):
            self._core.resources.watcher.deliver()
            for root in filter(None, map(self.memory_of, {link.mission for link in self.of(mission)})):
                root.slot.report_touched()
            for link in self.of(mission):
                await link.worker.flush()
