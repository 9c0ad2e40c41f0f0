"""What is said outside a plain prompt, in the shapes that each program records it."""

import json

import pytest

from fsmount.conversations.pages import blocks_in, parse_head
from tests.conversations.homes import SHOP, TIME, claude

THREAD = "00000000-0000-4000-8000-000000000001"
REJECTED = "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\n"
QUESTIONS = [
    {"id": "a", "question": "Which?", "options": [{"label": "One"}]},
    {"id": "b", "question": "When?"},
]
ASKED = [("question", "Which?\n- One"), ("answer", "Neither"), ("question", "When?"), ("answer", "Now")]


def blocks(home):
    return [
        (block.voice, (block.body + block.mark if block.tool else block.text))
        for page in home.pages()
        for block in blocks_in(page)
    ]


def use(name, call="t", **arguments):
    return claude([{"type": "tool_use", "id": call, "name": name, "input": arguments}], "assistant")


def result(content, details="", *, call="t", is_error=False, beside=()):
    block = {"type": "tool_result", "tool_use_id": call, "content": content, "is_error": is_error}
    return claude([block, *({"type": "text", "text": text} for text in beside)], toolUseResult=details)


def queue(operation, content=None):
    return {"type": "queue-operation", "operation": operation, "content": content, "timestamp": TIME}


def item(kind, record="response_item", **fields):
    return {"type": record, "timestamp": TIME, "payload": {"type": kind, **fields}}


def says(role, text):
    return item("message", role=role, content=[{"type": "input_text", "text": text}])


def function(name, output, **arguments):
    call = item("function_call", name=name, arguments=json.dumps(arguments), call_id="c")
    return [call, item("function_call_output", call_id="c", output=output)]


def event(kind, **data):
    return {"type": kind, "id": str(data), "timestamp": TIME, "data": data}


def request(name, outcome, **arguments):
    asked = event(
        "assistant.message",
        content="",
        toolRequests=[{"toolCallId": "c", "name": name, "arguments": arguments}],
    )
    return [asked, event("tool.execution_complete", toolCallId="c", **outcome)]


def chat(name, status, response, **arguments):
    call, message = (
        {"id": name, "name": name, "args": arguments},
        {"id": name, "type": "gemini", "timestamp": TIME, "content": ""},
    )
    ended = call | {"status": status, "result": [{"functionResponse": {"response": response}}]}
    return [message | {"toolCalls": [one]} for one in (call | {"status": "scheduled"}, ended)]


def write(home, program, *records):
    """Starts with the prompt `Begin`."""
    path, start = {
        "claude": (f".claude/projects/any/{THREAD}.jsonl", [claude("Begin")]),
        "codex": (
            f".codex/sessions/rollout-{THREAD}.jsonl",
            [{"type": "session_meta", "payload": {"id": THREAD, "cwd": SHOP}}, says("user", "Begin")],
        ),
        "copilot": (
            f".copilot/session-state/{THREAD}/events.jsonl",
            [
                event("session.start", sessionId=THREAD, context={"cwd": SHOP}),
                event("user.message", content="Begin"),
            ],
        ),
        "gemini": (
            ".gemini/tmp/shop/chats/session-1.jsonl",
            [{"sessionId": THREAD}, {"id": "0", "type": "user", "timestamp": TIME, "content": "Begin"}],
        ),
    }[program]
    if not (home.root / path).exists():
        home.append(".gemini/tmp/shop/.project_root", SHOP.encode())
        home.append(path, *start)
    home.append(path, *records)


