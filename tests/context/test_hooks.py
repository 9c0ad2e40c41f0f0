"""Our hooks, called as `setup` has installed them, by a process that stands for the agent program."""

import json
import os
import signal
import sys
import uuid
from datetime import UTC, datetime

import psutil
import pytest

from fsmount.recall.relevance import PROMPT_BUDGET
from tests.conversations.homes import claude
from tests.support.site import Agent, eventually

HEADING = "# Memory of mission shop"


class Program(Agent):
    def __init__(self, site, name="claude", folder="shop", called=None):
        self.site, self.name, self.folder, self.id = site, name, site.root / folder, str(uuid.uuid4())
        (script := site.root / (called or name)).write_text(Agent.COMMAND[2])
        site.call(["git", "init", "-q", self.folder])
        site.slotfs("setup", name, "--yes")
        file = "hooks.json" if name == "codex" else "settings.json"
        self.hooks = json.loads((site.root / f".{name}" / file).read_text())["hooks"]
        super().__init__(site.spawn(sys.executable, "-u", script, cwd=self.folder))

    def hook(self, event, **fields):
        given = json.dumps(
            {"session_id": self.id, "cwd": str(self.folder), "hook_event_name": event} | fields
        )
        command = self.hooks[event][0]["hooks"][0]["command"]
        call = f"__import__('subprocess').check_output({command!r}, shell=True, input={given!r}, text=True)"
        return json.loads(self.py(call) or "{}")

    def text(self, event, **fields):
        return self.hook(event, **fields).get("hookSpecificOutput", {}).get("additionalContext", "")

    def start(self):
        """On a busy machine the hook may give up first, and then the next one brings the context."""
        return eventually(lambda: self.text("SessionStart", source="startup"), 30)

    def ask(self, prompt):
        return self.text("UserPromptSubmit", prompt=prompt)

    def write(self, words):
        transcript = self.site.root / f".claude/projects/any/{self.id}.jsonl"
        transcript.parent.mkdir(parents=True, exist_ok=True)
        with transcript.open("a") as file:
            print(
                json.dumps(claude(words, cwd=str(self.folder), timestamp=datetime.now(UTC).isoformat())),
                file=file,
            )
        self.hook("Stop", transcript_path=str(transcript))

    def say(self, words):
        self.write(words)
        eventually(
            lambda: any(words in page.read_text() for page in self.site.store.glob("conversations/*/*"))
        )


@pytest.fixture
def program(site):
    made = Program(site)
    assert HEADING in made.start()
    return made


def test_a_conversation_is_a_run_also_across_a_crash_and_for_an_orphan(site, program):
    memory = site.tree / "missions/shop"
    (run,) = site.json("runs")
    assert (run["program"], run["state"], run["folder"]) == ("claude", "running", str(program.folder))
    site.crash()
    program.sh(f"echo mine > {memory}/topic.md; slotfs remember fact; slotfs remember --slot me vegan")
    assert program.errno(f"open('{memory}/lessons.md', 'w')") == "EACCES"
    assert "Only the owner" in program.sh("slotfs undo --run any", status=1)
    orphan = f"sleep 0.2; echo late > {memory}/late.md"
    program.sh(f"CLAUDE_CODE_SESSION_ID={program.id} setsid -f sh -c '{orphan}' >/dev/null 2>&1")
    eventually(lambda: (memory / "late.md").exists() and (memory / "late.md").read_text())
    (memory / "lessons.md").write_text("- The owner is still the owner\n")
    program.end()
    eventually(lambda: not list(site.store.glob("scratchpads/shop/*")))
    site.slotfs("undo", "--run", run["id"], "--yes")
    assert sorted(os.listdir(memory)) == ["lessons.md", "memory.md", "skills"]
    assert "vegan" not in site.slotfs("context").stdout


def test_one_process_may_hold_several_conversations(site):
    server, memory = Program(site, "codex"), site.tree / "missions/shop"
    threads = {name: str(uuid.uuid4()) for name in ("first", "second")}
    for server.id in threads.values():
        server.start()
    for name, thread in threads.items():
        server.sh(f"CODEX_THREAD_ID={thread} sh -c 'echo text > {memory}/{name}.md'")
    server.id = threads["first"]
    server.ask("go on")
    server.py(f"open('{memory}/patched.md', 'w').close()")
    runs = {row["path"]: row["run"] for row in site.json("log", "missions/shop")}
    assert runs["first.md"] == runs["patched.md"] != runs["second.md"]
    server.hook("SessionEnd")
    assert sorted(run["state"] for run in site.json("runs")) == ["idle", "running"]


def test_a_scratchpad_with_files_stays_and_is_found_again_at_a_resume(site, program):
    (pad,) = site.tree.glob("scratchpads/shop/*")
    program.sh(f"echo draft > {pad}/draft")
    program.hook("SessionEnd")
    assert program.text("SessionStart", source="resume") == ""
    assert program.sh(f"cat {pad}/draft") == "draft\n"
    site.slotfs("remember", "news", "--mission", "shop")
    assert "news" in program.text("SessionStart", source="resume")
    assert f"scratchpads/shop/{pad.name}" in program.text("SessionStart", source="compact")


