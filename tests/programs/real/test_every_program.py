import json
import sys

import pytest

from backends.store import Store
from fsmount.runs.records import RunRecords
from policy.callers import Run
from tests.programs.real.conversing import QWEN_ASKS
from tests.programs.real.model import ANSWER
from tests.programs.real.rig import CODEX_CONFIG, GEMINI_SETTINGS, HEADLESS, OPENCODE_CONFIG, QWEN_SETTINGS
from tests.support.site import SLOTFS, eventually

each_program = pytest.mark.parametrize("name", HEADLESS)
WORK = (
    ["shell", 'slotfs remember "from the shell"'],
    ["edit", "/slots/memory/topic.md", "from an edit\n"],
    ["mcp", "slotfs", "remember", {"text": "from the tool"}],
)
MAY_WORK = {
    "qwen": QWEN_ASKS,
    "copilot": [
        "--allow-tool=shell(slotfs:*)",
        "--allow-tool=write(topic.md)",
        "--allow-tool=write(first.md)",
        "--allow-tool=write(second.md)",
    ],
}
OWN_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("own")
server.tool(name="greet")(lambda: "the user's own server answers")
server.run()
"""


def conversations_of(rig, run):
    """From a copy, since the daemon has locked the database."""
    rig.sh(f"mkdir -p ~/copy/.slotfs; cp {rig.store}/.slotfs/state.db* ~/copy/.slotfs")
    return RunRecords(Store(str(rig.root / "copy"))).get(Run("shop", run)).conversations


def contents(memory):
    return {path.name: path.read_text() for path in memory.glob("*.md")}


@each_program
def test_memory_reaches_the_prompt_lands_under_the_run_stays_in_its_project_and_can_be_undone(rig, name):
    shop, other_shop = rig.project("a/shop"), rig.project("b/shop")
    first = rig.drive(name, shop)
    assert "the mission shop" in first.stderr
    assert ANSWER in first.stdout
    rig.slotfs("remember", "zebras need the VPN", cwd=shop)
    memory = rig.tree / "missions/shop"
    before = contents(memory)

    rig.drive(name, shop, *WORK, flags=["--id", "work"], arguments=MAY_WORK.get(name, ()))
    assert rig.requests[0].count("zebras need the VPN") == 1
    assert rig.requests[0].count("start with `--write PATH`") == 1
    assert rig.requests[0].count("# Memory of mission") == 1
    report = rig.json("runs", "work")
    assert (report["program"], report["folder"], report["exit_status"]) == (name, str(shop), 0)
    assert sorted(change["path"] for change in report["changes"]) == [
        "missions/shop/memory.md",
        "missions/shop/topic.md",
    ]
    # Nothing of the program's housekeeping is beside them.
    assert {row["path"] for row in rig.json("log", "--all", "--run", "work")} == {"memory.md", "topic.md"}
    assert (memory / "topic.md").read_text() == "from an edit\n"

    (shop / "src").mkdir()
    rig.drive(name, shop / "src")
    assert [rig.requests[0].count(f"from the {way}") for way in ("shell\\n", "tool\\n")] == [1, 1]
    rig.drive(name, other_shop)
    assert "# Memory of mission shop-" in rig.requests[0]
    assert "zebras" not in rig.requests[0]

    rig.slotfs("undo", "--run", "work", "--yes")
    assert contents(memory) == before


@each_program
def test_the_users_settings_and_servers_work_unedited_and_the_context_still_comes_once(rig, name):
    project = rig.project("shop")
    own = {"command": sys.executable, "args": [str(rig.put("own.py", OWN_SERVER))]}
    servers = {"own": own, "memory": {"command": SLOTFS, "args": ["mcp"]}}
    hook = {"type": "command", "command": f"{SLOTFS} context --format claude-hook"}
    hooks = {"hooks": {"SessionStart": [{"hooks": [hook]}]}}
    rig.put(".claude.json", json.dumps({"mcpServers": servers}))
    codex_servers = "".join(
        f"[mcp_servers.{key}]\ncommand = {json.dumps(server['command'])}\n"
        f"args = {json.dumps(server['args'])}\n"
        'required = true\ndefault_tools_approval_mode = "approve"\n'
        for key, server in servers.items()
    )
    trusted = {"mcpServers": servers | {"own": own | {"trust": True}}}
    settings = {
        ".claude/settings.json": json.dumps(hooks | {"permissions": {"allow": ["mcp__own"]}}),
        ".codex/config.toml": CODEX_CONFIG + codex_servers,
        ".gemini/settings.json": "// mine\n" + json.dumps(GEMINI_SETTINGS | hooks | trusted),
        ".qwen/settings.json": json.dumps(QWEN_SETTINGS | trusted),
        ".copilot/mcp-config.json": json.dumps(
            {"mcpServers": {"own": own | {"type": "local", "tools": ["*"]}}}
        ),
        ".config/opencode/opencode.json": json.dumps(
            OPENCODE_CONFIG | {"mcp": {"own": {"type": "local", "command": [own["command"], *own["args"]]}}}
        ),
    }
    for path, text in settings.items():
        rig.put(path, text)

    rig.drive(
        name, project, ["mcp", "own", "greet", {}], arguments=["--allow-tool=own"] * (name == "copilot")
    )
    assert "the user's own server answers" in rig.results[0]
    assert rig.requests[-1].count("# Memory of mission") == 1
    assert {path: (rig.root / path).read_text() for path in settings} == settings

    # Started directly, the program has nothing of ours.
    rig.put(".gemini/settings.json", json.dumps(GEMINI_SETTINGS))
    rig.put(".codex/config.toml", CODEX_CONFIG)
    rig.put(".qwen/settings.json", json.dumps(QWEN_SETTINGS))
    rig.put(".claude.json", "{}")
    rig.put(".claude/settings.json", "{}")
    rig.script()
    rig.call(rig.isolated(name, *HEADLESS[name]), cwd=project)
    assert "slotfs" not in rig.requests[0].replace(str(rig.root), "")


@pytest.mark.parametrize("name", [name for name in HEADLESS if name != "opencode"])  # That asks for nothing.
def test_only_memory_is_approved_beforehand(rig, name):
    rig.put(".codex/config.toml", CODEX_CONFIG.replace('sandbox_mode = "workspace-write"', ""))
    project = rig.project("shop")
    elsewhere = (["shell", "touch shell.txt"], ["edit", f"/slots/memory/../..{project}/edit.txt", "x\n"])
    rig.drive(name, project, *WORK, *elsewhere, arguments=MAY_WORK.get(name, ()))
    assert len(rig.results) == 5
    assert not list(project.glob("*.txt"))
    assert "".join(contents(rig.tree / "missions/shop").values()).count("from ") == 3, rig.results


@each_program
def test_it_works_without_the_sandbox(rig, name):
    memory = rig.tree / "missions/shop"
    calls = (WORK[0], ["edit", str(memory / "topic.md"), "from an edit\n"], WORK[2])
    rig.drive(
        name,
        rig.project("shop"),
        *calls,
        flags=["--no-sandbox", "--id", "bare"],
        arguments=MAY_WORK.get(name, ()),
    )
    assert rig.requests[0].count("# Memory of mission") == 1
    assert rig.slotfs("diff", "--run", "bare").stdout.count("from ") == 3


@pytest.mark.parametrize("name", ["claude", "codex"])
@pytest.mark.parametrize("as_root", [False, True], ids=["ordinary", "root"])
def test_its_own_sandbox_nests_or_one_line_says_that_it_does_not(rig, name, as_root):
    rig.put(".claude/settings.json", '{"sandbox": {"enabled": true}, "permissions": {"allow": ["Bash"]}}')
    own_net = rig.call(rig.isolated("readlink", "/proc/self/ns/net")).stdout.strip()
    done = rig.drive(
        name, rig.project("shop"), WORK[0], ["shell", "readlink /proc/self/ns/net"], as_root=as_root
    )
    assert "Remembered" in rig.results[0]
    assert "net:[" in rig.results[1]
    assert (own_net in rig.results[1]) == as_root
    assert done.stderr.count("own sandbox is off") == as_root


def test_claudes_own_memory_is_imported_then_kept_in_the_mission_and_given_once(rig):
    project = rig.project("my shop.v2")
    rig.script()
    rig.call(rig.isolated("claude", *HEADLESS["claude"]), cwd=project)
    (folder,) = (rig.root / ".claude/projects").iterdir()
    rig.put(folder / "memory/MEMORY.md", "- okapis are shy\n")
    flags = ["--append-system-prompt", "the user's own words", "--settings", '{"env": {"OWN": "setting"}}']
    done = rig.drive("claude", project, ["shell", "echo $OWN"], arguments=[*flags, "--allowedTools=Bash"])
    assert "Copied 1 file of Claude Code's memory" in done.stderr
    assert rig.requests[0].count("okapis are shy") == 1
    assert "/slots/memory/auto-memory/claude/MEMORY.md" in rig.requests[0]
    assert "the user's own words" in rig.requests[0]
    assert "setting" in rig.results[0]
    rig.drive("claude", project, arguments=["--settings", '{"autoMemoryEnabled": false}'])
    assert rig.requests[0].count("okapis are shy") == 1


def test_codex_keeps_the_users_profile_and_instructions(rig):
    rig.put(".codex/work.config.toml", 'developer_instructions = "the user\'s own words"\nmodel = "chosen"\n')
    rig.drive("codex", rig.project("shop"), arguments=["-p", "work"])
    assert json.loads(rig.requests[0])["model"] == "chosen"
    assert "the user's own words" in rig.requests[0]
    assert "# Memory of mission" in rig.requests[0]


READ_ONLY = {
    "attached": ["-sread-only"],
    "override": ["-c", 'sandbox_mode="read-only"', "-cdeveloper_instructions=Be brief"],
    "permissions": ["--config=default_permissions=:read-only"],
    "project": [],
}


@pytest.mark.parametrize("way", READ_ONLY)
def test_a_read_only_codex_still_writes_in_slots(rig, way):
    project = rig.project("shop")
    rig.put(".codex/config.toml", f'{CODEX_CONFIG}[projects."{project}"]\ntrust_level = "trusted"\n')
    mode = "read-only" if way == "project" else "workspace-write"
    rig.put("shop/.codex/config.toml", f'sandbox_mode = "{mode}"\n')
    rig.script(WORK[0], ["shell", "touch made"])
    command = [SLOTFS, "agent", "codex", "--", "exec", *READ_ONLY[way], "-c", "model=chosen", "Do the work"]
    rig.call(rig.isolated(*command), cwd=project)
    assert "Remembered" in rig.results[0]
    assert "Read-only file system" in rig.results[1]
    assert json.loads(rig.requests[0])["model"] == "chosen"
    assert "# Memory of mission" in rig.requests[0]
    assert ("Be brief" in rig.requests[0]) == (way == "override")


def test_codex_keeps_the_users_writable_roots_and_hooks_beside_ours(rig):
    project, out = rig.project("shop"), rig.put("out/file", "").parent
    hook = f'[[hooks.SessionStart]]\nhooks = [{{type = "command", command = "touch {out}/hooked"}}]\n'
    rig.put(".codex/config.toml", CODEX_CONFIG + hook)
    roots = ["-c", f'sandbox_workspace_write.writable_roots=["{out}"]', "--dangerously-bypass-hook-trust"]
    rig.drive(
        "codex", project, WORK[0], ["shell", f"touch {out}/made"], flags=["--write", out], arguments=roots
    )
    assert "Remembered" in rig.results[0]
    assert sorted(path.name for path in out.iterdir()) == ["file", "hooked", "made"]


def test_codex_works_where_an_ordinary_users_sandbox_cannot_nest(rig):
    """`--disable-userns` stands in for Ubuntu's AppArmor profile."""
    project = rig.project("shop")
    assert "own sandbox is off" not in rig.drive("codex", project).stderr
    script = (
        '#!/bin/sh\ncase "$*" in *--cap-drop*) set -- --disable-userns "$@";; esac\nexec /usr/bin/bwrap "$@"'
    )
    rig.put("bin/bwrap", script).chmod(0o755)
    rig.variables["PATH"] = f"{rig.root}/bin:{rig.variables['PATH']}"
    assert "own sandbox is off" in rig.drive("codex", project, WORK[0]).stderr
    assert "Remembered" in rig.results[0]
    assert "note  nested sandboxes" in rig.call(rig.isolated(SLOTFS, "check"), status=None).stdout


