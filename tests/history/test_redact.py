import json
import os
import pty
import subprocess

import pytest

from tests.automemory.test_auto_memory import folder_for, started
from tests.support.history import contents
from tests.support.site import SLOTFS, append, files_holding

SECRET = "hunter2-" + os.urandom(8).hex()


def holders(site):
    return files_holding(site.store, SECRET.encode())


def test_redacting_a_file_spares_memories_that_began_alike(site):
    site.configure('mission "other" {\n memory { description = "d" }\n}')
    site.run("slotfs remember harmless", "--id", "r")
    for slot, text in ((site.memory, "harmless"), (site.tree / "missions/other", SECRET)):
        (slot / "n.md").write_text("# Notes\n")
        append(slot / "n.md", text)
    site.sh(
        f"slotfs remember {SECRET} --mission other; cd ~/mnt/missions/other; cp n.md ../../shared/notes/copy"
    )
    site.sh("rm ~/mnt/missions/other/*.md ~/mnt/shared/notes/copy")
    shown = site.json("redact", "missions/other", "--dry-run")["redacted"]
    assert holders(site)
    done = site.slotfs("redact", "missions/other", "--yes")
    assert "shared/notes/copy" in done.stdout
    assert "did not search" in done.stderr
    assert "still has" not in done.stderr
    assert [row["version"] for row in site.json("log") if row["missing"]][::-1] == shown
    assert holders(site) == []
    assert contents(site.memory, "n.md") == [b"# Notes\n", b"# Notes\nharmless"]
    site.slotfs("undo", "--run", "r", "--yes")


def test_redacting_a_file_takes_its_earlier_names_its_later_versions_and_failed_saves(site):
    site.sh(
        f"""echo one >draft; mv draft a.md; printf 'two\\n{SECRET}\\n' >draft; mv draft a.md
        printf 'three\\n{SECRET}\\n' >sed1234; rm sed1234; echo two >gone.md; rm gone.md
        sed -i s/two/2/ a.md; echo two >a.md""",
        cwd=site.notes,
    )
    version = site.json("log", "shared/notes/a.md")[2]["version"]
    assert "still has" not in site.slotfs("redact", "shared/notes/a.md", "--version", version, "--yes").stderr
    assert holders(site) == []
    assert contents(site.notes, "a.md") == [b"one\n", b"two\n"]
    assert contents(site.notes, "gone.md") == [b"two\n"]


def test_a_text_goes_from_notes_versions_and_proposals_and_the_rest_stays(site):
    note = site.notes / "a.md"
    note.write_text(f"key {SECRET[:9]}")
    site.run(f"echo {SECRET[9:]} >>/slots/notes/a.md; slotfs propose 'use {SECRET}'", "--id", "first")
    site.run(f"sed -i s/key/token/ /slots/notes/a.md; echo {SECRET} >$TMPDIR/kept", "--id", "second")
    site.sh(f"touch {SECRET}.txt; rm {SECRET}.txt; echo {SECRET} >locked; chmod 400 locked", cwd=site.notes)
    log = open(note, "a")  # noqa: SIM115

    preview = site.slotfs("redact", "--text", "-", "--dry-run", input=SECRET + "\r\n")
    assert "In the note shared/notes/a.md\n" in preview.stdout
    assert "2 notes, 6 versions and 1 proposal" in preview.stdout
    assert (
        "add --yes"
        in site.slotfs("redact", "--text", "-", input=SECRET, status=1, start_new_session=True).stderr
    )
    assert SECRET in note.read_text()

    done = site.slotfs("redact", "--text", "-", "--yes", input=SECRET)
    assert SECRET not in preview.stdout + done.stdout + done.stderr
    assert "scratchpads/default/second still has it, in kept" in done.stderr
    with log:
        log.write("later\n")
    assert [path.name for path in holders(site)] == ["kept"]
    assert note.read_text() == "token [REDACTED]\nlater\n"
    assert site.json("inbox")["proposals"][0]["lesson"] == "use [REDACTED]"
    assert "-key [REDACTED]\n+token [REDACTED]\n" in site.slotfs("diff", "--run", "second").stdout
    site.slotfs("undo", "--run", "second", "--yes")
    assert note.read_text() == "key [REDACTED]\nlater\n"


