"""The hand-off to a new conversation, and the user's words after a compaction."""

import json
import shutil
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from fsmount.context.recaps import recap_of, render_standing
from fsmount.programs.entries import USER, said
from tests.context.test_hooks import Program
from tests.conversations.homes import claude
from tests.support.site import eventually

HANDOFF = "## Where the latest conversation in this work tree stood"
TASK = "Round the tax in billing half up"
TOKEN = "ghp_" + "aB3dE5gH7jK9mN1pQ3sT5vW7yZ9bC1dE3fG5"


class Claude(Program):
    """It writes a transcript, and runs no hook for that."""

    @property
    def transcript(self):
        return self.site.root / f".claude/projects/any/{self.id}.jsonl"

    def record(self, content, kind="user", days_ago=0, **fields):
        time = (datetime.now(UTC) - timedelta(days_ago)).isoformat()
        fields |= {"cwd": str(self.folder), "timestamp": time, "uuid": str(uuid.uuid4())}
        self.transcript.parent.mkdir(parents=True, exist_ok=True)
        with self.transcript.open("a") as file:
            print(json.dumps(claude(content, kind, **fields)), file=file)

    def prompt(self, words, **fields):
        self.hook("UserPromptSubmit", prompt=words[:99], transcript_path=str(self.transcript))
        self.record(words, **fields)

    def compacted(self):
        """On a busy machine the hook may give up, and then the next prompt brings it."""
        return self.text("SessionStart", source="compact") or eventually(lambda: self.ask("go on"), 30)

    def edit(self, name):
        call = {
            "type": "tool_use",
            "id": name,
            "name": "Edit",
            "input": {"file_path": f"{self.folder}/{name}"},
        }
        self.record([call], "assistant")
        self.record([{"type": "tool_result", "tool_use_id": name, "content": "ok"}], toolUseResult={})


@pytest.fixture
def first(site):
    made = Claude(site)
    made.start()
    return made


def next_context(site, folder="shop"):
    return Program(site, "codex", folder).start()


def test_it_is_current_though_the_turn_has_had_no_hook_and_the_daemon_has_crashed(site, first):
    first.prompt(TASK, gitBranch="fix-tax")
    first.record("I will start with the rates.", "assistant")
    first.edit("billing/tax.py")
    site.crash()
    handoff = next_context(site).partition(HANDOFF)[2]
    assert "- Claude Code, on branch `fix-tax`, until " in handoff
    assert f"- The user said:\n> {TASK}\n- The agent said:\n> I will start with the rates.\n" in handoff
    assert "changed:\n> billing/tax.py\n" in handoff
    assert "it was cut off, or is still at work" in handoff
    (page,) = site.tree.glob("conversations/shop/*")
    assert f"Its page: {page} " in handoff


def test_it_comes_again_with_the_first_prompt_only_if_it_has_changed(site, first):
    first.prompt(TASK)
    idle, late = Program(site, "codex"), Program(site, "codex")
    assert HANDOFF in idle.start()
    assert HANDOFF in late.start()
    assert idle.ask("go on") == ""
    first.record("All is rounded.", "assistant")
    assert "> All is rounded.\n- That turn ended normally.\n" in late.ask("go on")
    first.record("And more.", "assistant")
    assert late.ask("go on") == ""


def test_a_resumed_conversation_hears_only_of_what_came_after_it(site, first):
    first.say(TASK)
    second = Claude(site)
    second.start()
    second.say("Export the invoices as CSV")
    assert HANDOFF not in second.text("SessionStart", source="resume")
    assert "> Export the invoices as CSV\n" in first.text("SessionStart", source="resume")


