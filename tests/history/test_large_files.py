"""A file over `history_max_file` can be brought back like any other."""

import os
import random
import re
import sys

import pytest

from fsmount.history.pieces import BLOCK
from tests.daemon.test_faults import with_own_mounts
from tests.support.history import contents, snapshot
from tests.support.site import append, eventually, files_holding

LIMIT = 'policy { history_max_file = "1KiB" }'
BIG = random.Random(1).randbytes(5000)
MAP = "import mmap; file = open('big', 'r+b'); mmap.mmap(file.fileno(), 0)[:3] = b'new'"
WORK = {
    "delete": "rm big",
    "overwrite": "head -c 5000 /dev/zero > big",
    "overwrite with a small file": "echo small > big",
    "write in place": "printf new | dd of=big seek=7 bs=1 conv=notrunc status=none",
    "write in place twice": "for n in 1 2; do printf $n | dd of=big conv=notrunc status=none; done",
    "map": f'{sys.executable} -c "{MAP}"',
    "truncate": "truncate -s 2000 big",
    "append": "echo more >> big; echo again >> big",
    "append and delete": "echo more >> big; rm big",
    "rename over": "head -c 5000 /dev/zero > other; mv other big",
    "rename": "mkdir d; mv big d/moved",
    "rename and overwrite": "mv big moved; echo small > moved",
    "chmod": "chmod 600 big",
    "the same size and time": "head -c 5000 /dev/zero > new; touch -r big new; cp -p new big; rm new",
    "a new one, dated afterwards": "cp big copy; sleep 0.05; touch -d yesterday copy",
    "write after deleting": "exec 3<> big; rm big; echo junk >&3",
    "append after deleting": "exec 3>> big; rm big; echo junk >&3",
    "reopen after deleting": "exec 3< big; rm big; echo junk > /proc/self/fd/3",
}


@pytest.fixture(scope="module")
def limited(common):
    return common.configure(LIMIT)


def pieces(site):
    return list(site.store.glob(".slotfs/history.db-large/*"))


def undo(site, run, status=0):
    return site.slotfs("undo", "--run", run, "--yes", status=status)


@pytest.mark.parametrize("origin", ["mount", "store"])
@pytest.mark.parametrize("work", WORK)
def test_an_undo_brings_it_back_and_can_be_undone(limited, origin, work):
    site, name = limited, re.sub(r"\W", "-", f"{origin} {work}")
    (folder := (site.notes if origin == "mount" else site.stored_notes) / name).mkdir()
    (folder / "big").write_bytes(BIG)
    before = snapshot(stored := site.stored_notes / name)
    site.run(f"cd /slots/notes/{name}; {WORK[work]}", "--id", name)
    after = snapshot(stored)
    first = site.json("undo", "--run", name, "--yes")["run"]
    assert snapshot(stored) == before
    assert site.json("undo", "--run", name, "--yes")["changes"] == []
    undo(site, first)
    assert snapshot(stored) == after


def test_each_version_can_be_read_and_restored_and_undos_add_up(site):
    big = site.configure(LIMIT).notes / "big"
    big.write_bytes(BIG)
    site.run("echo more >> /slots/notes/big", "--id", "one")
    site.run("head -c 2000 /dev/zero > /slots/notes/big", "--id", "two")
    assert contents(site.notes, "big") == [BIG, BIG + b"more\n", bytes(2000)]
    assert [version["missing"] for version in site.json("log", big)] == [None] * 3
    assert "changed since" in undo(site, "one", status=1).stderr
    undo(site, "two")
    undo(site, "one")
    assert big.read_bytes() == BIG
    append(big, "other")
    site.slotfs("restore", big, "--version", "2")
    assert big.read_bytes() == BIG + b"more\n"
    site.slotfs("restore", big)
    assert big.read_bytes() == BIG + b"other"


def test_a_deleted_file_is_moved_and_outlives_a_kill(site):
    (site.configure(LIMIT).notes / "big").write_bytes(BIG)
    inode = (site.stored_notes / "big").stat().st_ino
    assert pieces(site) == []
    (site.notes / "big").unlink()
    site.kill()
    assert [piece.stat().st_ino for piece in pieces(site)] == [inode]
    site.mount().slotfs("restore", "shared/notes/big")
    assert (site.notes / "big").read_bytes() == BIG


