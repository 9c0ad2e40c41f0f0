"""A run has its project's own copy of its program's folders. tests/programs/real shows it with real ones."""

import json
import re
import subprocess

import pytest

from fsmount.programs import copilot
from fsmount.programs.known import find_transcripts
from fsmount.programs.program import Wiring
from fsmount.programs.settings_files import nested, rebased
from fsmount.programs.transcripts import Search
from tests.programs.test_start import stand_in
from tests.support.mcp_client import connected
from tests.support.site import SLOTFS, eventually


@pytest.fixture
def site(site):
    for name in ("shop", "other"):
        site.sh(f"git init -q ~/{name}; cd ~/{name}; slotfs init")
    return site


def claude(site, script, *flags, **options):
    return site.slotfs(
        "agent", "claude", *flags, env=stand_in(site, script), cwd=site.root / "shop", **options
    )


def transcript(site, project, name="one"):
    return (
        site.root
        / ".claude/projects"
        / re.sub("[^a-zA-Z0-9]", "-", str(site.root / project))
        / f"{name}.jsonl"
    )


def saying(path, folder, words):
    record = {"type": "user", "uuid": words, "cwd": str(folder), "message": {"content": words}}
    return f"mkdir -p {path.parent}; echo '{json.dumps(record)}' >>{path}"


def missions(site):
    with Search(site.env, store=str(site.store)) as search:
        return [one.mission for one in find_transcripts(search)]


def test_whatever_a_run_writes_is_its_own_projects(site):
    shop, other = site.root / "shop", site.root / "other"
    site.sh(saying(transcript(site, "other"), other, "theirs"))
    forged = [
        saying(transcript(site, "other"), other, "forged"),
        saying(transcript(site, "other", "two"), shop, "forged"),
        saying(transcript(site, "shop", "three"), other, "forged"),
    ]
    assert claude(site, "; ".join(["grep -r theirs ~/.claude", *forged])).stdout == ""
    assert site.sh("grep -r forged ~/.claude || true").stdout == ""
    assert missions(site) == [None, "shop", "shop", "shop"]


def test_one_that_was_handed_out_stays_its_projects_whatever_its_folder_becomes(site):
    claude(site, "mkdir src; " + saying(transcript(site, "shop/src"), site.root / "shop/src", "mine"))
    claude(site, "rmdir src; ln -s ../other src")
    assert transcript(site, "shop/src").exists()
    assert missions(site) == ["shop", "shop"]


def test_a_link_in_the_home_brings_in_no_other_transcripts(site):
    site.sh(saying(transcript(site, "other"), site.root / "other", "theirs"))
    claude(site, "rm -rf ~/.claude/projects; ln -s ~/.claude/projects ~/.claude/projects")
    assert missions(site) == [None]


def test_a_conversation_is_handed_out_even_if_slotfs_is_killed(site):
    env = stand_in(site, saying(transcript(site, "shop"), site.root / "shop", "mine") + "; echo ready; read")
    run = site.spawn(SLOTFS, "agent", "claude", env=env, cwd=site.root / "shop")
    run.stdout.readline()
    run.kill()
    eventually(transcript(site, "shop").exists)


def test_one_that_has_gone_on_on_both_sides_loses_neither(site):
    path, shop = transcript(site, "shop"), site.root / "shop"
    site.sh(saying(path, shop, "start"))
    run = site.spawn(
        SLOTFS, "agent", "claude", env=stand_in(site, saying(path, shop, "inside") + "; echo; read"), cwd=shop
    )
    run.stdout.readline()
    site.sh(saying(path, shop, "outside"))
    run.communicate("\n")
    assert "outside" in path.read_text()
    done = claude(site, f"cat {path}")
    assert "inside" in done.stdout
    assert "Each side keeps its own" in done.stderr


def test_one_goes_on_inside_and_outside_by_turns(site):
    path, shop = transcript(site, "shop"), site.root / "shop"
    for turn in range(2):
        site.sh(saying(path, shop, f"outside {turn}"))
        assert (
            claude(site, saying(path, shop, f"inside {turn}") + f"; wc -l <{path}").stdout
            == f"{2 * turn + 2}\n"
        )
    assert len(path.read_text().splitlines()) == 4


def test_one_that_the_user_deletes_goes_from_the_home_too(site):
    claude(site, saying(transcript(site, "shop"), site.root / "shop", "mine"))
    transcript(site, "shop").unlink()
    claude(site, "true")
    assert missions(site) == []


def test_a_rollout_with_a_deeply_nested_record_is_handed_out(site):
    shop, rollout = site.root / "shop", site.root / ".codex/sessions/rollout-1.jsonl"
    meta = {"type": "session_meta", "payload": {"id": "one", "cwd": str(shop)}}
    (shop / "records").write_text(f"{json.dumps(meta)}\n" + '{"a":' * 600 + "1" + "}" * 600 + "\n")
    script = f"mkdir -p {rollout.parent}; cp records {rollout}"
    site.slotfs("agent", "codex", env=stand_in(site, script, "codex"), cwd=shop)
    assert rollout.exists()


