"""What a release has stored opens in every later one. Each folder here was written by that release.

Never write one anew: a change of format has to migrate it.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.conversations.homes import claude
from tests.support.history import contents
from tests.support.site import eventually

FIXTURE = Path(__file__).with_name("0.1")


def fields(rows, *names):
    return sorted([str(row[name]) for name in names] for row in rows)


def test_a_store_and_remote_tables_of_release_0_1_open_whole(unmounted, postgres):
    site, database = unmounted, postgres.new_database()
    postgres.sql(database, (FIXTURE / "tables.sql").read_text())
    shutil.copytree(FIXTURE / "store", site.store, symlinks=True)
    site.env["TEAM_DB"] = postgres.url(database)
    # However long ago the fixture was written, nothing in it is to expire.
    for record in site.store.glob("scratchpads/*/*/.squadron-run.json"):
        record.write_text(json.dumps(json.loads(record.read_text()) | {"cleanup_days": 0}))
    site.configure('policy { history_keep = "5200w" }', base=(FIXTURE / "slotfs.hcl").read_text())
    shutil.copy(FIXTURE / "test-only.key", site.config / "team.key")
    site.sh(f"chmod -R go-rwx {site.store} {site.config}")
    site.mount()

    log = json.loads((FIXTURE / "log.json").read_text())
    found = site.json("log")[-len(log) :]  # The copy's modes differ, which is recorded in a moment.
    assert [{name: version[name] for name in log[0]} for version in found] == log
    assert contents(site.notes, "plan.md")[:2] == [b"Ship on Monday\n", b"Ship never\n"]
    private = site.tree / "shared/private"
    assert (private / "team.md").read_text() == "one\ntwo\n"
    assert contents(private, "team.md") == [b"one\n", b"one\ntwo\n"]
    eventually(lambda: site.status()["problems"] == [])

    proposals = site.json("inbox")["proposals"]
    assert [(one["run"], one["lesson"]) for one in proposals] == [
        ("first", "Run the tests first"),
        ("remote", "Share early"),
    ]
    assert [one["state"] for one in site.json("runs", "second")["proposals"]] == ["rejected"]
    site.slotfs("accept", proposals[1]["id"])
    assert "Share early" in (private / "lessons.md").read_text()

    assert [run["id"] for run in site.json("runs")] == ["remote", "second", "first"]
    assert site.run("cat $TMPDIR/draft", "--id", "first").stdout == "draft\n"
    for run in ("second", "first"):
        site.slotfs("undo", "--run", run, "--yes")
    assert sorted(path.name for path in site.notes.iterdir()) == ["key.md", "plan.md"]
    assert (site.notes / "plan.md").read_text() == "Ship on Monday\n"
    assert "VPN" not in (site.memory / "memory.md").read_text()


def test_a_store_of_release_0_2_opens_whole(unmounted):
    site, fixture = unmounted, FIXTURE.with_name("0.2")
    shutil.copytree(fixture / "store", site.store)
    shutil.copytree(fixture / "config", site.config)
    for record in site.store.glob("scratchpads/*/*/.squadron-run.json"):
        record.write_text(json.dumps(json.loads(record.read_text()) | {"cleanup_days": 0}))
    (site.config / "keep.hcl").write_text('policy { history_keep = "5200w" }')
    site.sh(f"chmod -R go-rwx {site.store} {site.config}")
    memory = site.mount().tree / "missions/shop"

    log, runs = (json.loads((fixture / f"{name}.json").read_text()) for name in ("log", "runs"))
    assert fields(site.json("log")[-len(log) :], *log[0]) == fields(log, *log[0])
    kept = ("id", "mission", "program", "folder", "started", "ended", "exit_status")
    assert fields(site.json("runs"), *kept) == fields(runs, *kept)
    assert "VPN" in site.slotfs("recall", "zebra", "--mission", "shop").stdout
    for proposal in site.json("inbox")["proposals"]:
        site.slotfs("accept", proposal["id"])
    assert [(memory / name).exists() for name in ("lessons.md", "animals.md")] == [True, True]
    site.slotfs("undo", "--run", "second", "--yes")
    assert (site.notes / "plan.md").read_text() == "Ship on Monday\n"
    assert [fact in (memory / "memory.md").read_text() for fact in ("cents", "Okapis")] == [True, False]


def store_of_0_3(site):
    """Its projects were in /home/user: `kiosk`, which has moved to `shop`, and `hr`, which is retired."""
    fixture = FIXTURE.with_name("0.3")
    shutil.copytree(fixture / "store", site.store)
    shutil.copytree(fixture / "config", site.config)
    for record in site.store.glob("scratchpads/*/*/.squadron-run.json"):
        record.write_text(json.dumps(json.loads(record.read_text()) | {"cleanup_days": 0}))
    (site.config / "keep.hcl").write_text('policy { history_keep = "5200w" }')
    site.sh(f"chmod -R go-rwx {site.store} {site.config}")
    return fixture


def repository_of_0_3(site, name, folder):
    """With the first commit that it had."""
    who = "NAME=t", "EMAIL=t@example.com", "DATE=2026-01-01T00:00:00Z"
    variables = " ".join(f"GIT_{role}_{one}" for role in ("AUTHOR", "COMMITTER") for one in who)
    site.sh(f"git init -q ~/{folder}; {variables} git -C ~/{folder} commit -q --allow-empty -m {name}")
    return site.root / folder


def test_a_store_of_release_0_3_opens_whole(unmounted):
    fixture = store_of_0_3(site := unmounted)
    memory = site.mount().tree / "missions/kiosk"
    log, runs = (json.loads((fixture / f"{name}.json").read_text()) for name in ("log", "runs"))
    assert fields(site.json("log")[-len(log) :], *log[0]) == fields(log, *log[0])
    kept = ("id", "mission", "program", "folder", "started", "ended", "exit_status")
    assert fields(site.json("runs"), *kept) == fields(runs, *kept)
    assert (site.store / ".slotfs/format").read_text() == "2\n"
    assert not (site.store / ".slotfs/runs").exists()

    assert "for its locks" in site.slotfs("recall", "postgres", "--mission", "kiosk").stdout
    assert "short answers" in site.slotfs("context", "--mission", "kiosk").stdout
    assert site.run("cat $TMPDIR/draft", "--id", "first").stdout == "draft\n"
    site.slotfs("accept", site.json("inbox")["proposals"][0]["id"])
    assert "Run the tests first" in (memory / "lessons.md").read_text()
    site.slotfs("undo", "--run", "third", "--yes")
    assert "cents" not in (memory / "memory.md").read_text()


def test_the_projects_of_release_0_3_are_still_recognised(unmounted):
    store_of_0_3(site := unmounted)
    shop, hr = repository_of_0_3(site, "kiosk", "shop"), repository_of_0_3(site, "hr", "hr")
    (transcript := site.root / ".claude/projects/any/old.jsonl").parent.mkdir(parents=True)
    transcript.write_text(json.dumps(claude("At the old path", cwd="/home/user/kiosk/src")) + "\n")
    assert "kiosk needs the VPN" in site.mount().slotfs("context", cwd=shop).stdout
    assert site.json("import", cwd=shop)["new"][0].startswith("kiosk/")
    assert (
        "protected"
        in site.run("! touch /slots/memory/charter.md; cat /slots/memory/.slot/status", cwd=hr).stdout
    )


@pytest.mark.parametrize("step", ["_projects", "Store.save", "shutil.rmtree"])
def test_a_migration_that_is_killed_loses_nothing(unmounted, step):
    fixture = store_of_0_3(site := unmounted)
    script = f"""
import os
from fsmount.admin import migration
from fsmount.daemon.lifecycle import *
from fsmount.host.places import find_places
migration.{step} = lambda *_, **__: os._exit(9) if "format" in _ or "{step}" != "Store.save" else None
store = Store(find_places().home)
migration.migrate(store, ConfigWatch(ConfigFiles(find_places()), Admission(store)))"""
    site.call([sys.executable, "-c", script], status=9)
    assert len(site.mount().json("runs")) == len(json.loads((fixture / "runs.json").read_text()))


def test_a_record_that_cannot_be_read_stops_the_migration(unmounted):
    store_of_0_3(site := unmounted)
    (site.store / ".slotfs/runs/kiosk/unreadable.json").mkdir()
    assert "Cannot open the store's state" in site.slotfs("mount", status=1).stderr
    assert (site.store / ".slotfs/runs/kiosk/first.json").exists()
    assert (site.store / ".slotfs/format").read_text() == "1\n"
