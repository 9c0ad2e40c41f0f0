"""`restart` takes over from release 0.2, whose daemon wrote `0.2/journal` during `open_things`."""

import os
from pathlib import Path

import pytest

from backends import syscalls
from backends.anchor import closing
from backends.journal import MARK, Journal, new_journal
from tests.support.site import SLOTFS

RECORDED = Path(__file__).with_name("0.2") / "journal"
KINDS = ("setting", "node", "handle", "read shared/notes")


@pytest.fixture
def old_journal():
    """Its descriptor. Release 0.2 gave it all of its 4 GiB at once."""
    with closing(syscalls.memfd_create("journal")) as fd:
        os.write(fd, RECORDED.read_bytes())
        os.ftruncate(fd, 1 << 32)
        yield fd


def open_things(site):
    (site.notes / "sub").mkdir()
    (site.notes / "read").write_text("first")
    run = site.agent("r1")
    run.py("os.chdir('/slots/notes/sub'); open('../read').read()")
    run.py("gone = open('/slots/scratchpad/gone', 'w+'); os.unlink(gone.name); gone.write('a'); gone.flush()")
    run.py(
        "log = open('log', 'a'); log.write('1'); log.flush(); listing = os.scandir('..'); next(listing).name"
    )
    run.py("fact = open('/slots/memory/.slot/remember', 'w'); fact.write('half and'); fact.flush()")
    run.py("status = open('../.slot/status', 'rb', 0)")
    (site.notes / "read").write_text("second")


def layout(value):
    if isinstance(value, list):
        return frozenset(map(layout, value))
    return tuple(map(layout, value)) if isinstance(value, tuple) else type(value)


def layouts(fd):
    journal = Journal(fd)
    return {(kind, layout(value)) for kind in KINDS for _, value in journal.take(kind).values()}


def test_each_record_of_release_0_2_has_a_layout_of_today(site, old_journal):
    open_things(site)
    (live,) = {fd.read_bytes() for fd in Path(f"/proc/{site.pid()}/fd").iterdir() if is_journal(fd)}
    with closing(syscalls.memfd_create("copy")) as copy:
        os.write(copy, live)
        old, new = layouts(old_journal), layouts(copy)
    assert {kind for kind, _ in old} == set(KINDS)
    assert old - new == set()


def is_journal(link):
    return "slotfs-journal" in os.path.realpath(link)


def test_a_journal_of_release_0_2_goes_on(old_journal):
    Journal(old_journal).set("crash", (1.0, 2))
    journal = Journal(old_journal)
    handles = {saved[0]: saved[1] for _, (*_, saved) in journal.take("handle").values()}
    assert (handles["intake"], handles["listing"]) == (b"half and", [".", "..", "sub", "read"])
    assert (journal.get("hears closes"), journal.get("crash")) == (False, (1.0, 2))


def test_a_journal_that_has_grown_is_read_whole():
    with closing(new_journal()) as fd:
        first, small = Journal(fd), os.fstat(fd).st_size
        for number in range(3000):
            first.put(("text", number, b"x" * number), mark=number)
        second = Journal(fd)
        assert os.fstat(fd).st_size > 50 * small
    found = {key: (second.words[cell + MARK], len(text)) for key, (cell, text) in second.take("text").items()}
    assert found == {number: (number, number) for number in range(3000)}


def test_mounting_and_restarting_under_limits_on_size(unmounted):
    site = unmounted.configure()
    limited = ["prlimit", f"--as={2 << 30}", f"--fsize={100 << 20}", SLOTFS, "mount"]
    site.call(limited)
    names = {str(number) for number in range(600)}  # More nodes than the journal has room for at first.
    pad = site.scratchpad()
    for name in names:
        (pad / name).touch()
    with open(site.notes / "log", "ab", buffering=0) as log:
        site.slotfs("restart")
        log.write(b"kept")
    assert (set(os.listdir(pad)) >= names, (site.notes / "log").read_text()) == (True, "kept")