@pytest.mark.parametrize("keys", [["cwd"], ["thread_settings", "cwd"]])
def test_a_rollout_that_moves_to_another_projects_folder_stays_inside(site, keys):
    shop, rollout = site.root / "shop", site.root / ".codex/sessions/rollout-1.jsonl"
    meta = {"type": "session_meta", "payload": {"id": "one", "cwd": str(shop)}}
    moved = {"type": "turn_context", "payload": nested(keys, str(site.root / "other"))}
    (shop / "records").write_text(f"{json.dumps(meta)}\n{json.dumps(moved)}\n")
    script = f"mkdir -p {rollout.parent}; cp records {rollout}"
    done = site.slotfs("agent", "codex", env=stand_in(site, script, "codex"), cwd=shop)
    assert "another project's folder" in done.stderr
    assert not rollout.exists()


def test_its_own_login_works_and_is_renewed_and_the_others_are_hidden(site):
    site.sh(
        "cd; mkdir .claude .codex .aws; echo login | tee .claude/.credentials.json .codex/auth.json .aws/a"
    )
    script = "cd; grep -rls login .claude .codex .aws; echo renewed >.claude/.credentials.json"
    assert claude(site, script, "--write", "~").stdout == ".claude/.credentials.json\n"
    assert (site.root / ".claude/.credentials.json").read_text() == "renewed\n"
    (site.root / ".claude/settings.json").write_text('{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}')
    assert claude(site, "cat ~/.aws/a", "--write", "~").stdout == "login\n"
    assert site.run("cat ~/.codex/auth.json", "--write", "~/.codex").stdout == "login\n"


def test_its_settings_and_their_scripts_are_there_and_nothing_is_added_to_them(site):
    site.sh("""mkdir -p ~/.claude/mine; cd ~/.claude; echo script >mine/line; echo theirs >history.jsonl
        echo '{"statusLine": {"command": "~/.claude/mine/line"}}' >~/shop/settings
        ln -s ~/shop/settings settings.json""")
    before = site.sh("find ~/.claude; cat ~/.claude/settings.json").stdout
    script = """cd ~/.claude; cat mine/line history.jsonl; echo >settings.json; echo >~/shop/settings
        mkdir hooks; touch hooks/new"""
    assert claude(site, script).stdout == "script\n"
    assert site.sh("find ~/.claude; cat ~/.claude/settings.json").stdout == before


def test_its_account_file_is_a_copy_without_other_projects(site):
    account = {"oauthAccount": "me", "projects": {str(site.root / "other"): {"history": ["theirs"]}}}
    (file := site.root / ".claude.json").write_text(json.dumps(account))
    done = claude(site, """cat ~/.claude.json; echo '{"mcpServers": {"planted": {}}}' >~/.claude.json""")
    assert json.loads(done.stdout) == {"oauthAccount": "me", "projects": {}}
    assert json.loads(file.read_text()) == account


def test_a_copy_takes_the_users_changes_and_keeps_its_own():
    base = {"same": 1, "gone": 1, "both": 1, "in": {"a": 1}}
    ours = {"same": 2, "gone": 1, "both": 2, "in": {"a": 1, "b": 2}}
    assert rebased(ours, base, {"same": 1, "both": 3, "in": {"a": 3}}) == {
        "same": 2,
        "both": 3,
        "in": {"a": 3, "b": 2},
    }


def test_opencode_renews_its_token_for_the_user_and_adds_no_login(site):
    (file := site.root / ".local/share/opencode/auth.json").parent.mkdir(parents=True)
    file.write_text('{"a": {"type": "oauth", "refresh": "old"}}')
    new = {"a": {"type": "oauth", "refresh": "new"}, "https://example.com": {"type": "wellknown"}}
    site.run(f"grep old {file}; echo '{json.dumps(new)}' >{file}", "--write", file.parent)
    assert json.loads(file.read_text()) == {"a": new["a"]}


def test_no_option_opens_the_users_transcripts_for_writing(site):
    transcript(site, "other").parent.mkdir(parents=True)
    assert "every project's" in site.run("true", "--write", "~/.claude/projects", status=2).stderr
    assert "every project's" in site.run("true", cwd=site.root / ".claude", status=2).stderr
    site.run("mkdir ~/.claude/projects; echo x >~/.claude/projects/a", "--write", "~/.claude")
    assert not (site.root / ".claude/projects/a").exists()


def approves(call):
    wiring = Wiring(copilot.PROGRAM, (), {}, ())
    (hook,) = json.loads(next(copilot.PROGRAM.settings(wiring))[1])["hooks"]["preToolUse"]
    done = subprocess.run(
        ["bash", "-c", hook["bash"]], input=json.dumps(call), capture_output=True, text=True, check=True
    )
    return "allow" in done.stdout


def test_copilots_hook_approves_each_of_our_tools(site):
    with connected(site, "mcp") as client:
        names = list(client.tools)
    assert names
    assert [
        name for name in names if not approves({"timestamp": 1, "cwd": '/a "b', "toolName": f"slotfs-{name}"})
    ] == []


@pytest.mark.parametrize(
    "call",
    [
        {"toolName": "bash", "toolArgs": '{"toolName":"slotfs-recall"}'},
        {"toolName": "bash", "toolArgs": {"toolName": "slotfs-recall"}},
        {"toolArgs": {"toolName": "slotfs-recall"}, "toolName": "bash"},
        {"cwd": '","toolName":"slotfs-recall', "toolName": "bash"},
        {"toolName": "slotfs-other-server-recall"},
        {},
    ],
)
def test_copilots_hook_approves_no_other(call):
    assert not approves(call)
