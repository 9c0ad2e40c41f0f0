"""Taking things out of history: retention and redaction."""

import json
from collections.abc import Iterable, Mapping

from backends.history import queries
from backends.history.database import Database
from policy.versions import Action, Version, companions_of

# What counts is when a version was replaced, not when it was written: until then it is the way back.
_OUTLIVED = """FROM versions AS old WHERE slot = :slot AND time < :cutoff AND coalesce(
    (SELECT time < :cutoff FROM versions
     WHERE slot = old.slot AND path = old.path AND id > old.id AND action != 'stray' ORDER BY id LIMIT 1),
    kind IS NULL OR action = 'stray')"""


def can_prune(db: Database, cutoffs: Mapping[str, float]) -> bool:
    return any(
        db.execute(f"SELECT 1 {_OUTLIVED}", {"slot": db.veils[slot].label, "cutoff": cutoff}).fetchone()
        for slot, cutoff in cutoffs.items()
    )


def prune(db: Database, cutoffs: Mapping[str, float]) -> None:
    """Drop the versions that were replaced before their slot's cutoff."""
    db.executemany(
        f"DELETE {_OUTLIVED}",
        [{"slot": db.veils[slot].label, "cutoff": cutoff} for slot, cutoff in cutoffs.items()],
    )
    _collect_contents(db)


def past_of(db: Database, slot: str, path: str) -> list[Version]:
    """All versions at or below `path`, with those under its earlier names and in editors' side files."""
    versions = queries.search(db, slot, path, None, None)
    seen = {version.path for version in versions}
    outside = {path}
    for version in versions:  # The list grows as earlier names turn up.
        if version.action is Action.MOVE_IN and version.other and version.other not in seen:
            seen.add(version.other)
            outside.add(version.other)
            versions += [old for old in queries.of_path(db, slot, version.other) if old.id < version.id]
    for name in outside:
        for companion in companions_of(name):
            versions += queries.of_path(db, slot, companion)
    return versions


_TAINTED = """WITH RECURSIVE tainted(id) AS (
    SELECT value FROM json_each(?)
    UNION SELECT contents.id FROM contents JOIN tainted ON contents.base = tainted.id)"""


def holders(db: Database, versions: Iterable[Version]) -> list[Version]:
    """Every version that holds the text of these: equal contents, and what was appended to them."""
    seeds = json.dumps([version.content for version in versions if version.content and version.size])
    return queries.select(db, f"content IN ({_TAINTED} SELECT id FROM tainted) ORDER BY id", seeds)


def redact(db: Database, versions: Iterable[Version]) -> list[Version]:
    affected = holders(db, versions)
    update = "UPDATE versions SET content = NULL, size = 0, gap = 'redacted' WHERE id = ?"
    db.executemany(update, [(version.id,) for version in affected])
    _collect_contents(db)
    return affected


def _collect_contents(db: Database) -> None:
    db.execute(
        """DELETE FROM contents WHERE id NOT IN (
            WITH RECURSIVE used(id) AS (
                SELECT content FROM versions WHERE content NOT NULL
                UNION SELECT base FROM contents JOIN used USING (id) WHERE base NOT NULL)
            SELECT id FROM used)"""
    )