def test_a_prompt_gets_what_bears_on_it_once_and_never_what_it_has(site, program):
    memory = site.tree / "missions/shop"
    (memory / "ops.md").write_text(
        "".join(f"Okapi feeder {n} jams in frost.\n\n# Other\n" for n in range(200))
    )
    site.slotfs("remember", "The zebra gateway needs the VPN", "--mission", "shop")
    assert [
        program.ask(words) for words in ("yes", "run the tests", "/clear", "What of the lion gateway?")
    ] == [""] * 4
    text = program.ask("Why does the zebra gateway refuse us?")
    assert "\nmemory/memory.md:" in text
    assert "> - (20" in text
    assert program.ask("The zebra gateway again") == ""
    assert 0 < len(program.ask("x " * 200_000 + "okapi feeder jams").encode()) <= PROMPT_BUDGET

    program.sh("slotfs remember 'Giraffe invoices are due monthly'")
    program.say("Our walrus cluster lives in Oslo")
    assert program.ask("giraffe invoices") + program.ask("walrus cluster") == ""
    program.id = str(uuid.uuid4())
    program.start()
    assert program.ask("Where is the walrus cluster?") == ""  # The hand-off has it.
    for words in ("Export the invoices", "Archive the receipts"):  # Now it has only these.
        program.say(words)
        program.id = str(uuid.uuid4())
        program.start()
    assert program.ask("zebra gateway") == ""  # The context has it.
    assert "(user, 20" in program.ask("Where is the walrus cluster?")
    site.configure('policy "conversations/shop" { prompt_recall = false }')
    assert program.ask("okapi feeder jams") == ""


def test_the_first_hook_starts_a_daemon_that_outlives_the_agent(unmounted):
    program = Program(unmounted.configure())
    assert HEADING in program.start()
    program.end()
    assert unmounted.status()["mounted"]


@pytest.mark.parametrize("fault", ["hung", "config", "input"])
def test_a_fault_costs_one_notice_and_nothing_else(site, program, fault):
    if fault == "hung":
        os.kill(daemon := site.pid(), signal.SIGSTOP)
    elif fault == "config":
        site.stop()
        site.configure("mission {")
    else:
        program.id, program.folder = program.id * 10, program.folder / program.id
    try:
        first, second = (program.hook("UserPromptSubmit", prompt="zebra gateway") for _ in range(2))
    finally:
        if fault == "hung":
            os.kill(daemon, signal.SIGCONT)
    assert (list(first), second) == (["systemMessage"], {})
    # On a busy machine, a hook's child may still be trying to start a daemon.
    eventually(lambda: not hooks_in(site.root / "shop"), 60)


def hooks_in(folder):
    found = (process.info for process in psutil.process_iter(["cwd", "cmdline"]))
    return [one for one in found if one["cwd"] == str(folder) and "hook" in (one["cmdline"] or ())]


def test_a_process_that_is_not_the_program_is_not_made_an_agent(site):
    given = json.dumps({"session_id": "by-hand", "cwd": str(site.work)})
    assert "# Memory of mission default" in site.slotfs("hook", "claude", "start", input=given).stdout
    assert [run["state"] for run in site.json("runs")] == ["idle"]


def test_the_server_of_setup_needs_no_daemon_to_list_its_tools_also_without_a_handshake(unmounted):
    meta = {"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}}
    requests = (
        {"id": method, "method": method, "params": meta} for method in ("server/discover", "tools/list")
    )
    lines = unmounted.slotfs("mcp", "--for", "codex", input="\n".join(map(json.dumps, requests))).stdout
    results = {reply["id"]: reply["result"] for reply in map(json.loads, lines.splitlines())}
    assert results["server/discover"]["supportedVersions"] == ["2026-07-28"]
    assert "remember" in [tool["name"] for tool in results["tools/list"]["tools"]]
    assert not unmounted.store.exists()


def test_a_conversations_proposals_add_up_and_a_retro_replaces_only_its_own(site, program):
    program.sh("slotfs propose one; slotfs propose two")
    program.end()
    (run,) = eventually(lambda: [run for run in site.json("runs") if run["state"] != "running"])
    for lesson in ("three", "four"):
        site.slotfs("retro", run["id"], "--", "echo", json.dumps({"lesson": lesson}))
    assert [one["lesson"] for one in site.json("inbox")["proposals"]] == ["one", "two", "four"]


@pytest.mark.parametrize("given", ["{", "[]", ""])
def test_input_that_is_no_json_object_is_named_as_the_cause(site, given):
    notice = json.loads(site.slotfs("hook", "claude", "prompt", input=given).stdout)["systemMessage"]
    assert "input is no JSON object" in notice
