"""The state database: what the store knows of runs, projects and the use of notes.

Only the holder of the store's `daemon` lock opens it. So it needs no shared memory, and opens on NFS and on a
full disk. A failure is an OSError like any other of the store's, and never passes for a missing row.
"""

import contextlib
import errno
import os
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 100;
CREATE TABLE IF NOT EXISTS runs (
    id TEXT, mission TEXT, started REAL, record TEXT, PRIMARY KEY (id, mission));
CREATE INDEX IF NOT EXISTS runs_by_start ON runs (mission, started);
CREATE TABLE IF NOT EXISTS holders (
    pid INTEGER, id TEXT, mission TEXT, holder TEXT, UNIQUE (pid, id, mission));
CREATE TABLE IF NOT EXISTS projects (folder BLOB, mission TEXT, identity TEXT, until REAL);
CREATE INDEX IF NOT EXISTS projects_by_folder ON projects (folder);
CREATE TABLE IF NOT EXISTS usage (note TEXT PRIMARY KEY, day INTEGER);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
"""


class StateDatabase:
    """For any thread."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.RLock()
        with self._using():
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            try:
                self._db.executescript(_SCHEMA)
            except sqlite3.Error:
                self._db.close()
                raise

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._using():
            return self._db.execute(sql, values).fetchall()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Nothing may await inside."""
        with self._using(), self._db:
            self._db.execute("BEGIN")
            yield

    def fact(self, name: str) -> str | None:
        return next((value for (value,) in self.query("SELECT value FROM facts WHERE name = ?", name)), None)

    def set_fact(self, name: str, value: object) -> None:
        self.query("REPLACE INTO facts VALUES (?, ?)", name, str(value))

    def drop_fact(self, name: str) -> None:
        self.query("DELETE FROM facts WHERE name = ?", name)

    def facts_under(self, prefix: str) -> dict[str, str]:
        """By the rest of their names."""
        rows = self.query("SELECT name, value FROM facts WHERE instr(name, ?) = 1", prefix)
        return {name.removeprefix(prefix): value for name, value in rows}

    def close(self) -> None:
        """All that was written is then on the disk."""
        with self._using():
            self._db.close()

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
            raise OSError(errno.EIO, f"{self._path}: {error}") from None
