"""Reading a slot's versions out with their contents: to send, scrub or reseal them."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from backends.ciphers import Cipher
from fsmount.history import queries
from fsmount.history.database import Database
from fsmount.history.recording import Capture, store_content
from policy.edits import Kind
from policy.versions import Version

if TYPE_CHECKING:
    from hashlib import _Hash

_LONGEST_LINE = 4096


class Copy(NamedTuple):
    """Of a content, with what the copy of an append to it needs to know."""

    state: Capture
    hasher: "_Hash"
    tail: bytes = b""
    """The end of the original, in which a secret may begin."""
    is_tainted: bool = False

    def extended(self, data: bytes, tail: bytes, *, is_tainted: bool) -> "Copy":
        (hasher := self.hasher.copy()).update(data)
        state = Capture(Kind.FILE, 0, self.state.size + len(data), hasher.digest(), data, self.state.sha256)
        return Copy(state, hasher, tail, self.is_tainted or is_tainted)


EMPTY = Copy(Capture(Kind.FILE, 0), hashlib.sha256())


def copies_of(
    db: Database, cipher: Cipher, versions: Iterable[Version], extend: Callable[[Copy, int, bytes], Copy]
) -> Iterator[tuple[int, Copy]]:
    """Each content by its id, after its base. `extend` gets the base's copy, that id, and what was appended.

    It goes along each chain of appends once, so the cost is that of what is stored.
    """
    query = """WITH RECURSIVE used(id) AS (
        SELECT value FROM json_each(?) UNION SELECT base FROM contents JOIN used USING (id))
        SELECT id, base FROM contents WHERE id IN used ORDER BY id"""
    links = db.execute(query, (json.dumps([version.content for version in versions]),)).fetchall()
    last_use, bases = {base: number for number, base in links}, {None: EMPTY}
    for number, base in links:
        (data,) = db.execute("SELECT data FROM contents WHERE id = ?", (number,)).fetchone()
        copy = extend(
            bases.pop(base) if last_use[base] == number else bases[base], number, cipher.decrypt(data)
        )
        if number in last_use:
            bases[number] = copy._replace(state=copy.state._replace(data=b""))
        yield number, copy


def contents_of(
    db: Database,
    cipher: Cipher,
    versions: Iterable[Version],
    is_wanted: Callable[[bytes], bool] = lambda _: True,
) -> Iterator[tuple[int, Capture]]:
    """Each with its id, and after its base. What builds on an unwanted text is left out too."""

    def extend(base: Copy, _: int, data: bytes) -> Copy:
        lines = base.tail + data
        open_line = lines[-_LONGEST_LINE:].rpartition(b"\n")[2]
        return base.extended(data, open_line, is_tainted=base.is_tainted or not is_wanted(lines))

    return ((n, copy.state) for n, copy in copies_of(db, cipher, versions, extend) if not copy.is_tainted)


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
