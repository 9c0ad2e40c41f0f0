"""What `share --git` and `join --git` do."""

import contextlib
import getpass
import os
import re
import shlex
import socket
import stat
from collections.abc import AsyncIterator, Mapping

import trio

from backends.git.repository import GitError, Repository, setting
from fsmount.cli.options import flag, option
from fsmount.daemon.call import Call
from fsmount.host.worktrees import project_place
from fsmount.projects.finding import Projects
from fsmount.sharing.git import projects
from fsmount.sharing.git.links import Link, RemoteRecord, key_of
from fsmount.sharing.git.sending import may_leave
from fsmount.sharing.git.syncing import GitLinks, Remote
from fsmount.sharing.namesakes import occupants_of
from fsmount.vfs.slots import service
from policy.addresses import MISSIONS, SHARED, Address, resolve_slot
from policy.branches import (
    PERSONAL_PREFIX,
    PREFIX,
    address_on,
    branch_for,
    is_carried,
    is_same_project,
    without_password,
)
from policy.errors import SlotfsError, UsageError
from policy.names import MISSION_SLOT, NO_MISSION
from policy.project_identity import Identity
from policy.text import count, printable

GIT = option("--git", "REMOTE", "A git remote's name or URL. The memory travels on a branch of its own.")
ALL = flag("--all", "With --git, for your own machines: `me` and every project's memory, later ones too.")
_HOW_TO_CONNECT = r"^(http\.|credential\.|core\.sshcommand$)"
_MOST_NAMED = 8
_Branches = dict[str, Identity | None]


def refuse_mixed(git: str | None, everything: bool, slot: str | None, *for_database: str | None) -> None:
    if git is not None and any(for_database):
        raise UsageError("Give either --git, or a database's URL and key.")
    if everything and (git is None or slot):
        raise UsageError("--all needs --git REMOTE, and takes no SLOT.")


def _described(folder: str, given: str, variables: Mapping[str, str]) -> RemoteRecord:
    """It only reads the clone's settings. Blocks."""

    def ask(*arguments: str, within: str = folder) -> str:
        (clone := Repository(within)).environment = dict(variables)
        with contextlib.suppress(GitError):
            return clone.git(*arguments, hooks=True)
        return ""

    def how_to_connect(within: str) -> list[tuple[str, str, str]]:
        listing = ask("config", "--show-origin", "--null", "--get-regexp", _HOW_TO_CONNECT, within=within)
        return re.findall(r"([^\0]*)\0([^\n\0]*)\n([^\0]*)\0", listing)

    url, push_url, how = given, given, []
    if given in ask("remote").split("\n"):
        url, push_url = ask("remote", "get-url", "--", given), ask("remote", "get-url", "--push", "--", given)
        # The clone's own settings, and those that the user's config has only for where it lies.
        anywhere = how_to_connect("/")
        how = [setting(*one[1:]) for one in how_to_connect(folder) if one not in anywhere]
        folder = ask("rev-parse", "--show-toplevel") or folder
    if not re.match(r"[^/]+:", url):
        url = os.path.normpath(os.path.join(folder, os.path.expanduser(url)))
        if not given or (not os.path.exists(url) and not os.path.exists(f"{url}.git")):
            raise UsageError(
                f"`{printable(given)}` is no remote of this clone, and no URL. See `git remote -v`."
            )
    settings = [setting("remote.slotfs.url", url), *how]
    settings += [setting("remote.slotfs.pushurl", push_url)] * (key_of(push_url) == key_of(url))
    machine, ident = socket.gethostname(), re.match(r"(.+) <.*>", ask("var", "GIT_AUTHOR_IDENT"))
    person = ident[1] if ident else variables.get("LOGNAME") or getpass.getuser()
    committer = ident[0] if ident else f"{person} <{person}@{machine}>"
    return RemoteRecord(printable(without_password(url)), settings, committer, f"{person}@{machine}")


@contextlib.asynccontextmanager
async def _reaching(call: Call, given: str) -> AsyncIterator[Remote]:
    """The remote is kept only if something is linked to it afterwards."""
    links, variables = call.core[GitLinks], call.environment()
    await call.core.config.refresh()
    folder = "/" if call.core.is_in_mount(call.folder) else call.folder
    record = await trio.to_thread.run_sync(_described, folder, given, variables)
    remote = links.remotes.setdefault(record.key, Remote(links, record))
    earlier, record.takes_all = remote.record, remote.record.takes_all
    remote.record, links.variables = record, variables
    try:
        yield remote
    except SlotfsError:
        remote.record = earlier
        raise
    finally:
        with trio.CancelScope(shield=True):
            await links.drop_unused_remotes()


