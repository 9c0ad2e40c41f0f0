"""`share`, `join` and `leave` with `--git`."""

import re

import pytest

from tests.support.clones import BRANCH, exchange
from tests.support.site import CHECKOUT, SLOTFS, eventually


def test_a_fact_reaches_a_clone_of_another_name_and_no_checkout_is_touched(clones):
    ann, bob = clones.machine("ann"), clones.machine("bob", "webshop")
    hooks = "for h in pre-push pre-commit reference-transaction; do ln -s /bin/false ~/hooks/$h; done"
    ann.sh(f"mkdir ~/hooks; {hooks}; git config --global core.hooksPath ~/hooks")
    clones.git("config", "core.hooksPath", "hooks")
    picture = "find . -type f -print0 | sort -z | xargs -0 sha1sum"
    before = [machine.sh(picture).stdout for machine in (ann, bob)]
    ann.slotfs("remember", "Staging needs the VPN")
    assert "slotfs join --git origin" in ann.slotfs("share", "--git", "origin", "--yes").stdout
    bob.slotfs("join", "--git", "origin")
    assert bob.facts() == ["Staging needs the VPN"]
    assert clones.git("show", f"{BRANCH}:memory.md") == (ann.memory / "memory.md").read_text()
    assert [machine.sh(picture).stdout for machine in (ann, bob)] == before


def test_share_asks_first(clones):
    ann = clones.machine("ann")
    ann.slotfs("remember", "Private")
    refused = ann.slotfs("share", "--git", "origin", status=None)
    assert refused.returncode
    assert "Whoever can read" in refused.stdout
    assert clones.git("branch").split() == ["*", "main"]
    assert ann.status()["git"] == []


def test_join_asks_before_it_sends_earlier_notes(clones, ann):
    bob = clones.machine("bob")
    bob.slotfs("remember", "Mine")
    assert bob.slotfs("join", "--git", "origin", status=None).returncode
    assert "Mine" not in clones.everything()
    bob.slotfs("join", "--git", "origin", "--yes")
    ann.sync()
    assert ann.facts() == ["Staging needs the VPN", "Mine"]
    assert ann.files() == bob.files()


def test_join_asks_also_for_a_note_that_is_as_long_as_it_was_at_the_start(clones, ann):
    bob = clones.machine("bob")
    bob.slotfs("init")
    (note := bob.memory / "memory.md").write_text("- Mine".ljust(note.stat().st_size))
    assert "Whoever can read" in bob.slotfs("join", "--git", "origin", status=None).stdout
    assert "Mine" not in clones.everything()


def test_a_clone_only_hears_that_it_could_join(clones, ann):
    bob = clones.machine("bob")
    assert "slotfs join --git origin" in bob.slotfs("check", status=None).stdout
    assert "VPN" not in bob.slotfs("context").stdout
    bob.slotfs("join", "--git", "origin")
    assert "slotfs join" not in bob.slotfs("check", status=None).stdout


def test_a_namesake_is_not_taken_over(clones, ann, tmp_path):
    bob = clones.machine("bob")
    bob.sh(f"git clone -q {clones.repository(tmp_path, 'side')} ~/shop")
    side = {"cwd": bob.root / "shop"}
    bob.slotfs("remember", "Side business", **side)
    assert (
        "another project" in bob.slotfs("join", "shop", "--git", clones.bare, "-y", status=1, **side).stderr
    )
    assert "no memory of this" in bob.slotfs("join", "--git", clones.bare, "-y", status=1, **side).stderr
    bob.slotfs("join", "--git", "origin")
    assert "VPN" in bob.slotfs("context").stdout
    assert bob.facts() == ["Side business"]
    assert "Side business" not in clones.everything()


@pytest.mark.parametrize("options", [(), ("--history",)])
def test_history_is_sent_only_on_request(clones, options):
    ann = clones.machine("ann")
    ann.slotfs("init")
    ann.slotfs("run", "--id", "first", "--", "slotfs", "remember", "Deploy by ftp")
    ann.slotfs("remember", "Deploy by CI", "--replaces", "ftp")
    ann.slotfs("share", "--git", "origin", "--yes", *options)
    bob = clones.joined("bob")
    assert bob.facts() == ["Deploy by CI"]
    assert ("ftp" in clones.everything()) == bool(options)
    assert ("first" in bob.slotfs("log").stdout) == bool(options)


