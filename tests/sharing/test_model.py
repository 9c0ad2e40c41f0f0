"""Three machines work at once, while their connections are cut and their daemons killed."""

import contextlib
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.history import contents
from tests.support.site import append, eventually
from tests.support.team import go_online, history, joined, opened_bytes

SECRET = "pear-4410-door"
SEED, STEPS = int(os.environ.get("MODEL_SEED", "1")), 14


class Worker:
    """One machine's seeded steps. It notes each line that it has tried, and each that was acknowledged."""

    def __init__(self, site, number):
        self.site, self.name, self._random = site, f"m{number}", random.Random(SEED * 10 + number)
        self.tried, self.acknowledged, self._fault = [], {}, None

    def work(self, steps):
        for step in steps:
            line = f"<{self.name}-{step}>"
            text = f"{line} {SECRET}" if self._random.random() < 0.3 else line
            kind = self._random.choice(["remember", "remember", "propose", "append", "rewrite"])
            fault = self._random.choice([None, None, self._cut, self._kill, self._lose_answer, self._toggle])
            self.tried.append(line)
            timer = threading.Timer(self._random.random() * 0.03, fault or (lambda: None))
            timer.start()
            with contextlib.suppress(OSError):
                if self._do(kind, text):
                    self.acknowledged[line] = kind
            timer.join()
            self.site.status()  # It waits for a killed daemon's successor.

    def _do(self, kind, text):
        if kind == "append":
            append(self.site.notes / "log", f"{text}\n")
        elif kind == "rewrite":
            (self.site.notes / "plan").write_text(f"{text}\n")
        else:
            return self.site.slotfs(kind, "--slot", "notes", text, status=None).returncode == 0
        return True

    def _cut(self):
        self.site.relay.cut()

    def _toggle(self):
        self.site.relay.refuses = not self.site.relay.refuses
        self._cut()

    def _lose_answer(self):
        self.site.relay.hold(b"INSERT 0 1")
        threading.Event().wait(0.15)
        self._cut()
        self.site.relay.release()

    def _kill(self):
        self.site.crash()


@pytest.mark.parametrize("release", [None, "0.3"])
def test_no_acknowledged_line_is_lost_and_all_end_with_one_history(team, release):
    first = team.of_release(release) if release else team.machine()
    workers = [Worker(joined(team.machine() if number else first), number) for number in range(3)]
    sites = [worker.site for worker in workers]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda worker: worker.work(range(STEPS)), workers))
    go_online(sites[0])
    eventually(
        lambda: not sites[0].slotfs("redact", "--text", "-", "--yes", input=SECRET, status=None).returncode
    )
    for site in sites:
        go_online(site)
        history(site)

    assert history(sites[0]) == history(sites[1]) == history(sites[2])
    notes = sites[2].notes
    append(notes / "log", "\n")
    found = {
        "remember": (notes / "memory.md").read_text(),
        "append": (notes / "log").read_text(),
        "propose": str([one["lesson"] for one in sites[2].json("inbox")["proposals"]]),
        "rewrite": b"".join(set(contents(notes, "plan"))).decode(),
    }
    for worker in workers:
        assert len(worker.acknowledged) > 3
        for line, kind in worker.acknowledged.items():
            assert found[kind].count(line) == 1, (line, kind)
        assert max("".join(found.values()).count(line) for line in worker.tried) == 1
    assert "[REDACTED]" in "".join(found.values())
    for site in sites:
        assert SECRET.encode() not in opened_bytes(team, site)
    assert SECRET.encode().hex().encode() not in team.server.dump(team.database)
