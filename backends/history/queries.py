"""Reading history."""

from typing import Any

from backends.history.database import Database
from backends.veils import Veil, address_in
from policy.callers import Author
from policy.versions import Action, Gap, Kind, Version

_ACTIONS = {action.value: action for action in Action}
_KINDS = {None: None} | {kind.value: kind for kind in Kind}


def _version(row: tuple[Any, ...], slot: str, veil: Veil) -> Version:
    number, _, path, time, role, mission, run, action, kind, mode, size, content, gap, other = row
    return Version(
        number,
        slot,
        veil.show_path(path),
        time,
        Author(role, mission, run),
        _ACTIONS[action],
        _KINDS[kind],
        mode,
        size,
        content,
        gap and Gap(gap),
        other and veil.show_path(other),
    )


def select(db: Database, condition: str, *values: object) -> list[Version]:
    """Leaves out what a slot stored under another backend or key than it has now."""
    rows = (
        (row, address_in(row[1])) for row in db.execute(f"SELECT * FROM versions WHERE {condition}", values)
    )
    return [_version(row, slot, veil) for row, slot in rows if (veil := db.veils[slot]).label == row[1]]


def stored_place(db: Database, slot: str, path: str) -> tuple[str, bytes]:
    veil = db.veils[slot]
    return veil.label, veil.hide_path(path)


def head(db: Database, slot: str, path: str) -> Version | None:
    """The last known state of a path."""
    condition = "slot = ? AND path = ? AND action != 'stray' ORDER BY id DESC LIMIT 1"
    found = select(db, condition, *stored_place(db, slot, path))
    return found[0] if found else None


def by_id(db: Database, number: int) -> Version | None:
    return next(iter(select(db, "id = ?", number)), None)


def of_path(db: Database, slot: str, path: str) -> list[Version]:
    return select(db, "slot = ? AND path = ? ORDER BY id", *stored_place(db, slot, path))


def _range_below(db: Database, slot: str, folder: str) -> tuple[str, bytes, bytes]:
    label, stored = stored_place(db, slot, folder)
    # "0" follows "/" in byte order. No name is 256 bytes long, unless it is sealed, and then it is ASCII.
    return (label, stored + b"/", stored + b"0") if folder else (label, b"", b"\xff" * 256)


def search(
    db: Database, slot: str | None, path: str, author: Author | None, limit: int | None
) -> list[Version]:
    """The newest `limit` versions at or below `path`, oldest first. None stands for any."""
    conditions, values = ["1"], list[object]()
    if slot is not None:
        conditions.append("slot = ? AND path >= ? AND path < ? AND (path = ? OR path >= ?)")
        label, start, end = _range_below(db, slot, path)
        values += [label, start[:-1], end, start[:-1], start]
    if author is not None:
        conditions.append("mission IS ? AND run = ?")
        values += [author.mission, author.run]
    return select(db, f"{' AND '.join(conditions)} ORDER BY id DESC LIMIT ?", *values, limit or -1)[::-1]


def authors_of_run(db: Database, run: str) -> list[Author]:
    return [
        Author(*row)
        for row in db.execute("SELECT DISTINCT role, mission, run FROM versions WHERE run = ?", (run,))
    ]


def trail(db: Database, author: Author) -> list[Version]:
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


def names_below(db: Database, slot: str, folder: str) -> set[str]:
    """The entries of `folder` that have, or lead to, a version that can be opened."""
    label, start, end = _range_below(db, slot, folder)
    query = (
        "SELECT DISTINCT path FROM versions WHERE slot = ? AND path >= ? AND path < ? AND content NOT NULL"
    )
    entries = {
        start + path[len(start) :].partition(b"/")[0] for (path,) in db.execute(query, (label, start, end))
    }
    return {db.veils[slot].show_path(path).rpartition("/")[2] for path in entries}


def has_content_within(db: Database, slot: str, path: str) -> bool:
    own = select(db, "slot = ? AND path = ? AND content NOT NULL LIMIT 1", *stored_place(db, slot, path))
    below = "slot = ? AND path >= ? AND path < ? AND content NOT NULL LIMIT 1"
    return bool(own or select(db, below, *_range_below(db, slot, path)))


def content_id(db: Database, sha256: bytes) -> int | None:
    row = db.execute("SELECT id FROM contents WHERE sha256 = ?", (sha256,)).fetchone()
    return int(row[0]) if row else None


def content_of_version(db: Database, number: int) -> bytes | None:
    version = by_id(db, number)
    if version is None or version.content is None:
        return None
    # A base is always older than what builds on it.
    pieces = db.execute(
        """WITH RECURSIVE chain(id) AS (
            SELECT ? UNION SELECT base FROM contents JOIN chain USING (id))
        SELECT data FROM contents WHERE id IN chain ORDER BY id""",
        (version.content,),
    ).fetchall()
    return b"".join(db.veils[version.slot].show(data) for (data,) in pieces)
