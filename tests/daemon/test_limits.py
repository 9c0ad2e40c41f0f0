"""No run can take the daemon from the others."""

import psutil
import pytest

from policy.access.allowances import MOST_WAITING, Allowances
from policy.callers import Run, agent
from policy.errors import Refusal

OPEN_UNTIL_REFUSED = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
held = []
def fill(opener, most=5000):
    while len(held) < most:
        held.append(opener())
"""


def test_descriptors_are_left_for_the_owner_and_other_runs(unmounted):
    site = unmounted.configure()
    site.call(["prlimit", "--nofile=512", "slotfs", "mount"])
    greedy, other = site.agent("greedy"), site.agent("other")
    greedy.py(OPEN_UNTIL_REFUSED)
    assert greedy.errno("fill(lambda: os.open(scratchpad / 'f', os.O_CREAT | os.O_RDWR))") == "EMFILE"
    assert greedy.errno("os.listdir(notes)") == "EMFILE"
    other.sh("echo served > /slots/notes/a")
    assert (site.notes / "a").read_text() == "served\n"
    assert "may have 96 files" in (site.tree / "scratchpads/default/greedy/.slot/status").read_text()
    assert site.status()["pid"]
    greedy.py("for fd in held: os.close(fd)")
    assert greedy.py("(notes / 'a').read_text()") == "served\n"


def test_what_a_run_holds_open_takes_little_memory(site):
    for byte in (b"a", b"b"):
        (site.notes / "large").write_bytes(byte * (10 << 20))
    run, daemon = site.agent("greedy"), psutil.Process(site.pid())
    run.py(OPEN_UNTIL_REFUSED)
    before = daemon.memory_info().rss
    run.py("old = min((notes / '.slot/history/large').iterdir()); fill(lambda: open(old, 'rb', 0), 100)")
    assert run.py("{file.read(1).decode() for file in held}.pop()") == "a"
    assert daemon.memory_info().rss - before < 100 << 20


def test_open_listings_count_against_a_run(site):
    (folder := site.stored_notes / "many").mkdir()
    for number in range(4000):
        (folder / f"{number:0250}").touch()
    run = site.agent("greedy")
    run.py(OPEN_UNTIL_REFUSED)
    assert run.errno("fill(lambda: (listing := os.scandir(notes / 'many'), next(listing)), 200)") == "ENOMEM"
    assert len(list((site.notes / "many").iterdir())) == 4000


def test_waiting_calls_are_counted_for_each_run():
    allowances = Allowances(1024)
    greedy, other = (agent(1, Run("default", name), sandboxed=True) for name in ("greedy", "other"))
    for _ in range(MOST_WAITING):
        allowances.begin_request(greedy)
    with pytest.raises(Refusal, match="Too many calls"):
        allowances.begin_request(greedy)
    allowances.begin_request(other)
    allowances.end_request(greedy)
    allowances.begin_request(greedy)
