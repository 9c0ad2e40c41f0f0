"""A daemon that serves without a tree."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.context.test_hooks import Program
from tests.support.mcp_client import connected
from tests.support.site import CHECKOUT, eventually
from tests.support.team import joined


@pytest.fixture
def bare(unmounted):
    return unmounted.mount("--no-fuse")


def test_the_commands_work_through_a_crash_and_a_restart(bare):
    assert (bare.is_mounted(), bare.status()["mounted"]) == (False, False)
    assert "without a tree" in bare.slotfs("status").stdout
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(bare.slotfs, "remember", f"Fact {n} of many") for n in range(8)]
        bare.crash()
    assert all(writer.result() for writer in writers)
    bare.slotfs("restart")
    context = bare.slotfs("context").stdout
    assert ([context.count(f"Fact {n} ") for n in range(8)], "not mounted here" in context) == ([1] * 8, True)
    bare.slotfs("remember", "See [it](nowhere.md) on the VPN")
    assert "VPN" in bare.slotfs("recall", "vpn").stdout
    assert bare.json("why", "memory.md")[-1]["text"].endswith("VPN")
    assert "+ - (" in bare.slotfs("diff", "missions/default").stdout
    assert "nowhere.md" in bare.slotfs("tidy").stdout
    name = bare.json("propose", "Tag first")["id"]
    assert "+- " in bare.slotfs("inbox").stdout
    bare.slotfs("accept", name)
    bare.slotfs("undo", "--run", bare.json("forget", "VPN")["run"], "--yes")
    assert all(words in bare.slotfs("context").stdout for words in ("Tag first", "VPN"))
    assert bare.slotfs("core", status=3)
    assert bare.slotfs("unmount").stdout == "Stopped\n"
    assert "VPN" in (bare.mount().memory / "memory.md").read_text()


def test_what_needs_the_tree_says_so(bare):
    for command in ("run true", "run --no-sandbox true", "binds", "retro last true", "tidy true"):
        assert "needs the tree" in bare.slotfs(*command.split(), status=1).stderr, command
    assert "unmount" in bare.slotfs("mount", bare.tree, status=1).stderr
    assert bare.json("runs") == []


def test_the_tools_have_the_same_rules_and_history(bare):
    with connected(bare, "mcp", "--id", "one") as one, connected(bare, "mcp", "--id", "two") as two:
        one.ok("file_create", slot="memory", path="é/plan.md", content="first\n")
        assert one.ok("file_list", slot="memory", recursive=True).count("é/") == 2
        assert "é/plan.md:1: first" in one.ok("file_grep", slot="memory", pattern="fi", recursive=True)
        assert "plan.md" in one.ok("file_search", slot="memory", pattern="pl")
        assert two.ok("file_read", slot="memory", path="e\u0301/plan.md") == "first\n"
        one.ok("file_edit", slot="memory", path="é/plan.md", old_string="first", new_string="second")
        stale = two.error("file_create", slot="memory", path="é/plan.md", content="x", overwrite=True)
        assert "changed" in stale
        assert "protected" in one.error("file_create", slot="memory", path="lessons.md", content="x")
        assert "No such file" in one.error("file_read", slot="memory", path="none.md")
        (bare.stored_notes / "out").symlink_to(bare.config / "slotfs.hcl")
        assert "leads out of its slot" in one.error("file_read", slot="notes", path="out")
        assert "private" in one.error("file_list", slot="private")
        one.ok("file_create", slot="scratchpad", path="draft", content="kept")
        assert one.ok("file_read", slot="scratchpad", path="draft") == "kept"
        for content in ("first", "second"):
            one.ok("file_create", slot="scratchpad", path="a/b/draft", content=content, overwrite=True)
        one.ok("file_edit", slot="scratchpad", path="a/b/draft", old_string="second", new_string="third")
        assert one.ok("file_read", slot="scratchpad", path="a/b/draft") == "third"
        one.ok("file_create", slot="notes", path="large", content="x" * (20 << 20))
        one.ok("file_delete", slot="notes", path="large")
        one.ok("remember", text="By a tool")
        assert "By a tool" in two.ok("recall", query="tool")
    bare.slotfs("promote", "scratchpads/default/one/draft", "shared/notes")
    bare.slotfs("undo", "--run", "one", "--yes")
    assert "By a tool" not in bare.slotfs("context").stdout
    assert (bare.stored_notes / "draft").read_text() == "kept"


def test_a_hook_makes_a_run(bare):
    program = Program(bare)
    assert "not mounted here" in program.start()
    program.sh(
        "slotfs remember The zebra feeder jams; slotfs propose Oil it; slotfs recall zebra | grep jams"
    )
    assert "cannot reach" in program.sh("slotfs recall --mission default zebra", status=1)
    (run,) = bare.json("runs")
    assert (
        bare.json("log", "missions/shop")[0]["run"] == bare.json("inbox")["proposals"][0]["run"] == run["id"]
    )
    program.end()
    eventually(lambda: not list(bare.store.glob("scratchpads/shop/*")))


def test_the_manuals_ci_job_where_there_is_no_device(team):
    owner, runner = joined(team.machine()), team.stranger()
    owner.slotfs("remember", "The tests need a running queue")
    (job,) = re.findall(r"```sh\n(# ci\.sh.*?)```", (CHECKOUT / "docs/remote.md").read_text(), re.S)
    job = re.sub("(?m)^.* install .*$", "", job).replace("missions/shop", "missions/default")
    runner.env |= {"TEAM_DB": team.server.url(team.database), "TEAM_KEY": owner.key.read_text()}
    script = f"slotfs init default\n{job}\nslotfs check"
    done = runner.call(["bwrap", "--dev-bind", "/", "/", "--dev", "/dev", "bash", "-euc", script])
    assert "note  /dev/fuse" in done.stdout
    assert "running queue" in (runner.work / "context.md").read_text()
    assert [one["author"] for one in owner.json("inbox")["proposals"]] == ["owner"]