def test_a_text_of_several_lines_is_found_with_any_line_end(site):
    (site.notes / "crlf").write_bytes(f"a\r\nBEGIN\r\n{SECRET}\r\n".encode())
    site.slotfs("remember", f"BEGIN\n{SECRET}")
    assert site.json("redact", "--text", "-", "--yes", input=f"BEGIN\n{SECRET}\n")["left"] == []
    assert holders(site) == []


def test_what_cannot_be_changed_is_named_and_fails_the_command(site):
    (site.notes / SECRET).touch()
    said = site.slotfs("redact", "--text", "-", "--yes", input=SECRET, status=1).stderr
    assert "shared/notes/[REDACTED] has it in its name" in said


def test_a_text_leaves_a_remote_memory_and_its_commits_are_named(elsewhere):
    site = elsewhere
    for slot in (site.notes, site.tree / "shared/private"):
        (slot / "a.md").write_text(f"key {SECRET}\n")
    commit = site.sh("git add -A; git commit -qm leak; git log --format=%h").stdout.strip()
    said = site.slotfs("redact", "--text", "-", "--yes", input=SECRET).stderr
    assert f"added it ({commit})" in said
    assert "backups of the database of shared/notes" in said
    for slot in (site.notes, site.tree / "shared/private"):
        assert {(slot / "a.md").read_bytes(), *contents(slot, "a.md")} == {b"key [REDACTED]\n"}


@pytest.mark.parametrize(
    "script",
    [
        "git config color.ui always; leak; commit; git rev-parse --short HEAD",
        "git config log.showRoot false; leak; commit; git rev-parse --short HEAD",
        "commit; leak; git stash -q; git rev-parse --short stash",
    ],
    ids=["with colours", "in the first commit", "in a merge commit"],
)
def test_the_commit_that_added_a_text_is_named_whatever_git_log_shows_by_default(unmounted, script):
    unmounted.sh("git init -q")
    site = unmounted.configure('backend "missions/default" {\n type = "git"\n repo = "~/work"\n}\n').mount()
    (note := site.memory / "a.md").write_text("harmless\n")
    steps = f"leak() {{ echo {SECRET} >>{note}; }}; commit() {{ git add -A; git commit -qm notes; }}"
    commit = site.sh(f"{steps}; {script}").stdout.strip()
    assert f"added it ({commit})" in redacted(site)


def test_with_the_text_in_a_pipe_the_question_goes_to_the_terminal(site):
    (site.notes / "a.md").write_text(SECRET)
    ours, theirs = pty.openpty()
    script = f"exec 3<>{os.ttyname(theirs)}; echo $0 | {SLOTFS} redact --text -"
    process = site.spawn("bash", "-c", script, SECRET, start_new_session=True, stderr=subprocess.DEVNULL)
    os.write(ours, b"y\n")
    assert process.wait(30) == 0
    os.close(ours)
    os.close(theirs)
    assert holders(site) == []


@pytest.mark.parametrize(
    ("arguments", "text", "cause"),
    [
        (["--text", "hunter2"], "", "on standard input"),
        (["--text", "-", "shared/notes"], "hunter2", "either a PATH"),
        ([], "", "either a PATH"),
        (["--text", "-"], " \n", "blank"),
        (["--text", "-"], "REDACTED", "part of the marker"),
        (["--text", "-"], "x" * 70_000, "64 KiB"),
    ],
    ids=range(6),
)
def test_a_bad_request_is_refused_and_changes_nothing(common, arguments, text, cause):
    assert cause in common.slotfs("redact", *arguments, input=text, status=2).stderr
    assert not list(common.store.rglob("redacted*"))