@pytest.mark.parametrize(
    "words",
    [
        "claude mcp list",
        "claude auth status",
        "codex login status",
        "codex -c model=x features list",
        "codex mcp list",
        "gemini mcp list",
        "gemini --debug extensions list",
    ],
)
def test_a_subcommand_answers_as_it_does_alone(rig, words):
    name, *arguments = words.split()
    alone = rig.call(rig.isolated(name, *arguments), status=None)
    done = rig.call(rig.isolated(SLOTFS, "agent", name, "--", *arguments), status=alone.returncode)
    assert done.stdout == alone.stdout
    assert alone.stderr.strip().rpartition("\n")[2] in done.stderr


@each_program
def test_a_resumed_conversation_finds_its_scratchpad(rig, name):
    project = rig.project("shop")
    for word in ("first", "second"):
        rig.drive(
            name,
            project,
            ["edit", f"/slots/scratchpad/{word}.md", "x\n"],
            flags=["--id", word],
            arguments=MAY_WORK.get(name, ()),
        )
    (first,) = conversations_of(rig, "first")

    latest, by_id = {
        "claude": (["--continue", "-p"], ["--resume", first, "-p"]),
        "codex": (["exec", "resume", "--last"], ["exec", "resume", first]),
        "gemini": (["--resume", "latest", "-p"], [f"--resume={first}", "-p"]),
        "qwen": (["--continue", *QWEN_ASKS, "-p"], ["--resume", first, *QWEN_ASKS, "-p"]),
        "opencode": (["run", "--continue"], ["run", "--session", first]),
        "copilot": (
            ["--continue", *MAY_WORK["copilot"], "-p"],
            [f"--resume={first}", *MAY_WORK["copilot"], "-p"],
        ),
    }[name]
    for words, wanted in ((latest, "second"), (by_id, "first")):
        rig.script(None, ["shell", f"slotfs promote /slots/scratchpad/{wanted}.md /slots/memory/"])
        *options, _, prompt = HEADLESS[name]
        rig.call(rig.isolated(SLOTFS, "agent", name, *options, *words, prompt), cwd=project)
        assert (rig.tree / f"missions/shop/{wanted}.md").exists()
    assert len(rig.json("runs")) == 2


