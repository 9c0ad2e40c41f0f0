"""Moving a memory into a database, joining one that is there, and changing its key."""

import math
import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import trio

from backends.postgres import records
from backends.postgres.entries import Copy, new_entry
from backends.postgres.keys import add_keys, keys_in, new_key
from backends.postgres.replica import Replica, this_machine, this_origin
from backends.postgres.source import PostgresSource
from backends.store import folder_of
from fsmount.daemon.core import Core
from fsmount.history import large_files, queries
from fsmount.history.database import Database, History
from fsmount.learning.inbox import Inbox
from fsmount.projects.declaring import adopt_file, refuse_fixed_config
from fsmount.runs.live import Runs
from fsmount.sharing import declarations, namesakes, sending
from fsmount.sharing.mirror import Mirror
from fsmount.sharing.team import Team
from fsmount.vfs.slots import service
from fsmount.vfs.slots.slot import Slot
from policy import remote
from policy.addresses import SHARED, Address, SlotPath, resolve_slot, split_address
from policy.callers import OWNER
from policy.edits import Kind
from policy.errors import Refusal, SlotfsError, UsageError
from policy.names import DEFAULT_MISSION, STAGING_PREFIX
from policy.notes.secrets import masked_text
from policy.notes.warnings import NoteWarning
from policy.notes.withholding import has_secret, screen
from policy.slots import SlotSpec
from policy.sources import IN_STORE
from policy.text import count

_PERSONAL_FILES = (
    "Its personal files were not sent, and stay among the old notes."
    " An agent program's own notes are now only in that program's folder."
)


class Place(NamedTuple):
    """Where a remote memory is, as the owner has been told."""

    settings: dict[str, str]
    """Of its `backend` block: `url` or `url_env`, and perhaps `key_file` or `key_env`."""
    variables: dict[str, str]
    """The owner's environment."""


async def replica_of(core: Core, given: str) -> Replica:
    await core.config.refresh()
    replicas = {one.spec.address: one for one in core[Team].replicas()}
    return replicas[resolve_slot(given, replicas, None, "remote memory")]


def retry(core: Core, variables: Mapping[str, str]) -> None:
    """For the remote memories that cannot be used: take their address, key and password from these."""
    for address, replica in core.resources.replicas.items():
        if replica.error:
            _keep_variables(core, address, replace(replica.source, given=variables))
            replica.retry_now()


def _keep_variables(core: Core, address: Address, source: PostgresSource) -> None:
    """Those that it has had stay too, until one of the two has connected."""
    variables = core.resources.variables
    variables[str(address)] = [source.environment, variables.get(address, [None])[-1]]
    core.journal.set("variables", variables)


async def _source(core: Core, address: Address, place: Place) -> tuple[PostgresSource, dict[str, Any]]:
    """With the settings of its block. A memory that is remote already keeps its own."""
    spec, settings = (await core.config.refresh()).memories.get(address), dict[str, Any](place.settings)
    if spec and spec.source != IN_STORE and not isinstance(spec.source, PostgresSource):
        raise SlotfsError(
            f"{address} has a `backend` block, at {spec.source.declared_at}. Take that out, copy the files in"
            " if you want to share them, and try again."
        )
    if "key_env" not in settings:
        settings.setdefault("key_file", f"{core.config.files.root}/keys/{address.replace('/', '-')}.key")
    has_url = "url" in settings or "url_env" in settings
    source = PostgresSource(**settings, given=place.variables)
    if spec and isinstance(spec.source, PostgresSource):
        replica = core.resources.replicas.get(address)
        own = replace(
            spec.source, given=(replica.sources[0].environment if replica else {}) | place.variables
        )
        if has_url and own.url_text() != source.url_text():
            raise SlotfsError(
                f"{address} is joined with another URL. To change the role or the database,"
                f" edit {spec.source.declared_at}."
            )
        return own, {}
    if not has_url:
        raise UsageError("Name the database, with --url or --url-env.")
    refuse_fixed_config(core, "`backend` block")
    if "url" in settings:  # So that it finds its database, whatever variables a later `mount` has.
        own_names = (name for name in source.environment if name not in ("PGPASSWORD", source.key_env))
        settings["variables"] = [f"{name}={place.variables[name]}" for name in own_names]
    return source, settings


def _add_keys(core: Core, file: str, lines: str) -> None:
    add_keys(file, lines)
    if (folder := Path(file).parent) == Path(core.config.files.root, "keys"):
        (folder / ".gitignore").write_text("*\n")  # A config folder is often under git.


def _write_config(core: Core, address: Address, text: str) -> str:
    """Only the owner can read it, since its URL may hold a password."""
    return core.config.files.write_new(f"team-{address.names[0]}", text, 0o600)


def _old_notes(core: Core, address: Address) -> str:
    return f"{core.store.home}/{folder_of(address)}"


