"""Notes at a tool call, and lessons for a subagent."""

import json
import os
import shutil
import signal

import pytest

from fsmount.context import cues
from fsmount.context.call_reading import call_in
from fsmount.context.reminders import BUDGET
from fsmount.context.rendering import render_context
from fsmount.context.slot_context import SCRATCH_CONTEXT, SlotContext
from fsmount.programs.hooks import Reply
from fsmount.programs.known import PROGRAMS
from policy.names import PERSONAL_DESCRIPTION
from tests.context.test_handoff import TOKEN
from tests.context.test_hooks import Program
from tests.support.site import eventually

LESSON = "Amounts in billing/tax.py are Decimals"
BYTES_IN_RELEASE_0_3 = 1731


class Working(Program):
    def read(self, path, **fields):
        given = {"tool_name": "Read", "tool_input": {"file_path": f"{self.folder}/{path}"}}
        return self.text("PostToolUse", **given, **fields)

    def fail(self, error):
        return self.text("PostToolUseFailure", tool_name="Bash", tool_input={"command": "make"}, error=error)


@pytest.fixture
def program(site):
    made = Working(site)
    made.start()
    made.memory = site.tree / "missions/shop"
    (made.memory / "lessons.md").write_text(f"- {LESSON}\n")
    return made


def test_a_file_brings_its_lines_once_to_each_agent_and_again_after_a_compaction(site, program):
    assert program.read("web/tax.py") == ""
    assert f"memory/lessons.md:1 (approved lesson)\n> - {LESSON}\n" in program.read("billing/tax.py")
    assert program.read("billing/tax.py") == ""
    assert LESSON in program.read("billing/tax.py", agent_id="child")
    assert program.read("billing/tax.py", agent_id="child") == ""
    site.slotfs("remember", "--slot", "me", "I review tax.py myself")
    assert program.read("billing/tax.py").count("\n> ") == 1
    program.hook("SessionStart", source="compact")
    assert program.read("billing/tax.py").count("\n> ") == 2


def test_a_file_brings_its_lines_at_once_after_the_index_was_deleted(site, program):
    assert site.json("recall", "--mission", "shop", "Decimals")["hits"]
    shutil.rmtree(site.store / ".slotfs/index")
    assert LESSON in program.read("billing/tax.py")


def test_what_is_forgotten_or_only_said_is_not_given_and_a_setting_stops_all(site, program):
    site.slotfs("remember", "rates.csv is generated", "--mission", "shop")
    assert "generated" in program.read("rates.csv", agent_id="child")
    site.slotfs("forget", "generated", "--mission", "shop")
    program.say("Mind that rates.csv is sorted")
    assert program.read("rates.csv") == ""
    site.configure('policy "conversations/shop" { tool_recall = false }')
    program.ask("go on")
    assert program.read("billing/tax.py") == ""


@pytest.mark.parametrize(
    "note",
    [
        "".join(f"- Rule {n} for ledger.py: keep it\r\n" for n in range(300)),
        "長" * 900 + "ledger.py: keep it" + "長" * 900,
        f"\ufeff# ledger.py\n\nIt has {TOKEN}, so keep it.\n" + "a\n" * 900,
    ],
)
def test_it_is_short_and_has_the_words_that_matter(program, note):
    (program.memory / f"{'n' * 200}.md").write_bytes(note.encode())
    text = program.read("ledger.py")
    assert len(text.encode()) <= BUDGET
    assert "keep it" in text
    assert TOKEN not in text
    assert program.read("ledger.py") == ""


def test_a_failure_brings_the_note_on_its_error_once(program):
    (program.memory / "ops.md").write_text(
        "- The VPN is in Oslo\n\n## walrus-7 refused the handshake\n\nRedial.\n"
    )
    assert program.fail("Exit code 2\nmake: *** No rule to make target 'all'.  Stop.") == ""
    assert program.fail("Exit code 1\nfatal: walrus-7 refused the handshake").endswith(
        "handshake\n> Redial.\n"
    )
    assert program.fail("Exit code 1\nfatal: walrus-7 refused the handshake") == ""


