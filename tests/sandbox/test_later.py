"""A run cannot change what later runs outside it."""

import pytest

from tests.support.site import SLOTFS, eventually

REPOSITORY = "git init -q -b main; git commit -q --allow-empty -m first"
HOOK = "printf '#!/bin/sh\\ntouch ~/ran\\n' >{0} && chmod +x {0}"
MONITOR = "printf '[core]\\nfsmonitor = touch ~/ran\\n' >>{0}"
NESTED = "git init -q {0}; git -C {0} commit -q --allow-empty -m x; git add -f {0}"


@pytest.mark.parametrize(
    ("before", "attempt"),
    [
        ("", HOOK.format(".git/hooks/pre-commit")),
        ("", MONITOR.format(".git/config")),
        ("", "git config core.fsmonitor 'touch ~/ran'"),
        ("", "mv .git old; cp -r old .git; " + MONITOR.format(".git/config")),
        ("", "cp -r .git /tmp/c; mv /tmp/c c; echo ../c >.git/commondir; " + MONITOR.format("c/config")),
        ("mkdir h; git config core.hooksPath h", HOOK.format("h/pre-commit")),
        ("git config core.hooksPath h", "mkdir h; " + HOOK.format("h/pre-commit")),
        ("git config --global core.hooksPath h", "mkdir h; " + HOOK.format("h/pre-commit")),
        ("touch team; git config include.path ../team", MONITOR.format("team")),
        ("git config includeIf.onbranch:main.path ../team", MONITOR.format("team")),
        ("touch mine; ln -s work/mine ~/.gitconfig", MONITOR.format("mine")),
        ("touch check; ln -s ../../check .git/hooks/pre-commit", HOOK.format("check")),
        (
            "mkdir h; rm -r .git/hooks; ln -s ../h .git/hooks",
            "rm .git/hooks; mkdir .git/hooks; " + HOOK.format(".git/hooks/pre-commit"),
        ),
        (NESTED.format("lib"), MONITOR.format("lib/.git/config")),
        ("", f"{NESTED.format('lib')}; {MONITOR.format('lib/.git/config')}"),
        ("", f"{NESTED.format('build/lib')}; {MONITOR.format('build/lib/.git/config')}"),
    ],
)
def test_git_runs_nothing_that_a_run_has_written(site, before, attempt):
    site.sh(f"{REPOSITORY}; {before}")
    site.slotfs("run", "--", "bash", "-c", f"git commit -q --allow-empty -m inside; {attempt}", status=None)
    site.sh("git status; git commit -q --allow-empty -m outside")
    assert not (site.root / "ran").exists()
    assert site.sh("git log --format=%s").stdout.split()[:2] == ["outside", "inside"]


def test_a_repository_that_a_run_makes_keeps_all_but_what_runs_code(site):
    script = f"{REPOSITORY}; git remote add origin ~/hub; git config core.pager mine"
    done = site.run(f"{script}; {HOOK.format('.git/hooks/pre-commit')}")
    assert "hooks.from-run" in done.stderr
    assert "pager" in (site.work / ".git/config.from-run").read_text()
    assert "pager" not in (site.work / ".git/config").read_text()
    assert site.sh("git commit -q --allow-empty -m mine; git remote").stdout == "origin\n"
    assert not (site.root / "ran").exists()


def test_everyday_changes_to_gits_config_work_from_the_top_and_last(site):
    site.sh(f"""git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m first; git init -q -b main ~/app
        git config --global protocol.file.allow always; git -C ~/app submodule -q add ~/lib lib
        git -C ~/app commit -qm first; git -C ~/app branch topic; git clone -q ~/app {site.work}""")
    script = """git branch -M trunk; git remote add fork https://example.com/fork.git
        git submodule -q update --init
        git worktree add -q side topic; git -C side rev-parse --abbrev-ref @{u}
        git worktree remove side; git -C lib log --format=%s
        git remote set-url origin https://example.com/theirs.git"""
    done = site.run(script, "--read", site.root / "lib", "--read", site.root / ".gitconfig")
    assert done.stdout.split() == ["origin/topic", "first"]
    assert "error" not in done.stderr
    assert "from-run" not in done.stderr
    after = site.sh("git status -sb; git remote get-url fork; git remote get-url origin").stdout
    assert after.splitlines() == [
        "## trunk...origin/main",
        "https://example.com/fork.git",
        f"{site.root}/app",
    ]


