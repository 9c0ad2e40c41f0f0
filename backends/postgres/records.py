"""What a remote memory keeps beside its files and their past: sealed JSON values, by kind and id."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from policy.fingerprints import Fingerprint, secrets_in
from policy.redacting import Secret
from policy.remote import RemoteError

if TYPE_CHECKING:
    from backends.postgres.tables import Tables

PROPOSAL, RUN, REDACTION, RECEIPT = "proposal", "run", "redaction", "receipt"
"""A redaction is a text's fingerprints. A receipt shows that a change has landed, if no answer came."""
EXPIRED, SHARER, SETTING = "expired", "sharer", "setting"
"""A run that has lost versions to retention; the machine that made the memory; and its `history_keep`."""


class RunFacts(NamedTuple):
    started: float | None
    program: str | None
    ended: float | None
    exit_status: int | None
    origin: str


class Update(NamedTuple):
    kind: str
    id: str
    change: Callable[[Any], object]
    """From the value, or None, to the new one. It runs in a thread, and may raise an OSError."""


def _id_of(tables: "Tables", name: str) -> bytes:
    return tables.keys.digest(b"record", name.encode())


def update_later(tables: "Tables", update: Update) -> Callable[[], None]:
    """Queue the query for the record. Call the result once that has been sent, with the slot locked."""
    kind, name, change = update
    query = "SELECT sealed FROM slotfs_records WHERE slot = %s AND kind = %s AND id = %s"
    rows = tables.later(query, kind, _id_of(tables, name))
    return lambda: put(tables, kind, name, change(tables.open_json(rows[0][0], kind)[1] if rows else None))


def put(tables: "Tables", kind: str, name: str, value: object) -> None:
    query = """INSERT INTO slotfs_records (slot, kind, id, sealed) VALUES (%s, %s, %s, %s)
        ON CONFLICT (slot, kind, id) DO UPDATE SET sealed = excluded.sealed, time = excluded.time"""
    tables.later(query, kind, _id_of(tables, name), tables.seal_json([name, value], kind))


def read(kind: str, tables: "Tables", since: float = 0) -> dict[str, Any]:
    """Those that are intact, by id."""
    found, query = [], "SELECT sealed FROM slotfs_records WHERE slot = %s AND kind = %s AND time >= %s"
    for (sealed,) in tables.rows(query, kind, since):
        with contextlib.suppress(RemoteError):
            found.append(tables.open_json(sealed, kind))
    return dict(found)


def exists(kind: str, name: str, tables: "Tables") -> bool:
    query = "SELECT FROM slotfs_records WHERE slot = %s AND kind = %s AND id = %s"
    return bool(tables.rows(query, kind, _id_of(tables, name)))


def redacted_in(texts: Iterable[bytes], tables: "Tables") -> list[Secret]:
    """Those that have been redacted, on any machine."""
    return secrets_in(texts, fingerprints(tables))


def fingerprints(tables: "Tables") -> list[Fingerprint]:
    return [
        one for forms in read(REDACTION, tables).values() for one in msgspec.convert(forms, list[Fingerprint])
    ]


def drop(tables: "Tables", kind: str, name: str) -> None:
    query = "DELETE FROM slotfs_records WHERE slot = %s AND kind = %s AND id = %s"
    tables.later(query, kind, _id_of(tables, name))


def set_retention(tables: "Tables", seconds: float, sharer: str | None = None, sequence: int = 0) -> None:
    """A `sharer` is the machine whose config sets it from now on. `sequence` is that of its upload."""
    put(tables, SETTING, "history_keep", seconds)
    if sharer:
        tables.later("DELETE FROM slotfs_records WHERE slot = %s AND kind = %s", SHARER)
        put(tables, SHARER, sharer, sequence)


def retention(tables: "Tables") -> tuple[float, Collection[str]]:
    """For how many seconds the memory keeps old versions, and the machine that sets that."""
    return read(SETTING, tables).get("history_keep", math.inf), read(SHARER, tables)
