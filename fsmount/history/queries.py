"""Reading history."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from backends.ciphers import Cipher, address_in
from fsmount.history.database import Database
from fsmount.history.lines import Texts
from fsmount.history.steps import Trail
from policy.addresses import Address, SlotPath
from policy.callers import Author
from policy.edits import Kind
from policy.versions import Action, Gap, Version, repository_of

COLUMNS = """id, slot, path, time, role, mission, run, reverts,
    action, kind, mode, size, content, gap, other, origin, stamp"""
_IS_LATEST = """action != 'stray' AND NOT EXISTS (SELECT 1 FROM versions AS later
    WHERE (later.slot, later.path) = ({0}.slot, {0}.path) AND later.id > {0}.id AND action != 'stray')"""
# A large content is lost if its file has been replaced outside the mount.
_LARGE = f"""CASE WHEN large IS NULL OR large IN (SELECT id FROM large_contents) OR EXISTS (
    SELECT 1 FROM versions AS holder WHERE holder.large = versions.large AND {_IS_LATEST.format("holder")}
) THEN large END"""
_SELECT = f"SELECT {COLUMNS}, {_LARGE} FROM versions"
_HAS_CONTENT = f"coalesce(content, {_LARGE}) NOT NULL"
_ACTIONS = {action.value: action for action in Action}
_KINDS = {None: None} | {kind.value: kind for kind in Kind}


def _version(row: tuple[Any, ...], slot: Address, cipher: Cipher) -> Version:
    number, _, path, time, *author, action, kind, mode, size, content, gap, other, origin, stamp, large = row
    return Version(
        number,
        slot,
        cipher.decrypt_path(path),
        time,
        Author(*author),
        _ACTIONS[action],
        _KINDS[kind],
        mode,
        size,
        content,
        gap and Gap(gap),
        other and cipher.decrypt_path(other),
        origin,
        large,
        stamp,
    )


def select(db: Database, condition: str, *values: object) -> list[Version]:
    return list(_selected(db, condition, *values))


def _selected(db: Database, condition: str, *values: object) -> Iterator[Version]:
    """The versions that meet `condition`, but for those stored under another backend or key than now."""
    for row in db.execute(f"{_SELECT} WHERE {condition}", values):
        if (cipher := db.ciphers[slot := address_in(row[1])]).label == row[1]:
            yield _version(row, slot, cipher)


def latest_id(db: Database) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM versions").fetchone()[0])


def stored_under(db: Database, cipher: Cipher, after: int, earlier: Iterable[int]) -> list[Version]:
    """Of those after an id and some `earlier`, the versions that `cipher` opens, of whatever slot."""
    query = f"{_SELECT} WHERE +slot = ? AND (id > ? OR id IN (SELECT value FROM json_each(?)))"
    rows = db.execute(query, (cipher.label, after, json.dumps(list(earlier))))
    return [_version(row, address_in(cipher.label), cipher) for row in rows]


def stored_place(db: Database, slot: Address, path: str) -> tuple[str, bytes]:
    cipher = db.ciphers[slot]
    return cipher.label, cipher.encrypt_path(path)


def head(db: Database, slot: Address, path: str) -> Version | None:
    """The last known state of a path."""
    condition = "slot = ? AND path = ? AND action != 'stray' ORDER BY id DESC LIMIT 1"
    found = select(db, condition, *stored_place(db, slot, path))
    return found[0] if found else None


def by_id(db: Database, number: int) -> Version | None:
    return next(iter(select(db, "id = ?", number)), None)


def is_saved(db: Database, large: int) -> bool:
    return bool(db.execute("SELECT 1 FROM large_contents WHERE id = ?", (large,)).fetchone())


def holder_of(db: Database, large: int) -> Version | None:
    """The latest version of the file that has a large content now."""
    return next(iter(select(db, f"large = ? AND {_IS_LATEST.format('versions')}", large)), None)


def with_large(db: Database, numbers: Iterable[int | None]) -> list[Version]:
    return select(db, "large IN (SELECT value FROM json_each(?))", json.dumps(list(numbers)))


def repositories(db: Database) -> set[SlotPath]:
    """The `.git` folders of which history has a file. Git compresses those, so no text is found in them."""
    found = _selected(
        db, f"size AND {_HAS_CONTENT} AND (instr(path, CAST('.git/' AS BLOB)) OR slot GLOB '*/*/*')"
    )
    return {SlotPath(version.slot, path) for version in found if (path := repository_of(version.path))}


def expired_of(db: Database, run: str | None) -> list[Address]:
    """The slots in which some of a run's versions have expired."""
    return [address_in(label) for (label,) in db.execute("SELECT slot FROM expired WHERE run = ?", (run,))]


def of_path(db: Database, slot: Address, path: str) -> list[Version]:
    return select(db, "slot = ? AND path = ? ORDER BY id", *stored_place(db, slot, path))


def changed_since(
    db: Database, slots: Iterable[Address], time: float, author: Author | None
) -> list[Version]:
    """Of each path that `author` or anybody has changed from `time` on: its versions from the one before."""
    changed = f"""SELECT slot, path, min(id) AS first FROM versions
        WHERE +slot IN (SELECT value FROM json_each(?)) AND time >= ?
        {"AND mission IS ? AND run = ?" if author else ""} GROUP BY +slot, path"""
    start = """SELECT max(id) FROM versions
        WHERE (slot, path) = (changed.slot, changed.path) AND id < first AND action != 'stray'"""
    recent = f"""SELECT own.id FROM ({changed}) AS changed CROSS JOIN versions AS own USING (slot, path)
        WHERE own.id >= coalesce(({start}), 0)"""
    labels = json.dumps([db.ciphers[slot].label for slot in slots])
    whose = (author.mission, author.run) if author else ()
    return select(db, f"id IN ({recent}) ORDER BY id", labels, time, *whose)


