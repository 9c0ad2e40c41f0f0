import json
import os
import re
import signal
import socket
import sys

import psutil
import pytest

from tests.support.site import SLOTFS, eventually

BOTH_WAYS = pytest.mark.parametrize("way", [[], ["--no-sandbox"]], ids=["sandbox", "no sandbox"])


@BOTH_WAYS
@pytest.mark.parametrize(
    ("mission", "names"),
    [
        ("default", "CONTEXT.md me memory notes scratchpad"),
        ("reader", "CONTEXT.md notes"),
        ("empty", "CONTEXT.md"),
    ],
)
def test_a_mission_gets_its_own_slots(common, way, mission, names):
    assert common.run("cd $SLOTFS_SLOTS; echo *", "--mission", mission, *way).stdout == names + "\n"


@BOTH_WAYS
def test_variables_and_closing_words(site, way):
    done = site.run("env; echo made > $TMPDIR/file", *way)
    seen = dict(re.findall("(?m)^(SLOTFS_[A-Z]+|TMPDIR)=(.*)", done.stdout))
    run, slots = seen["SLOTFS_RUN"], seen["SLOTFS_SLOTS"] if way else "/slots"
    assert re.fullmatch("[a-z0-9]{12}", run)
    assert seen == {
        "SLOTFS_RUN": run,
        "SLOTFS_MISSION": "default",
        "SLOTFS_SLOTS": slots,
        "SLOTFS_SCRATCH": f"{slots}/scratchpad",
        "TMPDIR": f"{slots}/scratchpad",
    }
    assert (site.store / "scratchpads/default" / run / "file").read_text() == "made\n"
    (listed,) = site.status()["runs"]
    assert (listed["id"], listed["state"], listed["size"]) == (run, "idle", 4096)
    assert (
        done.stderr
        == f"slotfs: Run {run} of mission default has ended. Its scratchpad expires at {listed['expires']}.\n"
    )


def test_it_mounts_if_needed(unmounted):
    assert unmounted.run("cat /slots/CONTEXT.md").stdout.startswith("# Memory of mission work")
    assert unmounted.json("status")["mounted"]


@BOTH_WAYS
def test_exit_status_and_standard_streams(common, way):
    assert common.run("tr a b; exit 42", *way, input="aaa", status=42).stdout == "bbb"
    common.run("kill -KILL $$", *way, status=137)
    assert "no-such-program" in common.slotfs("run", *way, "--", "no-such-program", status=127).stderr
    assert common.slotfs("run", *way, "echo", "--id", "$HOME", "*").stdout == "--id $HOME *\n"


@BOTH_WAYS
@pytest.mark.parametrize("name", ["TERM", "INT", "HUP"])
def test_signals_reach_the_command(common, way, name):
    script = f"trap 'echo caught; exit 5' {name}; echo ready; while :; do sleep 0.05; done"
    process = common.spawn(SLOTFS, "run", *way, "--", "bash", "-c", script)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.Signals[f"SIG{name}"])
    assert (process.stdout.read(), process.wait(20)) == ("caught\n", 5)


@BOTH_WAYS
def test_the_command_starts_with_the_signals_that_run_was_given(common, way):
    command = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    masks = common.call(["nohup", SLOTFS, "run", *way, "--", *command]).stdout.split()[1::2]
    assert [int(mask, 16) for mask in masks] == [0, 1 << (signal.SIGHUP - 1)]


def test_a_sandbox_starts_any_program_without_the_help_of_env(common):
    program, environment = common.work / "a=b", common.env | {"LC_ALL": "", "LANG": "C", "odd-name": "é=1"}
    program.write_text('printf %s "$1" | od -An -tx1')  # It has no `#!`.
    assert "Permission denied" in common.slotfs("run", "--", program, status=126).stderr
    program.chmod(0o755)
    run = ["run", "--hide", "/usr/bin/env", "--"]
    assert common.slotfs(*run, program, os.fsdecode(b"\xff-")).stdout == " ff 2d\n"
    environment |= {"PYTHONCOERCECLOCALE": "0", "LC_CTYPE": "C"}
    assert common.slotfs(*run, "printenv", "odd-name", "LC_CTYPE", env=environment).stdout == "é=1\nC\n"


