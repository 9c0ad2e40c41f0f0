"""What the owner's commands may ask about the mount and about runs."""

import os

import trio

from backends.invocations import Invocation
from fsmount.daemon.projects import Initialised, init_project
from fsmount.daemon.service import Service
from fsmount.daemon.status import Json, expiry_json, gather_status, list_runs, warning_json
from fsmount.daemon.sweep import Report
from fsmount.host.credentials import credentials_of
from fsmount.host.processes import bound_folders
from fsmount.host.surroundings import Surroundings
from policy.callers import Author
from policy.errors import SlotfsError
from policy.names import DEFAULT_MISSION, SCRATCH_SLOT, is_within
from policy.sandbox import SandboxSettings
from policy.slots import DirectorySource, GitSource, PostgresSource
from policy.text import count


class Requests:
    """Each public method is a request. `pid` is the process that sent it."""

    def __init__(self, service: Service, pid: int) -> None:
        self._service = service
        self._pid = pid

    async def hello(self) -> Json:
        service = self._service
        return {
            "pid": os.getpid(),
            "home": service.store.home,
            "mountpoint": service.mountpoint,
            "config": service.config.files.root,
            "allow_other": service.allow_other,
        }

    async def status(self) -> Json:
        await self._service.refresh_config()
        return await gather_status(self._service)

    async def sweep(self, dry_run: bool) -> Report:
        return await self._service.sweep(dry_run)

    async def swept(self) -> int:
        return self._service.scratchpads.deleted

    async def admit_config(self) -> str | None:
        """Returns the config's error, if it has one."""
        config = self._service.config
        config.admission.admit_all(config.files.find())
        await self._service.refresh_config()
        self._service.tree.remake_folders()
        self._service.tree.remotes.join()
        return config.error

    async def unmount(self, force: bool) -> None:
        service = self._service
        if not force:
            binds = await trio.to_thread.run_sync(bound_folders, service.store.home)
            writing = {handle.node for handle in service.session.handles if handle.writable}
            uses = [f"run {run.id} is live" for run in sorted(service.runs.live)]
            uses = uses or [f"{root[1:]} is bind-mounted" for root in sorted(binds)]
            uses += [f"{count(len(writing), 'file')} open for writing"] if writing else []
            if uses:
                raise SlotfsError(
                    f"The mount is in use: {', '.join(uses[:10])}. Wait, or unmount with --yes."
                )
        service.stopping.set()

    async def slots(self, mission: str) -> dict[str, str]:
        """A mission's slots by name, as addresses. Its scratchpad's is empty: only a run has one."""
        await self._service.refresh_config()
        config = self._service.tree.config
        plan = config.mission(mission)
        scratch = {SCRATCH_SLOT: ""} if plan.has_scratchpad else {}
        return {config.memories[address].name: address for address in plan.memories} | scratch

    async def choose_mission(self, mission: str | None, name: str | None, folders: list[str]) -> str:
        """`name` is a run's, and `folders` are those that may name a project, nearest first."""
        await self._service.refresh_config()
        default = self._service.tree.config.project_in(folders) or DEFAULT_MISSION
        return (
            (mission or default) if name is None else self._service.runs.named(mission, name, default).mission
        )

    async def project(self, folders: list[str]) -> str | None:
        await self._service.refresh_config()
        return self._service.tree.config.project_in(folders)

    async def init(self, folder: str, name: str | None) -> Initialised:
        return await init_project(self._service, folder, name)

    async def runs(self, name: str | None) -> list[Json]:
        """Newest first."""
        return await list_runs(self._service, name)

    async def sandbox_settings(self, mission: str) -> SandboxSettings:
        return self._service.tree.config.mission(mission).sandbox

    async def surroundings(self) -> Surroundings:
        await self._service.refresh_config()
        config = self._service.config
        sources = [spec.source for spec in config.loaded.config.memories.values()]
        return Surroundings(
            self._service.store.home,
            config.files.root,
            config.files.find(),
            config.files.texts,
            [source.path for source in sources if isinstance(source, DirectorySource)],
            [(s.repo, [s.path, s.skills_path]) for s in sources if isinstance(s, GitSource)],
            credentials_of([source for source in sources if isinstance(source, PostgresSource)]),
        )

    async def start_run(
        self, mission: str, name: str | None, program: str | None, folder: str | None, writable: list[str]
    ) -> Json:
        """With a `program`, the sender and its descendants are the run. Its sandbox can change `writable`."""
        service = self._service
        await service.refresh_config()
        run, record = service.runs.start(mission, name)
        for address in service.tree.config.mission(run.mission).memories:
            if missing := await service.tree.memory(address).missing():
                raise SlotfsError(missing)
        service.scratchpads.invocations.save(run, Invocation(program, folder))
        if program is not None:
            files = service.config.files
            exposed = files.is_folder and any(
                is_within(path, os.path.realpath(files.root)) for path in writable
            )
            service.runs.hold(self._pid, Author("agent", *run), reaches_config=exposed)
        slots = await self.slots(run.mission)
        return {
            "mission": run.mission,
            "id": run.id,
            "expires": expiry_json(record),
            "slots": {name: address or run.scratch_address for name, address in slots.items()},
            "links": service.unsandboxed_slots(str(run)),
        }

    async def end_run(self, addresses: list[str], exit_status: int) -> list[Json]:
        """Returns the warnings that stand in these slots."""
        self._service.runs.release(self._pid, exit_status)
        return [warning_json(warning) for warning in await self._service.tree.warnings(addresses)]

    async def leave(self, slot: str) -> str:
        await self._service.refresh_config()
        remote = self._service.tree.remotes.named(slot)
        await remote.leave()
        return remote.spec.address

    async def salvage(self, slot: str, dry_run: bool) -> Json:
        remote = self._service.tree.remotes.named(slot)
        from backends.remote.transaction import salvage

        nameless, unreadable = await (await remote.replica.session()).mend(
            lambda tables: salvage(tables, dry_run=dry_run)
        )
        return {"slot": remote.spec.address, "nameless": nameless, "unreadable": unreadable}