async def _branches(remote: Remote, prefix: str) -> _Branches:
    async with remote.lock:
        return await projects.projects_on(remote.mirror, await remote.mirror.tips(), prefix)


def _branch_of(
    address: Address | None, project: Identity | None, branches: _Branches, remote: Remote
) -> str | None:
    """A team's comes before a person's, and the project's own before that of what it was forked from.

    Projects that began as copies of one template look like forks. So a fork counts only in the repository
    of one of the two, and not in a third that keeps the memories of many.
    """
    for or_fork in (False, True):
        for branch, theirs in sorted(branches.items(), key=lambda one: one[0].startswith(PERSONAL_PREFIX)):
            if project and theirs:
                is_at_home = remote.record.key in (project.remote, theirs.remote)
                if is_same_project(project, theirs, or_fork=or_fork and is_at_home):
                    return branch
            elif not (project or theirs) and address_on(branch) == address:
                return branch
    return None


async def _project_of(call: Call, address: Address) -> Identity | None:
    """It may have got its first commit or its remote just now."""
    await occupants_of(call.core, address)
    return projects.project_of(call.core, address)


async def _own_notes(call: Call, address: Address, *, for_team: bool) -> list[str]:
    """The files that may be sent, but for those that it started with."""
    slot = call.core.slots.root_of(address).slot
    notes = []
    for path, st in await slot.backend.walk("", is_carried):
        if may_leave(path, slot.spec.rules, for_team=for_team) and not stat.S_ISDIR(st.st_mode):
            starter = slot.spec.starters.get(path) or b""
            if (state := await service.read(slot, path, len(starter))) and state.data != starter:
                notes.append(path)
    return sorted(notes)


async def _ask_first(
    call: Call, remote: Remote, addresses: list[Address], *, always: bool, for_team: bool
) -> None:
    notes = {address: await _own_notes(call, address, for_team=for_team) for address in addresses}
    if always or any(notes.values()):
        for address, paths in notes.items():
            named = ", ".join(paths[:_MOST_NAMED]) + ", …" * (len(paths) > _MOST_NAMED)
            call.out(f"{address} has {count(len(paths), 'file')} to send{': ' * bool(paths)}{named}")
        call.out(f"Whoever can read {remote.record.url} can read these notes, and all later ones.")
        call.confirm("Send them?")


async def _link(
    call: Call, remote: Remote, address: Address, branch: str, *, is_sharing: bool, asks: bool, **fields: bool
) -> Link:
    """Returns once it has been synced. A branch that could not be made leaves no link behind."""
    links = call.core[GitLinks]
    if not links.is_local(address):
        source = call.core.slots.config.memories[address].source
        raise SlotfsError(
            f"{address} has a {source.type} backend, at {source.declared_at}. Take that out first."
        )
    present = next((one for one in remote.links if one.record.branch == branch), None)
    if present and present.address != address:
        raise SlotfsError(
            f"This machine has that memory already, as {present.address}."
            f" To give it to this folder: slotfs init {shlex.quote(present.address.names[0])}"
        )
    if asks and not (present and present.has_its_folder):
        for_team = not branch.startswith(PERSONAL_PREFIX)
        await _ask_first(call, remote, [address], always=is_sharing, for_team=for_team)
    earlier, active = links.all.get(address), links.link_of(address)
    async with (links.remote_of(active) if active else remote).lock:
        remote.save()
        link = links.add(address, remote, branch, **fields)
    await remote.sync()
    if link.record.founds:
        links.drop(address)
        if earlier:
            links.put(earlier)
        raise SlotfsError(f"Nothing was shared. {links.problem_of(link)}")
    await _report(call, remote, [link], is_sharing=is_sharing)
    return link


async def _report(call: Call, remote: Remote, among: list[Link], *, is_sharing: bool) -> None:
    links, done = call.core[GitLinks], "Shared" if is_sharing else "Joined"
    for link in among:
        call.out(f"{done} {link.address}, on the branch {link.record.branch} of {remote.record.url}.")
        warnings = await link.root.slot.warnings()
        call.warn(str(one) for one in warnings if one.kind in ("withheld", "refused", "conflict"))
    problems = filter(None, [remote.problem, *(links.problem_of(link) for link in among)])
    call.warn(f"It is not in sync yet. {problem}" for problem in dict.fromkeys(problems))


