import os

import pytest


@pytest.fixture
def pad(site):
    pad = site.scratchpad()
    site.sh(
        "mkdir -p out/sub; echo a > out/a; echo b > out/sub/b; chmod +x out/a; ln -s ../a out/sub/link",
        cwd=pad,
    )
    return pad


def test_a_file_and_a_folder_by_path_or_address(site, pad):
    site.slotfs("promote", pad / "out/a", "shared/notes/new/folder/renamed")
    site.slotfs("promote", "scratchpads/default/pad/out", site.notes)
    assert (site.notes / "new/folder/renamed").read_text() == "a\n"
    assert (site.notes / "out/sub/link").read_text() == "a\n"
    assert os.access(site.notes / "out/a", os.X_OK)
    assert sorted(os.listdir(site.notes)) == ["new", "out"]
    assert not [version for version in site.json("log", "--all") if "staging" in version["path"]]


def test_inside_a_run(site, pad):
    site.run(
        "slotfs promote $TMPDIR/out/a memory/a; cd $TMPDIR; slotfs promote out /slots/notes", "--id", "pad"
    )
    assert ((site.memory / "a").read_text(), (site.notes / "out/sub/b").read_text()) == ("a\n", "b\n")


def test_nothing_is_overwritten_unless_asked(site, pad):
    (site.notes / "out").mkdir()
    (site.notes / "out/old").write_text("old")
    assert "--overwrite" in site.slotfs("promote", pad / "out", site.notes, status=1).stderr
    assert os.listdir(site.notes / "out") == ["old"]
    site.slotfs("promote", pad / "out", site.notes, "--overwrite")
    assert (os.listdir(site.notes), sorted(os.listdir(site.notes / "out"))) == (["out"], ["a", "sub"])
    site.slotfs("restore", site.notes / "out/old")
    assert (site.notes / "out/old").read_text() == "old"


@pytest.mark.parametrize(
    ("spoiler", "reason"),
    [
        ("mkfifo fifo", "special file"),
        ("ln -s /etc/passwd users", "leads out"),
        ("mkdir .claude", "protected"),
    ],
)
def test_all_or_nothing(site, pad, spoiler, reason):
    done = site.run(
        f"cd $TMPDIR/out/sub; {spoiler}; slotfs promote $TMPDIR/out notes/a/b", "--id", "pad", status=1
    )
    assert reason in done.stderr
    assert os.listdir(site.stored_notes) == []


def test_no_link_is_followed_out_of_the_slot(site, pad):
    for source in ("etc", "etc/passwd"):
        site.run(f"ln -sfn /etc $TMPDIR/etc; slotfs promote $TMPDIR/{source} notes", "--id", "pad", status=1)
    assert "not in a slot" in site.slotfs("promote", "/etc/passwd", site.notes, status=2).stderr
    assert "expires" in site.slotfs("promote", pad / "out/a", pad / "b", status=2).stderr
    assert os.listdir(site.stored_notes) == []
