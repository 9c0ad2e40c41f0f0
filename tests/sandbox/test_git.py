"""git in a run that cannot write the repository's config, or all of its work tree."""

import pytest

from tests.programs.test_start import stand_in

MONOREPO = """git init -q --bare -b main ~/hub; git init -q -b main; git remote add origin ~/hub
    mkdir app ui; echo old | tee app/a ui/u ui/v >top; git add .; git commit -qm old
    change() { git checkout -qb $1 main; echo $1 >app/a; eval "$2"; git add -A; git commit -qm $1; }
    change edits 'echo new >ui/u'; change removes 'rm ui/v'; change adds 'mkdir web; touch web/w'
    change inside true; change remote 'mkdir web; touch web/w'
    git checkout -q main; git push -qu origin --all; git branch -qD remote"""
STATE = "git status --porcelain --branch; git rev-parse HEAD; git diff HEAD"


@pytest.fixture
def top(site):
    top = site.work / "client [old] *'s"
    top.mkdir()
    site.sh(MONOREPO, cwd=top)
    return top


def test_a_checkout_from_a_subfolder_is_whole_or_not_at_all(site, top):
    before = site.sh(f"echo staged >top; git add top; touch app/mine; {STATE}", cwd=top).stdout
    refused = ["checkout edits", "switch adds", "checkout remote", "-C .. checkout -b new removes"]
    refused += ["merge edits", "rebase adds", "reset --hard edits", "pull origin adds"]
    taken_back = ["checkout edits", "switch --detach removes", "checkout -B main edits"]
    taken_back += ["merge -q removes && false"]  # Git ignores the status of post-merge.
    attempts = [f"git {command}" for command in refused]
    attempts += [f"/usr/bin/git {command}" for command in taken_back]  # Past the wrapper.
    script = "".join(f"if {attempt}; then exit 9; fi; {STATE}\n" for attempt in attempts)
    done = site.run(script, "--write", site.root / "hub", cwd=top / "app")
    assert done.stdout.count(before) == len(attempts)
    assert done.stderr.count("Nothing was changed") == len(refused)
    assert done.stderr.count("was taken back") == len(taken_back)
    assert f"start the run in {top}." in done.stderr


def test_taking_a_checkout_back_runs_no_hook_of_gits_config(site, top):
    """Git runs them from 2.54 on. The trace of an older one still says whether we have disabled them."""
    hook = "hook.it's a=b"
    site.sh(
        f'git config "{hook}.event" post-checkout; git config "{hook}.command" "echo >>/tmp/ran"', cwd=top
    )
    script = """touch /tmp/ran; export GIT_TRACE2=/tmp/trace GIT_TRACE2_CONFIG_PARAMS='hook.*.enabled'
        if "$(git --exec-path)/git" checkout -q edits >&2; then exit 9; fi; wc -l </tmp/ran; cat /tmp/trace"""
    done = site.run(script, cwd=top / "app")
    times_run, _, trace = done.stdout.partition("\n")
    assert "was taken back" in done.stderr
    assert int(times_run) <= 1  # For the run's own checkout.
    assert f"{hook}.enabled=false" in trace.partition("checkout --quiet -")[2]


def test_a_checkout_that_changes_only_what_the_run_may_write_goes_through(site, top):
    site.run(
        "git checkout -q inside; git switch -qC edits; git merge main; git checkout adds -- a",
        cwd=top / "app",
    )
    site.run("git commit -qam mine; git pull -q --rebase . main", cwd=top / "app")
    refused = site.run("git pull --rebase . adds", cwd=top / "app", status=1)
    assert "Nothing was changed" in refused.stderr
    site.run("git checkout -qf removes", "--write", "../ui", cwd=top / "app")
    assert site.sh("git status -s; git sparse-checkout set app", cwd=top).stdout == ""
    site.run("git checkout -q adds; git checkout -q main", cwd=top / "app")


def test_an_agent_writes_its_whole_work_tree_but_for_what_steers_git(site, top):
    script = "git checkout -q adds && mv a ../web && pwd; echo >>../.git/config || touch ../.git/hooks/x"
    done = site.slotfs("agent", "claude", env=stand_in(site, script), cwd=top / "app", status=1)
    assert done.stdout == f"{top}/app\n"
    assert site.sh("git status -s", cwd=top).stdout == " D app/a\n?? web/a\n"


def test_a_home_folder_under_git_is_not_opened_to_an_agent(site):
    site.sh("git init -q ~")
    site.slotfs("agent", "claude", env=stand_in(site, "touch ~/.bashrc"), status=1)