NOTICE = (
    "<task-notification>\n<task-id>a</task-id><result>Found it</result>\n</task-notification>\nSee /tmp/a"
)
CASES = {
    "claude: a refusal": (
        [use("Bash", command="rm a"), result(f"{REJECTED}Keep it", is_error=True)],
        [("tool", "- Bash: `rm a` (refused)"), ("refusal", "Keep it")],
    ),
    "claude: an error that only quotes a refusal": (
        [use("Bash", command="x"), result(f"Exit code 1\n{REJECTED}fatal: no", is_error=True)],
        [("tool", "- Bash: `x` (failed: `fatal: no`)")],
    ),
    "claude: calls side by side": (
        [
            use("Read", "a", path="a"),
            use("Read", "b", path="b"),
            result("", call="b"),
            result("Gone", call="a", is_error=True),
        ],
        [("tool", "- Read: `a` (failed: `Gone`)"), ("tool", "- Read: `b`")],
    ),
    "claude: an approval": (
        [
            use("Edit", file_path="a"),
            result("", beside=["<system-reminder>no</system-reminder>", "Round it"]),
        ],
        [("tool", "- Edit: `a`"), ("approval", "Round it")],
    ),
    "claude: bookkeeping": ([use("ToolSearch", query="a"), result("", beside=["Tool loaded."])], []),
    "claude: answers": (
        [
            use("AskUserQuestion", questions=QUESTIONS),
            result("", {"answers": {"Which?": "Neither"}, "annotations": {"When?": {"notes": "Now"}}}),
        ],
        ASKED,
    ),
    "claude: a plan": (
        [use("ExitPlanMode", plan="Move"), result("Approved", {"plan": "Move"})],
        [("plan", "Move"), ("approval", "")],
    ),
    "claude: a plan that is handed over": (
        [
            claude(
                "Implement the following plan:\n\n# Move\n\n"
                "If you need specific details from before exiting plan mode"
            )
        ],
        [("plan", "# Move"), ("approval", "")],
    ),
    "claude: only in the queue": (
        [queue("enqueue", "Back"), queue("popAll"), queue("enqueue", "Also this"), queue("remove")],
        [("user", "Also this")],
    ),
    "claude: in the queue and attached": (
        [
            *(queue(operation, "Also this") for operation in ("enqueue", "remove")),
            {
                "type": "attachment",
                "timestamp": TIME,
                "attachment": {"type": "queued_command", "prompt": "Also this"},
            },
        ],
        [("user", "Also this")],
    ),
    "claude: a skill": (
        [
            *(claude(f"<command-name>/{name}</command-name>") for name in ("clear", "review")),
            claude("Fine", "assistant"),
        ],
        [("user", "/review"), ("agent", "Fine")],
    ),
    "claude: a subagent in the background": ([claude(NOTICE)], [("subagent", "Found it")]),
    "claude: tags of the user's": (
        [claude("A\n<system-reminder>b</system-reminder>\nC"), claude("<system-reminder>\nWhy?")],
        [("user", "A\n<system-reminder>b</system-reminder>\nC"), ("user", "<system-reminder>\nWhy?")],
    ),
    "claude: a limit": (
        [claude("API Error: 429", "assistant", isApiErrorMessage=True)],
        [("tool", "- Cut off: `API Error: 429`")],
    ),
    "codex: answers": (
        function(
            "request_user_input",
            json.dumps({"answers": {"a": {"answers": ["user_note: Neither"]}, "b": {"answers": ["Now"]}}}),
            questions=QUESTIONS,
        ),
        ASKED,
    ),
    "codex: a refusal": (
        [
            *function("exec_command", "exec command rejected by user", cmd="rm a"),
            says("user", "<turn_aborted>\nStopped\n</turn_aborted>"),
            item("turn_aborted", "event_msg", reason="interrupted"),
        ],
        [("tool", "- exec_command: `rm a` (refused)"), ("tool", "- Cut off: `interrupted`")],
    ),
    "codex: a refusal at a terminal": (
        [
            (ABORTED := function("exec_command", "Wall time: 5.2 seconds\naborted by user", cmd="rm a"))[0],
            item("item_completed", "event_msg", item={"id": "c", "status": "declined"}),
            ABORTED[1],
        ],
        [("tool", "- exec_command: `rm a` (refused)")],
    ),
    "codex: a plan": (
        [
            says("assistant", "So:\n<proposed_plan>\nMove\n</proposed_plan>"),
            says("user", "Implement the plan."),
        ],
        [("agent", "So:"), ("plan", "Move"), ("approval", "")],
    ),
    "codex: a report that comes twice": (
        [
            *function("wait_agent", '{"status": {"x": {"completed": "Found it"}}}'),
            says(
                "user",
                '<subagent_notification>{"agent_id": "x", "status": {"completed": "Found it"}}'
                "</subagent_notification>",
            ),
        ],
        [("subagent", "Found it")],
    ),
    "copilot: an answer": (
        request(
            "ask_user", {"result": {"content": "User responded: Neither"}}, question="Which?", choices=["One"]
        ),
        ASKED[:2],
    ),
    "copilot: a refusal": (
        request(
            "bash",
            {"error": {"message": "The user rejected this tool call. User feedback: No"}},
            command="rm a",
        ),
        [("tool", "- bash: `rm a` (refused)"), ("refusal", "No")],
    ),
    "copilot: a plan": (
        request(
            "exit_plan_mode",
            {"result": {"content": "Plan not approved. User feedback:\n\nNo\n\nPlease update the plan."}},
            summary="Move",
        ),
        [("plan", "Move"), ("refusal", "No")],
    ),
    "copilot: a closing report": (
        [*request("task_complete", {}, summary="Mended"), event("session.task_complete", summary="Mended")],
        [("agent", "Mended")],
    ),
    "copilot: a skill": (
        [event("user.message", content='<skill-context name="pdf">\nno\nARGUMENTS: a.pdf\n</skill-context>')],
        [("user", "/pdf a.pdf")],
    ),
    "gemini: answers": (
        chat(
            "ask_user",
            "success",
            {"output": '{"answers": {"0": "Neither", "1": "Now"}}'},
            questions=QUESTIONS,
        ),
        ASKED,
    ),
    "gemini: a plan in a file": (
        [
            *chat("write_file", "success", {}, file_path="plans/a.md", content="Move"),
            *chat(
                "exit_plan_mode",
                "success",
                {"output": "Plan rejected. User feedback: No\nThe plan is stored at: a"},
            ),
        ],
        [("tool", "- write_file: `plans/a.md`"), ("plan", "Move"), ("refusal", "No")],
    ),
    "gemini: a plan by its bare name": (
        [
            *chat("write_file", "success", {}, file_path="a.md", content="Move"),
            *chat("exit_plan_mode", "success", {"output": "Plan approved"}, plan_filename="a.md"),
        ],
        [("tool", "- write_file: `a.md`"), ("plan", "Move"), ("approval", "")],
    ),
    "gemini: an interruption": (
        [
            {"id": "1", "type": "info", "content": "Request cancelled."},
            {
                "id": "2",
                "type": "gemini",
                "content": "[The previous response was interrupted before it completed.]",
            },
        ],
        [("tool", "- Cut off: `interrupted`")],
    ),
    "gemini: a hint and an error": (
        [
            {
                "id": "1",
                "type": "user",
                "content": "User steering update:\n<user_input>\nLeft\n</user_input>\nno",
            },
            {"id": "2", "type": "error", "content": "[API Error: 429]"},
        ],
        [("user", "Left"), ("tool", "- Cut off: `[API Error: 429]`")],
    ),
}