@pytest.mark.parametrize(
    "given", [None, 7, "{", [], {"file_path": 7}, {"path": ""}, {"path": "/"}, {"command": "'"}]
)
def test_odd_input_and_a_stopped_daemon_cost_nothing(site, program, given):
    assert program.hook("PostToolUseFailure", tool_input=given, error=given) == {}
    site.stop()
    assert program.read("billing/tax.py") == ""
    assert not site.is_mounted()


def test_a_subagent_gets_the_lessons_briefly_and_no_other_notes(site, program):
    site.slotfs("remember", "Zebras need the VPN", "--mission", "shop")
    text = program.text("SubagentStart", agent_id="child")
    assert f"> - {LESSON}\n" in text
    assert "Zebras" not in text
    (site.tree / "shared/me/lessons.md").write_text("- Answer in German\n")
    assert "> - Answer in German\n" in program.text("SubagentStart", agent_id="child")
    (program.memory / "lessons.md").write_text("".join(f"- Lesson {n} holds\n" for n in range(900)))
    text = program.text("SubagentStart", agent_id="child")
    assert len(text.encode()) <= 6 * 1024
    assert "bytes left out here" in text


def test_a_subagent_of_qwen_code_gets_the_lessons_with_its_first_call(site):
    qwen = Working(site, "qwen")
    eventually(lambda: qwen.ask("Hello"), 30)
    (site.tree / "missions/shop/lessons.md").write_text(f"- {LESSON}\n")
    site.configure('policy "conversations/shop" { tool_recall = false }')
    assert qwen.read("a.py") == ""
    assert f"> - {LESSON}\n" in qwen.read("a.py", agent_id="child")
    assert qwen.read("b.py", agent_id="child") == ""


@pytest.mark.parametrize(("agent", "is_late"), [("generalist", False), ("reviewer", True)])
def test_a_subagent_of_gemini_cli_gets_the_lessons_once_and_its_parent_does_not(site, agent, is_late):
    gemini = Program(site, "gemini")
    eventually(lambda: gemini.text("BeforeAgent", prompt="Hello"), 30)
    (site.tree / "missions/shop/lessons.md").write_text(f"- {LESSON}\n")
    errand = {"tool_name": "invoke_agent", "tool_input": {"agent_name": agent, "prompt": "Go"}}

    def read():
        return gemini.text("AfterTool", tool_name="read_file", tool_input={"file_path": "a.py"})

    assert (LESSON in str(gemini.hook("BeforeTool", **errand))) != is_late
    assert (LESSON in read()) == is_late
    assert read() == ""
    gemini.hook("AfterTool", **errand)
    gemini.hook("BeforeTool", **errand)  # This one makes no call here, as a remote one would not.
    assert gemini.hook("AfterTool", **errand) == {}
    assert read() == ""


def test_gemini_passes_no_lessons_to_an_agent_that_may_be_remote():
    given = {"tool_input": {"agent_name": "somebody-elses", "prompt": "Go"}}
    assert PROGRAMS["gemini"].hooks.output("subagent", Reply("Lessons"), given) == {}


def test_copilot_still_gets_its_context_by_the_hooks_of_release_0_3(site):
    given = json.dumps({"sessionId": "old", "cwd": str(site.work), "prompt": "Hello"})
    reply = json.loads(site.slotfs("hook", "copilot", "prompt", input=given).stdout)
    assert reply["additionalContext"].startswith("# Memory of mission")


@pytest.mark.parametrize(
    ("text", "path", "is_named"),
    [
        ("See `tax.py`.", "src/billing/tax.py", True),
        ("See ./src/billing/tax.py:40", "src/billing/tax.py", True),
        ("See /shop/tax.py", "tax.py", True),
        ("税はtax.pyにある", "tax.py", True),
        ("See données/mes taux.csv", "données/mes taux.csv", True),
        ("Never edit gen/ by hand", "gen/api/client.go", True),
        ("Never edit db/migrations/*.sql", "db/migrations/0001.sql", True),
        ("The Makefile needs tabs", "Makefile", True),
        ("Never print .env", ".env", True),
        ("Use scripts/test", "scripts/test", True),
        ("README.md is generated", "README.md", True),
        ("README.md is generated", "docs/README.md", False),
        ("See web/tax.py", "billing/tax.py", False),
        ("See vendor/x/tax.py", "tax.py", False),
        ("See syntax.py, tax.pyi, tax.py.bak and old-tax.py", "tax.py", False),
        ("See gen/other.go", "gen/client.go", False),
        ("Always test first", "scripts/test", False),
        ("Code is in src/", "src/tax.py", False),
    ],
)
def test_which_text_names_a_file(text, path, is_named):
    places = [
        cues.place_of(name, f"/shop/{path}", "/shop", text)
        for name in cues.names_of(f"/shop/{path}", "/shop")
    ]
    assert any(place is not None for place in places) == is_named