@pytest.mark.parametrize("folder", ["../side", "app"])
def test_a_branch_gets_its_upstream_in_the_run_and_keeps_it(site, top, folder):
    site.sh("git worktree add -q -b side ../side origin/main", cwd=top)
    inode = (top / ".git/config").stat().st_ino
    script = """git checkout -qb topic origin/inside; git rev-parse --abbrev-ref @{u}
        git push -qu origin topic; git rev-parse --abbrev-ref @{u}
        git commit -qm x --allow-empty; git push -q
        git branch -q --unset-upstream edits; git branch -qD adds; git branch --show-current
        git push -qu ~/hub inside"""
    done = site.run(script, "--write", site.root / "hub", cwd=top / folder)
    assert done.stdout.split() == ["origin/inside", "origin/topic", "topic"]
    assert "error" not in done.stderr
    assert "ended with the run: branch.inside.remote." in done.stderr  # A URL can name a program.
    upstreams = "git for-each-ref --format='%(upstream:short)' refs/heads/{edits,inside,topic}"
    assert site.sh(upstreams, cwd=top).stdout == "\norigin/inside\norigin/topic\n"
    assert "adds" not in (top / ".git/config").read_text()
    assert (top / ".git/config").stat().st_ino == inode  # Or other runs would lose their guard on it.


def test_gits_own_safeguards_and_the_repositorys_hooks_still_work(site, top):
    hook = "#!/bin/sh\nunset GIT_DIR; cd /tmp; git init -q; git rev-parse --git-path hooks; exit 1"
    (top / ".git/hooks/pre-push").write_text(hook)
    site.sh("chmod +x .git/hooks/pre-push; git worktree add -q ../side inside", cwd=top)
    for folder, taken in (("../side", "main"), ("app", "inside")):
        script = f"git checkout {taken} || git branch -D {taken} || git push origin HEAD:new"
        done = site.run(script, "--write", site.root / "hub", cwd=top / folder, status=1)
        assert done.stdout == ".git/hooks\n"


def test_no_other_git_setting_outlasts_the_run(site, top):
    before = (top / ".git/config").read_text()
    done = site.run("echo '[core] pager = mine' >>/run/slotfs-git/config", cwd=top / "app")
    assert "ended with the run: core.pager" in done.stderr
    assert "were not saved" in site.run("echo [ >/run/slotfs-git/config", cwd=top / "app").stderr
    assert (top / ".git/config").read_text() == before


def test_stash_cherry_pick_and_their_kind_are_whole_or_not_at_all(site, top):
    prepare = """echo stashed | tee app/a >top; git stash -q; touch ui/new; git stash -qu
        git format-patch -1 --stdout edits >app/patch; git commit -qm both --allow-empty
        echo committed | tee app/b >ui/v; git add app/b ui; git commit -qm last; echo mine | tee app/b >top"""
    state = f"{STATE}; git stash list"
    before = site.sh(f"{prepare}; touch ui/loose; {state}", cwd=top).stdout
    refused = ["stash", "stash push -m 'a b' -- b ../top", "stash -u -- ../ui", "stash pop", "stash apply 1"]
    refused += ["stash branch new stash@{1}", "cherry-pick edits", "cherry-pick -x inside main..adds"]
    refused += ["revert --no-edit HEAD", "am patch", "am <patch", "-C .. apply app/patch", "reset --hard"]
    refused += ["checkout -f", "checkout -- ..", "checkout edits ..", "restore :/", "restore -s edits ../ui"]
    refused += ["clean -fd ..", "rm -rf ..", "rebase -f HEAD~2", "merge --autostash inside"]
    refused += [
        "-c alias.pick=cherry-pick pick edits",
        "-c 'alias.a=!git stash' a",
        "cherry-pick --stdin <<<edits",
        "stash --include-untr -- ../ui",
        "reset --ha",
    ]
    refused = [*(f"git {command}" for command in refused), "bash -lc 'git stash'"]
    script = "".join(f"if {command}; then exit 9; fi; {state}\n" for command in refused)
    done = site.run(script, cwd=top / "app")
    assert done.stdout == before * len(refused)
    assert done.stderr.count("Nothing was changed") == len(refused)


def test_they_go_through_where_they_change_only_what_the_run_may_write(site, top):
    script = """echo mine >a; git stash -q -- .; git stash pop -q; git restore a; git cherry-pick inside
        git revert --no-edit HEAD; git format-patch -1 --stdout inside | git am; touch x; git clean -fd
        git diff HEAD edits -- a | git apply; git rm -qf a; git status -s"""
    site.sh("echo theirs >top", cwd=top)
    assert site.run(script, cwd=top / "app").stdout.endswith("D  a\n M ../top\n")


def test_an_alias_reaches_gits_scripts_and_builtins(site, top):
    site.sh("git config alias.sub submodule; git config alias.save 'stash -q --'", cwd=top)
    assert site.run("git sub status; echo mine >a; git save a; git status -s", cwd=top / "app").stdout == ""


def test_a_checkout_that_would_change_an_agents_settings_is_refused_whole(site, top):
    site.sh(
        "git checkout -q inside; echo {} >.mcp.json; git add .; git commit -qm x; git checkout -q -", cwd=top
    )
    assert "because of .mcp.json" in site.run("git checkout inside", cwd=top, status=1).stderr
    assert site.sh("git status -sb", cwd=top).stdout == "## main...origin/main\n"
