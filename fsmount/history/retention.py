"""Dropping versions that have outlived `history_keep`, and contents that no version has."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

from backends.batches import in_batches
from fsmount.history import large_files, queries
from fsmount.history.database import Database, History
from policy.addresses import Address
from policy.units import MIB

_T = TypeVar("_T")

# What counts is when a version was replaced, not when it was written: until then it is the way back.
_OUTLIVED = """FROM versions AS old WHERE slot = :slot AND time < :cutoff AND shared IS NULL AND coalesce(
    (SELECT time < :cutoff FROM versions
     WHERE slot = old.slot AND path = old.path AND id > old.id AND action != 'stray' ORDER BY id LIMIT 1),
    kind IS NULL OR action = 'stray')"""


_USED = """WITH RECURSIVE used(id) AS (
    SELECT content FROM versions WHERE id > :after AND content NOT NULL
    UNION SELECT base FROM contents JOIN used USING (id) WHERE base NOT NULL) SELECT id FROM used"""
_LISTED = "id IN (SELECT value FROM json_each(:ids))"
_NOTE_EXPIRED = f"""INSERT OR IGNORE INTO expired SELECT run, slot FROM versions
    WHERE {_LISTED} AND run NOT NULL AND action NOT IN ('found', 'stray')"""
_BATCH_ROWS, _BATCH_BYTES = 200, MIB


async def prune(history: History, cutoffs: Mapping[Address, float]) -> None:
    """Drop the versions that were replaced before their slot's cutoff. A team prunes those that it has."""

    def outlived(db: Database) -> list[tuple[int, int]]:
        each = ({"slot": db.ciphers[slot].label, "cutoff": cutoff} for slot, cutoff in cutoffs.items())
        return sorted(row for values in each for row in db.execute(f"SELECT id, 0 {_OUTLIVED}", values))

    async with history.deleting:
        if rows := await history.read(outlived):
            ids = {"ids": json.dumps([number for number, _ in rows])}
            await history.run(lambda db: db.execute(_NOTE_EXPIRED, ids), slow=True)
            await _delete(history, f"DELETE FROM versions WHERE {_LISTED}", rows)
            history.epoch += 1
            await collect_contents(history)
        await large_files.collect(history)


async def erase(history: History, work: Callable[[Database], _T]) -> _T:
    """`work` takes contents from versions. No trace is left of those that no other version has."""
    result = await history.rewrite(work)
    async with history.deleting:
        await collect_contents(history)
        await large_files.collect(history)
        await history.purge()
    return result


async def collect_contents(history: History) -> None:
    """Drop those that no version has. Hold `deleting`."""

    def unused(db: Database) -> tuple[int, list[tuple[int, int]]]:
        # Newest first, so that none is ever without its base.
        query = f"SELECT id, length(data) FROM contents WHERE id NOT IN ({_USED}) ORDER BY id DESC"
        return queries.latest_id(db), db.execute(query, {"after": 0}).fetchall()

    # A version that is recorded meanwhile may take one into use again.
    latest, rows = await history.read(unused)
    await _delete(history, f"DELETE FROM contents WHERE {_LISTED} AND id NOT IN ({_USED})", rows, latest)


async def _delete(history: History, statement: str, rows: Iterable[tuple[int, int]], after: int = 0) -> None:
    """`rows` are ids and sizes. Writers get a turn after each batch."""

    def delete(ids: list[int], db: Database) -> None:
        db.execute(statement, {"ids": json.dumps(ids), "after": after})
        db.executescript("PRAGMA incremental_vacuum")

    for batch in in_batches(rows, lambda row: row[1], full_items=_BATCH_ROWS, full_bytes=_BATCH_BYTES):
        await history.run(partial(delete, [number for number, _ in batch]), slow=True)
        await history.commit()
