import contextlib
import json
import os
from datetime import UTC, datetime

import pytest

from backends.git.repository import Repository
from fsmount.learning.pull_requests import place_of
from tests.support.site import Site, eventually
from tests.support.tokens import github_token

BACKEND = 'backend "missions/default" {\n type = "git"\n repo = "~/work"\n}\n'
LESSONS = ".factory/memory/lessons.md"
# GitHub cannot be reached from a test. This answers as gh does, and notes what it was asked.
GH = """#!/bin/sh
echo "$*" >> ~/gh.log
case "$1 $2" in
"auth status") [ "$3 $4" = "--hostname forge.invalid" ] && [ ! -e ~/signed-out ] ;;
"pr list") if [ -e ~/opened ]; then echo '[{"url": "https://example.com/pull/1"}]'; else echo '[]'; fi ;;
"pr create") [ -e ~/refuse ] && { echo "HTTP 502" >&2; exit 1; }
    touch ~/opened; echo https://example.com/pull/1 ;;
esac
"""
# Every host is this machine, and `work` is an alias.
SSH = """#!/bin/sh
[ "$1" = -G ] && { echo "hostname $2" | sed 's/ work$/ forge.invalid/'; exit; }
for command; do :; done
cd; exec sh -c "$command"
"""


@pytest.fixture
def site(unmounted):
    unmounted.sh(
        "git init -q --bare -b main ../remote; git init -q -b main; git remote add origin ../remote;"
        "echo code > app.py; git add .; git commit -qm start; git push -qu origin main"
    )
    return unmounted.configure(BACKEND).mount()


@pytest.fixture
def branch():
    return f"factory/learning-{datetime.now(UTC):%Y%m%d}"


@pytest.fixture
def forge(site):
    (site.root / "bin").mkdir()
    for name, script in (("gh", GH), ("ssh", SSH)):
        (site.root / "bin" / name).write_text(script)
        (site.root / "bin" / name).chmod(0o755)
    site.env["PATH"] = f"{site.root}/bin:{site.env['PATH']}"
    site.sh(
        "mkdir ~/team; ln -s ../remote ~/team/app.git;"
        " git remote set-url --push origin git@work:team/app.git;"
        " git remote add upstream https://elsewhere.invalid/other/app"
    )


def propose(site, run, **fields):
    site.run(f"echo '{json.dumps(fields)}' > /slots/memory/.slot/propose", "--id", run)


def on_remote(site, command):
    return site.sh(f"git -C ../remote {command}").stdout


def pending(site):
    return [one["run"] for one in site.json("inbox")["proposals"]]


def test_the_whole_loop(site, branch):
    assert (site.work / LESSONS).read_text().startswith("# Lessons")
    assert "lessons.md" not in site.run("cat /slots/CONTEXT.md", "--id", "r1").stdout
    site.slotfs("retro", "r1", "--", "echo", '{"lesson": "Pin the compiler"}')
    propose(site, "r2", skill_name="build", skill_edit="Use make -j")
    site.sh(
        "echo secret > wip; git add wip; git commit -qm unpushed; echo staged > s; git add s;"
        " echo more >> app.py"
    )
    checkout = "git status --porcelain -uno; git rev-parse HEAD; git write-tree; git worktree list"
    before = site.sh(checkout).stdout

    assert "Pin the compiler" in site.slotfs("learn", "--dry-run").stdout
    assert (pending(site), site.sh("git branch -a --list '*learning*'").stdout) == (["r1", "r2"], "")
    assert f"Review and merge: {branch}" in site.slotfs("learn").stdout
    assert site.sh(checkout).stdout == before
    assert on_remote(site, f"diff --name-only main {branch}").split() == [
        ".claude/skills/build/PROPOSED_EDITS.md",
        LESSONS,
    ]
    assert (
        on_remote(site, f"rev-list --count main..{branch}")
        == on_remote(site, "rev-list --count main")
        == "1\n"
    )
    assert site.json("inbox") == {"proposals": [], "branches": [{"repo": str(site.work), "branch": branch}]}
    assert "Pin the compiler" not in site.slotfs("context").stdout

    site.slotfs("unmount")
    site.mount()
    site.sh(
        f"git clone -q ../remote ../owner; cd ../owner; git merge -q --squash origin/{branch};"
        f" git commit -qm ok; git push -q"
    )
    site.sh("git commit -qam mine; git pull -q --no-rebase --no-edit")
    assert "Pin the compiler (run r1)" in site.run("cat /slots/CONTEXT.md").stdout
    assert site.json("inbox")["branches"] == []