async def share(core: Core, address: Address, place: Place, *, with_history: bool = False) -> list[str]:
    from backends.postgres import moving

    slot = core.memory(address).slot
    source, settings = await _source(core, address, place)
    url, key_place = source.connection_url(), source.key_file or f"${source.key_env}"

    async def invitation() -> Iterator[str]:
        schema = await trio.to_thread.run_sync(moving.schema_of, url)
        return declarations.invitation(address, source.url_text(), key_place, schema)

    if replica := slot.backend.replica:
        return [*await _share_again(core, replica, sets_retention=with_history), *await invitation()]
    if source.key_file and not os.path.lexists(source.key_file):
        _add_keys(core, source.key_file, new_key())
    async with slot.lock:
        writers = (h for h in core.session.handles if h.writable and h.node.slot is slot)
        if any(run.mission in slot.spec.missions for run in core[Runs].live) or any(writers):
            raise SlotfsError(
                f"A run or a writer is using {address}, so nothing was changed. Let it end first."
            )
        (files, has_personal), keys = await _files_of(slot), source.keys(address)[0]
        files, withheld = await trio.to_thread.run_sync(_without_secrets, slot.spec, files)
        project = next((one.identity[:2] for one in await namesakes.occupants_of(core, address)), ())

        def upload(db: Database) -> int:
            rules = slot.spec.rules
            own = queries.search(db, SlotPath(address)) if with_history else []
            own = [one for one in own if not _is_personal(slot, one.path)]
            own = [one for one in own if not has_secret(os.fsencode(f"{one.path}\n{one.other}"), rules)]
            add = partial(sending.add, db, own, rules, this_origin())
            return moving.upload(url, keys, slot.spec, this_machine(core.store), files, add, project)

        versions = await core[History].read(upload)
        _keep_variables(core, address, source)
        file = _write_config(
            core, address, declarations.declaration(core.config.current, address, settings, None)
        )
        slot.attach(None)  # So that a writer who has waited for the lock fails, and is not left behind.
    await adopt_file(core, file, "The memory stays local")
    left = await _finish_sharing(core, address)
    notes = count(sum(stat.S_ISREG(entry.st_mode) for entry, _ in files), "file")
    past = f", {count(versions, 'version')}" if with_history else ""
    return [
        f"Shared {address}: {notes}{past} and the proposals that wait.",
        *([] if with_history else ["Its earlier versions stay on this machine."]),
        *([_PERSONAL_FILES] if has_personal else []),
        f"It is declared in {file}.",
        f"The old notes in {_old_notes(core, address)} are no longer used. Delete them once the key is safe.",
        *(f"Warning: {warning} Then copy it in from the old notes." for warning in withheld),
        *(
            f"A version of {path} is too large for a team, and is now {file} there."
            for file, path in left.items()
        ),
        *await invitation(),
    ]


async def _share_again(core: Core, replica: Replica, *, sets_retention: bool) -> list[str]:
    address, keep = replica.spec.address, replica.spec.rules.history_keep
    uploads = await replica.run(partial(records.read, records.SHARER))
    if uploads.get(replica.machine):
        await _finish_sharing(core, address)  # A kill may have come first.
    if not sets_retention:
        return [f"{address} is shared already."]
    await replica.change(
        "", lambda change: records.set_retention(change.tables, keep, replica.machine), OWNER
    )
    return [f"{address} is shared already. This machine's `history_keep` holds for it from now on."]


async def _finish_sharing(core: Core, address: Address) -> dict[str, str]:
    """Send the proposals, and seal the local history.

    Its large contents join the old notes. Returns their names there, each with the path that it had.
    """
    backend = core.slots.root_of(address).slot.backend
    await backend.ready()
    await core[Inbox].refresh()
    if (replica := backend.replica) is None:
        return {}
    await replica.change("", lambda _: None, author=OWNER)  # From now on, no `share` replaces the upload.
    with core.store.anchor.folder(folder_of(address), create=True) as old_notes:
        left = await core[History].read(partial(large_files.write_out, core[History], address, old_notes))
    await Mirror(core[History], replica).seal_earlier()
    return left


def _is_personal(slot: Slot, path: str, *, may_be_folder: bool = True) -> bool:
    return slot.spec.rules.is_personal(path) or (may_be_folder and slot.spec.rules.is_personal(f"{path}/"))