@pytest.mark.parametrize(("way", "ending"), [([], "exit"), ([], "kill"), (["--no-sandbox"], "exit")])
def test_nothing_outlives_the_run(site, way, ending):
    agent = site.agent("r", *way)
    agent.sh("(setsid nohup sleep 600 >/dev/null 2>&1 &)")
    below = psutil.Process(agent.process.pid)
    sleeper = eventually(lambda: [p for p in below.children(recursive=True) if p.name() == "sleep"])
    assert site.status()["runs"][0]["state"] == "running"
    agent.end() if ending == "exit" else agent.process.kill()
    eventually(lambda: not sleeper[0].is_running() or sleeper[0].status() == psutil.STATUS_ZOMBIE)
    eventually(lambda: site.status()["runs"][0]["state"] == "idle")


def test_what_is_writable(site):
    for name in ("extra", "other"):
        (site.root / name).mkdir()
    agent = site.agent("r", "--write", site.root / "extra")
    marker = f"slotfs-test-{os.getpid()}"
    agent.sh(f"touch here ../extra/there /tmp/{marker} /var/tmp/{marker} /dev/shm/{marker}")
    assert (os.listdir(site.work), os.listdir(site.root / "extra")) == (["here"], ["there"])
    assert not any(os.path.exists(f"{top}/{marker}") for top in ("/tmp", "/var/tmp", "/dev/shm"))
    for folder in ("/", "/etc", "/usr", "/slots", "/run", sys.prefix):
        assert agent.errno(f"Path('{folder}/{marker}').touch()") in ("EROFS", "EACCES"), folder
    assert set(re.findall(r"Cap(?:Prm|Eff|Bnd):\t(\w+)", agent.sh("cat /proc/self/status"))) == {"0" * 16}
    assert "Make the folder first" in site.run("true", "--write", "missing", status=2).stderr


def test_the_network_works_unless_turned_off(common):
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"exec 3<>/dev/tcp/localhost/{server.getsockname()[1]}"
        common.run(reach)
        common.run(reach, "--no-network", status=1)
    assert (
        common.run("cat /etc/resolv.conf || true").stdout == common.sh("cat /etc/resolv.conf || true").stdout
    )


def test_a_hosts_socket_is_out_of_reach_unless_named(site):
    path = site.work / "s"
    connect = "import socket; peer = socket.socket(socket.AF_UNIX); peer.connect('s')"
    with socket.socket(socket.AF_UNIX) as service:
        service.bind(str(path))
        service.listen()
        assert site.agent("a").errno(connect) in ("ECONNREFUSED", "EACCES")
        assert site.agent("b", "--write", path).errno(connect) is None


def test_a_socket_that_goes_away_at_the_start_does_not_stop_the_run(site):
    for folder in ("bin", "service"):
        (site.root / folder).mkdir()
    old, new = site.root / "service/old", site.root / "service/new"
    (bwrap := site.root / "bin/bwrap").write_text(f'#!/bin/sh\nrm -f {old}\nexec /usr/bin/bwrap "$@"')
    bwrap.chmod(0o755)
    env = site.env | {"PATH": f"{bwrap.parent}:{site.env['PATH']}"}
    with socket.socket(socket.AF_UNIX) as going, socket.socket(socket.AF_UNIX) as staying:
        going.bind(str(old))
        staying.bind(str(new))
        probe = f"""import pathlib, signal
print(signal.pthread_sigmask(signal.SIG_BLOCK, ()), pathlib.Path('{new}').is_socket())"""
        done = site.slotfs("run", "--read", old.parent, "--", sys.executable, "-c", probe, env=env)
    assert "Trying again" in done.stderr
    assert done.stdout == "set() False\n"


def test_a_resumed_run_finds_its_files_and_its_first_expiry(site):
    record = site.plant_scratchpad("r1", days_old=3) / ".squadron-run.json"
    before = record.read_text()
    first = site.run("echo more >> $TMPDIR/work.txt", "--id", "r1")
    site.slotfs("unmount")
    second = site.run("cat $TMPDIR/*", "--id", "r1")
    assert (second.stdout, second.stderr, record.read_text()) == ("work\nmore\n", first.stderr, before)


def test_ids_that_cannot_be_used(site):
    site.configure('mission "twin" { scratchpad = true }').json("sweep")
    site.plant_scratchpad("old", days_old=8)
    assert "expired at 20" in site.run("true", "--id", "old", status=1).stderr
    site.json("sweep")
    assert "expired at 20" in site.run("true", "--id", "old", status=1).stderr
    site.run("true", "--id", "taken")
    assert (
        "belongs to a run of mission `default`"
        in site.run("true", "--id", "taken", "--mission", "twin", status=1).stderr
    )
    site.plant_scratchpad("taken", days_old=1, mission="twin")
    assert "MISSION/RUN" in site.run("true", "--id", "taken", status=2).stderr
    assert site.run("echo $SLOTFS_MISSION", "--id", "twin/taken").stdout == "twin\n"
    site.run("true", "--id", "../x", status=2)
    assert "the config has: default, empty" in site.run("true", "--mission", "nope", status=2).stderr


