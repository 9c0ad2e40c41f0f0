import os
import shutil
import signal
import sys
import textwrap

import pytest

from tests.support.site import SLOTFS, eventually, refused

SQUADRON = {
    "base.hcl": """
        variable "shop" { default = "bakery" }
        model "fast" { provider = "openai" }
        memory "recipes" { description = "Recipes of the ${vars.shop}" }
        memory "suppliers" { description = load("prose/suppliers.txt") }
    """,
    "prose/suppliers.txt": "Who sells what.\n",
    "jobs/order.hcl": """
        mission "order" {
          commander { model = models.fast.mini }
          memories   = [memories.recipes, "suppliers"]
          scratchpad = true
          memory {
            description = <<-EOT
              Past orders
            EOT
          }
          task "buy" { objective = "Order ${inputs.item}" }
        }
    """,
}


def test_a_squadron_project_and_home_work_unchanged(unmounted):
    site = unmounted
    for name, text in SQUADRON.items():
        (site.config / name).parent.mkdir(parents=True, exist_ok=True)
        (site.config / name).write_text(textwrap.dedent(text))
    site.plant_scratchpad("k3f9x0a1b2c4", days_old=1, mission="order")
    (site.store / "memories/mission/order").mkdir(parents=True)
    (site.store / "memories/mission/order/may.md").write_text("flour\n")
    site.mount().sh("echo rye > shared/recipes/bread.md", cwd=site.tree)
    site.slotfs("unmount")
    assert not site.is_mounted()
    site.mount()
    files = "shared/recipes/bread.md missions/order/* scratchpads/order/*/*"
    assert site.sh(f"cat {files}", cwd=site.tree).stdout == "rye\nflour\nwork\n"
    assert [slot["description"] for slot in site.status()["slots"]] == [
        "Past orders",
        "Recipes of the bakery",
        "Who sells what.",
    ]
    assert sorted(os.listdir(site.config)) == ["base.hcl", "jobs", "prose"]


def test_a_first_start_needs_nothing(unmounted):
    site = unmounted
    site.env = {name: value for name, value in site.env.items() if not name.startswith("SLOTFS_")}
    site.store, site.tree = site.root / ".local/share/slotfs", site.root / "agent-memory"
    assert "starter config" in site.slotfs("mount").stdout
    assert os.listdir(site.root / ".config/slotfs") == ["slotfs.hcl"]
    assert [slot["address"] for slot in site.status()["slots"]] == [
        "missions/default",
        "shared/me",
        "shared/notes",
    ]
    assert sorted(os.listdir(site.tree / "missions/default")) == ["memory.md", "skills"]
    (site.tree / "missions/default/memory.md").write_text("mine")
    site.slotfs("unmount")
    assert "starter" not in site.slotfs("mount").stdout
    assert (site.tree / "missions/default/memory.md").read_text() == "mine"


def test_mounting_twice_or_at_once_gives_one_daemon(unmounted):
    site = unmounted.configure()
    racers = [site.spawn(SLOTFS, "mount") for _ in range(4)]
    assert sorted(racer.stdout.read().split()[0] for racer in racers) == ["Already"] * 3 + ["Mounted"]
    assert "already mounted at" in site.slotfs("mount", site.root / "elsewhere", status=1).stderr
    site.slotfs("unmount")
    assert not site.is_mounted()
    assert site.slotfs("unmount").stdout == "Not mounted\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_unmounts_cleanly(unmounted, number):
    daemon = unmounted.configure().spawn(SLOTFS, "mount", "--foreground")
    assert daemon.stdout.readline().startswith("Mounted at")
    (unmounted.notes / "a").write_text("kept")
    daemon.send_signal(number)
    assert daemon.wait(20) == 0
    assert not unmounted.is_mounted()
    assert (unmounted.stored_notes / "a").read_text() == "kept"


def test_mount_alone_recovers_from_a_crash(site):
    (site.notes / "a").write_text("kept")
    site.kill()
    with refused("ENOTCONN"):
        os.listdir(site.tree)
    status = site.json("status")
    assert (status["mounted"], status["pid"]) == (False, None)
    assert "slotfs mount" in status["problems"][0]
    del site.env["SLOTFS_MOUNT"], site.env["SLOTFS_CONFIG"]
    site.slotfs("mount")
    assert (site.notes / "a").read_text() == "kept"
    site.kill()
    site.slotfs("unmount")
    assert not site.is_mounted()


