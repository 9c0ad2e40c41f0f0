import os

import pytest

from tests.support.site import eventually, refused

KIB = 1024


@pytest.fixture
def pad(unmounted):
    return unmounted.configure('policy { scratch_quota = "1MiB" }').mount().scratchpad()


def fill(path, kib):
    path.write_bytes(b"x" * kib * KIB)


def is_full_at(pad, kib):
    """Whether there is room for a little less than `kib` more, and not for a little more."""
    fill(pad / "probe", kib - 32)
    with refused("EDQUOT"):
        fill(pad / "probe", kib + 32)
    os.truncate(pad / "probe", 0)
    return True


def test_it_binds_one_scratchpad_and_deleting_frees_room(unmounted, pad):
    with refused("EDQUOT"):
        fill(pad / "a", 1100)
    assert "raise `scratch_quota`" in (pad / ".slot/status").read_text()
    fill(unmounted.notes / "a", 1100)
    fill(unmounted.scratchpad("other") / "a", 900)
    (pad / "a").unlink()
    assert is_full_at(pad, 1024)


def test_rename_and_truncate(pad):
    fill(pad / "a", 400)
    fill(pad / "b", 300)
    (pad / "b").rename(pad / "a")
    assert is_full_at(pad, 724)
    os.truncate(pad / "a", 100 * KIB)
    assert is_full_at(pad, 924)


def test_holes_are_free_until_they_are_filled(pad):
    with open(pad / "sparse", "wb", buffering=0) as file:
        file.truncate(1 << 30)
        assert is_full_at(pad, 1024)
        with refused("EDQUOT"):
            for offset in range(0, 1 << 30, 1 << 20):
                os.pwrite(file.fileno(), b"x", offset)


def test_overwriting_needs_no_room(pad):
    fill(pad / "a", 1020)
    with open(pad / "a", "r+b") as file:
        file.write(b"y" * 1020 * KIB)
    assert (pad / "a").read_bytes() == b"y" * 1020 * KIB


def test_hard_links_count_once_and_until_the_last_goes(pad):
    fill(pad / "a", 600)
    os.link(pad / "a", pad / "b")
    assert is_full_at(pad, 424)
    (pad / "a").unlink()
    assert is_full_at(pad, 424)
    (pad / "b").unlink()
    assert is_full_at(pad, 1024)


def test_a_deleted_file_counts_while_it_is_open(unmounted, pad):
    fill(pad / "a", 600)
    with open(pad / "a"):
        (pad / "a").unlink()
        assert is_full_at(pad, 424)
    eventually(lambda: unmounted.status()["runs"][0]["size"] < 8 * KIB)
    assert is_full_at(pad, 1024)


def test_it_survives_a_restart(unmounted, pad):
    fill(pad / "a", 600)
    unmounted.kill()
    unmounted.mount()
    assert is_full_at(pad, 424)


def test_empty_files_are_not_endless(pad):
    with refused("EDQUOT"):
        for number in range(3000):
            (pad / str(number)).touch()