def test_a_failed_push_leaves_proposals_pending_and_the_day_has_one_branch(site, branch):
    propose(site, "r1", lesson="One")
    site.sh(
        "printf '#!/bin/sh\\necho closed; exit 1' > ../remote/hooks/pre-receive;"
        " chmod +x ../remote/hooks/pre-receive"
    )
    assert "stay pending" in site.slotfs("learn", status=1).stderr
    assert pending(site) == ["r1"]
    site.sh("rm ../remote/hooks/pre-receive")
    site.slotfs("learn")
    propose(site, "r2", lesson="Two")
    site.slotfs("learn")
    assert "No proposals" in site.slotfs("learn").stdout
    assert on_remote(site, "branch --format='%(refname:short)'").split() == [branch, "main"]
    bullets = [
        line[15:]
        for line in on_remote(site, f"show {branch}:{LESSONS}").splitlines()
        if line.startswith("- ")
    ]
    assert bullets == ["One (run r1)", "Two (run r2)"]


def test_hooks_see_what_they_would_in_a_push_by_hand(site):
    site.env["GIT_ICASE_PATHSPECS"] = "1"
    site.sh(
        """printf '#!/bin/sh\\nenv | grep ^GIT_ | sort >> ~/seen\\n' > .git/hooks/pre-push
        echo 'read _ new _; git diff --quiet origin/main $new -- "*.md"' >> .git/hooks/pre-push
        chmod +x .git/hooks/pre-push; git push -q origin main:other; mv ~/seen ~/by-hand"""
    )
    propose(site, "r1", lesson="One")
    assert "`git push` failed" in site.slotfs("learn", status=1).stderr
    assert (site.root / "seen").read_text() == (site.root / "by-hand").read_text()


def test_hooks_in_gits_config_run_only_for_the_push(site, branch, monkeypatch):
    """Git runs them from 2.54 on. An older one can still say whether we have disabled them."""
    events = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "post-index-change")
    for scope, name in (("--global", "Lint"), ("--local", "a.b=c d")):
        site.sh(f"git config {scope} 'hook.{name}.command' 'touch ~/ran; false'")
        site.sh("; ".join(f"git config {scope} --add 'hook.{name}.event' {event}" for event in events))
    propose(site, "r1", lesson="One")
    site.slotfs("learn")
    assert (learned(site, branch), (site.root / "ran").exists()) == (["One"], False)

    for name, value in {"COUNT": "1", "KEY_0": "user.name", "VALUE_0": "Kept"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    git, enabled = Repository(str(site.work)).git, ("config", "--default=true", "hook.a.b=c d.enabled")
    assert (git(*enabled), git(*enabled, hooks=True), git("config", "user.name")) == ("false", "true", "Kept")


@pytest.mark.parametrize("where", ["local", "remote"])
def test_a_stray_file_on_the_branch_stops_the_push(site, branch, where):
    site.sh(
        f"git switch -qc {branch}; mkdir .factory/memory2; echo x > .factory/memory2/x;"
        f" git add .factory/memory2; git commit -qm x; git switch -q main"
    )
    if where == "remote":
        site.sh(f"git push -q origin {branch}; git branch -qD {branch}")
    before = on_remote(site, "for-each-ref")
    propose(site, "r1", lesson="One")
    assert ".factory/memory2/x" in site.slotfs("learn", status=1).stderr
    assert (on_remote(site, "for-each-ref"), pending(site)) == (before, ["r1"])


def test_a_link_in_the_repository_is_not_followed(site):
    (site.root / "outside").write_text("untouched")
    site.sh(f"ln -sf ~/outside {LESSONS}; git add .; git commit -qm link; git push -q")
    propose(site, "r1", lesson="One")
    assert "plain file" in site.slotfs("learn", status=1).stderr
    assert (site.root / "outside").read_text() == "untouched"


def test_a_pull_request_is_opened_once_and_only_then_are_proposals_learned(site, branch, forge):
    (site.root / "refuse").touch()
    propose(site, "r1", lesson="One")
    assert "HTTP 502" in site.slotfs("learn", status=1).stderr
    assert pending(site) == ["r1"]
    (site.root / "refuse").unlink()
    assert "https://example.com/pull/1" in site.slotfs("learn").stdout
    assert on_remote(site, f"rev-list --count main..{branch}") == "1\n"
    propose(site, "r2", lesson="Two")
    assert "https://example.com/pull/1" in site.slotfs("learn").stdout
    asked = (site.root / "gh.log").read_text()
    ours = f"--repo forge.invalid/team/app --head {branch}"
    assert (asked.count(f"pr create {ours} --base main"), asked.count(f"pr list {ours}")) == (2, 3)
    assert "pr merge" not in asked


def test_a_pull_request_that_was_not_opened_is_reported(site, forge):
    (site.root / "signed-out").touch()
    assert "No pull request was opened: gh is not signed in to forge.invalid" in learn(site, "r1", "A").stdout
    site.sh("git config --unset remote.origin.pushurl")
    propose(site, "r2", lesson="B")
    (result,) = site.json("learn")["branches"]
    assert result["pull_request"] is None
    assert "not that of a GitHub repository" in result["remarks"][0]
    assert "pr " not in (site.root / "gh.log").read_text()


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://me:password@Forge.invalid:8443/team/app.git/", "forge.invalid"),
        ("ssh://git@ssh.github.com:443/team/app", "github.com"),
        ("forge.invalid:team/app.git", "forge.invalid"),
    ],
)
def test_the_host_and_name_are_read_from_any_form_of_address(tmp_path, url, host):
    repository = Repository(str(tmp_path))
    repository.git("init")
    repository.git("remote", "add", "origin", url)
    assert place_of(repository, "origin") == (host, "team/app")


