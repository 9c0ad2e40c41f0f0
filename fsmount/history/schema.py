"""The tables of the history database, and the way there from an earlier format."""

import sqlite3
import zlib

FORMAT = 2
OLD_COPY = 0
"""For `shared`: release 0.3 has copied the version from a team, which had no number for it."""
TABLES = f"""
-- A content is its base's bytes, if it has one, and then `data`. So an append stores only what it added.
CREATE TABLE IF NOT EXISTS contents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sha256 BLOB NOT NULL UNIQUE,
    base INTEGER,
    data BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS contents_by_base ON contents (base) WHERE base NOT NULL;
-- For a remote memory, `slot` also names the key, and paths, digests and data are sealed with it.
CREATE TABLE IF NOT EXISTS versions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    slot TEXT NOT NULL,
    path BLOB NOT NULL,
    time REAL NOT NULL,
    role TEXT NOT NULL,
    mission TEXT,
    run TEXT,
    action TEXT NOT NULL,
    kind TEXT,
    mode INTEGER NOT NULL,
    size INTEGER NOT NULL,
    content INTEGER,
    gap TEXT,
    other BLOB,
    reverts TEXT,
    origin TEXT,
    shared INTEGER, -- Of a copy from a remote memory: its number there.
    large INTEGER,
    stamp INTEGER
);
CREATE INDEX IF NOT EXISTS versions_by_path ON versions (slot, path, id);
CREATE INDEX IF NOT EXISTS versions_by_run ON versions (run, mission) WHERE run NOT NULL;
CREATE INDEX IF NOT EXISTS versions_by_reverts ON versions (reverts) WHERE reverts NOT NULL;
CREATE INDEX IF NOT EXISTS versions_by_large ON versions (large) WHERE large NOT NULL;
CREATE INDEX IF NOT EXISTS versions_by_shared ON versions (slot, shared) WHERE shared NOT NULL;
CREATE INDEX IF NOT EXISTS versions_unsent ON versions (slot)
    WHERE shared IS NULL AND (action = 'stray' OR action = 'found' AND reverts NOT NULL);
CREATE TRIGGER IF NOT EXISTS reverts_follows_a_renamed_mission AFTER UPDATE OF mission ON versions BEGIN
    UPDATE versions SET reverts = new.mission || '/' || new.run WHERE reverts = old.mission || '/' || old.run;
END;
-- The large contents that have been saved. `pieces` is a JSON list.
CREATE TABLE IF NOT EXISTS large_contents (id INTEGER PRIMARY KEY, pieces TEXT NOT NULL);
-- The runs that have lost versions to `history_keep`, and so cannot be undone in full.
CREATE TABLE IF NOT EXISTS expired (run TEXT, slot TEXT, PRIMARY KEY (run, slot)) WITHOUT ROWID;
-- How far each remote memory's changes have been followed.
CREATE TABLE IF NOT EXISTS mirrors (slot TEXT PRIMARY KEY, cursor TEXT NOT NULL);
-- Which lines have reached which run. `note` and `lines` are digests.
CREATE TABLE IF NOT EXISTS readers (
    slot TEXT,
    note BLOB,
    mission TEXT,
    run TEXT,
    how TEXT,
    time REAL,
    lines BLOB,
    batch BLOB,
    UNIQUE (mission, run, batch)
);
PRAGMA user_version = {FORMAT};
"""
_FROM_FORMAT_1 = f"""
ALTER TABLE versions ADD reverts TEXT;
ALTER TABLE versions ADD origin TEXT;
ALTER TABLE versions ADD shared INTEGER;
ALTER TABLE versions ADD large INTEGER;
ALTER TABLE versions ADD stamp INTEGER;
CREATE TABLE IF NOT EXISTS mirrored (version INTEGER PRIMARY KEY, origin TEXT);
UPDATE versions SET shared = {OLD_COPY}, origin = (SELECT origin FROM mirrored WHERE version = id)
    WHERE id IN (SELECT version FROM mirrored);
DROP TABLE mirrored;
DROP TABLE IF EXISTS mirrors;
"""
# A checksum says nothing of the mission, so the run that changed the same files is taken.
_NAME_TARGET = """UPDATE versions SET reverts = (
    SELECT coalesce(mission || '/', '') || run FROM versions WHERE run = :target
    ORDER BY (slot, path) IN (SELECT slot, path FROM versions WHERE run = :undo) DESC,
        id < :first DESC, id DESC
) WHERE run = :undo AND role = 'owner'"""


def upgrade(db: sqlite3.Connection) -> None:
    """Bring a new or older database to this format, in one transaction."""
    found = db.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise sqlite3.NotSupportedError(f"its format is {found}, which needs a newer slotfs")
    if found < FORMAT:
        db.executescript(f"BEGIN; {_FROM_FORMAT_1 if found else ''} {TABLES}")
        name_reverted_runs(db)
        db.commit()


def name_reverted_runs(db: sqlite3.Connection) -> None:
    """Up to release 0.3 an undo had no `reverts`, and its id began with a checksum of its target's."""
    query = """SELECT run, min(id) FROM versions
        WHERE run GLOB 'undo-*' AND role = 'owner' AND reverts IS NULL GROUP BY run"""
    if undos := db.execute(query).fetchall():
        runs = db.execute("SELECT DISTINCT run FROM versions WHERE run NOT NULL")
        by_start = {f"undo-{zlib.crc32(run.encode()):08x}": run for (run,) in runs}
        for undo, first in undos:
            if target := by_start.get(undo[: len("undo-") + 8]):
                db.execute(_NAME_TARGET, {"undo": undo, "first": first, "target": target})
