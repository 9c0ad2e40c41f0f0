"""Moving a memory into a database, joining one that is there, and changing its key."""

import os
import re
import stat
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import trio

from backends.postgres.entries import Copy, new_entry
from backends.postgres.source import PostgresSource
from backends.store import folder_of
from fsmount.daemon.core import Core
from fsmount.history import archives, large_files, queries, retention
from fsmount.history.database import History
from fsmount.learning.inbox import Inbox
from fsmount.projects.declaring import adopt_file, refuse_fixed_config
from fsmount.runs.live import Runs
from fsmount.sharing import declarations
from fsmount.sharing.team import Team
from fsmount.vfs.slots import service
from fsmount.vfs.slots.file_nodes import SlotRoot
from fsmount.vfs.slots.slot import Slot
from policy import remote
from policy.addresses import SHARED, Address, SlotPath, resolve_slot, split_address
from policy.callers import OWNER
from policy.edits import Kind
from policy.errors import Refusal, SlotfsError, UsageError
from policy.names import DEFAULT_MISSION, STAGING_PREFIX, name_fault
from policy.sources import IN_STORE
from policy.text import count

if TYPE_CHECKING:
    from backends.postgres.replica import Replica

_REKEY_ATTEMPTS = 10


class Place(NamedTuple):
    """Where a remote memory is, as the owner has been told."""

    settings: dict[str, str]
    """Of its `backend` block: `url` or `url_env`, and perhaps `key_file` or `key_env`."""
    variables: dict[str, str]
    """The owner's environment."""


async def remote_memory(core: Core, given: str) -> SlotRoot:
    await core.config.refresh()
    shared = [slot.spec.address for slot in core.slots.memories if slot.traits.remote]
    return core.slots.root_of(resolve_slot(given, shared, None, "remote memory"))


def retry(core: Core, variables: Mapping[str, str]) -> None:
    """For the remote memories that cannot be used: take their address, key and password from these."""
    for slot in core.slots.memories:
        if (replica := slot.backend.replica) and replica.error:
            _take_variables(core, replica.source, variables)
            replica.retry_now()


def _take_variables(core: Core, source: PostgresSource, variables: Mapping[str, str]) -> None:
    wanted = source.secrets()
    names = (
        n for n in variables if n in wanted.variables or re.fullmatch("|".join(wanted.variable_patterns), n)
    )
    os.environ.update(taken := {name: variables[name] for name in names})
    core.journal.set("variables", core.journal.get("variables", {}) | taken)


async def _source(core: Core, address: Address, place: Place) -> tuple[PostgresSource, dict[str, str]]:
    """With the settings of its block. A memory that is remote already keeps its own."""
    spec, settings = (await core.config.refresh()).memories.get(address), dict(place.settings)
    if spec and spec.source != IN_STORE and not isinstance(spec.source, PostgresSource):
        raise SlotfsError(
            f"{address} has a `backend` block, at {spec.source.declared_at}. Take that out, copy the files in"
            " if you want to share them, and try again."
        )
    if "key_env" not in settings:
        settings.setdefault("key_file", f"{core.config.files.root}/keys/{address.replace('/', '-')}.key")
    has_url = "url" in settings or "url_env" in settings
    source = PostgresSource(**settings)  # type: ignore[arg-type]
    if spec and isinstance(spec.source, PostgresSource):
        for one in (source, spec.source):
            _take_variables(core, one, place.variables)
        if has_url and spec.source.connection_url() != source.connection_url():
            raise SlotfsError(
                f"{address} is joined with another URL. To change the role or the database,"
                f" edit {spec.source.declared_at}."
            )
        return spec.source, {}
    if not has_url:
        raise UsageError("Name the database, with --url or --url-env.")
    refuse_fixed_config(core, "`backend` block")
    _take_variables(core, source, place.variables)
    return source, settings


def _add_keys(core: Core, file: str, lines: str) -> None:
    from backends.postgres.keys import add_keys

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
    from backends.postgres.keys import new_key
    from backends.postgres.replica import this_origin

    slot = core.memory(address).slot
    source, settings = await _source(core, address, place)
    url, key_place = source.connection_url(), source.key_file or f"${source.key_env}"
    sharer = f"{this_origin()} {core.store.home}"
    if not settings:
        assert slot.backend.replica is not None
        if await slot.backend.replica.run(partial(moving.was_shared_by, sharer)):
            await _finish_sharing(core, address)  # A kill may have come first.
        schema = await trio.to_thread.run_sync(moving.schema_of, url)
        return [f"{address} is shared already.", *declarations.invitation(address, url, key_place, schema)]
    if source.key_file and not os.path.lexists(source.key_file):
        _add_keys(core, source.key_file, new_key())
    async with slot.lock:
        writers = (h for h in core.session.handles if h.writable and h.node.slot is slot)
        if any(run.mission in slot.spec.missions for run in core[Runs].live) or any(writers):
            raise SlotfsError(
                f"A run or a writer is using {address}, so nothing was changed. Let it end first."
            )
        files = await _files_of(slot)
        archive = await core[History].read(
            lambda db: archives.export(
                db, db.ciphers[address], queries.search(db, SlotPath(address)), this_origin()
            )
        )
        keys = source.keys(address)[0]
        await trio.to_thread.run_sync(lambda: moving.upload(url, keys, sharer, files, archive.pack()))
        file = _write_config(
            core, address, declarations.declaration(core.config.current, address, settings, None)
        )
        slot.attach(None)  # So that a writer who has waited for the lock fails, and is not left behind.
    await adopt_file(core, file, "The memory stays local")
    left = await _finish_sharing(core, address)
    notes = count(sum(stat.S_ISREG(entry.st_mode) for entry, _ in files), "file")
    return [
        f"Shared {address}: {notes}, {count(len(archive.versions), 'version')} and its proposals.",
        f"It is declared in {file}.",
        f"The old notes in {_old_notes(core, address)} are no longer used. Delete them once the key is safe.",
        *(
            f"A version of {path} is too large for a team, and is now {file} there."
            for file, path in left.items()
        ),
        *declarations.invitation(
            address, url, key_place, await trio.to_thread.run_sync(moving.schema_of, url)
        ),
    ]


