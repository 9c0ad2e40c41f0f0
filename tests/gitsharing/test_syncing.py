"""What travels between two machines, when, and how it is merged."""

import json
import shutil

import pytest

from tests.support.clones import BRANCH, by_hand, exchange
from tests.support.site import append, eventually
from tests.support.tokens import github_token


def test_a_change_is_sent_by_itself_and_fetched_when_a_conversation_starts(clones, ann, bob):
    ann.slotfs("remember", "Tag first")
    eventually(lambda: "Tag first" in clones.git("show", f"{BRANCH}:memory.md"))
    start = {"session_id": "one", "cwd": str(bob.work), "source": "startup"}
    bob.slotfs("hook", "claude", "start", input=json.dumps(start))
    eventually(lambda: "Tag first" in bob.facts())


def test_offline_everything_works_and_unmount_says_what_waits(clones, ann, bob):
    bob.go_offline()
    bob.slotfs("remember", "Staging is open", "--replaces", "VPN")
    assert "ls-remote" in bob.slotfs("sync", status=1).stderr
    assert "missions/shop is not in sync" in bob.slotfs("status").stdout
    assert "1 change of missions/shop" in bob.slotfs("unmount", status=1).stderr
    bob.slotfs("unmount", "--yes")
    bob.go_online()
    bob.mount()
    eventually(lambda: "is open" in clones.git("show", f"{BRANCH}:memory.md"))


def test_a_remote_that_asks_or_hangs_holds_nobody_up(clones, ann):
    bob = clones.machine("bob")
    asks = "echo $GIT_TERMINAL_PROMPT $SSH_ASKPASS_REQUIRE >~/prompts"
    (bob.root / "ssh").write_text(f"#!/bin/sh\n{asks}\nsleep $(cat ~/pause)\ngit upload-pack {clones.bare}")
    (bob.root / "ssh").chmod(0o755)
    bob.sh("echo 0 >~/pause; git remote set-url origin git.invalid:shop; git config core.sshCommand ~/ssh")
    bob.env["GIT_SSH_VARIANT"] = "simple"
    bob.slotfs("join", "--git", "origin")
    bob.sh("echo 60 >~/pause")
    assert "VPN" in bob.slotfs("run", "--", "slotfs", "context", timeout=12).stdout
    bob.slotfs("remember", "Tag first", timeout=12)
    assert bob.status()["waiting"] == {"missions/shop": 1}
    assert (bob.root / "prompts").read_text() == "0 never\n"


def test_a_way_to_connect_that_the_user_has_only_for_some_folders_is_used(clones, ann):
    bob = clones.machine("bob")
    (bob.root / "ssh").write_text('#!/bin/sh\nfor command; do :; done\nexec sh -c "$command"\n')
    (bob.root / "ssh").chmod(0o755)
    bob.env |= {"GIT_SSH": "false", "GIT_SSH_VARIANT": "simple"}
    bob.sh(f"""git remote set-url origin git.invalid:{ann.door}; git config -f ~/job core.sshCommand ~/ssh
        git config --global includeIf.gitdir:~/work/.path ~/job""")
    bob.slotfs("join", "--git", "origin")
    assert bob.facts() == ["Staging needs the VPN"]


def test_two_corrections_of_a_bullet_are_kept_with_a_warning_on_both_machines(ann, bob):
    for machine, text in ((ann, "Staging is open"), (bob, "Staging needs a key")):
        machine.go_offline()
        machine.slotfs("remember", text, "--replaces", "VPN")
    exchange(ann, bob)
    assert ann.facts() == ["Staging is open", "Staging needs a key"]
    assert "two wordings" in ann.warnings()
    assert "two wordings" in bob.warnings()
    ann.slotfs("forget", "is open")
    exchange(ann, bob)
    assert bob.warnings() == ""


@pytest.mark.parametrize("first", ["ann", "bob"])
def test_a_bullet_stays_out_though_the_other_side_has_moved_it(ann, bob, first):
    ann.go_offline()
    bob.go_offline()
    (ann.memory / "memory.md").rename(ann.memory / "old.md")
    bob.slotfs("remember", "Tag first", "--replaces", "VPN")
    exchange(*((ann, bob) if first == "ann" else (bob, ann)))
    assert b"VPN" not in b"".join(ann.files().values())
    assert ann.facts() == ["Tag first"]
    assert ann.files() == bob.files()