def test_an_id_is_free_again_after_history_keep(site):
    site.configure('policy { history_keep = "1d" }').plant_scratchpad("old", days_old=9)
    site.json("sweep")
    assert site.run("ls $TMPDIR", "--id", "old").stdout == ""


def test_it_never_falls_back_from_the_sandbox(site):
    (site.root / "bin").mkdir()
    (site.root / "bin/bwrap").write_text("#!/bin/sh\necho 'bwrap: no user namespaces here' >&2; exit 1")
    (site.root / "bin/bwrap").chmod(0o755)
    done = site.run("touch ran", status=1, env=site.env | {"PATH": f"{site.root}/bin:{site.env['PATH']}"})
    assert "--no-sandbox" in done.stderr
    assert not os.listdir(site.work)


def test_unmount_waits_for_runs(site):
    site.agent("busy")
    assert "run busy is live" in site.slotfs("unmount", status=1).stderr
    site.slotfs("unmount", "--yes")
    assert not site.is_mounted()


def test_a_run_that_lost_its_daemon_resumes(site):
    agent = site.agent("r")
    agent.sh("echo kept > $TMPDIR/a")
    site.kill()
    assert agent.errno("(scratchpad / 'b').touch()") == "ENOTCONN"
    agent.end()
    assert site.run("cat $TMPDIR/a", "--id", "r").stdout == "kept\n"


def test_direct_scratch_passes_the_quota_but_not_the_record(site):
    site.configure('policy { scratch_quota = "64KiB" }')
    agent, record = site.agent("r", "--direct-scratch"), ".squadron-run.json"
    agent.sh("head -c 1M /dev/zero > $TMPDIR/big; slotfs promote $TMPDIR/big memory")
    assert "fuse" not in agent.sh("stat -f -c %T $TMPDIR")
    for attempt in ("read_text()", "write_text('')", "unlink()", "rename(scratchpad / 'x')"):
        assert agent.errno(f"(scratchpad / '{record}').{attempt}") in ("EACCES", "EBUSY", "EROFS"), attempt
    assert agent.py("sorted(os.listdir(scratchpad / '..'))") == [
        "CONTEXT.md",
        "me",
        "memory",
        "notes",
        "scratchpad",
    ]
    assert json.loads((site.store / "scratchpads/default/r" / record).read_text())["cleanup_days"] == 7
    assert site.json("log", "--run", "r")[0]["path"] == "big"


@BOTH_WAYS
def test_a_read_only_run_changes_no_memory(site, way):
    (site.notes / "a.md").write_text("kept\n")
    agent = site.agent("r", "--read-only", *way)
    site.crash()
    assert agent.errno("(notes / 'a.md').write_text('x')") == "EROFS"
    assert agent.errno("(notes / 'a.md').unlink()") == "EROFS"
    assert "--read-only" in agent.sh("slotfs remember a fact", status=1)
    assert (
        agent.sh("cat $SLOTFS_SLOTS/notes/a.md | tee $TMPDIR/copy; slotfs propose a lesson >/dev/null")
        == "kept\n"
    )
    agent.end()
    site.run("slotfs remember a fact", "--id", "r", *way)


def test_read_only_binds_leave_the_scratchpad_writable(site):
    binds = site.json("binds", "--read-only")["binds"]
    assert [bind["name"] for bind in binds if not bind["read_only"]] == ["scratchpad"]


@BOTH_WAYS
@pytest.mark.parametrize(("status", "left"), [(0, []), (3, ["r"])])
def test_rm_deletes_the_scratchpad_only_after_a_success(site, way, status, left):
    site.run(f"touch $TMPDIR/a; exit {status}", "--id", "r", "--rm", *way, status=status)
    assert os.listdir(site.store / "scratchpads/default") == left
    assert site.json("runs")[0]["exit_status"] == status


def test_rm_leaves_a_scratchpad_that_another_command_is_using(site):
    other = site.agent("r")
    site.run("echo kept >$TMPDIR/a", "--id", "r", "--rm")
    assert other.sh("cat $TMPDIR/a") == "kept\n"
