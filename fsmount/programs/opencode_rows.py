"""Copying one of opencode's conversations from one of its databases to another."""

import contextlib
import os
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping

from fsmount.programs.transcripts import FOREIGN, connect, real_folder

_MIGRATIONS = ("migration", "data_migration", "__drizzle_migrations")
_LOGINS = ("account", "account_state", "control_account", "credential")
_SESSIONS = ("session", "session_v2")
# What a run has put in these would let opencode run code, or reach a server, outside the sandbox.
_STAYING = ("commands", "permission", "workspace_id", "share_url", "revert")


def copy_session(
    source: sqlite3.Connection, database: str, session: str, may_leave: Callable[[str], bool] | None
) -> None:
    """All of it or nothing. `may_leave` is given if a run has written the `source`."""
    with _changing(database) as target:
        source.execute("begin")
        try:
            if not _columns(target):
                _create_like(source, target)
            theirs, ours = _columns(source), _columns(target)

            def copy(table: str, key: str, value: object, verb: str = "insert") -> None:
                shared = [name for name in theirs[table] if name in ours[table]]
                names = ", ".join(f'"{name}"' for name in shared if not (may_leave and name in _STAYING))
                rows = source.execute(f'select {names} from "{table}" where {key} = ?', (value,))
                marks = ", ".join("?" * len(rows.description))
                target.executemany(f'{verb} into "{table}" ({names}) values ({marks})', rows)

            for table, key in _keys(ours).items():
                target.execute(f'delete from "{table}" where {key} = ?', (session,))
                if table in theirs and not (may_leave and table == "session_share"):
                    copy(table, key, session)
            for table in ours.keys() & _SESSIONS:
                query = f'select project_id, directory from "{table}" where id = ?'
                for project, folder in target.execute(query, (session,)).fetchall():
                    copy("project", "id", project, "insert or ignore")
                    if may_leave and not may_leave(folder):
                        raise ValueError(FOREIGN)
        finally:
            source.rollback()


def copy_logins(source: sqlite3.Connection, database: str) -> None:
    """Into a project's database. Those that it has already may have been renewed there."""
    theirs = _columns(source)
    tables = [t for t in _LOGINS if t in theirs and source.execute(f"select 1 from {t}").fetchone()]
    with _changing(database) if tables else contextlib.nullcontext(source) as target:
        if not _columns(target):
            _create_like(source, target)
        for table in tables:
            _copy_table(source, target, table, len(theirs[table]))


def delete_session(database: str, session: str) -> None:
    with _changing(database) as db:
        for table, key in _keys(_columns(db)).items():
            db.execute(f'delete from "{table}" where {key} = ?', (session,))


@contextlib.contextmanager
def _changing(database: str) -> Iterator[sqlite3.Connection]:
    with real_folder(os.path.dirname(database)), contextlib.closing(connect(database, "mode=rwc")) as db, db:
        db.execute("begin immediate")
        yield db


def _columns(db: sqlite3.Connection) -> dict[str, list[str]]:
    """By table."""
    tables = [row[0] for row in db.execute("select name from sqlite_master where type = 'table'")]
    query = "select name from pragma_table_info(?)"
    return {t: [row[0] for row in db.execute(query, (t,))] for t in tables if re.fullmatch(r"\w+", t)}


def _keys(columns: Mapping[str, Collection[str]]) -> dict[str, str]:
    """For each table that has parts of conversations, the column that says of which."""
    keys = {t: key for t in columns for key in ("aggregate_id", "session_id") if key in columns[t]}
    return keys | {table: "id" for table in _SESSIONS if table in columns}


def _create_like(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    """Only tables and indexes: a trigger could later copy other projects' rows."""
    query = "select sql from sqlite_master where name not like 'sqlite%' and sql not null order by type desc"
    for (statement,) in source.execute(query).fetchall():
        if re.match("CREATE (TABLE|(UNIQUE )?INDEX) ", statement):
            target.execute(statement)
    for table, names in _columns(source).items():
        if table in _MIGRATIONS:
            _copy_table(source, target, table, len(names))


def _copy_table(source: sqlite3.Connection, target: sqlite3.Connection, table: str, width: int) -> None:
    marks = ", ".join("?" * width)
    target.executemany(
        f"insert or ignore into {table} values ({marks})", source.execute(f"select * from {table}")
    )
