import json
import os
import signal
import subprocess
import sys

import pytest

from fsmount.conversations.archive import digest_of, locked_archive
from fsmount.conversations.pages import parse_head, redacted_page
from fsmount.conversations.redaction import EVERYWHERE, record_redaction
from fsmount.conversations.scope import OfRun
from fsmount.history.commands._leftovers import transcripts_holding
from policy.callers import Run
from policy.fingerprints import fingerprints_of
from policy.redacting import Secret
from policy.units import DAY
from tests.conversations.homes import BANK, SHOP, claude
from tests.support.site import CHECKOUT, files_holding
from tests.support.tokens import github_token, private_key

IMPORT = """
import os, pathlib, signal, sys
from fsmount.conversations.archive import Archive
from tests.conversations.homes import Home
{}
Home(pathlib.Path(sys.argv[1])).take()
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def in_a_process(home, before=""):
    command = [sys.executable, "-c", IMPORT.format(before), home.root]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)


def test_a_torn_line_waits_for_its_end_and_bad_lines_cost_only_themselves(home):
    line = json.dumps(claude("torn")).encode()
    bad = (b"{broken\n", b"[1]\n", b"\xff\n", b"[" * 100_000 + b"\n", {"type": "new"}, claude(7), claude([7]))
    odd = (claude("half \ud83d", timestamp=[]), claude("late", timestamp="9999-01-01T00:00:00Z"))
    home.claude(b"\xef\xbb\xbf" + json.dumps(claude("first")).encode() + b"\r\n", *bad, *odd, line[:40])
    assert not home.take().problems
    assert home.said() == ["first", r"half \ud83d", "late"]
    home.claude(line[40:])
    assert len(home.take().grown) == 1
    home.claude(b"\n", "last")
    home.take()
    assert home.said()[3:] == ["torn", "last"]


CUT = "half\ud83d"


@pytest.mark.parametrize(
    "last",
    [
        claude([{"type": "tool_use", "id": CUT, "name": "Bash"}], "assistant"),
        claude(f"<command-name>/{CUT}</command-name>"),
    ],
    ids=["call", "command"],
)
def test_half_a_character_in_what_is_still_open_stops_no_import(home, last):
    home.claude("one", last)
    home.claude("two", name="fedcba9876")
    home.take()
    assert home.said() == ["one", "two"]


def test_a_transcript_that_was_written_anew_repeats_nothing(home):
    path = home.claude("one", "two")
    home.take()
    path.unlink()
    home.claude("a new and much longer start", "two", "three")
    home.take()
    assert home.said() == ["one", "two", "a new and much longer start", "three"]


def test_what_is_not_understood_is_named_each_time_and_what_is_no_file_is_passed_over(home):
    strange = home.claude({"type": "utterance", "version": "9.1.0", "words": "hello"})
    home.claude({"type": "summary", "summary": "no message"}, name="stub")
    database = home.append(".local/share/opencode/opencode.db", b"no database" * 99)
    os.mkfifo(strange.with_name("pipe.jsonl"))
    strange.with_name("link.jsonl").symlink_to(home.append("elsewhere", claude("linked")))
    for _ in range(2):
        problems = home.take(mission="shop").problems
        assert set(problems) == {str(strange), str(database)}
        assert "Claude Code 9.1.0" in problems[str(strange)]
    assert not home.pages()


def test_huge_records_cost_neither_the_rest_nor_much_memory(home):
    picture = {"type": "image", "source": {"data": "iVBOR/w0+K" * 2_700_000}}
    home.claude(
        claude([picture, {"type": "text", "text": "see this"}], toolCopy=picture),
        claude([{"type": "tool_result", "content": "😀" + "a b " * 2_000_000}]),
        claude("a b " * 10_000_000),
        "after",
    )
    assert int(in_a_process(home).stdout) < 200_000
    assert home.said() == ["see this", "after"]
    home.claude(claude("c d " * 3_000_000))
    assert list(home.take().problems.values()) == ["left out 1 record of over 8 MiB."]


@pytest.mark.parametrize("step", ["commit", "settle"])
def test_a_kill_leaves_whole_pages_and_the_next_import_finishes(home, step):
    home.claude("one")
    home.take()
    home.claude("two")
    home.claude("other", name="fedcba9876")
    kill = f"""
def killing(archive, real=Archive.{step}):
    os.kill(os.getpid(), signal.SIGKILL) if archive.drafted else real(archive)
