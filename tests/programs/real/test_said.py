"""What a user says at each program's terminal outside a prompt: answers, refusals and approvals."""

import json
import re
import time

import pytest

from fsmount.conversations.pages import blocks_in, parse_head
from tests.programs.real.model import ANSWER
from tests.programs.real.rig import OPENCODE_CONFIG
from tests.programs.real.test_setup import set_up
from tests.support.site import eventually

TASK, ASKED, TYPED, REASON = "Round the tax", "Which rate applies?", "Ask the accountant", "Not the ledger"
PLAN = "# Mend one line"
CHOICES = [{"label": "Lower", "description": "Seven"}, {"label": "Higher", "description": "Nineteen"}]
QUESTION = {"question": ASKED, "header": "Rate", "options": CHOICES}
TOUCH = ["shell", "touch ledger"]
APPROVED = [("plan", PLAN), ("approval", "")]


def reply(terminal, screen, *keys):
    terminal.wait_for(screen)
    for key in keys:
        time.sleep(0.7)  # Keys that come at once pass for a paste.
        terminal.tmux("send-keys", key)


def said(rig, shop):
    """The turns that have a kind, and the calls that were refused."""
    rig.slotfs("import", cwd=shop)
    return [
        (block.kind, block.text.partition("\n")[0]) if block.kind else ("refused", block.tool)
        for page in rig.store.glob("conversations/shop/*")
        for block in blocks_in(page.read_text())
        if block.kind or block.mark == " (refused)"
    ]


def expect(rig, shop, expected):
    try:
        eventually(lambda: said(rig, shop) == expected, 20)
    finally:
        assert said(rig, shop) == expected


def test_claude_code(rig):
    shop = set_up(rig, "claude")
    account = json.loads((rig.root / ".claude.json").read_text())
    account |= {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}}
    rig.put(".claude.json", json.dumps(account | {"projects": {str(shop): {"hasTrustDialogAccepted": True}}}))
    asking = ["tool", "AskUserQuestion", {"questions": [QUESTION | {"multiSelect": False}]}]
    rig.script(asking, TOUCH, ["tool", "EnterPlanMode", {}])
    with rig.terminal(shop, "claude", "--permission-mode=default", "--", TASK) as terminal:
        reply(terminal, ASKED, "3", TYPED, "Enter")
        reply(terminal, "Do you want to proceed?", "Down", "Down", "Down", "Tab", REASON, "Enter")
        terminal.wait_for(ANSWER)
        file = re.search(r"/[\w/.-]+/plans/[\w-]+\.md", rig.requests[-1])[0]
        rig.script(*[None] * 3, ["edit", file, PLAN], ["tool", "ExitPlanMode", {}])
        reply(terminal, ANSWER, "Plan it", "Enter")
        reply(terminal, "Ready to code?", "Down", "Down", "Keep the tests", "BTab")
        refused = [("refused", "Bash"), ("refusal", REASON)]
        approved = [("plan", PLAN), ("approval", "Keep the tests")]
        expect(rig, shop, [("question", ASKED), ("answer", TYPED), *refused, *approved])


@pytest.mark.parametrize("is_cleared", [False, True])
def test_codex(rig, is_cleared):
    shop = set_up(rig, "codex")
    asking = ["tool", "message_user.request_user_input", {"questions": [QUESTION | {"id": "rate"}]}]
    rig.script(*[asking] * (not is_cleared), answer=f"<proposed_plan>\n{PLAN}\n</proposed_plan>")
    with rig.terminal(shop, "codex") as terminal:
        terminal.wait_for("Trust this folder?")
        terminal.press("Enter", until="Ask Codex")
        reply(terminal, "Ask Codex", "BTab", TASK, "Enter")
        if not is_cleared:
            reply(terminal, ASKED, "Enter")
        terminal.wait_for("Implement this plan?")
        call = {"cmd": "touch ~/ledger", "sandbox_permissions": "require_escalated", "justification": "So"}
        rig.script(*[None] * (not is_cleared), ["tool", "exec_command", call])
        reply(terminal, "Implement this plan?", *["Down"] * is_cleared, "Enter")
        reply(terminal, "Would you like to run", "Escape")
        if is_cleared:
            eventually(lambda: ("refused", "exec_command") in said(rig, shop), 20)
            next(rig.tree.glob("conversations/shop/*-round-the-tax-*")).unlink()
        answered = [("question", ASKED), ("answer", "Lower")] * (not is_cleared)
        expect(rig, shop, [*answered, *APPROVED, ("refused", "exec_command")])
    (page,) = rig.store.glob("conversations/shop/*")
    assert parse_head(page.read_text()).title == ("Mend one line" if is_cleared else TASK)


