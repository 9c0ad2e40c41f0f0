"""Pages that exist already when their transcript is read again from its start."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from fsmount.conversations.archive import locked_archive
from fsmount.conversations.pages import parse_head
from tests.conversations.homes import SHOP, claude
from tests.conversations.test_importer import in_a_process
from tests.conversations.test_said import REJECTED, THREAD, blocks, item, result, says, use

RELEASE = Path(__file__).parents[1] / "releases/0.3"
CALL, REFUSAL = use("Bash", command="rm a"), result(f"{REJECTED}Keep it", is_error=True)
REFUSED = [("tool", "- Bash: `rm a` (refused)"), ("refusal", "Keep it")]


def as_of_an_older_release(home):
    with locked_archive(home.store) as archive:
        archive.db.execute("update transcripts set stamp = substr(stamp, 3)")
        archive.commit()


def imported_without_the_refusal(home, *others):
    """As an older release left it."""
    path = home.claude("Begin", CALL, *others)
    home.take()
    path.unlink()
    home.claude("Begin", CALL, REFUSAL, *others)
    as_of_an_older_release(home)
    return home.paths()[0]


def test_a_page_of_release_0_3_stays_as_it_is_if_it_lacks_nothing(home):
    shutil.copytree(RELEASE / "store/conversations", home.root / "store/conversations")
    shutil.copytree(RELEASE / "store/.slotfs/conversations", home.store.state / "conversations")
    before = home.pages("kiosk")
    home.claude((RELEASE / "transcript.jsonl").read_bytes(), name=parse_head(before[0]).conversation)
    assert not home.take(mission_of=lambda folder, time: "kiosk").grown
    assert home.pages("kiosk") == before


def test_it_gains_what_was_left_out_and_keeps_what_only_it_has(home):
    page = imported_without_the_refusal(home, "Go on")
    page.write_text(page.read_text() + "\n## Agent, 2026-01-02 03:04 UTC\n\n> Only here\n\n- TodoWrite\n")
    home.take(mission_of=lambda folder, time: None)
    assert blocks(home) == [("user", "Begin"), *REFUSED, ("user", "Go on"), ("agent", "Only here")]


def test_what_was_taken_out_of_it_stays_out(home):
    page = imported_without_the_refusal(home, "The code is swordfish", "Cut by hand", "End")
    cut = "\n## User, 2026-01-02 03:04 UTC\n\n> Cut by hand\n"
    page.write_text(page.read_text().replace("swordfish", "[REDACTED]").replace(cut, ""))
    home.take()
    assert home.said() == ["Begin", "Keep it", "The code is [REDACTED]", "End"]


def test_what_was_injected_or_cut_short_is_mended(home):
    path = home.claude("Why?", "See /tmp/a", "End")
    home.take()
    path.unlink()
    home.claude("Why?\n<ide_settings>\nWe ship", "<task-notification></task-notification>\nSee /tmp/a", "End")
    home.take()
    assert blocks(home) == [("user", "Why?\n<ide_settings>\nWe ship"), ("user", "End")]


def test_a_deleted_page_comes_back_neither_itself_nor_through_a_fork(home):
    imported_without_the_refusal(home).unlink()
    home.claude("Begin", CALL, REFUSAL, "Forked", name="fedcba9876")
    home.take()
    assert home.said() == ["Forked"]


def test_a_restored_page_gets_what_was_said_while_it_was_deleted(home):
    home.claude("Begin")
    home.take()
    (page,) = home.paths()
    page.rename(kept := home.root / "kept")
    home.claude(CALL, REFUSAL, "Meanwhile")
    home.take()
    kept.rename(page)
    home.take()
    assert blocks(home) == [("user", "Begin"), *REFUSED, ("user", "Meanwhile")]


@pytest.mark.parametrize("step", ["grown", "renamed"])
def test_a_kill_leaves_one_whole_page(home, step):
    imported_without_the_refusal(home)
    home.claude({"type": "ai-title", "aiTitle": "Refunds"})
    kill = f"""
def killing(archive, change, *paths, real=Archive._apply):
    os.kill(os.getpid(), signal.SIGKILL) if change == "{step}" else real(archive, change, *paths)
Archive._apply = killing"""
    assert in_a_process(home, kill).returncode == -signal.SIGKILL
    assert home.said() == (["Begin"] if step == "grown" else ["Begin", "Keep it"])
    home.take()
    assert blocks(home) == [("user", "Begin"), *REFUSED]
    assert [path.name for path in home.paths()] == ["2026-01-02-refunds-01234567.md"]


def copied_by_codex(home, *records):
    meta = {"type": "session_meta", "payload": {"id": THREAD, "cwd": SHOP}}
    home.append(f".codex/sessions/rollout-{THREAD}.jsonl", meta, *records)


def list_as_copy(home):
    record = {
        "imported_thread_id": THREAD,
        "source_path": f"{home.root}/.claude/projects/any/0123456789.jsonl",
    }
    home.append(".codex/external_agent_session_imports.json", json.dumps({"records": [record]}).encode())


def test_another_programs_copy_has_a_page_only_for_what_is_said_there(home):
    home.claude("Begin")
    copied, own = (item("task_started", "event_msg", turn_id=one) for one in ("external-import-turn-1", "a"))
    copied_by_codex(home, copied, says("user", "Begin"))
    home.take()
    assert len(home.paths()) == 1
    copied_by_codex(home, own, says("user", "Go on"))
    home.take()
    assert home.said() == ["Begin", "Go on"]


def test_a_copy_is_taken_if_nothing_else_is_left(home):
    list_as_copy(home)
    copied_by_codex(home, says("user", "Begin"))
    home.take()
    assert home.said() == ["Begin"]


def test_a_copys_second_page_is_removed(home):
    home.claude(claude("Begin"))
    copied_by_codex(home, says("user", "Begin"))
    assert len(home.take().new) == 2
    list_as_copy(home)
    as_of_an_older_release(home)
    home.take()
    assert [path.name for path in home.paths()] == ["2026-01-02-begin-01234567.md"]