def _range_below(db: Database, slot: Address, folder: str) -> tuple[str, bytes, bytes]:
    label, stored = stored_place(db, slot, folder)
    # "0" follows "/" in byte order. No name is 256 bytes long, unless it is encrypted, and then it is ASCII.
    return (label, stored + b"/", stored + b"0") if folder else (label, b"", b"\xff" * 256)


def knows_below(db: Database, slot: Address, folder: str) -> bool:
    return bool(select(db, "slot = ? AND path >= ? AND path < ? LIMIT 1", *_range_below(db, slot, folder)))


def present_below(db: Database, slot: Address, folder: str) -> dict[str, tuple[int, int, float]]:
    """What is below `folder` as far as history knows: by path, its mode, its size and since when."""
    query = """SELECT path, mode, size, time FROM versions WHERE kind NOT NULL AND id IN (SELECT max(id)
        FROM versions WHERE slot = ? AND path >= ? AND path < ? AND action != 'stray' GROUP BY path)"""
    rows = db.execute(query, _range_below(db, slot, folder))
    return {db.ciphers[slot].decrypt_path(path): (mode, size, time) for path, mode, size, time in rows}


def search(
    db: Database,
    within: SlotPath | None,
    author: Author | None = None,
    limit: int | None = None,
    wanted: Callable[[Version], bool] | None = None,
    since: float = 0,
) -> list[Version]:
    """The newest `limit` versions at or below `within`, oldest first. None stands for any."""
    conditions, values = ["time >= ?"], list[object]([since])
    if within is not None:
        conditions.append("slot = ? AND path >= ? AND path < ? AND (path = ? OR path >= ?)")
        label, start, end = _range_below(db, *within)
        values += [label, start[:-1], end, start[:-1], start]
    if author is not None:
        conditions.append("mission IS ? AND run = ?")
        values += [author.mission, author.run]
    # A remote memory's versions get their numbers when they are fetched, which may be much later.
    order = "id DESC" if within or author else "time DESC, id DESC"
    newest = _selected(db, f"{' AND '.join(conditions)} ORDER BY {order}", *values)
    return list(islice(filter(wanted, newest), limit or None))[::-1]


def bases(db: Database, versions: Iterable[Version]) -> dict[int, int]:
    """For each of their contents that is stored as an append, the content that it follows."""
    query = "SELECT id, base FROM contents WHERE base NOT NULL AND id IN (SELECT value FROM json_each(?))"
    return dict(db.execute(query, (json.dumps([version.content for version in versions]),)))


def texts(db: Database, versions: Sequence[Version]) -> Texts:
    if not db.in_transaction:
        db.execute("BEGIN")  # Or each version's read would take and release the database's lock.
    return Texts(versions, bases(db, versions), lambda v: content(db, v.content or 0, db.ciphers[v.slot]))


def authors_starting_with(db: Database, start: str) -> list[Author]:
    """The runs, undos and their like whose ids do."""
    query = (
        "SELECT DISTINCT role, mission, run, reverts FROM versions WHERE run NOT NULL AND instr(run, ?) = 1"
    )
    return [Author(*row) for row in db.execute(query, (start,))]


def trail(db: Database, author: Author) -> Trail:
    pending = {(version.slot, version.path) for version in search(db, None, author)}
    found: dict[tuple[str, str], list[Version]] = {}
    while pending:
        place = pending.pop()
        found[place] = of_path(db, *place)
        pending |= {
            (v.slot, v.other) for v in found[place] if v.action is Action.MOVE_OUT and v.other
        } - found.keys()
    versions = sorted(version for past in found.values() for version in past)
    return Trail(author, versions, bases(db, versions))


def names_below(db: Database, slot: Address, folder: str) -> set[str]:
    """The entries of `folder` that have, or lead to, a version that can be opened."""
    label, start, end = _range_below(db, slot, folder)
    query = f"SELECT DISTINCT path FROM versions WHERE slot = ? AND path >= ? AND path < ? AND {_HAS_CONTENT}"
    entries = {
        start + path[len(start) :].partition(b"/")[0] for (path,) in db.execute(query, (label, start, end))
    }
    return {db.ciphers[slot].decrypt_path(path).rpartition("/")[2] for path in entries}


def has_content_within(db: Database, slot: Address, path: str) -> bool:
    own = select(db, f"slot = ? AND path = ? AND {_HAS_CONTENT} LIMIT 1", *stored_place(db, slot, path))
    below = f"slot = ? AND path >= ? AND path < ? AND {_HAS_CONTENT} LIMIT 1"
    return bool(own or select(db, below, *_range_below(db, slot, path)))


def content_id(db: Database, sha256: bytes) -> int | None:
    row = db.execute("SELECT id FROM contents WHERE sha256 = ?", (sha256,)).fetchone()
    return int(row[0]) if row else None


def content_of_version(db: Database, number: int) -> bytes | None:
    version = by_id(db, number)
    if version is None or version.content is None:
        return None
    return content(db, version.content, db.ciphers[version.slot])


def content(db: Database, number: int, cipher: Cipher) -> bytes:
    if whole := db.execute("SELECT data FROM contents WHERE id = ? AND base IS NULL", (number,)).fetchone():
        return cipher.decrypt(whole[0])
    # A base is always older than what builds on it.
    pieces = db.execute(
        """WITH RECURSIVE chain(id) AS (
            SELECT ? UNION SELECT base FROM contents JOIN chain USING (id))
        SELECT data FROM contents WHERE id IN chain ORDER BY id""",
        (number,),
    ).fetchall()
    return b"".join(cipher.decrypt(data) for (data,) in pieces)