async def _finish_sharing(core: Core, address: Address) -> dict[str, str]:
    """Send the proposals, and drop the local history: it is in clear, and out of a teammate's `redact`.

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
    await retention.erase(
        core[History], lambda db: db.execute("DELETE FROM versions WHERE slot = ?", (address,))
    )
    return left


async def _files_of(slot: Slot) -> list[Copy]:
    files = []
    for path, st in await slot.backend.walk("", strict=True):
        try:
            remote.refuse_too_large(path, st.st_size)
            state = await service.read(slot, path, remote.LARGEST_FILE)
            if state is None or (stat.S_ISREG(st.st_mode) and state.data is None):
                raise Refusal(0, path, "It cannot be read", "Mend that")
        except Refusal as error:
            raise SlotfsError(f"Nothing was shared, because of {path}. {error.strerror}") from None
        entry = new_entry(path, st.st_mode, os.fsdecode(state.data or b"") if state.kind is Kind.LINK else "")
        if STAGING_PREFIX not in path:
            files.append(Copy(entry._replace(st_mtime_ns=st.st_mtime_ns), state.text or b""))
    return files


async def join(core: Core, given: str, place: Place, key: str | None, folder: str | None) -> list[str]:
    """`folder` is the top of the owner's clone, if that is to get the memory."""
    from backends.postgres import moving
    from backends.postgres.keys import keys_in

    address, path = split_address(given.rstrip("/")) or (None, "")
    if address is None or path or not address.is_memory or name_fault(address.names[0]):
        raise UsageError(f"`{given}` is no memory's address. Give the one that `slotfs share` printed.")
    source, settings = await _source(core, address, place)
    config = core.config.current
    text = declarations.declaration(config, address, settings, folder)
    keyring = source.keys(address) if key is None else keys_in(key, address, "What was given")
    may_write = await trio.to_thread.run_sync(moving.test, source.connection_url(), keyring)
    if key is not None:
        if not source.key_file:
            raise UsageError(
                f"The key of {address} comes from ${source.key_env}. Set that, and run `slotfs mount`."
            )
        _add_keys(core, source.key_file, key)
    lines = [f"Joined {address}, as a {'member' if may_write else 'reader'}."]
    if text:
        await adopt_file(core, file := _write_config(core, address, text), "Nothing was joined")
        lines.append(f"It is declared in {file}.")
    if address.area != SHARED and address.names[0] != DEFAULT_MISSION:
        folders = [one for one, p in core.config.current.projects.items() if p.mission == address.names[0]]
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
    from backends.postgres.keys import new_key

    slot = (await remote_memory(core, given)).slot
    address, replica = slot.spec.address, slot.backend.replica
    assert replica is not None
    if not (file := replica.source.key_file):
        raise UsageError(
            f"The key of {address} comes from a variable. Rekey on a machine that has a `key_file`."
        )
    session = await replica.session(to_write=True)
    _add_keys(core, file, f"{new_key()} {address}")
    await _reseal(core, replica)
    session.pool.cut(remote.wrong_key())
    await session.has_ended.wait()
    replica.retry_now()
    await replica.ready()
    await core[History].catch_up(address)  # This drops the copy that the old key opens.
    return [
        f"{address} has a new key, the last line of {file}. Keep a spare.",
        f"Give that file to each teammate who stays, for: slotfs join {address} < KEY_FILE",
        "Set it in each runner's variable. The old key still opens the database's older backups.",
    ]


async def _reseal(core: Core, replica: "Replica") -> None:
    from backends.postgres import moving

    new = replica.source.keys(replica.spec.address)[0]
    for attempts_left in reversed(range(_REKEY_ATTEMPTS)):
        try:
            async with core[Team].mirror(replica).exported() as (cursor, archive):
                await replica.run(partial(moving.rekey, new, cursor, archive))
                break
        except remote.LogChanged:
            if not attempts_left:
                raise
