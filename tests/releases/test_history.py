"""The history of each release, brought to today's format."""

import contextlib
import json
import shutil
import sqlite3
import zlib
from pathlib import Path

import pytest

from fsmount.history import schema

RELEASES = Path(__file__).parent
STORED = "id, slot, path, time, role, mission, run, action, kind, mode, size, content, gap, other"


@contextlib.contextmanager
def history_of(release, tmp_path):
    for file in (RELEASES / release / "store/.slotfs").glob("history.db*"):
        shutil.copy(file, tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "history.db")) as db:
        yield db


def shape(db):
    names = db.execute("SELECT name FROM sqlite_master ORDER BY name").fetchall()
    return {name: db.execute(f"PRAGMA table_info({name})").fetchall() for (name,) in names}


def add(db, path, role, mission, run):
    db.execute(
        "INSERT INTO versions (slot, path, time, role, mission, run, action, mode, size)"
        " VALUES ('shared/notes', ?, 1, ?, ?, ?, 'write', 0, 0)",
        (path, role, mission, run),
    )
    db.commit()
    return run


def old_undo_of(run):
    return f"undo-{zlib.crc32(run.encode()):08x}abcdef"


def reverted_by(db, undo):
    return db.execute("SELECT DISTINCT reverts FROM versions WHERE run = ?", (undo,)).fetchall()


@pytest.mark.parametrize("release", sorted(folder.name for folder in RELEASES.glob("0.*")))
def test_every_row_stays_in_the_tables_that_a_new_store_has(release, tmp_path):
    queries = (f"SELECT {STORED} FROM versions", "SELECT * FROM contents")
    with history_of(release, tmp_path) as db, contextlib.closing(sqlite3.connect(":memory:")) as new:
        before = [db.execute(query).fetchall() for query in queries]
        schema.upgrade(db)
        schema.upgrade(new)
        assert [db.execute(query).fetchall() for query in queries] == before
        assert shape(db) == shape(new)
        assert (
            db.execute("SELECT run FROM versions WHERE run GLOB 'undo-*' AND reverts IS NULL").fetchall()
            == []
        )


def test_an_undo_names_the_run_of_the_right_mission_or_another_undo(tmp_path):
    with history_of("0.2", tmp_path) as db:
        add(db, b"a.md", "agent", "shop", "nightly")
        add(db, b"b.md", "agent", "bank", "nightly")
        undo = add(db, b"a.md", "owner", None, old_undo_of("nightly"))
        redo = add(db, b"a.md", "owner", None, old_undo_of(undo))
        orphan = add(db, b"a.md", "owner", None, old_undo_of("expired"))
        schema.upgrade(db)
        assert reverted_by(db, undo) == [("shop/nightly",)]
        assert reverted_by(db, redo) == [(undo,)]
        assert reverted_by(db, orphan) == [(None,)]


def test_a_teams_versions_keep_their_origin(tmp_path):
    with history_of("0.2", tmp_path) as db:
        db.executescript(
            "CREATE TABLE mirrored (version INTEGER PRIMARY KEY, origin TEXT);"
            "INSERT INTO mirrored VALUES (1, NULL), (2, 'ada@laptop')"
        )
        schema.upgrade(db)
        rows = db.execute("SELECT shared, origin FROM versions WHERE id <= 3 ORDER BY id").fetchall()
        assert rows == [(schema.OLD_COPY, None), (schema.OLD_COPY, "ada@laptop"), (None, None)]


def test_an_upgrade_that_is_cut_short_is_made_again(tmp_path, monkeypatch):
    with history_of("0.2", tmp_path) as db:
        before = shape(db)
        with monkeypatch.context() as patch:
            patch.setattr(schema, "name_reverted_runs", lambda db: db.execute("cut short"))
            with pytest.raises(sqlite3.Error):
                schema.upgrade(db)
        db.rollback()
        assert shape(db) == before
        schema.upgrade(db)
        assert reverted_by(db, "undo-24322064yxs664") == [("shop/third",)]


def test_a_run_that_release_0_2_undid_is_not_undone_twice_and_can_be_redone(unmounted):
    site, fixture = unmounted, RELEASES / "0.2"
    shutil.copytree(fixture / "store", site.store)
    shutil.copytree(fixture / "config", site.config)
    (site.config / "keep.hcl").write_text('policy { history_keep = "5200w" }')
    site.sh(f"chmod -R go-rwx {site.store} {site.config}")
    note = site.mount().tree / "missions/shop/memory.md"
    undo, undone = json.loads((fixture / "log.json").read_text())[0]["run"], note.read_text()
    assert [version["reverts"] for version in site.json("log", "--run", undo)] == ["shop/third"]
    assert site.json("undo", "--run", "third", "--yes")["changes"] == []
    site.slotfs("undo", "--run", undo, "--yes")
    assert note.read_text() != undone
    site.slotfs("undo", "--run", "third", "--yes")
    assert note.read_text() == undone


def test_an_undo_follows_its_run_to_a_missions_new_name(tmp_path):
    with history_of("0.2", tmp_path) as db:
        schema.upgrade(db)
        db.execute("UPDATE versions SET mission = 'store' WHERE mission = 'shop'")
        assert reverted_by(db, "undo-24322064yxs664") == [("store/third",)]
