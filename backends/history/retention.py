"""Dropping versions that have outlived `history_keep`."""

from collections.abc import Mapping

from backends.history.database import Database
from policy.addresses import Address

# What counts is when a version was replaced, not when it was written: until then it is the way back.
_OUTLIVED = """FROM versions AS old WHERE slot = :slot AND time < :cutoff AND coalesce(
    (SELECT time < :cutoff FROM versions
     WHERE slot = old.slot AND path = old.path AND id > old.id AND action != 'stray' ORDER BY id LIMIT 1),
    kind IS NULL OR action = 'stray')"""


def can_prune(db: Database, cutoffs: Mapping[Address, float]) -> bool:
    return any(
        db.execute(f"SELECT 1 {_OUTLIVED}", {"slot": db.ciphers[slot].label, "cutoff": cutoff}).fetchone()
        for slot, cutoff in cutoffs.items()
    )


def prune(db: Database, cutoffs: Mapping[Address, float]) -> None:
    """Drop the versions that were replaced before their slot's cutoff."""
    db.executemany(
        f"DELETE {_OUTLIVED}",
        [{"slot": db.ciphers[slot].label, "cutoff": cutoff} for slot, cutoff in cutoffs.items()],
    )
    collect_contents(db)


def collect_contents(db: Database) -> None:
    db.execute(
        """DELETE FROM contents WHERE id NOT IN (
            WITH RECURSIVE used(id) AS (
                SELECT content FROM versions WHERE content NOT NULL
                UNION SELECT base FROM contents JOIN used USING (id) WHERE base NOT NULL)
            SELECT id FROM used)"""
    )
