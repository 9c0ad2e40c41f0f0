import re

import pytest

from tests.support.history import snapshot


def undo(site, run, status=0):
    return site.slotfs("undo", "--run", run, "--yes", status=status)


def test_a_rewrite_an_append_and_a_deleted_folder_while_a_later_line_survives(site):
    site.sh(
        "printf 'a\\nb\\nc\\n' > one.md; echo first > two.md; mkdir -p d/e; echo x > d/e/x", cwd=site.notes
    )
    site.run("cd /slots/notes; echo poison > one.md; echo poison >> two.md; rm -r d", "--id", "bad")
    site.run("cd /slots/notes; echo later >> one.md; echo later >> two.md", "--id", "good")
    damaged = snapshot(site.notes)
    assert "-poison" in site.slotfs("undo", "--run", "bad", status=1).stdout
    assert len(site.json("undo", "--run", "bad", "--dry-run")["changes"]) == 5
    assert snapshot(site.notes) == damaged

    done = undo(site, "bad")
    assert site.sh("cat one.md two.md d/e/x", cwd=site.notes).stdout == "a\nb\nc\nlater\nfirst\nlater\nx\n"
    assert "Nothing needed" in undo(site, "bad").stdout
    undo(site, re.search("--run (undo-.*)", done.stdout)[1])
    assert snapshot(site.notes) == damaged
    undo(site, "bad")
    assert (site.notes / "two.md").read_text() == "first\nlater\n"


@pytest.mark.parametrize(
    "work",
    [
        "mv a.md z.md",
        "mv d moved; echo x >> moved/b; mkdir d; echo new > d/b",
        "mv a.md t; mv d/b a.md; mv t d/b",
        "rm a.md; mkdir a.md; echo x > a.md/x; rm -r d; echo file > d",
        "chmod 600 a.md; ln -sfn d/b link; mkdir -p n/e/w; printf '\\0' > n/e/w/bin",
        "sed -i s/a/b/ a.md; slotfs remember --slot notes x; : > d/b",
        "vim -u NONE -i NONE -Nes -c 'set backupcopy=no writebackup' -c s/a/b/ -c wq a.md",
    ],
)
def test_any_work_alone_is_taken_back_exactly(site, work):
    site.sh("echo a > a.md; mkdir d; echo b > d/b; ln -s a.md link", cwd=site.stored_notes)
    before = snapshot(site.notes)
    site.run(f"cd /slots/notes; {work}", "--id", "r")
    undo(site, "r")
    assert snapshot(site.notes) == before


def test_interleaved_lines_and_a_later_rename(site):
    bad, good = site.agent("bad"), site.agent("good")
    for number in range(3):
        bad.sh(f"echo bad{number} >> /slots/notes/a.md")
        good.sh(f"echo good{number} >> /slots/notes/a.md")
    (site.notes / "a.md").rename(site.notes / "b.md")
    undo(site, "bad")
    assert {name: data for name, (data, _) in snapshot(site.notes).items()} == {
        "b.md": b"good0\ngood1\ngood2\n"
    }


def test_a_clash_changes_nothing_in_that_file_and_the_rest_goes_on(site):
    (site.notes / "a.md").write_text("one\n")
    site.run("cd /slots/notes; echo two > a.md; mkdir d; echo x > d/x", "--id", "r")
    site.sh("echo three > a.md; echo mine > d/mine", cwd=site.notes)
    done = undo(site, "r", status=1)
    assert "a.md as it is: the same lines have been changed since" in done.stderr
    assert site.sh("cat a.md d/*", cwd=site.notes).stdout == "three\nmine\n"


def test_a_file_that_cannot_go_back_keeps_its_new_name(site):
    (site.notes / "a.json").write_text("{}")
    site.run("cd /slots/notes; mv a.json b.json", "--id", "r")
    (site.notes / "a.json").write_text("[]")
    undo(site, "r", status=1)
    assert site.sh("cat a.json b.json", cwd=site.notes).stdout == "[]{}"


def test_an_undo_fails_if_what_the_run_deleted_has_expired(site):
    (site.notes / "a.md").write_text("precious\n")
    site.run("cd /slots/notes; rm a.md; echo new > b.md", "--id", "old")
    site.configure('policy { history_keep = "1ms" }').slotfs("sweep")
    assert "history_keep" in undo(site, "old", status=1).stderr
    assert not (site.notes / "b.md").exists()


def test_an_undo_fails_while_the_run_is_writing_a_file(site):
    (site.notes / "a.md").write_text("precious\n")
    agent = site.agent("busy")
    agent.py("file = open('/slots/notes/a.md', 'w')")
    assert "open for writing" in undo(site, "busy", status=1).stderr
    agent.end()
    undo(site, "busy")
    assert (site.notes / "a.md").read_text() == "precious\n"
