"""Keeping each linked memory level with its branch, in the background."""

import contextlib
import os
import random
from collections.abc import Iterator, Mapping

import msgspec
import trio

from backends.background import Worker
from backends.concurrency import concurrently
from backends.directory import DirectorySource
from backends.git.additions import commits_adding
from backends.git.mirror import Mirror
from backends.git.repository import GitError
from fsmount.daemon.core import Core
from fsmount.history import queries
from fsmount.history.database import History
from fsmount.host import clock
from fsmount.learning.inbox import Inbox
from fsmount.runs.live import Runs
from fsmount.sharing.git import projects, proposals, receiving, sending
from fsmount.sharing.git.links import (
    LINKS,
    REMOTES,
    Link,
    LinkRecord,
    RemoteRecord,
    birth_of_memory,
    mirror_folder,
    project_file,
    project_in,
)
from policy.addresses import MISSIONS, SHARED, Address
from policy.branches import PERSONAL_PREFIX, PROJECT_FILE, address_on, branch_for
from policy.callers import Run
from policy.errors import Refusal, SlotfsError
from policy.names import PERSONAL_SLOT
from policy.redacting import Redaction, Secret
from policy.sources import IN_STORE
from policy.text import count, printable

_QUIET_SECONDS, _LONGEST_WAIT_SECONDS = 1.0, 10.0
_FIRST_RETRY_SECONDS, _POLL_SECONDS = 2.0, 300.0
_COUNTING_SECONDS = 2.0
_ATTEMPTS, _MOST_PUSHED, _MOST_NAMED = 12, 20, 20


