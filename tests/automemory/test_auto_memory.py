"""A program's own notes, with a script for the program. tests/programs/real has the real ones."""

import contextlib
import json
import os
import re
import shutil
import signal

import pytest

from tests.context.test_hooks import Program
from tests.support.site import append, eventually, files_holding

GO = "- [Go](go.md) We build with Go 1.24\n"
NEWER = GO.replace("1.24", "1.26")


def folder_for(site, project="shop", top=".claude"):
    folder = site.root / top / "projects" / re.sub("[^a-zA-Z0-9]", "-", str(site.root / project)) / "memory"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def kept(site, mission="shop"):
    return site.tree / "missions" / mission / "auto-memory/claude"


def notes_in(folder):
    """None if one goes just then."""
    with contextlib.suppress(FileNotFoundError):
        return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.md")}
    return None


def holds(file, text):
    eventually(lambda: (file.read_text() if file.exists() else None) == text)


def started(site, *arguments, **options):
    program = Program(site, *arguments, **options)
    program.context = program.start()
    return program


@pytest.fixture
def own(site):
    """Claude Code's folder, with what it had learned before slotfs came."""
    folder = folder_for(site)
    (folder / "MEMORY.md").write_text(GO)
    (folder / "go.md").write_text("The toolchain is pinned in go.mod\n")
    return folder


@pytest.fixture
def claude(site, own):
    return started(site)


def test_what_it_writes_is_its_runs_and_undo_takes_it_back_on_both_sides(site, own, claude):
    claude.ask("We have upgraded")
    (own / "MEMORY.md").write_text(NEWER)
    (own / "deep").mkdir()
    (own / "deep/zebra.md").write_text("Zebras need the VPN\n")
    (own / "go.md").unlink()
    eventually(lambda: notes_in(kept(site)) == notes_in(own))  # With no hook, as when a turn dies.
    (run,) = site.json("runs")
    assert run["id"] in site.slotfs("why", "Go 1.26", cwd=claude.folder).stdout
    assert "deep/zebra.md" in site.slotfs("recall", "zebras", cwd=claude.folder).stdout
    site.slotfs("undo", "--run", run["id"], "--yes")
    eventually(lambda: notes_in(own) == {"MEMORY.md": GO, "go.md": "The toolchain is pinned in go.mod\n"})


def test_it_is_not_told_what_it_loads_and_the_others_are_told_once(site, own, claude):
    assert "go.md" not in claude.context
    assert "1.24" not in claude.ask("Which Go do we build with?")
    (own / "MEMORY.md").write_text(NEWER)
    context = started(site, "codex").context
    assert re.findall(r"Go 1\.\d+", context) == ["Go 1.26"]
    assert context.count("go.md") == 1


@pytest.mark.parametrize("setting", [{"autoMemoryEnabled": False}, {"autoMemoryDirectory": "~/all"}])
def test_it_is_told_if_it_does_not_load_the_folder(site, own, setting):
    (site.root / ".claude/settings.json").write_text(json.dumps(setting))
    assert "Go 1.24" in started(site).context


def test_it_is_told_the_lines_that_it_has_no_room_for(site, own):
    (own / "MEMORY.md").write_text("".join(f"- fact {number}\n" for number in range(1, 203)))
    assert re.findall(r"fact \d+", started(site).context) == ["fact 201", "fact 202"]


def test_another_programs_correction_and_a_redaction_reach_its_folder(site, own, claude):
    site.slotfs("remember", "We build with Go 1.26", "--replaces", "Go 1.24", cwd=claude.folder)
    holds(own / "MEMORY.md", "")
    site.slotfs("redact", "--text", "-", "--yes", input="pinned in go.mod", cwd=claude.folder)
    assert not files_holding(own, b"pinned in go.mod")
    assert not files_holding(site.store, b"pinned in go.mod")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_without_a_daemon_it_has_its_notes_and_both_sides_edits_are_joined_later(site, own, claude, end):
    getattr(site, end)()
    assert (own / "MEMORY.md").read_text() == GO
    (own / "MEMORY.md").write_text(NEWER)
    (own / "go.md").unlink()
    append(site.store / "memories/mission/shop/auto-memory/claude/MEMORY.md", "- Tabs\n")
    site.slotfs("mount")
    holds(own / "MEMORY.md", f"{NEWER}- Tabs\n")
    assert notes_in(kept(site)) == notes_in(own) == {"MEMORY.md": f"{NEWER}- Tabs\n"}


def test_no_line_is_lost_or_doubled_beside_another_writer_and_across_crashes(site, own, claude):
    for number in range(30):
        append(own / "MEMORY.md", f"- theirs {number}\n")
        append(kept(site) / "MEMORY.md", f"- ours {number}\n")
        site.crash() if number % 10 == 5 else claude.hook("Stop")
    wanted = sorted([GO, *(f"- {side} {number}\n" for side in ("ours", "theirs") for number in range(30))])
    for folder in (own, kept(site)):
        eventually(lambda: sorted((folder / "MEMORY.md").read_text().splitlines(True)) == wanted)  # noqa: B023