@pytest.mark.parametrize("first", ["ann", "bob"])
def test_a_plain_bullet_stays_out_of_a_renamed_note_and_in_any_other(ann, bob, first):
    ann.sh(r"printf -- '- one\n  * two\n' | tee plan.md >other.md", cwd=ann.memory)
    exchange(ann, bob)
    ann.go_offline()
    bob.go_offline()
    ann.sh("mv plan.md todo.md; echo '- three' >>other.md", cwd=ann.memory)
    (bob.memory / "plan.md").write_text("- one\n")
    exchange(*((ann, bob) if first == "ann" else (bob, ann)))
    assert ann.files()["todo.md"] == b"- one\n"
    assert ann.files()["other.md"] == b"- one\n  * two\n- three\n"
    assert ann.files() == bob.files()


def test_a_memory_from_a_backup_revives_nothing(ann, bob):
    bob.sh("slotfs unmount; cd $SLOTFS_HOME/memories/mission; mv shop ~/backup; cp -r ~/backup shop")
    ann.slotfs("remember", "Staging is open", "--replaces", "VPN")
    ann.sync()
    by_hand(ann, "for n in $(seq 200); do git commit -q --allow-empty -m $n; done")
    exchange(ann, bob.mount(), ann)
    assert bob.facts() == ["Staging is open"]


def test_what_cannot_be_merged_is_kept_side_by_side(ann, bob):
    ann.go_offline()
    bob.go_offline()
    ann.sh(f"cd {ann.memory}; printf 'a\\0' >logo.png; echo ann >x; mkdir y; echo ann >y/a.md")
    bob.sh(f"cd {bob.memory}; printf 'b\\0' >logo.png; mkdir x; echo bob >x/b.md; echo bob >y")
    exchange(ann, bob)
    kept = sorted(data for path, data in ann.files().items() if path != "memory.md")
    assert kept == [b"a\0", b"ann\n", b"ann\n", b"b\0", b"bob\n", b"bob\n"]
    assert ann.files() == bob.files()
    assert "another machine's version" in bob.warnings()


def test_folders_modes_links_and_odd_names_travel(clones, ann, bob):
    ann.sh(f"""cd {ann.memory}; mkdir -p a/b c; echo 1 >a/b/n.md; echo 2 >c/n.md; echo 3 >d; echo 4 >run.sh
        echo index >MEMORY.md; ln -s memory.md link; echo 5 >$'q"\\\\\\n\\xff é'; echo 6 >.n.md.swp""")
    exchange(ann, bob)
    ann.sh(f"cd {ann.memory}; rm -r a c d .n.md.swp; echo 7 >c; mkdir d; echo 8 >d/n.md; chmod u+xs run.sh")
    exchange(ann, bob)
    assert ann.files() == bob.files()
    assert not (bob.memory / "a").exists()
    assert (bob.memory / "link").is_symlink()
    assert (bob.memory / "run.sh").stat().st_mode == 0o100755
    names = clones.git("ls-tree", "-r", "--name-only", BRANCH).lower().split("\n")
    assert len(names) == len(set(names))


def test_folders_that_differ_in_case_stay_apart_though_the_users_git_ignores_it(ann, bob):
    ann.sh("git config --global core.ignoreCase true")
    ann.sh("mkdir Docs docs; echo a >Docs/a.md; echo b >docs/b.md", cwd=ann.memory)
    exchange(ann, bob)
    assert ann.files() == bob.files()


def test_what_arrives_has_its_author_for_why_and_undo(ann, bob):
    ann.go_offline()
    for run, text in (("one", "Builds take ten minutes"), ("two", "Tag first"), ("one", "Lint last")):
        ann.slotfs("run", "--id", run, "--", "slotfs", "remember", text)
    ann.slotfs("forget", "VPN")
    exchange(ann, bob)
    assert "run two as ann@" in bob.slotfs("why", "Tag", "first").stdout
    bob.slotfs("undo", "--run", "one", "--yes")
    exchange(bob, ann)
    assert ann.facts() == ["Tag first"]