def test_a_share_that_fails_leaves_nothing(clones):
    ann = clones.machine("ann")
    assert "no remote of this clone" in ann.slotfs("share", "--git", "orgin", "-y", status=2).stderr
    (clones.bare / "hooks/pre-receive").symlink_to("/bin/false")
    assert "Nothing was shared" in ann.slotfs("share", "--git", "origin", "-y", status=1).stderr
    assert ann.status()["git"] == []


def test_a_memory_moves_to_another_remote_only_if_that_takes_it(clones, ann, private):
    (refusal := private / "hooks/pre-receive").symlink_to("/bin/false")
    ann.slotfs("share", "--git", private, "--yes", status=1)
    assert str(ann.door) in ann.sync().stdout
    refusal.unlink()
    ann.slotfs("share", "--git", private, "--yes")
    assert "VPN" in ann.sh(f"git -C {private} show {BRANCH}:memory.md").stdout
    assert str(private) in ann.sync().stdout


def test_after_leave_nothing_travels_and_a_new_join_revives_nothing(ann, bob):
    bob.slotfs("leave")
    bob.slotfs("remember", "Staging is open", "--replaces", "VPN")
    bob.slotfs("sync", status=1)
    ann.slotfs("remember", "Tag first")
    ann.sync()
    bob.slotfs("join", "--git", "origin", "--yes")
    assert bob.facts() == ["Staging is open", "Tag first"]


# It keeps a push waiting, until `held` is deleted.
HOLDS_A_PUSH = """#!/bin/sh
rm hold 2>/dev/null && touch held && timeout 60 sh -c 'while [ -e held ]; do sleep 0.05; done'
exit 0
"""


def test_a_sync_that_is_under_way_sends_nothing_that_is_written_after_leave(clones, ann):
    ann.slotfs("share", "me", "--git", "origin", "--yes")
    (hook := clones.bare / "hooks/pre-receive").write_text(HOLDS_A_PUSH)
    hook.chmod(0o755)
    (clones.bare / "hold").touch()
    ann.slotfs("remember", "Tag first")
    eventually((clones.bare / "held").exists)
    ann.slotfs("remember", "Before", "--slot", "me")
    ann.slotfs("leave", "me")
    ann.slotfs("remember", "Private", "--slot", "me")
    (clones.bare / "held").unlink()
    ann.sync()
    assert "Private" not in clones.everything()


def test_a_shared_memory_is_declared_where_it_is_joined(clones):
    ann, bob = clones.machine("ann"), clones.machine("bob")
    (ann.config / "team.hcl").write_text('memory "team" { description = "Ours" }')
    ann.slotfs("remember", "Lunch is at noon", "--slot", "team")
    assert "join shared/team" in ann.slotfs("share", "team", "--git", "origin", "--yes").stdout
    bob.slotfs("join", "shared/team", "--git", "origin")
    assert "Lunch" in (bob.tree / "shared/team/memory.md").read_text()


def test_a_later_project_of_the_same_name_does_not_inherit_the_link(clones, bob, tmp_path):
    bob.slotfs("unmount")
    bob.sh("rm -r $SLOTFS_CONFIG/project-shop.hcl $SLOTFS_HOME/memories/mission/shop")
    bob.sh(f"git clone -q {clones.repository(tmp_path, 'side')} ~/shop")
    bob.mount().slotfs("remember", "Side business", cwd=bob.root / "shop")
    assert "another project" in bob.slotfs("sync", status=1).stderr
    assert "Side business" not in clones.everything()


def test_a_renamed_project_stays_shared(ann, bob):
    bob.slotfs("project", "--rename", "store")
    assert "Synced missions/store" in bob.sync().stdout
    bob.slotfs("remember", "Tag first")
    exchange(bob, ann)
    assert ann.facts() == ["Staging needs the VPN", "Tag first"]


@pytest.fixture
def two_folders(clones):
    """A machine with plain folders, of which `one` is shared."""
    machine = clones.machine("ann")
    machine.sh("mkdir ~/one ~/two; cd ~/two; slotfs remember Private; cd ~/one; slotfs remember Public")
    machine.slotfs("share", "--git", clones.bare, "--yes", cwd=machine.root / "one")
    return machine