async def _files_of(slot: Slot) -> tuple[list[Copy], bool]:
    """All but the personal ones, and whether there are such."""
    files, has_personal = [], False
    for path, st in await slot.backend.walk("", lambda path: STAGING_PREFIX not in path, strict=True):
        has_personal |= slot.spec.rules.is_personal(path)
        if _is_personal(slot, path, may_be_folder=stat.S_ISDIR(st.st_mode)) or STAGING_PREFIX in path:
            continue
        try:
            remote.refuse_too_large(path, st.st_size)
            state = await service.read(slot, path, remote.LARGEST_FILE)
            if state is None or (stat.S_ISREG(st.st_mode) and state.data is None):
                raise Refusal(0, path, "It cannot be read", "Mend that")
        except Refusal as error:
            raise SlotfsError(f"Nothing was shared, because of {path}. {error.strerror}") from None
        entry = new_entry(path, st.st_mode, os.fsdecode(state.data or b"") if state.kind is Kind.LINK else "")
        files.append(Copy(entry._replace(st_mtime_ns=st.st_mtime_ns), state.text or b""))
    return files, has_personal


def _without_secrets(spec: SlotSpec, files: list[Copy]) -> tuple[list[Copy], list[NoteWarning]]:
    """What is to be sent, and a warning for each file that a secret keeps back, whole or in part."""
    clean, withheld = [], list[NoteWarning | None]()
    for entry, data in files:
        if has_secret(os.fsencode(f"{entry.path}\n{entry.target}"), spec.rules):
            told = "has a secret in its name or its target, so it stays on this machine. Take that out."
            withheld.append(NoteWarning(spec.address, masked_text(entry.path), "withheld", told))
            continue
        sendable, warning = screen(SlotPath(spec.address, entry.path), data, spec.rules)
        withheld.append(warning)
        if sendable is not None:
            clean.append(Copy(entry, sendable))
    return clean, list(filter(None, withheld))


async def join(core: Core, given: str, place: Place, key: str | None, folder: str | None) -> list[str]:
    """`folder` is the top of the owner's clone, if that is to get the memory."""
    from backends.postgres import moving

    address, path = split_address(given.rstrip("/")) or (None, "")
    if address is None or path or not address.is_memory:
        raise UsageError(f"`{given}` is no memory's address. Give the one that `slotfs share` printed.")
    source, settings = await _source(core, address, place)
    config = core.config.current
    text = declarations.declaration(config, address, settings, folder)
    keyring = source.keys(address) if key is None else keys_in(key, address, "What was given")
    may_write = await trio.to_thread.run_sync(moving.test, url := source.connection_url(), keyring)
    mission = address.names[0] if address.area != SHARED and address.names[0] != DEFAULT_MISSION else None
    if mission and settings:
        project = await trio.to_thread.run_sync(moving.project_in, url, keyring)
        await namesakes.refuse_another_project(core, address, folder, project)
    if mission and folder:
        namesakes.refuse_pinned(core, mission, folder)
    if key is not None:
        if not source.key_file:
            raise UsageError(
                f"The key of {address} comes from ${source.key_env}. Set that, and run `slotfs mount`."
            )
        _add_keys(core, source.key_file, key)
    lines = [f"Joined {address}, as a {'member' if may_write else 'reader'}."]
    _keep_variables(core, address, source)
    if text:
        await adopt_file(core, file := _write_config(core, address, text), "Nothing was joined")
        lines.append(f"It is declared in {file}.")
    if mission:
        lines += await namesakes.give(core, mission, folder) if folder else []
        folders = [one for one, p in core.config.current.projects.items() if p.mission == mission]
        lines.append(
            f"It is the memory of {', '.join(folders)}."
            if folders
            else "No folder has it yet. Join again in your clone."
        )
    if settings:
        old = _old_notes(core, address)
        lines.append(
            f"This machine's earlier notes were not sent, and no longer show. They stay in {old}:"
            " copy in what the team should have. Its proposals for this memory go to the team's inbox."
            if os.path.isdir(old)
            else "This machine had no notes of that address."
        )
    slot = core.slots.root_of(address).slot
    if slot.backend.replica:
        slot.backend.replica.retry_now()
    await slot.backend.ready()
    return lines + (
        [] if slot.spec.missions else [f"Add memories.{address.names[0]} to a mission's `memories`."]
    )


async def rekey(core: Core, given: str) -> list[str]:
    """The new key is saved first, and the old one stays: after a crash, either may be the memory's."""
    from backends.postgres import moving

    address = (replica := await replica_of(core, given)).spec.address
    if not (file := replica.source.key_file):
        raise UsageError(
            f"The key of {address} comes from a variable. Rekey on a machine that has a `key_file`."
        )
    session = await replica.session(to_write=True)
    _add_keys(core, file, f"{new_key()} {address}")
    await session.run(partial(moving.rekey, replica.source.keys(address)[0]), math.inf)
    session.pool.cut(remote.wrong_key())
    await session.has_ended.wait()
    replica.retry_now()
    await replica.ready()
    await core[History].catch_up(address)  # This leaves nothing here that the old key opens.
    return [
        f"{address} has a new key, the last line of {file}. Keep a spare.",
        f"Give that file to each teammate who stays, for: slotfs join {address} < KEY_FILE",
        "Set it in each runner's variable. The old key still opens the database's older backups.",
    ]