class Remote:
    """One sync at a time. An item of its worker says whether to ask the server even if nothing waits."""

    def __init__(self, links: "GitLinks", record: RemoteRecord) -> None:
        self._links, self._core, self.record = links, links.core, record
        folder = mirror_folder(links.core.store.home, record.key)
        self.mirror = Mirror(folder, lambda: (self.record.settings, links.variables))
        self.worker = Worker[bool](self._work, quiet=_QUIET_SECONDS, longest=_LONGEST_WAIT_SECONDS)
        self.lock = trio.Lock()
        self.problem: str | None = None
        self._due, self._pause = 0.0, _FIRST_RETRY_SECONDS
        self._has_failed = False

    @property
    def links(self) -> list[Link]:
        return [link for link in self._links.active if link.key == self.record.key]

    @property
    def _to_link(self) -> list[Address]:
        """The memories that it has yet to take for `--all`. A `leave` ends that also during a sync."""
        return self._links.unlinked if self.record.takes_all else []

    def save(self) -> None:
        self._links.remotes[self.record.key] = self
        self._core.store.db.set_fact(REMOTES + self.record.key, self.record.dumped())

    async def sync(self) -> None:
        self.worker.mark([True])
        await self.worker.flush()

    async def unsent(self, link: Link) -> sending.Files:
        mirror, record = self.mirror, link.record
        async with link.lock:
            await sending.survey(link, mirror)
            files = link.unsent | await proposals.unsent(link, mirror)
            if (project := projects.known_better(link)) != record.project and project:
                files[PROJECT_FILE] = project_file(project)
        return files

    async def _work(self, asks: set[bool]) -> None:
        async with self.lock:
            must_ask = True in asks or self._to_link
            with contextlib.suppress(SlotfsError, OSError):  # The sync will say what is wrong.
                if not (must_ask or any([await self.unsent(link) for link in self.links])):
                    return
            with self._noting(self):
                tips = await self.mirror.tips()
                self.problem = None
                if self.record.takes_all:
                    with self._noting(self):
                        await self._link_all(tips)
                for link in self.links:
                    with self._noting(link):
                        await self._sync(link, tips.get(link.record.branch))
                        link.problem = None
        self._has_failed = bool(self.problem or any(link.problem for link in self.links))
        self._due = trio.current_time() + (self._pause if self._has_failed else _POLL_SECONDS)
        self._pause = min(self._pause * 2, _POLL_SECONDS) if self._has_failed else _FIRST_RETRY_SECONDS

    def tick(self, *, is_in_use: bool) -> None:
        if self.worker.marked or self.worker.under_way:
            return
        if trio.current_time() > self._due and (is_in_use or self._has_failed or not self._due):
            self.worker.mark([True])
        elif any(link.marked and not self._links.problem_of(link) for link in self.links):
            self.worker.mark([False])  # A file was open for writing.

    @contextlib.contextmanager
    def _noting(self, holder: "Link | Remote") -> Iterator[None]:
        try:
            yield
        except SlotfsError as error:
            holder.problem = str(error)
        except OSError as error:
            path = f"{printable(error.path)}: " if isinstance(error, Refusal) else ""
            holder.problem = f"{path}{str(error.strerror).rstrip('.')}."

    async def _sync(self, link: Link, tip: str | None) -> None:
        record, mirror = link.record, self.mirror
        if missing := await link.root.slot.missing():
            raise SlotfsError(missing)
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                await self._receive(link, tip)
                started, files = clock.now().earliest, await self.unsent(link)
                if record.has_left:  # `leave` does not wait for a sync.
                    return
                if not (files or record.founds):
                    break
                commit, changes = await sending.commit(link, mirror, self.record, files)
            except GitError:
                await mirror.discard(if_damaged=True)
                raise
            record.pushed = [*record.pushed[-_MOST_PUSHED:], commit]
            link.save()
            try:
                await mirror.push(commit, record.branch, tip)
            except GitError:
                await trio.sleep(random.random() / 10)  # Those who have lost a race do not meet again.
                if tip == (tip := (await mirror.tips()).get(record.branch)) or not attempts_left:
                    raise
                continue
            async with link.lock:
                record.unsent_since = record.unsent_since if link.marked else started
                record.refused = {path: why for path, why in record.refused.items() if path not in files}
                link.advance(commit, changes)
                await self._settle(link)
            break
        record.synced, record.resends = clock.now().latest, False
        link.save()

    async def _receive(self, link: Link, tip: str | None) -> None:
        record, mirror = link.record, self.mirror
        if tip is None:
            if record.founds:
                return
            raise SlotfsError(
                f"The branch {record.branch} is gone. Share the memory again, or run `slotfs leave`."
            )
        await mirror.fetch({record.branch: tip})
        async with link.lock:
            if not link.has_its_folder:
                # What a folder that was made anew lacks is no deletion. And it may be a namesake's.
                if not projects.is_surely_the_same(link):
                    raise SlotfsError(
                        "Its folder is a new one, and may be another project's memory."
                        " Run `slotfs leave` there, or join again."
                    )
                record.birth = birth_of_memory(self._core, link.address)
                record.refused, record.resends = {}, True
                link.advance(None)
            if tip != record.base:
                await self._find_base(link, tip)
            if tip != record.base:
                await sending.survey(link, mirror)
                await receiving.receive(link, mirror, tip)
            record.replays_after = 0
            await self._settle(link)

    async def _settle(self, link: Link) -> None:
        """Take in what the base has beside the notes."""
        record = link.record
        if link.settled == record.base:
            return
        entry = (await link.tree(self.mirror)).get(PROJECT_FILE)
        if entry and not (
            record.project and entry == self.mirror.entry_of(PROJECT_FILE, project_file(record.project))
        ):
            record.project = project_in(await self.mirror.data_of(entry))
        if link.address.area == MISSIONS and not link.is_for_team:
            projects.expect(self._core, link.address.names[0], record.project)
        await proposals.receive(link, self.mirror)
        link.settled = record.base

    async def _find_base(self, link: Link, tip: str) -> None:
        """Make it the latest commit before `tip` that the files have taken in."""
        record = link.record
        for commit in record.pushed:
            if await self.mirror.merge_base(commit, tip) == commit:
                link.advance(commit)
                return
        if record.founds:
            self._links.drop(link.address)
            raise SlotfsError(f"Another machine has just made the branch {record.branch}. Try again.")
        if record.base and (common := await self.mirror.merge_base(record.base, tip)) != record.base:
            await self._core[History].commit()
            record.replays_after = await self._core[History].read(queries.latest_id)
            record.resends = True
            link.advance(common)

    async def _link_all(self, tips: Mapping[str, str]) -> None:
        core, links = self._core, self._links
        own = {link.record.branch for link in links.all.values() if link.key == self.record.key}
        new = {branch: tips[branch] for branch in tips.keys() - own}
        for branch, project in (await projects.projects_on(self.mirror, new, PERSONAL_PREFIX)).items():
            theirs = Address(str(address_on(branch)))
            address = projects.counterpart(core, theirs, project)
            if (address := address or await projects.declare(core, theirs, project)) in self._to_link:
                links.add(address, self, branch)
        for address in self._to_link:
            own.add(branch := branch_for(address, PERSONAL_PREFIX, own | tips.keys()))
            links.add(address, self, branch, founds=True, sends_history=self.record.sends_history)