@pytest.mark.parametrize("as_it_grows", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_page_has_it_whenever_it_is_imported(home, case, as_it_grows):
    records, expected = CASES[case]
    for record in records:
        write(home, case.partition(":")[0], record)
        assert not (as_it_grows and home.take().problems)
    home.take()
    assert blocks(home) == [("user", "Begin"), *expected]


def test_a_plan_that_codex_hands_to_a_new_conversation_is_read_from_its_own_folder(home):
    home.append(".codex/attachments/a-1/approved-plan.md", b"# Move\n")
    home.append("elsewhere/attachments/a-2/approved-plan.md", b"# Private\n")
    for folder in (".codex/attachments/a-1", "elsewhere/attachments/a-2"):
        prompt = f"Read the approved plan at {home.root}/{folder}/approved-plan.md and implement it."
        write(home, "codex", says("user", prompt))
    home.take()
    assert blocks(home) == [("user", "Begin"), ("plan", "# Move"), ("approval", ""), ("approval", "")]


def test_opencodes_answers_refusals_and_interruptions(home):
    storage, time = ".local/share/opencode/storage", {"created": 1_767_323_045_000, "completed": 1}
    home.append(
        f"{storage}/session/p/ses_1.json", {"id": "ses_1", "directory": SHOP, "title": "A", "time": time}
    )
    message = {"role": "assistant", "time": time, "error": {"name": "MessageAbortedError"}}
    home.append(f"{storage}/message/ses_1/msg_1.json", message)
    refusal = "The user rejected permission to use this specific tool call with the following feedback: No"
    states = {
        "question": {"input": {"questions": QUESTIONS}, "metadata": {"answers": [["Neither"], ["Now"]]}},
        "write": {"input": {"filePath": "a"}, "error": refusal},
    }
    for tool, state in states.items():
        home.append(
            f"{storage}/part/msg_1/{tool}.json", {"type": "tool", "tool": tool, "id": tool, "state": state}
        )
    home.take()
    refused = [("tool", "- write: `a` (refused)"), ("refusal", "No")]
    assert blocks(home) == [*ASKED, *refused, ("tool", "- Cut off: `interrupted`")]


@pytest.mark.parametrize(
    ("program", "path", "record"),
    [
        ("claude", "", {"type": "ai-title", "aiTitle": "Refund rounding"}),
        ("gemini", "", {"$set": {"summary": "Refund rounding"}}),
        ("codex", ".codex/session_index.jsonl", {"id": THREAD, "thread_name": "Refund rounding"}),
        ("copilot", f".copilot/session-state/{THREAD}/workspace.yaml", b"name: 'Refund rounding'\n"),
    ],
)
def test_a_name_that_the_program_gives_later_renames_the_page(home, program, path, record):
    write(home, program)
    home.take()
    home.append(path, record) if path else write(home, program, record)
    home.take()
    assert [path.name for path in home.paths()] == ["2026-01-02-refund-rounding-00000000.md"]
    assert blocks(home) == [("user", "Begin")]


@pytest.mark.parametrize(
    ("prompts", "title"),
    [
        (["Implement the following plan:\n\n# Plan: Round the refunds\n\nFirst"], "Round the refunds"),
        (["hi", "yes, go ahead", "Can you please round the refunds?"], "round the refunds?"),
        (["I got this feedback:\n\nRefunds are not rounded"], "Refunds are not rounded"),
        (["fix lint errors:\n  a.go: unused"], "fix lint errors: a.go: unused"),
        (["Can you take a look at this? Refunds are off"], "Refunds are off"),
        (["hi"], "hi"),
    ],
)
def test_a_title_says_the_subject(home, prompts, title):
    for prompt in prompts:
        home.claude(prompt)
        home.take()
    assert [parse_head(page).title for page in home.pages()] == [title]