def test_a_file_that_was_moved_and_then_not_deleted_does_not_take_its_version_along(site):
    (big := site.configure(LIMIT).notes / "big").write_bytes(BIG)
    big.unlink()
    os.link(pieces(site)[0], site.stored_notes / "big")  # As after a kill between the two.
    big.write_bytes(bytes(3000))
    assert contents(site.notes, "big")[0] == BIG


def test_a_file_with_another_name_outside_is_copied(site):
    (big := site.configure(LIMIT).notes / "big").write_bytes(BIG)
    os.link(site.stored_notes / "big", other := site.root / "other")
    big.unlink()
    other.write_text("changed")
    assert contents(site.notes, "big") == [BIG]


def test_a_write_in_place_costs_the_blocks_that_differ_and_a_hole_nothing(site):
    with open(big := site.notes / "big", "wb") as file:
        file.write(data := random.Random(2).randbytes(3 * BLOCK))
        file.truncate(1 << 40)
    for text in (b"one", b"two", b"six"):
        with open(big, "r+b") as file:
            file.write(text)
    assert sum(piece.stat().st_size for piece in pieces(site)) == 5 * BLOCK
    with open(min((site.notes / ".slot/history/big").iterdir()), "rb") as first:
        assert first.read(4 * BLOCK) == data + bytes(BLOCK)


def test_an_undo_fails_for_a_content_that_was_replaced_outside(site):
    (site.configure(LIMIT).notes / "big").write_bytes(BIG)
    site.run("mv /slots/notes/big /slots/notes/moved", "--id", "r")
    (site.stored_notes / "moved").write_bytes(bytes(3000))
    undo(site, "r", status=1)
    assert os.listdir(site.stored_notes) == ["moved"]
    eventually(lambda: site.json("log", "shared/notes/big")[-1]["missing"] == "too large")
    undo(site, "r", status=1)


@pytest.mark.parametrize("work", ["rm big", ": > big"])
def test_a_secret_is_redacted_in_it_also_across_two_blocks(site, work):
    secret, start = b"hunter2-of-the-dump", b"x" * (BLOCK - 5)
    (big := site.configure(LIMIT).notes / "big").write_bytes(start + secret + b"end")
    site.sh(work, cwd=site.notes)
    assert len(site.json("redact", "--text", "-", "--dry-run", input=secret.decode())["redacted"]) == 1
    assert contents(site.notes, "big")[0] == start + secret + b"end"
    site.slotfs("redact", "--text", "-", "--yes", input=secret.decode())
    assert files_holding(site.store, secret[5:]) == []
    site.slotfs("restore", big)
    assert big.read_bytes() == start + b"[REDACTED]*********end"


def test_redact_and_expiry_give_the_room_back(site):
    site.configure(LIMIT)
    for name in ("redacted", "expired"):
        (site.notes / name).write_bytes(BIG + name.encode())
        (site.notes / name).unlink()
    site.slotfs("redact", "shared/notes/redacted", "--yes")
    assert [piece.read_bytes() for piece in pieces(site)] == [BIG + b"expired"]
    assert "(redacted)" in site.slotfs("restore", "shared/notes/redacted", status=1).stderr
    site.configure('policy { history_keep = "1ms" }').slotfs("sweep")
    assert pieces(site) == []


def test_without_room_for_a_copy_it_can_be_deleted_but_not_overwritten(unmounted):
    output = with_own_mounts(
        unmounted,
        """
        mount -t tmpfs -o size=60m,mode=700 none $SLOTFS_HOME; slotfs mount
        head -c 30M /dev/zero > $SLOTFS_HOME/filler
        head -c 17M /dev/urandom > original; cp original $notes/big
        fails truncate -s 0 $notes/big; cat $notes/.slot/status
        cmp original $notes/big; test -z "$(ls $SLOTFS_HOME/.slotfs/history.db-large)"
        rm $notes/big; fails slotfs restore shared/notes/big; test ! -e $notes/big
        rm $SLOTFS_HOME/filler
        slotfs restore shared/notes/big; cmp original $notes/big
        """,
    )
    assert "could not be saved, so nothing was changed" in output


def test_a_memory_on_another_disk_has_it_copied(unmounted):
    (vault := unmounted.root / "vault").mkdir()
    with_own_mounts(
        unmounted.configure(
            f'{LIMIT}\nbackend "shared/notes" {{\n type = "directory"\n path = "{vault}"\n}}'
        ),
        f"""
        mount -t tmpfs -o mode=700 none {vault}; slotfs mount
        seq 9999 > $notes/big; rm $notes/big; slotfs restore shared/notes/big; seq 9999 | cmp - $notes/big
        """,
    )