# The daemon dies once, when a memory has moved and its link has not.
DIES_IN_RENAME = """
import os, sys
if "fsmount.daemon" in sys.orig_argv and os.path.exists(fuse := os.path.expanduser("~/die")):
    from fsmount.sharing.git.syncing import GitLinks
    GitLinks.renamed = lambda *_: (os.unlink(fuse), os._exit(1))
"""


@pytest.mark.parametrize("dies", [False, True])
def test_a_project_that_takes_a_shared_ones_old_name_stays_private(clones, two_folders, dies):
    if dies:
        two_folders.with_python(DIES_IN_RENAME)
        two_folders.sh("touch ~/die; slotfs unmount; slotfs mount")
    two_folders.slotfs("project", "one", "--rename", "old", status=None)
    assert not (two_folders.root / "die").exists()
    two_folders.slotfs("project", "two", "--rename", "one")
    assert "Synced missions/old" in two_folders.sync().stdout
    assert "Private" not in clones.everything()


def test_a_folder_that_is_put_in_the_place_of_a_shared_one_is_sent_only_on_request(clones, two_folders):
    two_folders.sh("slotfs unmount; cd $SLOTFS_HOME/memories/mission; rm -r one; cp -r two one")
    assert "another project" in two_folders.mount().slotfs("sync", status=1).stderr
    one = {"cwd": two_folders.root / "one"}
    assert (
        "Whoever can read" in two_folders.slotfs("join", "one", "--git", clones.bare, status=1, **one).stdout
    )
    assert "Private" not in clones.everything()
    two_folders.slotfs("join", "one", "--git", clones.bare, "--yes", **one)
    assert "Private" in clones.everything()


def test_copies_of_one_template_keep_their_memories_apart_in_one_repository(clones, private):
    ann, bob = clones.machine("ann"), clones.machine("bob", "payroll")
    for machine in (ann, bob):
        machine.slotfs("remember", f"From {machine.root.name}")
    ann.slotfs("share", "--git", private, "--yes")
    assert "no memory of this" in bob.slotfs("join", "--git", private, "--yes", status=1).stderr
    bob.slotfs("share", "--git", private, "--yes")
    exchange(ann, bob)
    assert ann.facts() == ["From ann"]
    assert bob.facts() == ["From bob"]


def test_share_lists_no_personal_file(clones):
    ann = clones.machine("ann")
    ann.slotfs("remember", "Tag first")
    ann.sh("mkdir -p auto-memory/claude; echo 'I am new to Go' >auto-memory/claude/user.md", cwd=ann.memory)
    assert "1 file to send: memory.md" in ann.slotfs("share", "--git", "origin", status=1).stdout


def test_joining_does_not_bring_back_the_text_that_a_memory_starts_with(clones, ann):
    (ann.memory / "memory.md").write_text("- Tag first\n")
    ann.slotfs("share", "--git", fresh := clones.repository(ann.root, "fresh"), "--yes")
    bob = clones.machine("bob")
    bob.slotfs("join", "shop", "--git", fresh)
    assert bob.files() == {"memory.md": b"- Tag first\n"}


def test_an_empty_repository_with_sha256_objects_serves_as_well(clones, tmp_path):
    ann, bob, remote = clones.machine("ann"), clones.machine("bob"), tmp_path / "sha256.git"
    ann.sh(f"git init -q --bare --object-format=sha256 {remote}; slotfs remember 'Tag first'")
    ann.slotfs("share", "--git", remote, "--yes")
    bob.slotfs("join", "shop", "--git", remote)
    bob.sh("slotfs restart; slotfs remember 'Lint last'")
    exchange(bob, ann)
    assert ann.facts() == ["Tag first", "Lint last"]
    assert ann.sh(f"git -C {remote} rev-list --count {BRANCH}").stdout == "2\n"


@pytest.fixture
def private(clones, tmp_path):
    return clones.repository(tmp_path, "private")