class GitLinks:
    def __init__(self, core: Core) -> None:
        self.core, facts = core, core.store.db.facts_under
        self.variables: Mapping[str, str] = dict(os.environ)
        self.remotes = {key: Remote(self, RemoteRecord.loaded(text)) for key, text in facts(REMOTES).items()}
        self.all = {
            Address(a): Link(core, Address(a), LinkRecord.loaded(text)) for a, text in facts(LINKS).items()
        }
        self._verdicts: object = None
        self._live: set[Run] = set()

    def is_local(self, address: Address) -> bool:
        spec = self.core.slots.config.memories.get(address)
        is_folder = spec is not None and (spec.source == IN_STORE or isinstance(spec.source, DirectorySource))
        return is_folder and self.core.slots.root_of(address).slot.source is not None

    @property
    def active(self) -> list[Link]:
        return list(filter(None, map(self.link_of, self.all)))

    @property
    def unlinked(self) -> list[Address]:
        """Those that `--all` has yet to take."""
        memories = self.core.slots.config.memories.keys() - self.all.keys()
        personal = Address.of(SHARED, PERSONAL_SLOT)
        return sorted(a for a in memories if (a.area == MISSIONS or a == personal) and self.is_local(a))

    def link_of(self, address: Address) -> Link | None:
        link = self.all.get(address)
        return link if link and not link.record.has_left and self.is_local(address) else None

    def remote_of(self, link: Link) -> Remote:
        return self.remotes[link.key]

    def add(
        self, address: Address, remote: Remote, branch: str, *, founds: bool = False, **fields: bool
    ) -> Link:
        """With a branch that it has had before, it goes on from there."""
        record = LinkRecord(
            remote.record.url, branch, birth_of_memory(self.core, address), clock.now().earliest
        )
        if (earlier := self.all.get(address)) and earlier.record.branch == branch and not founds:
            if earlier.has_its_folder:
                record = earlier.record
            else:
                record.resends = True  # It may be from a backup.
        record = msgspec.structs.replace(
            record, url=remote.record.url, has_left=False, founds=founds, **fields
        )
        self.put(link := Link(self.core, address, record))
        return link

    def put(self, link: Link) -> None:
        self.all[link.address] = link
        link.save()

    def drop(self, address: Address) -> None:
        self.all.pop(address, None)
        self.core.store.db.drop_fact(LINKS + address)

    async def drop_unused_remotes(self) -> None:
        used = {link.key for link in self.all.values() if not link.record.has_left}
        for key, remote in list(self.remotes.items()):
            if key not in used and not remote.record.takes_all:
                del self.remotes[key]
                self.core.store.db.drop_fact(REMOTES + key)
                async with remote.lock:
                    await remote.mirror.discard()

    async def sync(self, links: list[Link] | None = None) -> None:
        remotes = set(self.remotes.values() if links is None else map(self.remote_of, links))
        await concurrently(Remote.sync, remotes)

    def sync_soon(self, mission: str) -> None:
        for link in self.active:
            if mission in link.root.slot.spec.missions:
                self.remote_of(link).worker.mark([True])

    def retry(self, variables: Mapping[str, str]) -> None:
        self.variables = variables
        for remote in self.remotes.values():
            remote.worker.mark([True])

    async def waiting(self) -> dict[Address, int]:
        """How many files and proposals each memory has that its branch lacks."""
        counts = {}
        for link in self.active:
            files = link.unsent
            with trio.move_on_after(_COUNTING_SECONDS), contextlib.suppress(SlotfsError, OSError):
                files = await self.remote_of(link).unsent(link)
            counts[link.address] = len(files.keys() | link.marked)
        return {address: number for address, number in counts.items() if number}

    def problem_of(self, link: Link) -> str | None:
        return link.problem or self.remote_of(link).problem

    async def look_for_changes(self, _config: object = None) -> None:
        for remote in self.remotes.values():
            remote.worker.mark([False])

    async def tick(self) -> None:
        if not self.remotes:
            return
        started, self._live = (live := self.core[Runs].live) - self._live, live
        for run in started:
            self.sync_soon(run.mission)
        if self._verdicts != (verdicts := [(one.id, one.verdict) for one in await self.core[Inbox].all()]):
            self._verdicts = verdicts
            await self.look_for_changes()
        for remote in self.remotes.values():
            remote.tick(is_in_use=bool(live))

    async def renamed(self, old: str, new: str) -> None:
        self._move(Address.of(MISSIONS, old), Address.of(MISSIONS, new))

    async def finish_renames(self) -> None:
        """A daemon may have died between moving a memory's folder and moving its link."""
        local = filter(self.is_local, self.core.slots.config.memories if self.all else ())
        by_birth = {birth_of_memory(self.core, address): address for address in local}
        for link in list(self.all.values()):
            if (
                link.record.birth
                and (address := by_birth.get(link.record.birth, link.address)) != link.address
            ):
                self._move(link.address, address)

    def _move(self, old: Address, new: Address) -> None:
        """A link that the new address has had was another memory's."""
        link = self.all.get(old)
        with self.core.store.db.transaction():
            for address in (old, new):
                self.drop(address)
            if link:
                link.address, link.marked = new, {""}
                self.put(link)

    async def redact(self, redaction: Redaction) -> None:
        for remote in list(self.remotes.values()) if redaction.secret and not redaction.dry_run else ():
            async with remote.lock:
                for link in remote.links:
                    link.marked.update(link.unsent)
                try:
                    await remote.mirror.drop_unsent()
                except GitError:
                    await remote.mirror.discard()

    async def holding(self, secret: Secret) -> list[str]:
        """What `redact` has to say of each remote's commits, as of the last sync."""
        lines = []
        for remote in list(self.remotes.values()):
            try:
                log_text = await remote.mirror.log_of_additions()
            except GitError:
                lines.append(f"The commits of {remote.record.url} may have it, and could not be searched.")
                continue
            if found := commits_adding(secret, log_text):
                named = ", ".join(found[:_MOST_NAMED])
                lines.append(
                    f"{count(len(found), 'commit')} of {remote.record.url} added it ({named}), and each clone"
                    " and joined machine has a copy. Redact on each machine, and then rewrite the branch."
                )
        return lines
