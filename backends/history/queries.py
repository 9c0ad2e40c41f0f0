"""Reading history."""

import os
from sqlite3 import Connection
from typing import Any

from policy.callers import Author
from policy.versions import Action, Gap, Kind, Version

_ACTIONS = {action.value: action for action in Action}
_KINDS = {None: None} | {kind.value: kind for kind in Kind}


def _version(row: tuple[Any, ...]) -> Version:
    number, slot, path, time, role, mission, run, action, kind, mode, size, content, gap, other = row
    return Version(
        number,
        slot,
        os.fsdecode(path),
        time,
        Author(role, mission, run),
        _ACTIONS[action],
        _KINDS[kind],
        mode,
        size,
        content,
        gap and Gap(gap),
        other and os.fsdecode(other),
    )


def select(db: Connection, condition: str, *values: object) -> list[Version]:
    return [_version(row) for row in db.execute(f"SELECT * FROM versions WHERE {condition}", values)]


def head(db: Connection, slot: str, path: str) -> Version | None:
    """The last known state of a path."""
    condition = "slot = ? AND path = ? AND action != 'stray' ORDER BY id DESC LIMIT 1"
    found = select(db, condition, slot, os.fsencode(path))
    return found[0] if found else None


def by_id(db: Connection, number: int) -> Version | None:
    return next(iter(select(db, "id = ?", number)), None)


def of_path(db: Connection, slot: str, path: str) -> list[Version]:
    return select(db, "slot = ? AND path = ? ORDER BY id", slot, os.fsencode(path))


def _range_below(folder: str) -> tuple[bytes, bytes]:
    # "0" follows "/" in byte order. No name is 256 bytes long.
    return (os.fsencode(folder) + b"/", os.fsencode(folder) + b"0") if folder else (b"", b"\xff" * 256)


def search(
    db: Connection, slot: str | None, path: str, author: Author | None, limit: int | None
) -> list[Version]:
    """The newest `limit` versions at or below `path`, oldest first. None stands for any."""
    conditions, values = ["1"], list[object]()
    if slot is not None:
        conditions.append("slot = ? AND path >= ? AND path < ? AND (path = ? OR path >= ?)")
        start, end = _range_below(path)
        values += [slot, os.fsencode(path), end, os.fsencode(path), start]
    if author is not None:
        conditions.append("mission IS ? AND run = ?")
        values += [author.mission, author.run]
    return select(db, f"{' AND '.join(conditions)} ORDER BY id DESC LIMIT ?", *values, limit or -1)[::-1]


def authors_of_run(db: Connection, run: str) -> list[Author]:
    return [
        Author(*row)
        for row in db.execute("SELECT DISTINCT role, mission, run FROM versions WHERE run = ?", (run,))
    ]


def trail(db: Connection, author: Author) -> list[Version]:
    """All versions of the paths that `author` changed, and of those that they were moved to."""
    pending = {(version.slot, version.path) for version in search(db, None, "", author, None)}
    found: dict[tuple[str, str], list[Version]] = {}
    while pending:
        place = pending.pop()
        found[place] = of_path(db, *place)
        pending |= {
            (v.slot, v.other) for v in found[place] if v.action is Action.MOVE_OUT and v.other
        } - found.keys()
    return sorted(version for versions in found.values() for version in versions)


def names_below(db: Connection, slot: str, folder: str) -> set[str]:
    """The entries of `folder` that have, or lead to, a version that can be opened."""
    start, end = _range_below(folder)
    query = (
        "SELECT DISTINCT path FROM versions WHERE slot = ? AND path >= ? AND path < ? AND content NOT NULL"
    )
    return {
        os.fsdecode(path[len(start) :].partition(b"/")[0])
        for (path,) in db.execute(query, (slot, start, end))
    }


def has_content_within(db: Connection, slot: str, path: str) -> bool:
    own = select(db, "slot = ? AND path = ? AND content NOT NULL LIMIT 1", slot, os.fsencode(path))
    below = "slot = ? AND path >= ? AND path < ? AND content NOT NULL LIMIT 1"
    return bool(own or select(db, below, slot, *_range_below(path)))


def content_id(db: Connection, sha256: bytes) -> int | None:
    row = db.execute("SELECT id FROM contents WHERE sha256 = ?", (sha256,)).fetchone()
    return int(row[0]) if row else None


def content_of_version(db: Connection, number: int) -> bytes | None:
    # A base is always older than what builds on it.
    pieces = db.execute(
        """WITH RECURSIVE chain(id) AS (
            SELECT content FROM versions WHERE id = ? UNION SELECT base FROM contents JOIN chain USING (id))
        SELECT data FROM contents WHERE id IN chain ORDER BY id""",
        (number,),
    ).fetchall()
    return b"".join(data for (data,) in pieces) if pieces else None