async def link_all(call: Call, given: str, *, is_sharing: bool, with_history: bool, asks: bool) -> None:
    links = call.core[GitLinks]
    async with _reaching(call, given) as remote:
        if other := next((r for r in links.remotes.values() if r.record.takes_all and r is not remote), None):
            raise SlotfsError(f"All memories go to {other.record.url} already. First: slotfs leave --all")
        if not await _branches(remote, PERSONAL_PREFIX) and not is_sharing:
            raise SlotfsError(
                f"{remote.record.url} has nothing that was shared with --all. Run `share` first."
            )
        earlier = [
            link for link in links.all.values() if not link.is_for_team and links.is_local(link.address)
        ]
        if asks:
            addresses = [*links.unlinked, *(link.address for link in earlier)]
            await _ask_first(call, remote, addresses, always=is_sharing, for_team=False)
        for address in links.unlinked:
            await _project_of(call, address)
        async with remote.lock:
            for link in earlier:
                if link.key == remote.record.key:
                    links.add(link.address, remote, link.record.branch)
                elif link.record.has_left:
                    links.drop(link.address)
        remote.record.takes_all, remote.record.sends_history = True, with_history
        remote.save()
        await remote.sync()
        await _report(call, remote, remote.links, is_sharing=is_sharing)
    others = (link for link in links.active if link not in remote.links)
    call.out(*(f"{link.address} stays with {link.record.url}." for link in others))
    if is_sharing:
        command = shlex.join(["slotfs", "join", "--all", "--git", remote.record.url])
        call.out(f"On each of your other machines: {command}")


async def share(call: Call, slot: str | None, given: str, *, with_history: bool, asks: bool) -> None:
    async with _reaching(call, given) as remote:
        address = (await call.slot(slot)).slot.spec.address
        known = call.core[GitLinks].all.get(address)
        branches = {
            b: p for b, p in (await _branches(remote, PREFIX)).items() if not b.startswith(PERSONAL_PREFIX)
        }
        branch = known.record.branch if known and known.key == remote.record.key else None
        if branch not in branches:
            branch = _branch_of(address, await _project_of(call, address), branches, remote)
        fields = {"founds": not branch, "sends_history": with_history and not branch}
        branch = branch or branch_for(address, PREFIX, branches)
        link = await _link(call, remote, address, branch, is_sharing=True, asks=asks, **fields)
    project = link.record.project
    named = (
        [] if project and (project.first_commit or project.remote) else [str(address_on(link.record.branch))]
    )
    command = shlex.join(["slotfs", "join", *named, "--git", without_password(given)])
    call.out(f"To join it, in another clone: {command}")


async def join(call: Call, slot: str | None, given: str, *, sends_proposals: bool, asks: bool) -> None:
    async with _reaching(call, given) as remote:
        branches = await _branches(remote, PREFIX)
        here, project = await _current_project(call)
        if project and not project.first_commit and project.remote == remote.record.key:
            # A shallow clone lacks its first commit. The only memory on its own remote is its own.
            alike = [one for one in branches.values() if one and one.prefix == project.prefix]
            project = alike[0] if len(alike) == 1 else project
        if slot in (None, MISSION_SLOT):
            branch = _branch_of(here, project, branches, remote)
        else:
            by_address = {Address(str(address_on(branch))): branch for branch in reversed(branches)}
            branch = by_address[resolve_slot(str(slot), by_address, None, "shared memory")]
        if branch is None:
            names = ", ".join(str(address_on(branch)) for branch in branches)
            remedy = f"It has {names}: name one" if names else "Run `slotfs share --git` first"
            raise SlotfsError(f"{remote.record.url} has no memory of this project. {remedy}.")
        address = await _memory_for(call, Address(str(address_on(branch))), branches[branch], project)
        link = await _link(
            call, remote, address, branch, is_sharing=False, asks=asks, sends_proposals=sends_proposals
        )
    if sends_proposals:
        call.out("Proposals that are made here go to the team's inbox.")
    if not link.root.slot.spec.missions:
        call.out(f"Add memories.{address.names[0]} to a mission's `memories`.")


async def _current_project(call: Call) -> tuple[Address | None, Identity | None]:
    """Its memory, if it has one yet. This makes none."""
    if (mission := await call.mission()) != NO_MISSION:
        return (address := Address.of(MISSIONS, mission)), await _project_of(call, address)
    if call.core.is_in_mount(call.folder):
        return None, None
    occupants = call.core[Projects].occupants
    return None, await trio.to_thread.run_sync(lambda: occupants.identity_at(project_place(call.folder).top))


async def _memory_for(
    call: Call, theirs: Address, project: Identity | None, here: Identity | None
) -> Address:
    core = call.core
    if project and here and is_same_project(project, here, or_fork=True):
        return (await call.slot(None)).slot.spec.address
    if address := projects.counterpart(core, theirs, project):
        return address
    if theirs.area == SHARED or project is None:
        return await projects.declare(core, theirs, None)
    if projects.are_apart(project, here):
        raise SlotfsError(
            f"{theirs} is the memory of another project than this one. Join it in a clone of that."
        )
    return (await call.slot(None)).slot.spec.address
