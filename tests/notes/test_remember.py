import re
import sys
from datetime import UTC, datetime

import pytest

from tests.support.site import refused


def undated(text):
    return re.sub(r"\(\d{4}-\d\d-\d\d\)", "(DATE)", text)


@pytest.mark.parametrize(
    "command",
    [
        "slotfs remember --slot notes $'two\\r\\nlines'",
        "printf 'two\\nlines' | slotfs remember --slot shared/notes -",
        "{ echo two; sleep 0.1; /bin/echo lines; } > /slots/notes/.slot/remember",
        "printf '\\xef\\xbb\\xbftwo\\r\\nlines\\r\\n' | tee -a /slots/notes/.slot/remember",
    ],
)
def test_one_dated_bullet_on_a_line_of_its_own(site, command):
    (site.notes / "memory.md").write_text("no last newline")
    seen = site.run(
        f"cat /slots/notes/memory.md >/dev/null; ({command}) >/dev/null; cat /slots/notes/memory.md"
    )
    assert undated(seen.stdout) == "no last newline\n- (DATE) two lines\n"
    assert (site.stored_notes / "memory.md").read_text() == seen.stdout


def test_the_reply_gives_the_size_and_then_the_warning(site):
    days = [datetime.now(UTC).date()]
    assert site.json("remember", "記憶", "--slot", "private") == {
        "remembered": True,
        "slot": "shared/private",
        "file_bytes": 22,
    }
    days.append(datetime.now(UTC).date())
    assert (site.tree / "shared/private/memory.md").read_text() in [f"- ({day}) 記憶\n" for day in days]
    assert "over the limit of 8192" in site.json("remember", "x" * 9000)["warning"]
    assert "Warning: " in site.slotfs("remember", "more").stdout


def test_blank_and_huge_texts_add_nothing(site):
    assert "blank" in site.slotfs("remember", " \n", "--slot", "notes", status=1).stderr
    assert "blank" in site.slotfs("remember", "", "--slot", "notes", status=1).stderr
    assert "64 KiB" in site.slotfs("remember", "-", "--slot", "notes", input="x" * 65537, status=1).stderr
    site.sh("echo > .slot/remember", cwd=site.notes)
    assert "blank" in (site.notes / ".slot/status").read_text()
    with open(site.notes / ".slot/remember", "wb", buffering=0) as file:
        file.write(b"x" * 65536)
        with refused("EFBIG"):
            file.write(b"x")
    assert not (site.notes / "memory.md").exists()
    assert site.json("remember", "x" * 65536, "--slot", "notes")["file_bytes"] == 65552


def test_slots_that_cannot_remember(site):
    assert "Its slots are: notes" in site.slotfs("remember", "x", "--mission", "reader", status=2).stderr
    assert "shared/notes" in site.slotfs("remember", "x", "--slot", "nope", status=2).stderr
    assert "expires" in site.run("slotfs remember x --slot scratchpad", status=1).stderr
    site.run("slotfs remember x --slot private", status=2)


def test_eight_writers_give_eight_hundred_whole_bullets(site):
    shell = "for n in {1..100}; do echo $0 says $n > .slot/remember; done"
    client = (
        "import sys; from fsmount.cli.main import forward\n"
        "for n in range(1, 101): "
        "assert forward(['remember', '--slot', 'notes', f'{sys.argv[1]} says {n}'], is_checked=True) == 0"
    )
    commands = [["bash", "-c", shell], [sys.executable, "-c", client]]
    writers = [site.spawn(*commands[number % 2], number, cwd=site.notes) for number in range(8)]
    assert [writer.wait(90) for writer in writers] == [0] * 8
    wanted = [f"- (DATE) {writer} says {number}" for writer in range(8) for number in range(1, 101)]
    assert sorted(undated((site.notes / "memory.md").read_text()).splitlines()) == sorted(wanted)