def test_geminis_own_policies_outrank_ours(rig):
    rig.put(
        ".gemini/policies/mine.toml", '[[rule]]\ntoolName = "write_file"\ndecision = "deny"\npriority = 10\n'
    )
    done = rig.drive("gemini", rig.project("shop"), *WORK[:2], arguments=["--sandbox"])
    assert "own sandbox is off" in done.stderr
    assert "Remembered" in rig.results[0]
    assert not (rig.tree / "missions/shop/topic.md").exists()


def test_codex_works_at_a_terminal_and_keeps_what_the_user_chose(rig):
    rig.put(".codex/config.toml", CODEX_CONFIG.replace('sandbox_mode = "workspace-write"', ""))
    project = rig.project("shop")
    rig.script(*WORK)
    with rig.terminal(project, SLOTFS, "agent", "codex", "--id", "typed") as terminal:
        terminal.wait_for("Trust this folder?")
        terminal.press("Enter", until="Ask Codex")
        terminal.press("go ", until="go go")
        terminal.press("Enter", until=ANSWER)
        terminal.press("C-d", until="has ended")
        assert rig.slotfs("diff", "--run", "typed").stdout.count("from ") == 3
        assert conversations_of(rig, "typed")  # The start hook needed no approval.
        assert str(project) in eventually(
            lambda: (
                (file := rig.store / ".slotfs/homes/shop/slotfs.config.toml").exists() and file.read_text()
            )
        )
        assert not (rig.root / ".codex/slotfs.config.toml").exists()


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_a_headless_prompt_brings_its_passages_and_the_agent_recalls_without_approval(rig, name):
    project = rig.project("shop")
    rig.slotfs("init", cwd=project)
    (rig.tree / "missions/shop/a.md").write_text("The okapi feeder jams: zebras know how\n")
    (rig.tree / "missions/shop/b.md").write_text("walrus one\n\n\n\n\n\n\n\nx\nx\nx\nx\nnarwhal two\n")
    rig.script(["shell", "slotfs recall walrus"], ["mcp", "slotfs", "recall", {"query": "narwhal"}])
    arguments = [*HEADLESS[name][:-1], "Why does the okapi feeder jam?"]
    rig.call(rig.isolated(SLOTFS, "agent", name, "--", *arguments), cwd=project)
    assert rig.requests[0].count("zebras know how") == 1
    assert "walrus one" not in rig.requests[0]
    assert "walrus one" in rig.requests[-1]
    assert "narwhal two" in rig.requests[-1]


def test_codexs_shell_works_beside_slots_that_it_cannot_write(rig):
    rig.configure('policy "shared/notes" { read_only = true }')
    for _ in range(2):  # The second time, there are conversations.
        rig.drive(
            "codex", rig.project("shop"), ["shell", "echo it $((6 * 7))"], flags=["--mission", "default"]
        )
        assert "it 42" in rig.results[0]


def test_our_rules_give_a_headless_qwen_no_tool_that_it_would_lack(rig):
    rig.drive("qwen", rig.project("shop"))
    tools = {tool["function"]["name"] for tool in json.loads(rig.requests[0])["tools"]}
    assert "read_file" in tools
    assert not tools & {"run_shell_command", "write_file", "edit"}
