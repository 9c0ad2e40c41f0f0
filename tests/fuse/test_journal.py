"""The journal grows with what the kernel knows."""

import os

from backends.anchor import closing
from backends.journal import MARK, Journal, new_journal
from tests.support.site import SLOTFS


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
