"""The tables that releases 0.2 and 0.3 have written, with the history of the machine that wrote them."""

import json

import pytest

from tests.support.history import contents
from tests.support.site import append, eventually
from tests.support.team import RELEASES, go_online, history, joined, text

MEMBER = "SELECT, INSERT, UPDATE, DELETE"
DIARY = [b"one\n", b"one\ntwo\n", b"one\ntwo\nthree\nfour\n"]


def logged_by(release):
    return json.loads((RELEASES / release / "team/log.json").read_text())


def has_all(site, versions):
    found = [{name: one.get(name) for name in versions[0]} for one in site.json("log", "--all")]
    return all({name: one.get(name) for name in versions[0]} in found for one in versions)


@pytest.mark.parametrize("release", ["0.2", "0.3"])
def test_the_machine_that_wrote_them_keeps_every_version_with_its_number(team, release):
    a = joined(team.of_release(release))
    assert has_all(a, logged_by(release))
    assert len(history(a)) == sum(one["slot"] == "shared/notes" for one in logged_by(release))
    assert contents(a.notes, "d/diary") == DIARY
    assert team.sql("SELECT version FROM slotfs_format") == [(2,)]
    assert team.sql("SELECT tgname FROM pg_trigger") == []
    a.slotfs("undo", "--run", "second", "--yes")
    assert text(a.notes / "plan.md") == "Ship on Monday\n"
    assert text(a.notes / "d/diary") == "one\ntwo\n"
    assert text(a.notes / "door.md") == "door changed\n"


def test_a_new_machine_gets_all_that_release_0_3_kept_for_the_team(team):
    team.of_release("0.3")
    b = joined(team.machine())
    assert has_all(b, [{k: v for k, v in one.items() if k != "version"} for one in logged_by("0.3")])
    assert contents(b.notes, "door.md") == [b"door [REDACTED]\n", b"door changed\n"]
    assert contents(b.notes, "d/diary") == DIARY
    assert b.json("log", "shared/notes/plan.md")[0]["reverts"] == "default/third"
    assert b.json("undo", "--run", "third", "--yes")["changes"] == []
    assert [one["lesson"] for one in b.json("inbox")["proposals"]] == ["Run the tests first"]
    assert [run["id"] for run in b.json("runs")] == ["third", "second", "first"]


def test_the_old_log_goes_with_the_last_memory(team):
    a = team.of_release("0.3")
    joined(a.configure(a.backends.partition('backend "shared')[0]))
    assert team.sql("SELECT count(DISTINCT slot) FROM slotfs_log") == [(1,)]
    joined(a.configure(a.backends))
    assert team.sql("SELECT to_regclass('slotfs_log')") == [(None,)]


def test_a_teammates_redact_reaches_the_history_that_release_0_2_kept_on_a_machine(team):
    a, b = joined(team.of_release("0.2")), joined(team.machine())
    b.slotfs("redact", "--text", "-", "--yes", input="Monday")
    eventually(lambda: contents(a.notes, "plan.md")[0] == b"Ship on [REDACTED]\n")


def test_a_member_waits_for_the_owner_of_the_tables_and_keeps_its_rights(team):
    owner = team.of_release("0.3")
    member = team.machine(user=team.role(MEMBER)).mount()
    assert "role that owns them" in member.slotfs("check", status=2).stdout
    assert "waits on this machine" in member.slotfs("remember", "Said before the upgrade").stdout
    assert "ok    database of shared/notes" in owner.slotfs("check", status=None).stdout
    assert team.sql("SELECT version FROM slotfs_format") == [(1,)]
    joined(owner.configure(owner.backends.partition('backend "shared')[0]))
    go_online(member)
    eventually(lambda: "before the upgrade" in text(owner.memory / "memory.md"))
    assert contents(member.notes, "d/diary") == DIARY


def test_a_reader_has_the_files_of_a_memory_that_no_member_has_upgraded_yet(team):
    owner = team.of_release("0.3")
    reader = team.machine(user=team.role("SELECT"))
    joined(owner.configure(owner.backends.partition('backend "shared')[0]))
    assert text(joined(reader).notes / "plan.md") == "Ship never\n"
    joined(owner.configure(owner.backends))
    assert contents(reader.notes, "d/diary") == DIARY


def test_a_migration_that_is_cut_short_is_made_again(team):
    a = team.of_release("0.3")
    a.relay.hold(b"before\0")  # In the middle of the log.
    a.mount()
    eventually(lambda: a.relay.is_holding)
    a.crash()
    a.relay.cut()
    a.relay.release()
    go_online(a)
    assert has_all(a, logged_by("0.3"))


def test_a_sequence_that_was_reset_is_no_obstacle(team):
    a = team.of_release("0.3")
    team.sql("ALTER SEQUENCE slotfs_log_number_seq RESTART")
    append(joined(a).notes / "plan.md", "more\n")
    assert has_all(a, logged_by("0.3"))
    assert team.sql("SELECT relname FROM pg_class WHERE relkind = 'S'") == []