def test_the_remote_cannot_put_there_what_the_slot_forbids(clones, ann):
    by_hand(
        ann,
        """ln -s /etc/passwd out; ln -s ../../shared/me up; echo x >_WARNINGS.md; echo x >.slot/status
        mkdir .Trash; echo x >.Trash/a; head -c 17M /dev/zero >large; echo fine >fine.md; git add .
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),module; git commit -qm odd
        inner=$(printf '100644 blob %s\\tconfig\\n' $(git rev-parse HEAD:fine.md) | git mktree)
        tree=$( (git ls-tree HEAD; printf '040000 tree %s\\t%s\\n' $inner .. $inner .git) | git mktree)
        git push -q origin $(git commit-tree -p HEAD -m odder $tree):refs/heads/slotfs/missions/shop; exit""",
    )
    tip = clones.git("rev-parse", BRANCH)
    ann.sync()
    assert sorted(path.name for path in (ann.store / "memories/mission/shop").iterdir()) == [
        "fine.md",
        "memory.md",
        "skills",
    ]
    assert [path.name for path in (ann.store / "memories/mission").glob("config")] == []
    assert "out is on the branch, and was not taken in" in ann.warnings()
    assert clones.git("rev-parse", BRANCH) == tip


@pytest.mark.parametrize(
    "rewrite", ["git reset -q --hard HEAD~", "git checkout -q --orphan new", "git reset -q --soft HEAD~"]
)
def test_a_forced_push_loses_nothing_and_revives_nothing(ann, bob, rewrite):
    append(ann.memory / "memory.md", "- Tag first\n- Wrong\n")
    exchange(ann, bob)
    ann.go_offline()
    ann.slotfs("forget", "Wrong")
    by_hand(bob, f"{rewrite}; echo '- By hand' >>memory.md; git add .", "--force")
    exchange(ann, bob, ann)
    assert sorted(ann.facts()) == ["By hand", "Staging needs the VPN", "Tag first"]
    assert ann.files() == bob.files()


def test_a_merge_by_hand_arrives(ann):
    ann.slotfs("remember", "Tag first")
    ann.sync()
    by_hand(
        ann,
        "git checkout -q HEAD~; echo x >plan.md; git add .; git commit -qm x; git merge -q --no-edit @{-1}",
    )
    ann.slotfs("forget", "Tag first")
    ann.sync()
    assert ann.facts() == ["Staging needs the VPN"]
    assert "plan.md" in ann.files()


def test_a_deleted_branch_is_made_again_only_on_request(clones, ann):
    clones.git("branch", "-D", BRANCH)
    assert "is gone" in ann.slotfs("sync", status=1).stderr
    ann.slotfs("share", "--git", "origin", "--yes")
    assert "VPN" in clones.git("show", f"{BRANCH}:memory.md")


def test_a_lost_folder_or_repository_deletes_nothing_of_the_teams(ann, bob):
    bob.stop()
    shutil.rmtree(bob.store / "memories/mission/shop")
    for damaged in (path for path in (bob.store / ".slotfs/git").glob("*/objects/*/*") if path.is_file()):
        damaged.chmod(0o600)
        damaged.write_bytes(b"")
    bob.mount()
    eventually(lambda: not bob.slotfs("sync", status=None).returncode)
    ann.sync()
    assert bob.facts() == ann.facts() == ["Staging needs the VPN"]


def test_a_half_written_file_is_neither_sent_nor_merged(clones, ann, bob):
    whole = (ann.memory / "memory.md").read_text()
    with open(ann.memory / "memory.md", "w") as file:
        ann.sync()
        assert "VPN" in clones.git("show", f"{BRANCH}:memory.md")
        bob.slotfs("forget", "VPN")
        bob.sync()
        assert "open for writing" in ann.slotfs("sync", status=1).stderr
        file.write(f"{whole}- Tag first\n")
    eventually(lambda: not ann.slotfs("sync", status=None).returncode)
    assert ann.facts() == ["Tag first"]


def test_a_secret_stays_and_its_writer_is_told(clones, ann, bob):
    token = github_token()
    assert "stays on this machine" in ann.slotfs("remember", f"The token is {token}").stdout
    ann.slotfs("remember", "Tag first")
    (ann.memory / "setup.md").write_text(f"Use {token}\n")
    assert "setup.md" in ann.sync().stderr
    bob.slotfs("remember", "Lint last")
    exchange(bob, ann)
    assert token not in clones.everything()
    assert bob.facts() == ["Staging needs the VPN", "Tag first", "Lint last"]
    assert f"The token is {token}" in ann.facts()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_a_file_with_nuls_and_a_secret_stays(clones, ann, encoding):
    (ann.memory / "wide.md").write_text(f"\0\n- Use {github_token()}\n", encoding)
    assert "the file stays on this machine" in ann.sync().stderr
    assert "wide.md" not in clones.git("ls-tree", "-r", BRANCH)


