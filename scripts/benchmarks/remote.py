"""Remote memory, with two daemons and a server on loopback."""

import contextlib
import os
import time
from statistics import median, quantiles

from benchmarks.rigs import Slotfs, fill, print_table, timed
from benchmarks.workloads import TEXT, put
from policy.config.projects import project_block
from tests.support.postgres import Postgres, Relay
from tests.support.site import eventually


def _machine(top, url, key):
    """Its mission memory is remote, and its shared memory local."""
    ours = Slotfs(top)
    ours.config.mkdir()
    (ours.config / "slotfs.hcl").write_text(
        f"""
        memory "notes" {{ description = "Local" }}
        mission "default" {{
          memory {{ description = "Remote" }}
        }}
        backend "missions/default" {{
          type     = "postgres"
          url      = "{url}"
          key_file = "{key}"
          create   = true
        }}
        """
    )
    (ours.config / "project.hcl").write_text(project_block("default", str(ours.work)))
    ours.remote = ours.tree / "missions/default"
    if not key.exists():
        ours.call("keygen", key)
    return ours


def _until_seen(writer, reader, text):
    (writer.remote / "note.md").write_text(text)
    while (reader.remote / "note.md").read_text() != text:
        time.sleep(0.0002)


def _reading(folder):
    for number in range(500):
        assert (folder / f"n{number}").read_bytes() == TEXT


def _between_two(one, other, rounds):
    (one.remote / "note.md").touch()
    for folder in (one.remote, one.memory):
        (folder / "d").mkdir()
        for number in range(500):
            put(folder / f"d/n{number}", TEXT)
    delays = [timed(lambda n=n: _until_seen(one, other, str(n))) * 1000 for n in range(20 * rounds)]
    print_table(
        ["", "median, ms", "99th percentile, ms"],
        [
            [
                "from the writer's open until the other mount reads it",
                median(delays),
                quantiles(delays, n=100)[-1],
            ]
        ],
    )
    folders = (one.memory / "d", one.remote / "d")
    samples = [[timed(lambda f=f: _reading(f)) / 500 for f in folders] for _ in range(3 * rounds)]
    return _row("cached read: local, and remote", samples)


def _row(name, samples):
    peer, ours = (median(column) * 1000 for column in zip(*samples, strict=True))
    return [name, f"{peer:.3g}", f"{ours:.3g}", ours / peer]


def _first_core(ours):
    with ours.mounted():
        return timed(lambda: ours.call("core"))


def _far_away(top, server, database, rounds):
    """A new machine each round, whose round trips are counted, and take 40 ms longer."""

    def measured(*command):
        before = relay.round_trips
        return timed(lambda: ours.call(*command)) * 1000, relay.round_trips - before

    contexts, bullets = [], []
    for number in range(rounds):
        with contextlib.closing(Relay(server.port, delay=0.04)) as relay:
            ours = _machine(top / f"far{number}", server.url(database, relay.port), top / "key")
            relay.hold()  # So that nothing is read before the clock runs.
            with ours.mounted():
                eventually(lambda relay=relay: relay.is_holding)
                relay.release()
                milliseconds, _ = measured("context")
                contexts.append((milliseconds, relay.round_trips))
                time.sleep(1.5)  # It reads the inbox meanwhile.
                bullets += [measured("remember", f"Fact {number}.{n}") for n in range(5)]
    rows = {"first `context`, with connecting: 10,000 notes": contexts, "`remember`": bullets}
    print_table(
        ["40 ms away", "median, ms", "round trips"],
        [[name, *map(median, zip(*samples, strict=True))] for name, samples in rows.items()],
    )


def remote(top, rounds):
    with contextlib.closing(Postgres()) as server:
        url = server.url(server.new_database())
        with (
            _machine(top / "a", url, top / "key").mounted() as a,
            _machine(top / "b", url, top / "key").mounted() as b,
        ):
            reading = _between_two(a, b, rounds)
        pair = []
        for count in (10, 10_000):
            database = server.new_database()
            pair.append(_machine(top / str(count), server.url(database), top / "key"))
            with pair[-1].mounted() as ours:
                (ours.remote / "core.md").write_bytes(TEXT)
                fill(ours.remote, count)
        os.sync()
        samples = [[_first_core(ours) for ours in pair] for _ in range(rounds)]
        _far_away(top, server, database, rounds)
    print_table(
        ["", "first, ms", "second, ms", "ratio"],
        [reading, _row("first `core`: 10 other files, and 10,000", samples)],
    )
