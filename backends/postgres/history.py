"""Following a slot's versions by a cursor, and letting old ones expire. Everything here blocks."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from backends.postgres import records
from backends.postgres.tables import ONE_SNAPSHOT, Mark, Tables
from backends.postgres.transaction import Transaction
from backends.postgres.versions import CHANGE_BITS, EXPIRED, REDACTED, Row, open_row
from policy import remote
from policy.units import DAY
from policy.versions import Action

PAGE_ROWS = 1000
# A machine that has been away for longer compares all of its copy.
_CHANGES_SECONDS = 30 * DAY
_RECEIPT_SECONDS = 400 * DAY
# What counts is when a version was replaced, not when it was written: until then it is the way back.
_OUTLIVED = """SELECT number FROM slotfs_versions AS old WHERE slot = %s AND time < %s AND coalesce(
    (SELECT time < %s FROM slotfs_versions
     WHERE (slot, path) = (old.slot, old.path) AND number > old.number ORDER BY number LIMIT 1),
    is_absent OR path IS NULL) AND number > %s ORDER BY number LIMIT %s"""

Page = dict[int, Row | None]
"""Versions by number, oldest first. A damaged one is None."""


class News(NamedTuple):
    """What has happened since a cursor."""

    cursor: Mark
    after: int
    """All versions with a higher number are new. With 0, the reader has to compare all that it has."""
    touched: list[int]
    """Earlier versions that have been altered or dropped."""
    causes: Collection[str]
    expired: list[str]
    """Runs that have lost versions to retention."""


def news_since(cursor: Mark | None, tables: Tables) -> News | None:
    """None while the memory's history is still that of format 1."""
    sequence, time = cursor or (2**62, 0.0)
    with tables.transaction(ONE_SNAPSHOT):
        head = tables.head_later()
        query = """SELECT sequence, time, touched, cause FROM slotfs_changes WHERE slot = %s
            AND sequence >= %s AND (sequence = %s OR touched <> '{}' OR cause IS NOT NULL) ORDER BY 1"""
        changes = tables.later(query, sequence, sequence)
    if (now := head().mark) is None:
        return None
    if not changes or changes[0][:2] != (sequence, time):
        return News(now, 0, [], (EXPIRED, REDACTED), list(records.read(records.EXPIRED, tables)))
    after, causes = (sequence + 1) << CHANGE_BITS, {cause for *_, cause in changes[1:] if cause}
    touched = {number for _, _, numbers, _ in changes[1:] for number in numbers if number < after}
    expired = records.read(records.EXPIRED, tables, since=time - DAY) if EXPIRED in causes else {}
    return News(now, after, sorted(touched), causes, list(expired))


def page_after(number: int, tables: Tables) -> Page:
    return _page(tables, "number > %s", number)


def page_of(numbers: Sequence[int], tables: Tables) -> Page:
    return _page(tables, "number = ANY(%s)", numbers)


def _page(tables: Tables, condition: str, value: object) -> Page:
    query = (
        f"SELECT number, sealed FROM slotfs_versions WHERE slot = %s AND {condition} ORDER BY number LIMIT %s"
    )
    return {
        number: open_row(tables, number, sealed) for number, sealed in tables.rows(query, value, PAGE_ROWS)
    }


def refuse_if_redacted_since(sequence: int, tables: Tables) -> None:
    """For a change that builds on a copy of history, and could bring back what has been redacted since."""
    query = "SELECT FROM slotfs_changes WHERE slot = %s AND sequence > %s AND cause = %s LIMIT 1"
    if tables.rows(query, sequence, REDACTED):
        raise remote.history_changed()


def outlived(cutoff: float, after: int, tables: Tables) -> list[int]:
    """The next few versions that were replaced before `cutoff`."""
    return [number for (number,) in tables.rows(_OUTLIVED, cutoff, cutoff, after, PAGE_ROWS)]


def expire(numbers: Sequence[int], transaction: Transaction) -> None:
    rows = list(filter(None, page_of(numbers, tables := transaction.tables).values()))
    transaction.versions.cause = EXPIRED
    transaction.versions.drop([(version.id, text and text.name) for version, text, _ in rows])
    changes = (row.version for row in rows if row.version.action not in (Action.OBSERVED, Action.STRAY))
    for run in {version.author.run for version in changes if version.author.run}:
        records.put(tables, records.EXPIRED, run, True)


def prune_beside(keep: float, tables: Tables) -> None:
    """Drop what is kept beside the versions, and is old."""
    is_old = "slot = %s AND time < extract(epoch FROM now()) - %s"
    for kind, seconds in ((records.RUN, keep), (records.RECEIPT, _RECEIPT_SECONDS)):
        tables.later(f"DELETE FROM slotfs_records WHERE {is_old} AND kind = %s", seconds, kind)
    query = f"""DELETE FROM slotfs_changes AS old WHERE {is_old}
        AND sequence < (SELECT max(sequence) FROM slotfs_changes WHERE slot = old.slot)"""
    tables.rows(query, _CHANGES_SECONDS)