@pytest.mark.parametrize("linked", ["beside", "shop/.claude/worktrees/inside"])
def test_parallel_work_trees_do_not_get_each_others(site, first, linked):
    git = ["git", "-C", first.folder, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    site.call([*git, "commit", "--allow-empty", "-qm", "Start"])
    site.call([*git, "worktree", "add", "-q", site.root / linked])
    other = Claude(site, folder=linked)
    other.start()
    other.say(TASK)
    assert HANDOFF in next_context(site, linked)
    assert HANDOFF not in next_context(site)
    other.end()
    site.call([*git, "worktree", "remove", "--force", site.root / linked])
    assert HANDOFF not in next_context(site)


def test_an_old_conversation_is_not_handed_on(site, first):
    first.prompt(TASK, days_ago=4)
    assert HANDOFF not in next_context(site)
    assert list(site.store.glob("conversations/shop/*"))


def test_one_that_was_only_told_to_go_on_comes_with_the_one_before(site, first):
    first.say(TASK)
    second = Claude(site)
    second.start()
    second.prompt("continue")
    second.edit("tax.py")
    assert f"> {TASK}\n" in next_context(site).partition("## And the one before it")[2]


def test_secrets_and_forgotten_facts_stay_out_and_so_does_a_title_that_has_one(site, first):
    fact = "The staging database is called walrus"
    site.slotfs("remember", fact, "--mission", "shop")
    first.prompt(f"{fact}\nRotate the token {TOKEN} now")
    first.record(f"{fact}.", "assistant")
    site.slotfs("forget", "walrus", "--mission", "shop")
    for text in (next_context(site), first.compacted()):
        assert "> Rotate the token " in text
        assert TOKEN not in text
        assert "walrus" not in text


def test_a_long_conversation_and_a_full_memory_fit_a_hook(site, first):
    (site.tree / "missions/shop/lessons.md").write_text("".join(f"- Lesson {n} holds\n" for n in range(900)))
    first.prompt(TASK)
    first.record("No, keep the old rate for Austria")
    for number in range(60):
        first.record(f"Look at ledger {number}:\n" + "行\n## 行 " * 2000 + f"\nand mend entry {number}")
        first.record("長い" * 3000, "assistant")
    for text, budget in ((next_context(site), 9500), (first.compacted(), 10_000)):
        assert len(text.encode()) <= budget
        assert "> - Lesson 899 holds\n" in text
        assert f"> {TASK}\n" in text
        assert "> No, keep the old rate for Austria\n" in text
        assert "and mend entry 59\n" in text
        assert "\n## 行" not in text
        assert said(USER, text, 0, "").text == ""  # Even if it is pasted, none of it is the user's.


def test_after_a_compaction_in_mid_turn_it_has_that_turns_request_once(site, first):
    first.prompt(TASK)
    text = first.compacted()
    assert text.endswith(f"- The user said:\n> {TASK}\n")
    assert HANDOFF not in text
    assert first.ask("go on") == ""


def test_the_users_words_come_back_though_the_index_was_deleted(site, first):
    first.prompt(TASK)
    first.compacted()
    shutil.rmtree(site.store / ".slotfs/index")
    assert first.compacted().endswith(f"- The user said:\n> {TASK}\n")


def test_an_answer_comes_with_its_question_and_an_approved_plan_with_the_hand_off():
    turns = [
        ("User", "", TASK),
        ("Agent", " (question)", "Which rate?"),
        ("User", " (answer)", "The lower"),
        ("Agent", " (plan)", "Rewrite it all"),
        ("User", " (refusal)", "Too much"),
        ("Agent", " (plan)", "Mend one line"),
        ("User", " (approval)", ""),
        ("Agent", " (subagent)", "A report"),
        ("Agent", "", "Starting"),
    ]
    page = "# Title\n" + "".join(
        f"\n## {who}, 2026-12-29 04:01 UTC{kind}\n" + (text and f"\n> {text}\n") for who, kind, text in turns
    )
    text = render_standing(recap_of(f"{page}\n- Cut off: `429`\n", str), 1000, "/shop", is_open=True)
    assert "- The agent asked:\n> Which rate?\n- The user answered:\n> The lower\n" in text
    assert "proposed this step:\n> Rewrite it all\n- The user refused a step, saying:\n> Too much\n" in text
    assert text.endswith(
        "had this plan approved:\n> Mend one line\n- The agent said:\n> Starting\n"
        "- That turn was cut off: `429`\n"
    )


def test_a_refusal_comes_with_the_call_that_was_refused():
    page = (
        "# Title\n\n## Agent, 2026-12-29 04:01 UTC\n\n- Bash: `rm ledger` (refused)\n"
        "\n## User, 2026-12-29 04:01 UTC (refusal)\n\n> Never that\n"
    )
    text = render_standing(recap_of(page, str), 1000, "/shop", is_open=False)
    assert text.startswith("- The agent proposed this step:\n> Bash: `rm ledger`\n- The user refused a step")


def test_the_latest_are_those_that_spoke_last_and_a_deleted_page_is_not_among_them(site, first):
    first.prompt(TASK, days_ago=30)
    for number in range(13):
        other = {
            "cwd": str(first.folder),
            "timestamp": (datetime.now(UTC) - timedelta(20 - number)).isoformat(),
        }
        record = json.dumps(claude(f"Count ledger {number}", **other))
        first.transcript.with_name(f"{uuid.uuid4()}.jsonl").write_text(f"{record}\n")
    site.slotfs("import", cwd=first.folder)

    def latest():
        return site.slotfs("context", cwd=first.folder).stdout.partition("The latest:\n> ")[2]

    assert latest().startswith("Count ledger 12 ")
    first.say("And the exporter")
    assert latest().startswith(TASK)
    next(site.tree.glob("conversations/shop/*-round-the-tax-*")).unlink()
    assert latest().startswith("Count ledger 12 ")
    assert HANDOFF not in next_context(site)


def test_a_branch_that_it_has_made_on_the_way_is_named_though_another_is_out_now(site, first):
    git = ["git", "-C", first.folder]
    site.call([*git, "commit", "--allow-empty", "-qm", "Start"])
    first.prompt(TASK, gitBranch="main", days_ago=1)
    site.call([*git, "checkout", "-qb", "fix-tax"])
    first.record("Done.", "assistant")
    site.call(
        [*git, "checkout", "-qb", "later"], env=site.env | {"GIT_COMMITTER_DATE": "2099-01-01T00:00:00Z"}
    )
    assert "on branch `fix-tax`" in next_context(site)