NOTES = [
    "ModuleNotFoundError: No module named 'psycopg2' means that `uv sync` has not run",
    "ECONNREFUSED in the tests: start docker compose first",
    "The database connection pool has ten connections",
    "If the linker cannot find libpq, install libpq-dev and pkg-config",
    "test_rounding in test_tax.py is flaky around midnight",
    "Vacuum runs on the orders table at night",
    "All tests failed once because the error log was full",
]


@pytest.mark.parametrize(
    ("complaint", "expected"),
    [
        ("ModuleNotFoundError: No module named 'psycopg2'", [0]),
        ("Error: connect ECONNREFUSED 127.0.0.1:5432", [1]),
        ("/usr/bin/ld: cannot find libpq: No such file or directory", [3]),
        ("FAILED tests/test_tax.py::test_rounding - AssertionError: 3 != 4", [4]),
        ("ModuleNotFoundError: No module named 'yaml'", []),
        ("FAILED tests/test_tax.py::test_export - AssertionError", []),
        ("sqlite3.OperationalError: no such table: orders", []),
        ("error: database connection refused", []),
        ("Error: 3 tests failed, see the error log", []),
    ],
)
def test_which_note_speaks_of_an_error(complaint, expected):
    assert list(cues.on_error([complaint], NOTES, ())) == expected


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("cd web && sed -n '1,20p' a.py | head -3", ["/shop/web/a.py"]),
        ('echo x >> "my notes.txt" 2>/dev/null', ["/shop/my notes.txt"]),
        ("git add a.py; pytest b.py 2>&1", []),
        ("*** Begin Patch\n*** Update File: a.py\n@@\n+cat b.py\n*** End Patch", ["/shop/a.py"]),
    ],
)
def test_which_files_a_command_opens(command, files):
    assert call_in({"tool_input": {"command": command}}, "/shop", False).files == files


@pytest.mark.parametrize(
    ("command", "has_failed", "counts"),
    [("make", False, False), ("make | tail", False, True), ("make", None, True), ("cat log", None, False)],
)
def test_without_a_status_only_output_that_is_not_merely_shown_counts(command, has_failed, counts):
    given = {"tool_input": {"command": command}, "tool_response": "building\nerror: no walrus\ndone"}
    assert call_in(given, "/shop", has_failed).complaints == ["error: no walrus"] * counts


@pytest.mark.parametrize("subagent", [{}, {"agent_id": "child"}])
def test_a_patch_in_a_server_of_several_projects_is_its_conversations(site, subagent):
    server, memory = Program(site, "codex"), site.tree / "missions/shop"
    server.start()
    (bank := site.root / "bank").mkdir()
    server.hook("SessionStart", session_id="other", cwd=str(bank))
    assert server.errno(f"open('{memory}/topic.md', 'w')") == "EACCES"
    server.hook("PreToolUse", tool_name="apply_patch", **subagent)
    server.py(f"open('{memory}/topic.md', 'w').close()")
    assert (memory / "topic.md").exists()


def test_an_empty_memory_costs_no_more_than_in_release_0_3_even_with_a_long_command():
    contexts = [
        SlotContext("memory", "missions/shop", "mission", "", False, 8192),
        SlotContext("me", "shared/me", "shared", PERSONAL_DESCRIPTION, False, 8192),
        SCRATCH_CONTEXT,
    ]
    command = "/home/christopher/.local/share/uv/tools/slotfs/bin/slotfs"
    text = render_context("shop", contexts, mountpoint="/mnt", command=command).text
    assert len(text.encode()) <= BYTES_IN_RELEASE_0_3


def test_a_hung_daemon_does_not_hold_up_a_call(site, program):
    os.kill(daemon := site.pid(), signal.SIGSTOP)
    try:
        assert program.read("billing/tax.py") == ""
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert LESSON in program.read("billing/tax.py")  # It was not counted as told.