def test_redacting_a_file_spares_others_that_had_its_name_or_its_heading(site):
    site.sh(
        f"""echo alpha >draft.md; mv draft.md a.md; echo '# Log' >y.md; echo why >>y.md
        echo '# Log' >draft.md; echo {SECRET} >>draft.md; mv draft.md b.md; echo clean >b.md""",
        cwd=site.notes,
    )
    assert site.json("redact", "shared/notes/b.md", "--yes")["still_in"] == []
    assert holders(site) == []
    assert contents(site.notes, "a.md") == [b"alpha\n"]
    assert contents(site.notes, "y.md") == [b"# Log\n", b"# Log\nwhy\n"]


def test_files_that_are_still_being_written_lose_the_text_and_stay_whole(site):
    with open(site.notes / "log", "wb", 0) as log, open(site.notes / "deleted", "wb", 0) as deleted:
        for file in (log, deleted):
            file.write(f"key={SECRET}\n".encode())
        (site.notes / "deleted").unlink()
        assert len(site.json("redact", "--text", "-", "--yes", input=SECRET)["notes"]) == 2
        for file in (log, deleted):
            file.write(b"next\n")
    assert (site.notes / "log").read_text() == f"key={'[REDACTED]':*<{len(SECRET)}}\nnext\n"
    site.slotfs("unmount")
    assert holders(site) == []


def redacted(site, text=SECRET):
    return site.slotfs("redact", "--text", "-", "--yes", input=text).stderr


@pytest.fixture
def own_notes(site):
    """Claude Code's folder for the project `shop`, whose memory has the secret in three notes."""
    site.sh("git init -q ~/shop; cd ~/shop; git commit -q --allow-empty -m first")
    (folder := folder_for(site)).joinpath("MEMORY.md").write_text(f"- Ship on Monday\n- Key {SECRET}\n")
    site.sh(f"slotfs init; slotfs remember 'code {SECRET}'", cwd=site.root / "shop")
    site.sh(f"mkdir a; echo {SECRET} >a/b.md; chmod 400 a/b.md", cwd=site.tree / "missions/shop")
    return folder


def test_a_text_leaves_a_retired_project_and_stays_out_when_it_comes_back(site, own_notes):
    site.slotfs("project", "shop", "--retire")
    assert "4 notes" in site.slotfs("redact", "--text", "-", "--dry-run", input=SECRET).stdout
    assert "still has" not in redacted(site)
    assert holders(site) == []
    assert (own_notes / "MEMORY.md").read_text() == "- Ship on Monday\n- Key [REDACTED]\n"
    site.slotfs("init", "shop", cwd=site.root / "shop")
    assert "code [REDACTED]" in site.slotfs("context", cwd=site.root / "shop").stdout
    assert holders(site) == []


@pytest.mark.parametrize("added", ["", "- Written after the move\n"])
def test_a_text_leaves_the_notes_at_a_projects_old_path_which_still_are_not_the_next_ones(
    site, own_notes, added
):
    site.sh("mv ~/shop ~/moved; cd ~/moved; slotfs init")
    append(own_notes / "MEMORY.md", added)
    assert "still has" not in redacted(site)
    assert files_holding(site.root / ".claude", SECRET.encode()) == []
    assert "Key" not in started(site).context
    assert files_holding(own_notes, b"Key") == []


def test_each_file_of_the_agent_programs_that_has_a_text_is_named(site):
    text, home = f'"{SECRET}é', site.store / ".slotfs/homes/shop"
    for file in (home / ".claude/history.jsonl", home / ".codex/log/a", site.root / ".claude/history.jsonl"):
        file.parent.mkdir(parents=True)
        file.write_text("x" * (2**21 - 9) + json.dumps({"display": text}))
    said = redacted(site, text)
    assert "homes still has it, in shop/.claude/history.jsonl, shop/.codex/log/a." in said
    assert f"{site.root}/.claude still has it, in history.jsonl." in said


def test_a_memory_that_has_left_the_config_with_its_own_folder_is_named(site):
    backend = f'backend "shared/far" {{\n type = "directory"\n path = "{site.work}"\n}}\n'
    site.configure(backend + 'memory "far" { description = "d" }')
    (site.tree / "shared/far/a.md").write_text(SECRET)
    site.configure()
    assert "shared/far has left the config, and its notes may have it" in redacted(site)
