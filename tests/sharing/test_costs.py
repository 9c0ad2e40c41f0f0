"""What a change of history costs the database and the other machines, and what an idle machine does."""

import os
import tempfile
import time

import pytest

from tests.support.history import contents
from tests.support.site import append, eventually
from tests.support.team import go_offline, go_online, history, joined, text

SECRET = "pear-4410-door"
OURS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'slotfs'"


def traffic(*sites):
    return sum(len(site.relay.sent) + site.relay.received for site in sites)


def leave_a_stray(a):
    with tempfile.TemporaryFile(dir=a.notes) as file:
        file.write(b"x")


def expire_the_first(a):
    age = time.time() - a.first_replaced
    a.configure(a.backends + f'policy {{ history_keep = "{age - 0.3:.3f}s" }}').slotfs("sweep")


@pytest.mark.parametrize(
    "change",
    [
        leave_a_stray,
        expire_the_first,
        lambda a: a.slotfs("redact", "--text", "-", "--yes", input=SECRET),
        lambda a: a.slotfs("redact", "shared/notes/door", "--yes"),
    ],
    ids=["stray", "sweep", "redact text", "redact path"],
)
def test_it_costs_what_it_changes(a, b, change):
    for content in (SECRET, "clean"):
        (a.notes / "door").write_text(content)
    a.first_replaced = time.time()
    time.sleep(1.5 * (change is expire_the_first))
    for _ in range(8):
        (a.notes / "data").write_bytes(os.urandom(200_000))
    before = history(a)
    assert history(b) == before
    bytes_before = traffic(a, b)
    change(a)
    eventually(lambda: history(a) != before)
    assert history(b) == history(a)
    assert traffic(a, b) - bytes_before < 200_000
    assert len(contents(b.notes, "data")) == 8


def test_a_follower_fetches_only_what_was_appended(a, b):
    append(a.notes / "log", "x" * 300_000)
    history(b)
    before = traffic(b)
    for appends in (1, 1, 3, 2):
        for _ in range(appends):
            append(a.notes / "log", "line\n")
        history(b)
    assert traffic(b) - before < 100_000
    assert contents(b.notes, "log")[-1] == (a.notes / "log").read_bytes()


def test_a_machine_that_was_away_for_longer_than_changes_are_kept_compares_its_copy(team, a, b):
    for content in (SECRET, "clean"):
        (a.notes / "door").write_text(content)
    numbers = [one["version"] for one in b.json("log", "shared/notes")]
    go_offline(b)
    a.slotfs("redact", "--text", "-", "--yes", input=SECRET)
    team.sql("UPDATE slotfs_changes SET time = 0 WHERE sequence < (SELECT max(sequence) FROM slotfs_slots)")
    a.slotfs("sweep")
    go_online(b)
    assert contents(b.notes, "door") == [b"[REDACTED]", b"clean"]
    assert [one["version"] for one in b.json("log", "shared/notes")] == numbers


def test_an_idle_machine_has_no_connection_and_is_current_at_its_next_use(team):
    a, b = (joined(team.machine(settings='idle_after = "1s"')) for _ in range(2))
    (a.notes / "f").write_text("old")
    eventually(lambda: text(b.notes / "f") == "old")
    eventually(lambda: not team.sql(f"SELECT pid {OURS}"))
    before = traffic(b)
    (a.notes / "f").write_text("new and longer")
    a.slotfs("propose", "Tag first")
    b.slotfs("sweep")
    time.sleep(2)
    assert traffic(b) == before
    assert text(b.notes / "f") == "new and longer"
    assert [one["lesson"] for one in b.json("inbox")["proposals"]] == ["Tag first"]
    eventually(lambda: not team.sql(f"SELECT pid {OURS}"))
    assert "waits" not in b.slotfs("remember", "Awake again").stdout
    assert "Awake again" in a.slotfs("context").stdout


def test_an_open_file_keeps_a_machine_listening(team):
    a, b = (joined(team.machine(settings='idle_after = "1s"')) for _ in range(2))
    append(a.notes / "log", "one\n")
    eventually((b.notes / "log").exists)
    with open(b.notes / "log", "rb", 0) as file:
        time.sleep(2.5)
        append(a.notes / "log", "two\n")
        eventually(lambda: os.pread(file.fileno(), 99, 0) == b"one\ntwo\n")


def test_a_machine_that_is_refused_stops_trying_until_its_next_use(team, a):
    b = team.machine(new_key=True, settings='idle_after = "1s"').mount()

    def is_silent():
        before = traffic(b)
        time.sleep(2.5)
        return traffic(b) == before

    eventually(is_silent, 20)
    b.key.write_text(a.key.read_text())
    b.slotfs("remember", "x")
