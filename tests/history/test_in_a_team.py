"""What history keeps beside a team's memory."""

import json

from tests.conversations.homes import claude
from tests.support.site import eventually, files_holding
from tests.support.team import go_offline, go_online, joined


def test_a_deleted_page_stays_on_its_machine_and_a_teammates_redact_reaches_it(team):
    owner, mate, url = team.stranger(), team.stranger(), team.server.url(team.database)
    owner.slotfs("init", "shop")
    (file := owner.root / ".claude/projects/any/one.jsonl").parent.mkdir(parents=True)
    file.write_text(
        json.dumps(claude("Okapis\nIt is pear-4410.", cwd=str(owner.work), timestamp=None)) + "\n"
    )
    owner.slotfs("import", "--all")
    next((pages := owner.tree / "conversations/shop").iterdir()).unlink()
    owner.slotfs("share", "--url", url)
    key = next(owner.config.glob("keys/*.key"))
    mate.slotfs("join", "missions/shop", "--url", url, input=key.read_text())
    assert {version["slot"] for version in mate.json("log")} <= {"missions/shop"}

    mate.slotfs("redact", "--text", "-", "--yes", input="pear-4410")
    eventually(lambda: not files_holding(owner.store, b"pear-4410"))
    owner.slotfs("restore", "conversations/shop")
    assert "It is [REDACTED]." in next(pages.iterdir()).read_text()


def test_a_large_version_is_not_lost_by_sharing(team):
    owner, url = team.stranger(), team.server.url(team.database)
    owner.configure('policy { history_max_file = "1KiB" }').mount()
    owner.sh("seq 9999 > big; rm big", cwd=owner.notes)
    said = owner.slotfs("share", "notes", "--url", url).stdout
    (copy,) = owner.stored_notes.iterdir()
    assert copy.name in said
    assert copy.read_text() == owner.sh("seq 9999").stdout


def test_a_teammate_brings_back_a_large_file_and_a_repository_and_the_undo_counts_for_all(team):
    a, b = joined(team.machine()), joined(team.machine())
    for site in (a, b):
        site.configure(site.backends + 'policy { history_max_file = "1KiB" }')
    a.sh("seq 9999 > big; mkdir .git; echo ref > .git/HEAD", cwd=a.notes)
    a.run("cd /slots/notes; rm -r big .git", "--id", "r")
    b.slotfs("undo", "--run", "r", "--yes")
    b.sh("seq 9999 | cmp - big; echo ref | cmp - .git/HEAD", cwd=b.notes)
    assert a.json("log", "shared/notes/big")[0]["reverts"] == "default/r"


def test_an_undo_fails_while_the_database_is_out_of_reach(team):
    (site := joined(team.machine())).run("echo junk > /slots/notes/a.md", "--id", "r")
    go_offline(site)
    assert "cannot be reached" in site.slotfs("undo", "--run", "r", "--yes", status=1).stderr
    go_online(site)
    site.slotfs("undo", "--run", "r", "--yes")
    assert not (site.notes / "a.md").exists()
