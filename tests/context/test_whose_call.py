"""A call belongs to the conversation that has made it, and waits or is refused while that is not known."""

import json
import os
import signal
import uuid

import pytest

from tests.context.test_hooks import HEADING, Program
from tests.support.site import SLOTFS, eventually


def facts(site, project):
    return (site.tree / f"missions/{project}/memory.md").read_text()


def tool(server, program, meta=None, **arguments):
    """One call, to an MCP server that the program has started."""
    call = {
        "id": 1,
        "method": "tools/call",
        "params": {"name": "remember", "arguments": arguments, "_meta": meta},
    }
    return json.loads(server.sh(f"echo '{json.dumps(call)}' | {SLOTFS} mcp --for {program}"))["result"]


@pytest.fixture
def server(site):
    """One process, with a conversation in `shop` and a later one in `bank`."""
    made = Program(site, "codex")
    made.threads = {}
    for project in ("shop", "bank"):
        site.call(["git", "init", "-q", site.root / project])
        made.id = made.threads[project] = str(uuid.uuid4())
        made.folder = site.root / project
        made.start()
    return made


def test_a_subagents_calls_are_its_parents_and_not_the_latest_prompts(site, server):
    shop = server.threads["shop"]
    assert server.hook("UserPromptSubmit", session_id=shop, agent_id="child", prompt="An errand") == {}
    tool(server, "codex", {"threadId": "child"}, text="by its thread")
    tool(
        server,
        "codex",
        {"threadId": "other", "x-codex-turn-metadata": {"session_id": shop}},
        text="by its turn",
    )
    tool(server, "codex", slotfs_conversation=shop, text="by an argument")
    server.sh("CODEX_THREAD_ID=child slotfs remember by its shell")
    assert facts(site, "shop").count(") by ") == 4
    assert ") by " not in facts(site, "bank")


def test_a_call_that_names_no_conversation_of_a_shared_server_is_refused(site, server):
    assert (
        "several projects"
        in tool(server, "codex", {"threadId": "stranger"}, text="lost")["content"][0]["text"]
    )
    assert "several projects" in server.sh("slotfs remember lost", status=1)
    assert server.errno(f"open('{site.tree}/missions/bank/memory.md')") == "EACCES"
    server.hook("SessionEnd")
    server.sh("slotfs remember known again")
    assert "known again" in facts(site, "shop")


def test_a_subagent_with_an_id_of_its_own_is_no_run(site):
    program = Program(site)
    program.start()
    program.hook(
        "UserPromptSubmit", session_id="child", agentId="child", parentAgentId=program.id, prompt="Go"
    )
    assert len(site.json("runs")) == 1


def test_a_program_under_another_name_is_an_agent(site):
    program = Program(site, called="2.1.358")
    program.start()
    assert program.errno(f"open('{site.tree}/missions/shop/lessons.md', 'w')") == "EACCES"


def test_a_second_terminal_that_closes_leaves_the_first_an_agent(site):
    first, second = Program(site), Program(site)
    second.id = first.id
    first.start()
    second.hook("SessionStart", source="resume")
    second.hook("SessionEnd")
    assert first.errno(f"open('{site.tree}/missions/shop/lessons.md', 'w')") == "EACCES"


def test_cursor_gets_its_own_project_and_name(site):
    program, bank = Program(site), site.root / "bank"
    bank.mkdir()
    given = {"conversation_id": "c1", "cursor_version": "2.4", "workspace_roots": [str(bank)]}
    assert "# Memory of mission bank" in program.text("SessionStart", session_id=None, cwd=None, **given)
    assert [(run["program"], run["mission"]) for run in site.json("runs")] == [("cursor", "bank")]


def test_with_a_broken_config_a_conversation_reaches_nothing_until_that_is_mended(site):
    site.expected_in_log.append("keeping the last good config")
    program = Program(site)
    (bad := site.config / "bad.hcl").write_text("memory {")
    assert "broken config" in program.hook("SessionStart", source="startup")["systemMessage"]
    assert "broken config" in program.sh(f"cd {site.work}; slotfs remember lost", status=2)
    assert program.errno(f"open('{site.memory}/memory.md', 'a')") == "EACCES"
    bad.unlink()
    site.crash()
    program.sh(f"cd {site.work}; slotfs remember kept")
    assert "kept" in facts(site, "shop")
    assert HEADING in program.ask("Go on")


def test_after_a_first_hook_that_came_too_late_the_conversation_is_still_its_projects(site):
    program = Program(site)
    os.kill(daemon := site.pid(), signal.SIGSTOP)
    try:
        assert "in time" in program.hook("SessionStart", source="startup")["systemMessage"]
    finally:
        os.kill(daemon, signal.SIGCONT)
    eventually(lambda: site.json("runs"))
    program.sh(f"cd {site.work}; slotfs remember kept")
    assert "kept" in facts(site, "shop")


def test_an_import_that_was_waiting_at_an_unmount_is_done_at_the_next_mount(site):
    program = Program(site)
    program.start()
    program.write("We chose Postgres")
    site.slotfs("unmount", "--yes")
    site.mount()
    eventually(lambda: list(site.store.glob("conversations/shop/*we-chose-postgres*")))


def test_a_conversation_past_its_seventh_day_keeps_its_run_and_its_context(site):
    program = Program(site)
    program.start()
    (run,) = site.json("runs")
    site.plant_scratchpad(run["id"], days_old=8, mission="shop")
    assert HEADING in program.text("SessionStart", source="compact")
    program.hook("SessionEnd")
    assert site.json("sweep")["deleted"] == []
    assert run["id"] in program.text("SessionStart", source="compact")
