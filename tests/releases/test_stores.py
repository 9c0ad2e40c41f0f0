"""What a release has stored opens in every later one. Each folder here was written by that release.

Never write one anew: a change of format has to migrate it.
"""

import json
import shutil
from pathlib import Path

from fsmount.host.processes import birth_of
from tests.support.history import contents
from tests.support.site import Agent, eventually

FIXTURE = Path(__file__).with_name("0.1")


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


def test_a_store_of_release_0_2_opens_whole_with_a_run_that_is_still_live(unmounted):
    site, fixture = unmounted, FIXTURE.with_name("0.2")
    shutil.copytree(fixture / "store", site.store)
    shutil.copytree(fixture / "config", site.config)
    for record in site.store.glob("scratchpads/*/*/.squadron-run.json"):
        record.write_text(json.dumps(json.loads(record.read_text()) | {"cleanup_days": 0}))
    (site.config / "keep.hcl").write_text('policy { history_keep = "5200w" }')
    agent = Agent(site.spawn(*Agent.COMMAND))
    (live := site.store / f".slotfs/live/{agent.process.pid}.json").parent.mkdir(exist_ok=True)
    live.write_text(json.dumps([["agent", "shop", "third"], birth_of(agent.process.pid), False]))
    site.sh(f"chmod -R go-rwx {site.store} {site.config}")
    memory = site.mount().tree / "missions/shop"

    def fields(rows, *names):
        return sorted([str(row[name]) for name in names] for row in rows)

    log, runs = (json.loads((fixture / f"{name}.json").read_text()) for name in ("log", "runs"))
    assert fields(site.json("log")[-len(log) :], *log[0]) == fields(log, *log[0])
    kept = ("id", "mission", "program", "folder", "started", "ended", "exit_status")
    assert fields(site.json("runs"), *kept) == fields(runs, *kept)
    assert agent.errno(f"open('{memory}/lessons.md', 'w')") == "EACCES"
    agent.end()
    assert "VPN" in site.slotfs("recall", "zebra", "--mission", "shop").stdout
    for proposal in site.json("inbox")["proposals"]:
        site.slotfs("accept", proposal["id"])
    assert [(memory / name).exists() for name in ("lessons.md", "animals.md")] == [True, True]
    site.slotfs("undo", "--run", "second", "--yes")
    assert (site.notes / "plan.md").read_text() == "Ship on Monday\n"
    assert [fact in (memory / "memory.md").read_text() for fact in ("cents", "Okapis")] == [True, False]
