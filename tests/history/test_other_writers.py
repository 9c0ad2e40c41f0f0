"""slotfs's own edits, as programs that have the file open through the kernel see them."""

import mmap
import os
import threading

import pytest

from tests.support.site import SLOTFS, append, eventually


def words(note):
    return [line.split()[-1] for line in note.read_text().splitlines()]


@pytest.fixture(params=["local", "remote"])
def place(request):
    site = request.getfixturevalue("common" if request.param == "local" else "elsewhere")
    (site.notes / "memory.md").unlink(missing_ok=True)
    return site


@pytest.mark.parametrize("mode", ["a", "a+"])
@pytest.mark.parametrize("start", ["", "- one\n"])
def test_an_open_appender_writes_over_nothing_and_is_never_cut_off(place, mode, start, request):
    note, run = place.notes / "memory.md", f"r{abs(hash(request.node.name))}"
    note.write_text(start)
    with open(note, mode, buffering=1) as held:
        place.run("slotfs remember --slot notes two", "--id", run)
        held.write("- three\n")
        place.slotfs("remember", "--slot", "notes", "four")
        place.slotfs("forget", "--slot", "notes", "four")
        held.write("- five\n")
        place.slotfs("undo", "--run", run, "--yes")
        held.write("- six\n")
        assert words(note) == [*start.split()[1:], "three", "five", "six"]


def test_a_mapping_of_a_file_that_is_open_for_appending_writes_in_place(common):
    (note := common.notes / "mapped").write_bytes(b"x" * 5000)
    with open(note, "a+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:1], mapped[-1:] = b"a", b"z"
        mapped.flush()
    assert (common.stored_notes / "mapped").read_bytes() == b"a" + b"x" * 4998 + b"z"


def test_an_undo_succeeds_beside_a_busy_appender(site):
    note, stop, sent = site.notes / "memory.md", threading.Event(), []
    site.run("slotfs remember --slot notes poison", "--id", "r")

    def keep_appending():
        while not stop.is_set():
            append(note, f"- added{len(sent)}\n")
            sent.append(f"added{len(sent)}")

    (appender := threading.Thread(target=keep_appending)).start()
    try:
        eventually(lambda: sent)
        site.slotfs("undo", "--run", "r", "--yes")
    finally:
        stop.set()
        appender.join()
    assert words(note) == sent


def test_a_slow_reader_gets_one_whole_text_even_across_a_crash(site):
    old = b"".join(b"- old%dz fact\n" % number for number in range(30_000))
    (note := site.notes / "memory.md").write_bytes(old)
    with open(note, "rb", 0) as reader:
        start = reader.read(10)
        site.slotfs("forget", "--slot", "notes", "old0z")
        site.crash()
        assert start + reader.readall() == old
    assert note.read_bytes() == old.partition(b"\n")[2]


@pytest.mark.parametrize("in_run", [False, True])
def test_a_correction_that_a_crash_interrupts_happens_once(site, in_run):
    (note := site.notes / "memory.md").write_text("".join(f"- old{number}z fact\n" for number in range(3000)))
    for number in range(3):
        before = os.stat(stored := site.stored_notes / "memory.md").st_ino
        correction = ["remember", "--slot", "notes", f"new{number}", "--replaces", f"old{number}z"]
        command = site.spawn(SLOTFS, *(["run", "--", "slotfs"] if in_run else []), *correction)
        eventually(lambda: os.stat(stored).st_ino != before, pause=0)  # noqa: B023
        site.crash()
        assert command.wait(30) == 0
    assert words(note) == ["fact"] * 2997 + ["new0", "new1", "new2"]