def test_a_secret_that_the_branch_has_is_not_taken_from_it(clones, ann):
    by_hand(ann, f"echo '- Use {github_token()}' >>memory.md; git add .")
    ann.slotfs("remember", "Tag first")
    ann.sync()
    assert clones.git("show", f"{BRANCH}:memory.md") == (ann.memory / "memory.md").read_text()


def test_personal_files_go_to_a_team_only_once_the_user_says_so(clones, ann):
    (ann.config / "mine.hcl").write_text('policy "missions/shop" { personal = ["/mine/"] }')
    ann.status()
    ann.sh(f"mkdir {ann.memory}/mine; echo 'I am new to Go' >{ann.memory}/mine/user.md")
    ann.sync()
    assert "new to Go" not in clones.everything()
    (ann.config / "mine.hcl").unlink()
    eventually(lambda: "new to Go" in clones.everything())


def test_a_programs_own_notes_are_personal_whatever_else_is(clones, ann):
    (ann.config / "mine.hcl").write_text('policy "missions/shop" { personal = ["/mine/"] }')
    ann.status()
    ann.sh("mkdir -p auto-memory/claude; echo 'I am new to Go' >auto-memory/claude/user.md", cwd=ann.memory)
    ann.sync()
    assert "new to Go" not in clones.everything()
    (ann.config / "mine.hcl").write_text('policy "missions/shop" { personal = ["!/auto-memory/"] }')
    eventually(lambda: "new to Go" in clones.everything())


def test_forget_and_redact_reach_what_waits(clones, ann):
    (refusal := clones.bare / "hooks/pre-receive").symlink_to("/bin/false")
    for text in ("door code plum7788", "A slip"):
        ann.slotfs("run", "--", "slotfs", "remember", text)
    ann.slotfs("sync", status=1)
    ann.slotfs("forget", "slip")
    assert "commit" not in ann.slotfs("redact", "--text", "-", "--yes", input="plum7788").stderr
    assert (
        "plum" not in ann.sh("git -C $SLOTFS_HOME/.slotfs/git/* cat-file --batch-all-objects --batch").stdout
    )
    refusal.unlink()
    ann.sync()
    assert "plum" not in clones.everything()
    assert "slip" not in clones.everything()


def test_redact_names_the_commits_that_still_hold_the_text(clones, ann):
    commit = clones.git("rev-parse", "--short", BRANCH).strip()
    assert f"added it ({commit})" in ann.slotfs("redact", "--text", "-", "--yes", input="the VPN").stderr


def test_redact_names_a_merge_that_added_the_text(clones, ann):
    by_hand(
        ann,
        "git checkout -qb side; echo side >side.md; git add .; git commit -qm Side; git checkout -q -\n"
        "git merge -q --no-ff --no-commit side; echo plum7788 >merged.md; git add .",
    )
    ann.sync()
    commit = clones.git("rev-parse", "--short", BRANCH).strip()
    assert f"added it ({commit})" in ann.slotfs("redact", "--text", "-", "--yes", input="plum7788").stderr


def test_a_proposal_stays_until_it_is_accepted(clones, ann, bob):
    ann.slotfs("run", "--", "slotfs", "propose", "Pin the compiler")
    ann.sync()
    assert "compiler" not in clones.everything()
    ann.slotfs("accept", ann.status()["proposals"][0]["id"])
    exchange(ann, bob)
    assert "Pin the compiler" in (bob.memory / "lessons.md").read_text()


def test_a_ci_jobs_proposals_reach_the_team_and_are_decided_once(clones, ann, bob):
    job = clones.machine("job")
    job.env["CI"] = "true"
    job.slotfs("join", "--git", "origin")
    job.slotfs("run", "--id", "build-7", "--", "slotfs", "propose", "Start the queue first")
    job.slotfs("run", "--", "slotfs", "propose", f"Log in with {github_token()}")
    assert "stays on this machine" in job.sync().stderr
    job.slotfs("unmount")
    exchange(ann, bob)
    [proposal] = bob.status()["proposals"]
    assert "lessons.md" not in bob.files()
    ann.slotfs("accept", proposal["id"])
    exchange(ann, bob)
    assert bob.facts("lessons.md") == ["Start the queue first (run build-7)"]
    assert bob.status()["proposals"] == []