def test_others_cannot_write_to_the_folders_that_are_made_on_the_way(site):
    shutil.rmtree(folder_for(site).parents[1])
    started(site)
    made = [site.root / ".claude/projects", *site.root.glob(".claude/projects/*")]
    assert [folder.stat().st_mode & 0o022 for folder in made] == [0, 0]


def test_a_folder_that_is_wiped_takes_no_notes_along(site, own, claude):
    before = notes_in(own)
    site.stop()
    shutil.rmtree(site.store / "memories/mission/shop")
    site.mount()
    eventually(lambda: notes_in(kept(site)) == before)
    shutil.rmtree(own.rename(site.root / "trash"))
    started(site)
    assert notes_in(own) == notes_in(kept(site)) == before


def test_deleting_them_all_in_the_memory_deletes_its_own(site, own, claude):
    shutil.rmtree(kept(site).parent)
    eventually(lambda: notes_in(own) == {})


def test_after_remove_it_has_all_its_notes_and_is_left_alone(site, own, claude):
    (kept(site) / "new.md").write_text("From a sandbox\n")
    site.slotfs("setup", "--remove", "--yes")
    assert (own / "new.md").read_text() == "From a sandbox\n"
    shutil.rmtree(kept(site))
    started(site, "codex")
    assert sorted(notes_in(own)) == ["MEMORY.md", "go.md", "new.md"]


def test_only_notes_are_carried_either_way(site, own, claude):
    (site.root / "secret.md").write_text("secret\n")
    (own / "link.md").symlink_to(site.root / "secret.md")
    (own / "out").symlink_to(site.work)
    (own / "large.md").write_text("x" * 2**21)
    for name in ("run.sh", "CLAUDE.md", "team/shared.md", "out/planted.md", "link.md"):
        (kept(site) / name).parent.mkdir(exist_ok=True)
        (kept(site) / name).write_text("planted\n")
    said = Program(site).hook("SessionStart", source="startup")["systemMessage"]
    assert "large.md is not in step" in said
    assert sorted(os.listdir(own)) == ["MEMORY.md", "go.md", "large.md", "link.md", "out"]
    assert not os.listdir(site.work)
    assert (site.root / "secret.md").read_text() == "secret\n"


def test_a_read_only_memory_takes_nothing_and_the_program_keeps_its_edit(site, own, claude):
    site.configure('policy "missions/shop" { read_only = true }')
    (own / "MEMORY.md").write_text(NEWER)
    assert "read-only" in claude.hook("UserPromptSubmit", prompt="Go on")["systemMessage"]
    assert (kept(site) / "MEMORY.md").read_text() == GO
    assert (own / "MEMORY.md").read_text() == NEWER


def test_what_it_writes_as_it_exits_is_still_its_runs(site, own, claude):
    claude.ask("We have upgraded")
    claude.hook("Stop")
    os.kill(daemon := site.pid(), signal.SIGSTOP)  # So that it learns of both at once.
    (own / "MEMORY.md").write_text(NEWER)
    claude.end()
    os.kill(daemon, signal.SIGCONT)
    holds(kept(site) / "MEMORY.md", NEWER)
    (run,) = site.json("runs")
    assert run["id"] in site.slotfs("why", "Go 1.26", cwd=claude.folder).stdout


def test_of_two_conversations_the_one_at_work_has_written(site, own, claude):
    other = started(site)
    claude.ask("One")
    claude.hook("Stop")
    other.ask("Two")
    (own / "zebra.md").write_text("Zebras need the VPN\n")
    other.hook("Stop")
    changed = [bool(site.json("runs", run["id"])["changes"]) for run in site.json("runs")]
    assert sorted(changed) == [False, True]


def test_of_two_at_work_the_one_whose_call_names_the_note_has_written(site, own, claude):
    (first,), other = site.json("runs"), started(site)
    claude.ask("One")
    other.ask("Two")
    for name in ("zebra.md", "unclaimed.md"):
        (own / name).write_text("Zebras need the VPN\n")
    claude.hook("PostToolUse", tool_name="Write", tool_input={"file_path": str(own / "zebra.md")})
    eventually((kept(site) / "unclaimed.md").exists)
    changes = [
        (run["id"], one["path"])
        for run in site.json("runs")
        for one in site.json("runs", run["id"])["changes"]
    ]
    assert changes == [(first["id"], "missions/shop/auto-memory/claude/zebra.md")]
    assert "Zebras" not in claude.ask("Do zebras need the VPN?")


def test_a_memory_in_a_repository_keeps_them_out_of_its_commits(site, own):
    site.sh("git init -q ~/shop; cd ~/shop; mv ~/.claude ~/later; slotfs init")
    site.configure('backend "missions/shop" {\n type = "git"\n repo = "~/shop"\n}')
    (site.root / "later").rename(site.root / ".claude")
    started(site)
    assert (site.root / "shop/.factory/memory/auto-memory/claude/MEMORY.md").read_text() == GO
    assert "auto-memory" not in site.sh("git -C ~/shop status -suall").stdout