def test_without_a_remote_the_branch_is_local(site, branch):
    site.sh("git remote remove origin")
    propose(site, "r1", lesson="One")
    assert "No pull request was opened: the repository has no remote" in site.slotfs("learn").stdout
    site.sh(f"git merge -q {branch}")
    assert "One (run r1)" in (site.memory / "lessons.md").read_text()


def test_the_slot_follows_the_branch_and_shows_the_skills(site):
    site.sh(
        f"git switch -qc other; echo '- other' > {LESSONS}; mkdir -p .claude/skills/ship;"
        "echo Ship it > .claude/skills/ship/SKILL.md; git add .; git commit -qm other"
    )
    agent = site.agent("r1", "--mission", "default", cwd=site.root / "etc")
    assert agent.sh("cat /slots/memory/lessons.md; ls /slots/memory") == "- other\nlessons.md\nskills\n"
    assert "`ship` (memory/skills/ship/SKILL.md): Ship it" in agent.sh("slotfs context")
    agent.sh("test ! -e ~/work/.factory/memory/lessons.md -a ! -e ~/work/.claude/skills/ship")
    site.sh("git switch -q main")
    eventually(lambda: os.listdir(site.memory) == [])
    site.configure(BACKEND + "# edited")
    site.sh("git switch -q other")
    assert agent.sh("cat /slots/memory/lessons.md") == "- other\n"


def test_the_workspace_is_no_way_round(site):
    site.configure(BACKEND.replace("}", ' dir = "docs/memory"\n skills = "docs/skills"\n}'))
    site.sh("git add .; git commit -qm lessons")
    agent = site.agent("r1")
    for attempt in (
        "echo x >> docs/memory/lessons.md",
        "rm docs/memory/lessons.md",
        "mv docs/memory docs/old",
        "mv docs old",
        "mkdir -p docs/skills/evil",
        "mkdir -p .claude; touch .claude/settings.json",
        "rm -r .factory",
    ):
        agent.sh(attempt, status=1)
    assert agent.sh(
        "echo x > docs/guide.md; echo y > /slots/memory/note.md; git status --porcelain"
    ).split() == [
        *("??", "docs/guide.md"),
        *("??", "docs/memory/note.md"),
    ]


def test_mistakes_in_the_block_are_named(site):
    for old, new, said in [
        ("~/work", "~/etc", "not the top of a git work tree"),
        ("}", 'dir = "../up"\n}', "inside the repository"),
        ("}", 'skills = ".git/hooks"\n}', "inside the repository"),
        ("}", 'branch_prefix = "--force"\n}', "start of a branch name"),
    ]:
        assert (
            said in site.slotfs("check", "--config", write(site, BACKEND.replace(old, new)), status=2).stdout
        )


def write(site, backend):
    (site.root / "try.hcl").write_text('mission "default" {\n memory { description = "x" }\n}\n' + backend)
    return site.root / "try.hcl"


def learned(site, branch):
    return [
        line[15:-9]
        for line in on_remote(site, f"show {branch}:{LESSONS}").splitlines()
        if line.startswith("- ")
    ]


def learn(site, run, lesson):
    propose(site, run, lesson=lesson)
    return site.slotfs("learn", status=None)


def test_work_that_was_never_pushed_is_never_dropped(site, branch):
    site.sh("git remote rename origin spare; git remote remove spare")
    learn(site, "r1", "One")
    site.sh("git remote add origin ../remote")
    learn(site, "r2", "Two")
    assert learned(site, branch) == ["One", "Two"]
    site.sh(
        f"git switch -q {branch}; sed -i s/Two/Reworded/ {LESSONS}; git commit -qa --amend --no-edit;"
        f" git switch -q main"
    )
    assert "diverged" in learn(site, "r3", "Three").stderr
    assert "Reworded" in site.sh(f"git show {branch}").stdout