def test_gemini_cli(rig):
    shop = set_up(rig, "gemini")
    rig.script(["tool", "ask_user", {"questions": [QUESTION | {"type": "choice"}]}], TOUCH)
    with rig.terminal(shop, "gemini", "-m", "gemini-2.5-pro", "-i", TASK) as terminal:
        reply(terminal, ASKED, "Down", "Down", TYPED, "Enter")
        reply(terminal, "Allow execution", "Escape")
        rig.script(None, ["edit", "mend.md", PLAN], ["tool", "exit_plan_mode", {"plan_filename": "mend.md"}])
        reply(terminal, "Request cancelled", "BTab", "BTab", "Plan it", "Enter")
        reply(terminal, "Ready to start", "Enter")
        refused = ("refused", "run_shell_command")
        expect(rig, shop, [("question", ASKED), ("answer", TYPED), refused, *APPROVED])
        screens = terminal.tmux("capture-pane", "-p", "-S", "-")
    assert "the mission shop" in screens
    assert "hook gemini" not in screens
    assert "previous response" not in next(rig.store.glob("conversations/shop/*")).read_text()


def test_opencode(rig):
    rig.put(".config/opencode/opencode.json", json.dumps(OPENCODE_CONFIG | {"permission": {"bash": "ask"}}))
    shop = set_up(rig, "opencode")
    rig.script(["tool", "question", {"questions": [QUESTION]}], TOUCH)
    with rig.terminal(shop, "opencode", "--prompt", TASK) as terminal:
        reply(terminal, ASKED, "Down", "Down", "Enter", TYPED, "Enter")
        reply(terminal, "Permission required", "Escape")
        expect(rig, shop, [("question", ASKED), ("answer", TYPED), ("refused", "bash")])


def test_copilot_cli(rig):
    shop = set_up(rig, "copilot")
    form = {"message": ASKED, "requestedSchema": {"properties": {"rate": {"type": "string"}}}}
    rig.script(["tool", "ask_user", form], ["tool", "exit_plan_mode", {"summary": PLAN}], TOUCH)
    with rig.terminal(shop, "copilot") as terminal:
        reply(terminal, "Confirm folder trust", "Enter")
        reply(terminal, "server connected", "BTab", TASK, "Enter")
        reply(terminal, "needs information", TYPED, "Enter")
        reply(terminal, "Plan Ready for Review", "Down", "Enter")
        reply(terminal, "Do you want to run", "Down", "Down", REASON, "Enter")
        refused = [("refused", "bash"), ("refusal", REASON)]
        expect(rig, shop, [("question", ASKED), ("answer", TYPED), *APPROVED, *refused])


def test_qwen_code(rig):
    shop = set_up(rig, "qwen")
    asking = ["tool", "ask_user_question", {"questions": [QUESTION]}]
    rig.script(asking, ["tool", "exit_plan_mode", {"plan": PLAN}], TOUCH)
    with rig.terminal(shop, "qwen", "--approval-mode=plan", "-i", TASK) as terminal:
        reply(terminal, ASKED, "Down", "Down", TYPED, "Enter")
        reply(terminal, "Would you like to proceed?", "Down", "Down", "Enter")
        reply(terminal, "Allow execution", "Escape")
        refused = ("refused", "run_shell_command")
        expect(rig, shop, [("question", ASKED), ("answer", TYPED), *APPROVED, refused])