@pytest.mark.parametrize("is_chosen", [False, True])
def test_a_teams_database_gets_them_only_if_the_user_has_chosen_that(team, is_chosen):
    site = team.stranger()
    (folder_for(site) / "MEMORY.md").write_text(GO)
    site.sh("git init -q ~/shop; cd ~/shop; slotfs init")
    site.configure('policy "missions/shop" { personal = ["!/auto-memory/"] }' * is_chosen)
    site.slotfs("share", "missions/shop", "--url", team.server.url(team.database), "--yes", "--history")
    (folder_for(site) / "go.md").write_text("Pinned\n")
    assert "Go 1.24" not in started(site).context
    eventually(lambda: len(notes_in(site.tree / "missions/shop")) == (3 if is_chosen else 1))
    assert team.sql("SELECT count(*) > 4 FROM slotfs_versions") == [(is_chosen,)]
    assert sorted(notes_in(folder_for(site))) == ["MEMORY.md", "go.md"]


def test_the_next_project_at_a_path_gets_none_and_the_notes_follow_the_one_that_moved(site, own, claude):
    claude.end()
    site.stop()
    append(own / "MEMORY.md", "- Written last\n")
    before = notes_in(own)
    site.sh("cd ~/shop; git commit -q --allow-empty -m first")
    site.mount().slotfs("init", cwd=claude.folder)
    claude.folder.rename(site.root / "moved")
    assert "Go 1.24" not in started(site).context
    assert notes_in(own) == {}
    assert [path.parts[-3] for path in site.tree.glob("missions/*/auto-memory/claude")] == ["shop"]
    started(site, folder="moved")
    assert notes_in(folder_for(site, "moved")) == before


def test_notes_from_before_another_project_came_go_to_their_own(site):
    site.sh("git init -q ~/shop; cd ~/shop; git commit -q --allow-empty -m first; slotfs init")
    (folder_for(site) / "MEMORY.md").write_text(GO)
    shutil.rmtree(site.root / "shop")
    assert "Go 1.24" not in started(site, "codex").context
    assert notes_in(kept(site)) == {"MEMORY.md": GO}


@pytest.mark.parametrize(("first", "second"), [("a-b", "a/b"), ("商店", "银行"), ("shop", "shop/part")])
def test_a_folder_that_it_uses_for_two_projects_is_neithers(site, first, second):
    started(site, folder=first)
    (other := Program(site, folder=second)).py("pass")
    if second == "shop/part":
        shutil.rmtree(other.folder / ".git")
    site.slotfs("init", "second", cwd=other.folder)
    assert "in one folder" in other.hook("SessionStart", source="startup")["systemMessage"]
    (folder_for(site, first) / "MEMORY.md").write_text(GO)
    other.hook("Stop")
    started(site, folder=first)
    assert not files_holding(site.store / "memories", b"Go 1.24")


def test_it_goes_on_under_a_projects_new_name(site, own, claude):
    claude.end()
    eventually(lambda: site.json("runs")[0]["state"] != "running")
    site.slotfs("project", "--rename", "store", cwd=claude.folder)
    (kept(site, "store") / "MEMORY.md").write_text(NEWER)
    holds(own / "MEMORY.md", NEWER)
    assert (own / "go.md").exists()


def test_the_copies_of_an_earlier_init_are_mended_with_both_sides_edits(site):
    copied = {
        "MEMORY.md": f"{GO}- [Old](old.md) Deploy by hand\n- Ship on Fridays\n",
        "go.md": "Go 1.24\n",
        "old.md": "Deploy by hand\n",
        "forgotten.md": "Wrong\n",
    }
    hidden, memory = folder_for(site, top="later"), site.tree / "missions/shop"
    site.sh("git init -q ~/shop; cd ~/shop; slotfs init")
    for name, text in copied.items():
        (hidden / name).write_text(text)
        (memory / name).write_text(text)
    (memory / "design.md").write_text("The user's own\n")
    (memory / "MEMORY.md").write_text(f"{GO}- [Old](old.md) Deploy by hand\n- See [it](design.md)\n")
    (memory / "forgotten.md").unlink()
    (hidden / "MEMORY.md").write_text(f"{NEWER}- Ship on Fridays\n")
    (hidden / "go.md").write_text("Go 1.26\n")
    (hidden / "old.md").unlink()
    (site.root / "later").rename(site.root / ".claude")
    assert re.findall(r"Go 1\.\d+", started(site, "codex").context) == ["Go 1.26"]
    mended = {"MEMORY.md": f"{NEWER}- See [it](design.md)\n", "go.md": "Go 1.26\n"}
    assert notes_in(kept(site)) == notes_in(folder_for(site)) == mended
    assert sorted(path.name for path in memory.glob("*.md")) == ["design.md", "memory.md"]


def test_an_index_that_the_user_wrote_stays_where_it_is(site):
    site.sh("git init -q ~/shop; cd ~/shop; slotfs init; echo '- Mine' >~/mnt/missions/shop/MEMORY.md")
    (folder_for(site) / "MEMORY.md").write_text(GO)
    assert "Mine" in started(site).context
    assert (site.tree / "missions/shop/MEMORY.md").read_text() == "- Mine\n"