def test_all_finds_each_project_wherever_and_whenever_it_appears(clones, private, tmp_path):
    desk, laptop = clones.machine("desk"), clones.machine("laptop", "elsewhere")
    for machine in (desk, laptop):
        machine.sh(f"git remote set-url origin {clones.bare}")
        machine.slotfs("remember", f"From the {machine.root.name}")
    desk.slotfs("remember", "I like tabs", "--slot", "me")
    desk.slotfs("share", "--all", "--git", private, "--yes")
    laptop.slotfs("join", "--all", "--git", private, "--yes")
    assert laptop.facts() == ["From the desk", "From the laptop"]
    assert "I like tabs" in laptop.slotfs("context").stdout

    desk.sh("git init -qb main ~/blog; cd ~/blog; slotfs remember 'Drafts are in posts'; slotfs sync")
    laptop.sync()
    blog = tmp_path / "blog.git"
    desk.sh(f"cd ~/blog; git commit -q --allow-empty -m blog; git clone -q --bare . {blog}")
    desk.sh(f"cd ~/blog; git remote add origin {blog}; slotfs context; slotfs sync")
    laptop.sync()
    laptop.sh(f"git clone -q {blog} ~/site; git clone -q {clones.repository(tmp_path, 'other')} ~/blog")
    assert "Drafts are in posts" in laptop.slotfs("context", cwd=laptop.root / "site").stdout
    assert "Drafts are in posts" not in laptop.slotfs("context", cwd=laptop.root / "blog").stdout


def test_all_sends_a_later_project_by_itself_until_it_is_left(clones, private):
    desk = clones.machine("desk")
    desk.slotfs("share", "--all", "--git", private, "--yes")
    desk.slotfs("remember", "Later")
    eventually(lambda: "Later" in desk.sh(f"git -C {private} log --all -p").stdout)
    desk.slotfs("leave", "--all")
    assert desk.status()["git"] == []


# In place of ssh. It lets one call `pass`, and keeps the next waiting until `held` is deleted.
HOLDS_A_FETCH = """#!/bin/sh
cd "$(dirname "$0")"
rm pass 2>/dev/null || { rm hold 2>/dev/null && touch held; }
timeout 60 sh -c 'while [ -e held ]; do sleep 0.05; done'
exec sh -c "$2"
"""


def test_a_sync_that_is_under_way_takes_no_project_after_leave_all(clones, private):
    desk, laptop = clones.machine("desk"), clones.machine("laptop")
    (ssh := desk.root / "ssh").write_text(HOLDS_A_FETCH)
    ssh.chmod(0o755)
    desk.env |= {"GIT_SSH_COMMAND": str(ssh), "GIT_SSH_VARIANT": "simple"}
    desk.slotfs("share", "--all", "--git", f"localhost:{private}", "--yes")
    laptop.slotfs("join", "--all", "--git", private, "--yes")
    laptop.sh("git init -qb main ~/blog; cd ~/blog; slotfs remember 'Drafts are in posts'; slotfs sync")

    desk.sh("touch ~/pass ~/hold")
    commands = [desk.spawn(SLOTFS, "sync", stderr=-2)]
    eventually((desk.root / "held").exists)
    commands.append(desk.spawn(SLOTFS, "leave", "--all"))
    eventually(lambda: desk.status()["git"] == [])
    (desk.root / "held").unlink()
    for command in commands:
        command.communicate()
    assert desk.status()["git"] == []


def test_all_does_not_join_a_teams_repository(clones, ann):
    bob = clones.machine("bob")
    assert (
        "nothing that was shared with --all"
        in bob.slotfs("join", "--all", "--git", "origin", "-y", status=1).stderr
    )


def test_all_leaves_a_teams_memory_with_the_team(clones, ann, private):
    assert "missions/shop stays with" in ann.slotfs("share", "--all", "--git", private, "--yes").stdout
    assert "VPN" not in ann.sh(f"git -C {private} log --all -p").stdout


def test_the_manuals_two_commands_and_its_job(clones):
    share, join, _, job = re.findall(r"```sh\n(.*?)\n```", (CHECKOUT / "docs/sharing.md").read_text(), re.S)
    ann, bob, runner = map(clones.machine, ("ann", "bob", "runner"))
    ann.sh(f"slotfs remember 'Tag first'; {share} --yes")
    assert "Tag first" in bob.sh(f"{join}; slotfs context").stdout
    runner.sh(
        f"slotfs unmount; cd; rm -rf shop; git clone -q --depth 1 file://{runner.door} shop; cd shop; {job}"
    )
    assert "Start the queue" in ann.sh("slotfs sync; slotfs inbox").stdout