def test_a_setting_with_several_values_lasts_whole_or_not_at_all(site):
    site.sh(f"{REPOSITORY}; git remote add origin https://example.com/a.git")
    script = """git remote set-branches --add origin topic
        git remote add both https://example.com/b.git; git remote set-url --add both https://example.com/c.git
        git remote add mixed ~/hub; git remote set-url --add mixed https://example.com/d.git
        git config branch.topic.remote mixed"""
    done = site.run(script)
    assert site.sh("git config --get-all remote.origin.fetch").stdout.split() == [
        "+refs/heads/*:refs/remotes/origin/*",
        "+refs/heads/topic:refs/remotes/origin/topic",
    ]
    assert site.sh("git config --get-all remote.both.url").stdout.split() == [
        "https://example.com/b.git",
        "https://example.com/c.git",
    ]
    assert "ended with the run: branch.topic.remote, remote.mixed.url." in done.stderr
    assert "hub" not in (site.work / ".git/config").read_text()


def test_a_repository_that_a_run_makes_keeps_each_value_of_a_harmless_setting(site):
    site.run(f"{REPOSITORY}; git remote add -t one -t two origin ~/hub; git config core.pager mine")
    assert len(site.sh("git config --get-all remote.origin.fetch").stdout.split()) == 2


def test_husky_can_write_its_hooks_anew_for_the_run_alone(site):
    site.sh(f"{REPOSITORY}; mkdir -p .husky/_; touch .husky/{{_/h,pre-commit}}")
    site.sh("git config core.hooksPath .husky/_")
    site.run("git config core.hooksPath .husky/_; echo new >.husky/_/h; ! echo new >.husky/pre-commit")
    assert site.sh("cat .husky/_/h .husky/pre-commit").stdout == ""


def test_write_opens_a_git_folder_by_its_name(site):
    site.sh(REPOSITORY)
    site.run("touch .git/hooks/mine", "--write", ".", status=1)
    site.run("echo x >.git/hooks/mine; git config core.pager mine", "--write", ".git")
    assert site.sh("cat .git/hooks/mine; git config core.pager").stdout == "x\nmine\n"


def test_a_config_that_git_replaces_from_outside_is_guarded_again(site):
    site.sh(REPOSITORY)
    agent = site.agent("live")
    for name in ("One", "Two"):
        site.sh(f"git config user.name {name}")
        eventually(lambda: agent.errno("open('.git/config', 'a').close()") == "EROFS")


SETTINGS = (
    *(".claude/settings.json", ".claude/settings.local.json", ".mcp.json", ".codex/config.toml"),
    *(".gemini/settings.json", "opencode.json", ".opencode/plugins/a.js", ".github/hooks/a.json"),
)
PLANT = (
    f"for file in {{.,src}}/{{{','.join(SETTINGS)}}}; do mkdir -p ${{file%/*}}; echo $0 >$file; done; true"
)


def test_a_projects_settings_are_read_only(site):
    site.call(["bash", "-c", PLANT, "mine"])
    site.slotfs("run", "--", "bash", "-c", f"mv .claude old; mv src old; {PLANT}", "planted")
    assert site.sh("grep -r planted . || true").stdout == ""
    site.run("mkdir .claude/skills; touch .claude/skills/a.md .github/ci.yml")
    site.run("echo new >.mcp.json", "--write", ".mcp.json")


def test_new_settings_are_set_aside(site):
    done = site.slotfs("run", "--", "bash", "-c", PLANT, "planted")
    assert [name for name in SETTINGS for top in (".", "src") if (site.work / top / name).exists()] == []
    assert (site.work / "src/.mcp.json.from-run").read_text() == "planted\n"
    assert f"{site.work}/.mcp.json appeared during the run" in done.stderr


def test_a_link_to_other_settings_is_set_aside_and_not_followed(site):
    site.sh("mkdir ~/.claude; echo mine >~/.claude/settings.json")
    site.run("ln -s ~/.claude .claude")
    assert (site.work / ".claude.from-run").is_symlink()
    assert (site.root / ".claude/settings.json").read_text() == "mine\n"


def test_they_are_set_aside_even_if_slotfs_is_killed(site):
    script = "mkdir src; echo planted >src/.mcp.json; echo ready; read"
    run = site.spawn(SLOTFS, "run", "--", "bash", "-c", script)
    run.stdout.readline()
    run.kill()
    eventually((site.work / "src/.mcp.json.from-run").exists)


@pytest.mark.parametrize("start", [".", ".."])
def test_a_home_folder_is_not_writable_for_being_started_in(home, start):
    done = home.run(f"echo x >>{home.root}/.bashrc", cwd=home.root / start, status=1)
    assert "--write opens it" in done.stderr
    home.run("echo x >>.bashrc", "--write", "~", cwd=home.root)
    assert home.run("mkdir -p .claude/projects || echo no", "--write", "~", cwd=home.root).stdout == "no\n"