def test_a_squashed_branch_starts_anew_and_brings_nothing_back(site, branch):
    learn(site, "r1", "Bad")
    site.sh(
        f"git merge -q --squash {branch}; git commit -qm ok; sed -i /Bad/d {LESSONS}; git commit -qam no;"
        f" git push -q"
    )
    assert site.json("inbox")["branches"] == []
    learn(site, "r2", "Good")
    assert learned(site, branch) == ["Good"]
    site.sh(f"git push -q origin :{branch}")
    assert site.json("inbox")["branches"] == []


def test_a_shallow_clone_adds_to_the_days_branch(site, branch):
    learn(site, "r1", "One")
    site.sh(
        "git commit -q --allow-empty -m a; git commit -q --allow-empty -m b; git push -q;"
        " git clone -q --depth 1 file://$HOME/remote ../ci"
    )
    site.configure(BACKEND.replace("~/work", "~/ci"))
    learn(site, "r2", "Two")
    assert learned(site, branch) == ["One", "Two"]


def test_the_main_branch_is_never_guessed(site, branch):
    site.sh(
        "git remote remove origin; git branch -m dev; git switch -qc feature;"
        " git commit -q --allow-empty -m wip"
    )
    assert "init.defaultBranch" in learn(site, "r1", "One").stderr
    site.sh("git config init.defaultBranch dev")
    assert "into dev" in site.slotfs("learn").stdout
    assert "wip" not in site.sh(f"git log {branch}").stdout


def test_the_starter_makes_way_for_a_teammates_lessons_but_an_accepted_one_stays(site):
    site.sh(
        f"git clone -q ../remote ../mate; cd ../mate; mkdir -p .factory/memory;"
        f" echo '- theirs' > {LESSONS}; git add .; git commit -qm x; git push -q"
    )
    site.sh("git fetch -q; slotfs mount; git pull -q; git rm -q --cached -r .factory")
    assert "Commit it before you pull" in learn(site, "r1", "One").stdout
    assert (site.work / LESSONS).read_text() == "- theirs\n"


def test_a_work_tree_that_would_hide_lessons_or_skills_is_refused(site):
    site.sh("git add .; git commit -qm lessons; git sparse-checkout set src")
    assert "git sparse-checkout add" in site.slotfs("check", status=2).stdout
    site.sh("git sparse-checkout disable; mkdir -p .claude; ln -s ../.agents/skills .claude/skills")
    assert 'skills = ".agents/skills"' in site.slotfs("check", status=2).stdout


def test_a_secret_is_not_pushed_and_the_others_are(site, branch):
    token = github_token()
    propose(site, "r1", lesson="Ask first", summary=f"It used {token}")
    propose(site, "r2", lesson="Pin the compiler")
    done = site.slotfs("learn", status=1)
    assert "holds a GitHub token, so it was not pushed" in done.stderr
    pushed = on_remote(site, f"log -p {branch}")
    assert (token in pushed + done.stderr, "Pin the compiler" in pushed, pending(site)) == (
        False,
        True,
        ["r1"],
    )


@pytest.mark.parametrize("way", ["--no-rebase", "--rebase"])
def test_what_two_people_remember_merges_on_a_pull(site, tmp_path, way):
    share = f"git add -A; git commit -qm notes; git pull -q {way} --no-edit; git push -q"
    site.sh(share)
    with contextlib.closing(Site(tmp_path / "other")) as other:
        other.sh(f"git clone -q {site.root}/remote .")
        other.configure(BACKEND).mount()
        for fact in ("one", "two"):
            for person in (site, other):
                person.sh(f"slotfs remember {fact} of {person.root.name}; {share}")
        assert (other.memory / "memory.md").read_text().count("- (") == 4
        assert other.status()["warnings"] == []


def test_a_checkout_in_a_run_that_would_change_the_memory_fails_whole(site):
    site.sh(
        """git branch bare; git add -A; git commit -qm memory; echo new >app.py; git commit -qam code
        printf '#!/bin/sh\\necho "own $(basename $0)"' | tee .git/hooks/{post-checkout,pre-commit}
        chmod +x .git/hooks/*"""
    )
    state = "git status --porcelain --branch; cat app.py"
    before = site.sh(f"touch untracked; {state}").stdout
    for command in ("checkout bare", "switch --detach bare"):
        assert "Nothing was changed" in site.run(f"git {command}", status=1).stderr
        assert site.sh(state).stdout == before
    done = site.run("git switch -c topic; git commit --allow-empty -qm x; git worktree add /tmp/w bare")
    assert (done.stderr.count("own post-checkout"), done.stderr.count("own pre-commit")) == (2, 1)
