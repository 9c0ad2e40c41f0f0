"""Servers that allow few connections, have unusual defaults, or stand behind a pooler."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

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


def set_defaults(team, **settings):
    """Those that the server's version has."""
    for (name,) in team.sql(f"SELECT name FROM pg_settings WHERE name = ANY('{{{','.join(settings)}}}')"):
        team.sql(f"ALTER DATABASE {team.database} SET {name} = '{settings[name]}'")


def states_of_sessions(url, count):
    """What another application finds in each of the pooler's sessions, by process id."""
    queries = (
        "SELECT name, setting FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'",  # A trigger loads those.
        "SELECT pg_listening_channels()",
        "SELECT name FROM pg_prepared_statements",
        "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
    )
    states = {}
    with contextlib.ExitStack() as stack:
        for _ in range(count):  # An open transaction keeps its session from the next client.
            db = stack.enter_context(psycopg.connect(url, application_name="other"))
            (pid,) = db.execute("SELECT pg_backend_pid()").fetchone()
            states[pid] = [db.execute(query).fetchall() for query in queries]
    return states


@pytest.mark.parametrize("round_robin", [0, 1])
def test_nothing_of_ours_stays_in_a_transaction_poolers_sessions(team, round_robin):
    set_defaults(
        team,
        default_transaction_isolation="serializable",
        synchronous_commit="off",
        idle_session_timeout="1h",
        transaction_timeout="1h",
    )
    port = team.pooler("transaction", size=3, settings=f"server_round_robin = {round_robin}")
    before = states_of_sessions(url := team.server.url(team.database, port), 3)
    a = joined(team.machine(port=port))
    for number in range(7):
        (a.notes / "f").write_text(str(number))
    eventually(lambda: sum(DEAF in problem for problem in a.status()["problems"]) == 2)
    after = states_of_sessions(url, 3)
    assert list(after.values()) == list(before.values())
    assert len(after.keys() & before.keys()) >= 2  # Under load, the pooler replaces one now and then.


def test_behind_a_session_pooler_notifications_arrive_on_a_session_that_may_idle(team, a):
    set_defaults(team, idle_session_timeout="2s")
    b = joined(team.machine(port=team.pooler("session")))
    idle = "datname = current_database() AND state_change < now() - interval '2.5s'"
    eventually(lambda: len(team.sql(f"SELECT pid FROM pg_stat_activity WHERE {idle}")) == 4, 20)
    append(a.notes / "f", "x")
    eventually(lambda: text(b.notes / "f") == "x")
    assert b.status()["problems"] == []
    assert "cannot be reached" not in (b.store / ".slotfs/daemon.log").read_text()


def test_strict_defaults_cut_neither_a_lease_nor_a_wait_for_another_writer(team):
    limits = (
        "statement_timeout",
        "lock_timeout",
        "idle_in_transaction_session_timeout",
        "transaction_timeout",
    )
    with psycopg.connect(team.server.url(team.database)) as other_writer, ThreadPoolExecutor() as pool:
        set_defaults(
            team,
            **dict.fromkeys(limits, "500ms"),
            default_transaction_isolation="serializable",
            client_encoding="EUC_TW",  # Python has no codec for it.
        )
        a = joined(team.machine())
        with open(a.notes / "leased", "wb", 0) as file:
            file.write(b"one")
            other_writer.execute("UPDATE slotfs_slots SET sequence = sequence")
            waiting = pool.submit(append, a.memory / "log", "two")
            time.sleep(1.2)
            other_writer.commit()
            waiting.result()
    assert (text(a.notes / "leased"), text(a.memory / "log")) == ("one", "two")
    assert "cannot be reached" not in (a.store / ".slotfs/daemon.log").read_text()


@pytest.mark.parametrize("setting", [{"default_transaction_read_only": "on"}, {"search_path": "absent"}])
def test_a_default_that_forbids_our_tables_is_named_and_not_overridden(team, setting):
    set_defaults(team, **setting)
    a = team.machine().mount()
    eventually(lambda: "does not let slotfs use its tables" in str(a.status()["problems"]))
    assert team.sql("SELECT tablename FROM pg_tables WHERE tablename LIKE 'slotfs%'") == []
