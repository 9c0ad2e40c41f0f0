"""Reading a slot's versions out with their contents: to send them to a team, or to seal them anew."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from backends.ciphers import Cipher
from fsmount.history import queries
from fsmount.history.database import Database
from fsmount.history.recording import Capture, store_content
from policy.edits import Kind
from policy.versions import Version

if TYPE_CHECKING:
    from hashlib import _Hash

_LONGEST_LINE = 4096


def contents_of(
    db: Database,
    cipher: Cipher,
    versions: Iterable[Version],
    is_wanted: Callable[[bytes], bool] = lambda _: True,
) -> Iterator[tuple[int, Capture]]:
    """Each with its id, and after its base. What builds on an unwanted text is left out too."""
    query = """WITH RECURSIVE used(id) AS (
        SELECT value FROM json_each(?) UNION SELECT base FROM contents JOIN used USING (id))
        SELECT id, base FROM contents WHERE id IN used ORDER BY id"""
    links = db.execute(query, (json.dumps([version.content for version in versions]),)).fetchall()
    last_use = {base: number for number, base in links}
    bases: dict[int, tuple[_Hash, bytes]] = {}
    for number, base in links:
        if base is not None and base not in bases:
            continue
        below, line = bases[base] if base else (hashlib.sha256(), b"")
        if last_use[base] == number:
            bases.pop(base, None)
        data = cipher.decrypt(db.execute("SELECT data FROM contents WHERE id = ?", (number,)).fetchone()[0])
        if is_wanted(line + data):
            (hasher := below.copy()).update(data)
            if number in last_use:
                bases[number] = hasher, (line + data[-_LONGEST_LINE:]).rpartition(b"\n")[2][-_LONGEST_LINE:]
            yield number, Capture(Kind.FILE, 0, 0, hasher.digest(), data, below.digest() if base else None)


def reseal(old: Cipher, new: Cipher, db: Database) -> None:
    """Move the versions that `old` opens under `new`. Their old contents stay until they are collected."""
    versions = queries.stored_under(db, old, 0, ())
    twins: dict[int | None, int | None] = {
        number: store_content(db, new, state) for number, state in contents_of(db, old, versions)
    }
    db.executemany(
        "UPDATE versions SET (slot, path, other, content, large) = (?, ?, ?, ?, NULL) WHERE id = ?",
        (
            (
                new.label,
                new.encrypt_path(v.path),
                v.other and new.encrypt_path(v.other),
                twins.get(v.content),
                v.id,
            )
            for v in versions
        ),
    )
    db.execute("UPDATE OR IGNORE mirrors SET slot = ? WHERE slot = ?", (new.label, old.label))
    db.execute("UPDATE OR IGNORE expired SET slot = ? WHERE slot = ?", (new.label, old.label))