def test_the_daemon_leaves_when_unmounted_by_hand(site):
    site.call(["fusermount3", "-u", site.tree])
    eventually(lambda: site.pid() is None)
    assert site.mount().notes.is_dir()


def test_a_bug_in_a_handler_costs_one_request(unmounted):
    site = unmounted.configure()
    site.expected_in_log.append("mkdir failed")
    broken = (
        "import backends.directory as d, fsmount.cli.main as m; d.DirectoryBackend.mkdir = None; m.main()"
    )
    site.spawn(sys.executable, "-c", broken, "mount", "--foreground").stdout.readline()
    with refused("EIO"):
        (site.notes / "d").mkdir()
    (site.notes / "a").write_text("still serving")
    assert "TypeError" in (site.store / ".slotfs/daemon.log").read_text()


def test_places_that_cannot_work_are_refused(unmounted):
    site = unmounted.configure()
    assert "one inside the other" in site.slotfs("mount", site.store / "mnt", status=2).stderr
    assert "one inside the other" in site.slotfs("mount", "--home", site.tree / "store", status=2).stderr
    (site.work / "file").touch()
    assert "not empty" in site.slotfs("mount", site.work, status=2).stderr
    site.store.chmod(0o777)
    assert "chmod go-w" in site.slotfs("mount", status=2).stderr
    site.store.chmod(0o700)
    (site.root / "open").mkdir()
    (site.root / "open").chmod(0o777)
    (site.root / "open/link").symlink_to(site.store)
    assert "another user controls" in site.slotfs("--home", site.root / "open/link", "mount", status=2).stderr


def test_a_store_of_a_newer_format_is_left_alone(site):
    site.slotfs("unmount")
    (site.store / ".slotfs/format").write_text("99\n")
    assert "Upgrade slotfs" in site.slotfs("mount", status=1).stderr
    assert "Upgrade slotfs" in site.slotfs("check", status=2).stdout


def test_check_names_each_problem_and_its_remedy(unmounted):
    site = unmounted.configure()
    assert site.json("check")["ok"]
    (site.root / "bin").mkdir()
    (site.root / "bin/true").symlink_to(shutil.which("true"))
    report = site.slotfs("check", status=1, env=site.env | {"PATH": str(site.root / "bin")}).stdout
    assert "Install the package fuse3" in report
    assert "Install the package bubblewrap" in report
    site.configure('memory "x" {}', base="\n")
    assert "slotfs.hcl:2: this memory has no description" in site.slotfs("check", status=2).stdout
    assert "slotfs.hcl:2: this memory has no description" in site.slotfs("mount", status=2).stderr
    assert not site.is_mounted()


def test_control_characters_never_reach_the_terminal(site):
    (site.notes / "a\x1b[2J.md").write_text("\x1b]0;title\x07\n" * 900)
    for command in (["status"], ["log"], ["diff", site.notes / "a\x1b[2J.md"]):
        output = site.slotfs(*command).stdout
        assert "\x1b" not in output
        assert "\\x1b[2J" in output


NOTING_EACH_SLEEP = """
import sys, trio
from fsmount.cli.main import main
sleep = trio.lowlevel.wait_readable
def noting(fd):
    if sys._getframe(1).f_code.co_filename.endswith("fuse/polling.py"):
        print("asleep", flush=True)
    return sleep(fd)
trio.lowlevel.wait_readable = noting
main()
"""


def test_pyfuse3_waits_in_our_loop_which_sleeps_and_lets_others_have_a_turn(unmounted):
    site = unmounted.configure()
    with open(site.root / "sleeps", "w") as sleeps:
        site.spawn(sys.executable, "-c", NOTING_EACH_SLEEP, "mount", "--foreground", stdout=sleeps)
    eventually(lambda: "asleep" in (site.root / "sleeps").read_text())
    busy = [
        site.spawn(sys.executable, "-uc", "import os\nprint()\nwhile True: os.statvfs('.')", cwd=site.tree)
        for _ in range(3)
    ]
    for caller in busy:
        caller.stdout.readline()
    site.configure('memory "new" { description = "x" }')
    assert (site.tree / "shared/new").is_dir()


def test_a_forgotten_home_option_is_pointed_out(site):
    for command, status in (("status", 0), ("unmount", 1), ("mount", 1)):
        done = site.slotfs(command, "--home", site.root / "other", status=status)
        assert "give its --home" in done.stdout + done.stderr
