"""The pinned programs' recorded transcripts, and the shapes that other versions write."""

import contextlib
import hashlib
import json
import sqlite3

import pytest

from fsmount.conversations.pages import parse_head
from fsmount.learning import retro, tidying
from fsmount.programs.known import PROGRAMS
from policy.addresses import Address
from policy.callers import Run
from tests.conversations.homes import SHOP, TIME, assert_is_the_scripted_conversation, calls, claude

MILLISECONDS = 1_767_323_045_000


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_recorded_conversation_has_what_was_said_once_and_nothing_else(home, name):
    list(home.recorded(name))
    report = home.take()
    assert_is_the_scripted_conversation(name, home.pages(), SHOP)
    assert not report.problems
    head = parse_head(home.pages()[0])
    assert (head.folder, head.program.startswith(PROGRAMS[name].title)) == (SHOP, True)
    assert home.paths()[0].name.endswith(f"-{head.conversation[:8]}.md")
    assert home.take() == type(report)()


@pytest.mark.parametrize("name", ["claude", "codex", "copilot"])
def test_an_import_after_every_line_gives_the_same(home, name):
    for _ in home.recorded(name):
        home.take()
    assert_is_the_scripted_conversation(name, home.pages(), SHOP)


@pytest.mark.parametrize(
    ("name", "variable", "old", "new"),
    [
        ("claude", "CLAUDE_CONFIG_DIR", ".claude", ""),
        ("codex", "CODEX_HOME", ".codex/sessions", "archived_sessions"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini", ".gemini"),
        ("opencode", "XDG_DATA_HOME", ".local/share", ""),
        ("copilot", "COPILOT_HOME", ".copilot", ""),
        ("copilot", "XDG_STATE_HOME", ".copilot", ".copilot"),
    ],
)
def test_a_programs_variable_moves_its_transcripts(home, name, variable, old, new):
    list(home.recorded(name))
    (home.root / old).rename(home.root / "moved")
    (home.root / "else where" / new).parent.mkdir(exist_ok=True)
    (home.root / "moved").rename(home.root / "else where" / new)
    home.environment[variable] = str(home.root / "else where")
    home.take()
    assert_is_the_scripted_conversation(name, home.pages(), SHOP)


def test_claudes_queued_prompts_and_commands_count_and_what_it_injects_does_not(home):
    def queued(prompt, **fields):
        attachment = {"type": "queued_command", "prompt": prompt, **fields}
        return {"type": "attachment", "uuid": prompt, "timestamp": TIME, "attachment": attachment}

    blocks = ("<ide_opened_file>a.py</ide_opened_file>", "first\n<system-reminder>\nno\n</system-reminder>")
    home.claude(
        {"type": "ai-title", "aiTitle": "Its own title"},
        claude([{"type": "text", "text": text} for text in blocks]),
        claude([{"type": "thinking", "thinking": "no"}, {"type": "text", "text": "yes"}], "assistant"),
        claude("a subagent's task", isSidechain=True),
        claude("a peer's message", origin={"kind": "peer"}),
        queued("meanwhile"),
        queued("<task-notification>no</task-notification>"),
        "<command-message>x</command-message><command-name>/fix</command-name><command-args>a<b</command-args>",
        "<bash-input>ls</bash-input>",
        "<bash-stdout>no</bash-stdout><bash-stderr></bash-stderr>",
        "[Request interrupted by user]",
        "what is a <system-reminder> tag?",
        "before\n# Memory of mission shop\n\n- no\n\n## Slots\n\n> no",
    )
    home.claude("an older subagent's", name="agent-12345678")
    home.take()
    words = [
        "first",
        "yes",
        "meanwhile",
        r"/fix a\<b",
        "! ls",
        r"what is a \<system-reminder> tag?",
        "before",
    ]
    assert home.said() == words
    assert [path.name for path in home.paths()] == ["2026-01-02-its-own-title-01234567.md"]


def test_a_retro_or_a_clean_up_is_no_conversation(home):
    prompts = (
        retro.render_prompt(Run("shop", "one"), None, [], "", [], has_scratchpad=False),
        tidying.render_prompt(Address("missions/shop"), [], []),
    )
    for number, prompt in enumerate(prompts):
        home.claude(prompt, claude("an answer", "assistant"), name=str(number))
    assert not home.take().problems
    assert not home.pages()


def message(role, text):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def test_codexs_oldest_rollouts(home):
    home.append(
        ".codex/sessions/rollout-old.jsonl",
        {"id": "abcdefgh-1", "timestamp": TIME, "instructions": None, "git": {"branch": "main"}},
        {"record_type": "state"},
        message("user", "<user_instructions>\nno\n</user_instructions>"),
        message("user", f"<environment_context>\n  <cwd>{SHOP}</cwd>\n</environment_context>"),
        message("user", "again"),
        {"type": "function_call", "name": "shell", "arguments": '{"command": ["bash", "-lc", "ls -l"]}'},
        {"type": "local_shell_call", "action": {"type": "exec", "command": ["git", "log"]}},
        message("user", "again"),
    )
    home.take()
    assert home.said() == ["again", "again"]
    assert calls(home.pages()[0]) == ["shell: `ls -l`", "local_shell: `git log`"]
    assert parse_head(home.pages()[0]).branch == "main"


def test_codexs_forks_that_copy_and_summaries_that_are_not_flagged(home):
    def rollout(name, day, metas, *items):
        time = f"2026-01-0{day}T00:00:00Z"
        records = [("session_meta", meta | {"cwd": SHOP, "timestamp": time}) for meta in metas]
        records += [("response_item" if "type" in item else "compacted", item) for item in items]
        lines = ({"timestamp": time, "type": kind, "payload": payload} for kind, payload in records)
        home.append(f".codex/sessions/2026/01/02/rollout-{name}.jsonl", *lines)

    shared = (
        message("user", "# AGENTS.md instructions for /x\n\nno"),
        message("user", "# Context from my IDE setup:\n\nno\n\n## My request for Codex:\none"),
        {
            "type": "custom_tool_call",
            "name": "apply_patch",
            "input": "*** Begin Patch\n*** Update File: a\n+no",
        },
        message("assistant", "A summary that is long enough to be known by its end"),
        {"message": "Another model wrote this:\nA summary that is long enough to be known by its end"},
    )
    rollout("b", 3, [{"id": "b", "forked_from_id": "a"}, {"id": "a"}], *shared, message("user", "forked"))
    rollout("a", 2, [{"id": "a"}], *shared, message("user", "two"))
    home.take()
    assert home.said() == ["one", "two", "forked"]
    assert [calls(page) for page in home.pages()] == [["apply_patch: `a`"], []]


@pytest.mark.parametrize("picture", [0, 20_000_000])
def test_geminis_single_object_in_a_folder_named_by_digest_and_its_later_copy(home, picture):
    header = {"sessionId": "abcdefgh-1", "startTime": TIME}
    call = {"id": "c", "name": "read_file", "args": {"absolute_path": "/a"}, "result": "A" * picture}
    messages = [
        {
            "id": "1",
            "timestamp": TIME,
            "type": "user",
            "content": "@a\n--- Content from referenced files ---no",
        },
        {"id": "2", "timestamp": TIME, "type": "gemini", "content": "two", "toolCalls": [call]},
        {"id": "3", "timestamp": TIME, "type": "info", "content": "no"},
    ]
    chats = f".gemini/tmp/{hashlib.sha256(SHOP.encode()).hexdigest()}/chats"
    home.append(f"{chats}/session-1.json", json.dumps(header | {"messages": messages}, indent=2).encode())
    assert home.take().no_mission == {"": 1}
    home.take(folders=[SHOP])
    assert (home.said(), calls(home.pages()[0])) == (["@a", "two"], ["read_file: `/a`"])

    home.append(".gemini/projects.json", {"projects": {SHOP: "shop"}})
    later = [messages[1] | {"id": "4", "content": text, "toolCalls": []} for text in ("thr", "three")]
    home.append(".gemini/tmp/shop/chats/session-1.jsonl", header, *messages, *later)
    home.take()
    assert home.said() == ["@a", "two", "three"]


@pytest.mark.parametrize("title", ["New session - 2026", None])
def test_opencodes_json_files(home, title):
    storage, time = ".local/share/opencode/storage", {"created": MILLISECONDS}
    session = {"id": "ses_1", "directory": SHOP, "title": title, "time": time}
    home.append(f"{storage}/session/p/ses_1.json", session)
    for number, role in enumerate(["user", "assistant"]):
        answer = home.append(f"{storage}/message/ses_1/msg_{number}.json", {"role": role, "time": time})
        home.append(f"{storage}/part/msg_{number}/prt_1.json", {"type": "text", "text": f"by the {role}"})
    home.take()
    assert home.said() == ["by the user"]
    answer.write_text(json.dumps({"role": "assistant", "time": time | {"completed": MILLISECONDS}}))
    home.take()
    assert home.said() == ["by the user", "by the assistant"]
    assert parse_head(home.pages()[0]).title == "by the user"


def test_opencode_2s_tables_as_they_grow(home):
    (folder := home.root / ".local/share/opencode").mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(folder / "opencode.db", isolation_level=None)) as db:
        db.executescript("""pragma journal_mode = wal;
            create table session_v2 (id, directory, title, time_created, time_updated);
            create table session_message (id, session_id, type, time_created, time_updated, data)""")
        db.execute("insert into session_v2 values ('ses_1', ?, 'A title', 1, 1)", (SHOP,))
        call = {"type": "tool", "id": "c", "name": "shell", "state": {"input": {"command": "ls"}}}
        rows = {
            "user": {"text": "one"},
            "synthetic": {"text": "no"},
            "assistant": {"content": [{"type": "text", "text": "two"}, call]},
        }
        for at, (kind, data) in enumerate(rows.items(), MILLISECONDS):
            text = json.dumps(data | {"time": {"created": at, "completed": at}})
            db.execute(
                "insert into session_message values (?, 'ses_1', ?, ?, ?, ?)", (kind, kind, at, at, text)
            )
            home.take()
    assert (home.said(), calls(home.pages()[0])) == (["one", "two"], ["shell: `ls`"])


def test_copilots_older_single_files(home):
    trust = {"infoType": "folder_trust", "message": f"Folder {SHOP} has been added to trusted folders."}
    events = [
        ("session.start", {"sessionId": "abcdefgh-1"}),
        ("session.info", trust),
        ("user.message", {"content": "one"}),
        ("user.message", {"content": "no", "source": "skill-pdf"}),
    ]
    records = ({"type": kind, "data": data, "timestamp": TIME} for kind, data in events)
    home.append(f".copilot/session-state/{'a' * 36}.jsonl", *records)
    home.take()
    assert home.said() == ["one"]