Archive.{step} = killing"""
    assert in_a_process(home, kill).returncode == -signal.SIGKILL
    assert home.said() == ["one"]
    home.take()
    assert home.said() == ["one", "two", "other"]


def test_a_deleted_page_comes_back_neither_by_growing_nor_by_a_fork(home):
    home.claude("one")
    home.take()
    home.paths()[0].unlink()
    home.claude("two")
    home.claude("one", "two", claude("forked"), name="fork")
    home.take()
    assert home.said() == ["forked"]


def test_what_is_too_old_turned_off_or_another_projects_waits_until_it_is_wanted(home):
    home.claude("old")
    home.claude(claude("theirs", cwd=BANK), name="bank")
    home.claude(claude("nobody's", cwd="/tmp"), name="none")
    assert home.take(lifetime=DAY).no_mission == {"/tmp": 1}
    home.take(lifetime=None)
    assert home.take(dry_run=True).new == [
        "shop/2026-01-02-old-01234567.md",
        "bank/2026-01-02-theirs-bank.md",
    ]
    assert not (home.root / "store/conversations").exists()
    home.take(mission="shop")
    assert (home.said(), home.said("bank")) == (["old"], [])
    home.take()
    assert home.said("bank") == ["theirs"]
    assert home.paths()[0].stat().st_mtime == parse_head(home.pages()[0]).ended


def test_conversations_that_would_share_a_name_each_have_a_page(home):
    for name in ("01234567-a", "01234567-b"):
        home.claude(claude("same", uuid=name), name=name)
    home.take()
    home.claude("more", name="01234567-b")
    assert home.take().grown == ["shop/2026-01-02-same-2-01234567.md"]


def test_credentials_are_masked_everywhere_and_before_a_cut(home):
    token, key = github_token(), private_key()
    call = {"type": "tool_use", "name": "Bash", "input": {"command": f"{'x' * 280}={token}"}}
    home.claude(claude(f"{token} is mine\n{key}", gitBranch=token), claude([call], "assistant"))
    home.take()
    for part in (token[:12], token[4:12].lower(), key.split("\n")[2]):
        assert not files_holding(home.root / "store", part.encode())
    assert home.said()[0] == "[a GitHub token, masked] is mine"


def test_a_redacted_text_stays_out_of_later_imports_and_out_of_the_store(home):
    secret = 'open "sésame"\nplease'
    first = home.claude(f"say {secret}")
    home.take()
    with locked_archive(home.store):
        record_redaction(home.store, EVERYWHERE, fingerprints_of(Secret(secret.encode()), b"salt"))
        home.paths()[0].write_text(redacted_page(home.pages()[0], secret).replace("sésame", ""))
        home.paths()[0].rename(home.paths()[0].with_name("renamed-01234567.md"))
    home.claude(f"again {secret}")
    second = home.claude(secret.replace("\n", "\r\n"), name="later")
    call = {"type": "function_call", "arguments": json.dumps({"cmd": secret})}
    nested = home.append(".codex/sessions/rollout-1.jsonl", call)
    subagent = home.append(".claude/projects/any/later/subagents/agent-1.jsonl", claude(secret))
    home.claude("harmless", name="clean")
    home.take()
    assert set(home.said()) == {"say [REDACTED]", "again [REDACTED]", "[REDACTED]", "harmless"}
    assert not files_holding(home.root / "store", "sésame".encode())
    assert transcripts_holding(Secret(secret.encode()), home.environment) == sorted(
        map(str, (first, second, nested, subagent))
    )


def test_a_database_is_named_by_the_conversation_that_holds_a_text(home):
    list(home.recorded("opencode"))
    (found,) = transcripts_holding(Secret(b"Lions do."), home.environment)
    assert found.startswith(f"{home.root}/.local/share/opencode/opencode.db/ses_")


def test_what_a_sandbox_has_written_is_its_missions_whatever_folder_it_names(home):
    home.claude(claude("theirs", cwd=BANK), name="bank")
    home.append("store/.slotfs/homes/shop/.claude/projects/any/bank.jsonl", claude("planted", cwd=BANK))
    home.take()
    assert home.said("bank") == ["theirs"]
    assert home.said("shop") == ["planted"]


def test_a_sandbox_cannot_claim_another_projects_conversation(home):
    home.claude(claude("theirs", cwd=BANK, sessionId="bank"), name="bank")
    home.take(of_run=OfRun(Run("shop", "one"), "claude", ["bank"], is_sandboxed=True))
    assert not home.pages("shop")


def test_runs_at_one_time_each_get_their_own_and_a_named_mission_wins_over_the_folders(home):
    home.claude(claude("audited", sessionId="0123456789"))
    home.claude(claude("beside it", sessionId="other"), name="other")
    audit = OfRun(Run("audit", "one"), "claude", ["0123456789"])
    assert home.take(of_run=audit).new == ["audit/2026-01-02-audited-01234567.md"]
    home.claude("resumed")
    home.take(of_run=audit._replace(run=Run("audit", "three")))
    home.claude("after its last import")
    home.take()
    assert home.said("audit") == ["audited", "resumed", "after its last import"]
    assert home.said("shop") == ["beside it"]
    assert parse_head(home.pages("audit")[0]).runs == ("one", "three")


def test_what_release_0_3_has_held_back_stays_so_until_it_is_trusted(home):
    path = home.claude(claude("planted", sessionId="0123456789"))
    with locked_archive(home.store) as archive:
        archive.record([digest_of(("/held", "claude", "0123456789"))])
        archive.commit()
    assert list(home.take().held) == [str(path)]
    assert len(home.take(trusted=[str(path)]).new) == 1


@pytest.mark.parametrize("name", ["claude", "codex", "copilot", "gemini"])
def test_a_run_without_hooks_gets_a_transcript_that_names_no_folder_at_first(home, name):
    for _ in home.recorded(name):
        home.take(of_run=OfRun(Run("audit", "one"), name, (), SHOP))
    assert "Zebras need the VPN." in home.said("audit")
