"""Which lines each run was given or has recalled, as digests of paths and lines."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from backends.ciphers import Cipher
from fsmount.history import queries
from fsmount.history.database import Database
from fsmount.history.lines import lines_in
from policy.addresses import Address, SlotPath
from policy.callers import Run

_DIGEST_BYTES, _MOST_SOUGHT = 4, 16


def digest(cipher: Cipher, text: bytes) -> bytes:
    return cipher.blind_digest(hashlib.sha256(text.strip()).digest())[:_DIGEST_BYTES]


def add(db: Database, run: Run, how: str, time: float, place: SlotPath, text: bytes) -> None:
    cipher = db.ciphers[place.slot]
    note = digest(cipher, os.fsencode(place.path))
    if digests := b"".join(digest(cipher, line) for line in lines_in(text) if line.strip()):
        batch = hashlib.sha256(os.fsencode(place.slot + how) + note + digests).digest()[:8]
        row = (place.slot, note, *run, how, time, digests, batch)
        db.execute("INSERT OR IGNORE INTO readers VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


def select(db: Database, condition: str, *values: object) -> Iterable[tuple[Any, ...]]:
    """Slot, the note's digest, run, how, time, and the lines' digests. Oldest first."""
    query = f"SELECT slot, note, mission, run, how, time, lines FROM readers WHERE {condition} ORDER BY time"
    for slot, note, mission, run, how, time, lines in db.execute(query, values):
        digests = {lines[at : at + _DIGEST_BYTES] for at in range(0, len(lines), _DIGEST_BYTES)}
        yield Address(slot), note, Run(mission, run), how, time, digests


def of_lines(db: Database, slot: Address, wanted: Collection[bytes]) -> Iterable[tuple[Any, ...]]:
    """Like `select`, and at least the rows that have one of these digests."""
    few = list(wanted) if len(wanted) <= _MOST_SOUGHT else []
    return select(db, f"slot = ? AND ({' OR '.join(['instr(lines, ?)'] * len(few)) or 1})", slot, *few)


def prune(cutoffs: Mapping[Address, float], db: Database) -> None:
    db.executemany("DELETE FROM readers WHERE slot = ? AND time < ?", cutoffs.items())


def given_to(db: Database, run: Run) -> list[tuple[str, str, int]]:
    """Each note that has reached the run: its path, `given` or `recalled`, and how many lines."""
    lines: dict[tuple[Address, bytes, str], set[bytes]] = defaultdict(set)
    for slot, note, _, how, _, digests in select(db, "mission = ? AND run = ?", *run):
        lines[slot, note, how] |= digests
    paths = {
        (slot, digest(db.ciphers[slot], os.fsencode(version.path))): version.path
        for slot in {slot for slot, _, _ in lines}
        for version in queries.search(db, SlotPath(slot))
    }
    return [(f"{slot}/{paths.get((slot, note), '…')}", how, len(s)) for (slot, note, how), s in lines.items()]
