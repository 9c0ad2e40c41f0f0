"""Servers that allow few connections, end idle ones, or stand behind a pooler."""

import os
from concurrent.futures import ThreadPoolExecutor

from tests.support.site import append, eventually, refused
from tests.support.team import joined, text

DEAF = "notifications do not arrive"


def read_at_once(writer, reader):
    names = [f"f{number}" for number in range(24)]
    for name in names:
        append(writer.notes / name, name * 50_000)
    reader.mount()
    # One memory's spare may keep the other out for a moment.
    eventually(lambda: "## Warnings" not in reader.slotfs("context").stdout, 20)
    with ThreadPoolExecutor(len(names)) as pool:
        assert all(pool.map(lambda name: text(reader.notes / name) == name * 50_000, names))
    return reader


def test_one_connection_a_memory_does_all_but_a_rewrite_and_one_more_is_shared(team, a):
    user = team.user(connections=2)
    b = read_at_once(a, team.machine(user=user))
    append(b.notes / "new", "one")
    with refused("EBUSY"):
        (b.notes / "new").write_text("two")
    assert "connection limit" in (b.notes / ".slot/status").read_text()
    assert (text(b.notes / "new"), b.status()["problems"]) == ("one", [])
    team.sql(f"ALTER USER {user} CONNECTION LIMIT 3")
    for folder in (b.notes, b.memory):
        (folder / "new").write_text("two")
    eventually(lambda: text(a.notes / "new") == text(a.memory / "new") == "two")


def test_the_server_ends_no_idle_connection_and_a_lost_spare_fails_nothing(team):
    team.sql(f"ALTER DATABASE {team.database} SET idle_session_timeout = '1s'")
    a = joined(team.machine())
    ours = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'slotfs'"
    eventually(lambda: len(team.sql(f"SELECT pid {ours} AND state_change < now() - interval '2s'")) >= 2)
    (a.notes / "f").write_text("one")
    spare = f"{ours} AND query LIKE '%pg_advisory_unlock%'"
    team.sql(f"SELECT pg_terminate_backend(pid) {spare}")
    eventually(lambda: not team.sql(f"SELECT pid {spare}"))
    (a.notes / "f").write_text("two")
    assert "cannot be reached" not in (a.store / ".slotfs/daemon.log").read_text()


def test_behind_a_transaction_pooler_reads_are_fresh_and_status_says_why_they_are_slow(team, a):
    b = joined(team.machine(port=team.pooler("transaction", size=3)))
    for number in range(8):
        (a.notes / "f").write_text(str(number))
        append(a.notes / f"new{number}", "x")
        assert (text(b.notes / "f"), len(os.listdir(b.notes))) == (str(number), len(os.listdir(a.notes)))
        (b.notes / "g").write_text(str(number))
    eventually(lambda: sum(DEAF in problem for problem in b.status()["problems"]) == 2)
    with open(b.notes / "f", "rb", buffering=0) as file:
        append(a.notes / "f", "!")
        eventually(lambda: os.pread(file.fileno(), 9, 0) == b"7!")


def test_a_full_pooler_in_session_mode_only_slows(team, a):
    b = read_at_once(a, team.machine(port=team.pooler("session", size=4)))
    (b.notes / "f0").write_text("two")
    eventually(lambda: b.status()["problems"] == [], 20)
