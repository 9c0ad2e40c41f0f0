import json
import os
import shlex
import time

import pytest

from fsmount.runs.records import RunRecords
from policy.callers import Run
from policy.runs.expiry import Record
from policy.units import DAY
from tests.support.site import SLOTFS, eventually


def expire(site, name):
    site.plant_scratchpad(name, days_old=8)


def a_day_passes(site, run):
    with site.state() as store:
        RunRecords(store).update(run, last_live=time.time() - DAY - 60)


def test_the_timer_deletes_only_what_has_expired(unmounted):
    site = unmounted.configure('policy { sweep_every = "200ms" }').mount()
    (site.notes / "keep.md").write_text("memory")
    kept = [
        site.plant_scratchpad("young", days_old=6.9),
        site.plant_scratchpad("longer", days_old=20, cleanup_days=30),
        site.plant_scratchpad("forever", days_old=900, cleanup_days=0),
        site.plant_scratchpad("damaged", days_old=900, created_at="yesterday"),
    ]
    (site.stored_notes / ".squadron-run.json").write_text(
        (kept[0] / ".squadron-run.json").read_text().replace(": 7", ": 1")
    )
    pad = site.scratchpad("old")
    (pad / "locked").mkdir()
    (pad / "locked/file").write_text("x")
    (pad / "locked").chmod(0o500)
    (site.store / "scratchpads/default/old/link").symlink_to(site.stored_notes)
    expire(site, "old")
    eventually(lambda: len(os.listdir(kept[0].parent)) == len(kept))
    assert not pad.exists()
    assert [(folder / "work.txt").read_text() for folder in kept] == ["work\n"] * 4
    assert (site.notes / "keep.md").read_text() == "memory"


def test_it_runs_at_the_start(unmounted):
    folder = unmounted.plant_scratchpad("old", days_old=8)
    unmounted.mount()
    eventually(lambda: not folder.exists())


@pytest.mark.parametrize("mounted", [True, False])
def test_the_command(unmounted, mounted):
    site = unmounted.mount() if mounted else unmounted.configure()
    site.json("sweep")
    old = site.plant_scratchpad("old", days_old=8)
    (site.plant_scratchpad("bare", days_old=8) / ".squadron-run.json").unlink()
    assert "Would delete scratchpads/default/old" in site.slotfs("sweep", "--dry-run").stdout
    assert old.exists()
    report = site.json("sweep")
    assert (report["deleted"], report["without_record"]) == (["default/old"], ["default/bare"])
    assert os.listdir(old.parent) == ["bare"]


def test_the_links_of_a_run_without_a_sandbox_go_when_it_has_expired(site):
    links = site.store / ".slotfs/slots"
    site.run("echo kept >$SLOTFS_SLOTS/notes/a", "--no-sandbox", "--id", "old")
    with site.state() as store:
        RunRecords(store).update(Run("default", "old"), last_live=0)
        for name, days_old in {"padless": 6, "expired": 8, "live": 7}.items():
            started = time.time() - days_old * DAY
            RunRecords(store).update(Run("reader", name), lifetime=Record(started))
        RunRecords(store).update(Run("reader", "live"), last_live=time.time())
    site.mount().json("sweep")  # The one at the start is over now.
    live = site.agent("live", "--no-sandbox", "--mission", "reader")
    site.plant_scratchpad("young", days_old=1)
    for run in ("default/young", "gone/forgotten", "reader/padless", "reader/expired", "reader/untidy"):
        (links / run).mkdir(parents=True)
        (links / run / "notes").symlink_to(site.stored_notes)
    (links / "reader/untidy/own").touch()
    expire(site, "old")

    def left():
        return sorted(str(path.relative_to(links)) for path in links.glob("*/*"))

    site.json("sweep", "--dry-run")
    assert len(left()) == 7
    site.json("sweep")
    assert left() == ["default/young", "reader/live", "reader/padless", "reader/untidy"]
    assert (sorted(os.listdir(links)), os.listdir(links / "reader/untidy")) == (
        ["default", "reader"],
        ["own"],
    )
    assert live.py("(notes / 'a').read_text()") == "kept\n"
    live.end()
    a_day_passes(site, Run("reader", "live"))
    site.json("sweep")
    assert "reader/live" not in left()


def start_use(site, use):
    pad = site.tree / "scratchpads/default/pad"
    wait = ["sh", "-c", "echo ready; read line; true"]
    if use == "live run":
        process = site.spawn(SLOTFS, "run", "--id", "pad", "--no-sandbox", "--", *wait)
    elif use == "open file":
        process = site.spawn("sh", "-c", f'exec 3>{pad}/held; exec "$@"', "sh", *wait)
    elif use == "working folder":
        process = site.spawn(*wait, cwd=pad)
    else:
        binds = shlex.split(site.slotfs("binds", "--id", "pad", "--format", "bwrap").stdout)
        a_day_passes(site, Run("default", "pad"))
        site.mount()
        system = [word for top in ("/usr", "/bin", "/lib", "/lib64") for word in ("--ro-bind-try", top, top)]
        process = site.spawn("bwrap", "--die-with-parent", *system, *binds, *wait)
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize("use", ["live run", "open file", "working folder", "bind mount"])
def test_a_scratchpad_in_use_is_spared_even_across_a_crash(site, use):
    site.scratchpad()
    user = start_use(site, use)
    expire(site, "pad")
    assert site.json("sweep")["spared"] == {"default/pad": use}
    site.kill()
    assert site.mount().json("sweep")["spared"] == {"default/pad": use}
    user.stdin.close()
    user.wait(20)
    if use == "live run":
        assert site.json("sweep")["spared"] == {"default/pad": use}
        assert site.run("cat $TMPDIR/work.txt", "--id", "pad").stdout == "work\n"
        a_day_passes(site, Run("default", "pad"))
    eventually(lambda: site.json("sweep")["deleted"] == ["default/pad"])


def test_a_scratchpad_is_spared_for_a_day_after_binds_has_resumed_its_run(site):
    site.plant_scratchpad("pad", days_old=6.9)
    site.slotfs("binds", "--id", "pad")
    expire(site, "pad")
    assert site.json("sweep")["spared"] == {"default/pad": "live run"}


def test_a_huge_scratchpad_vanishes_first_and_others_are_served_meanwhile(site):
    site.json("sweep")
    stored = site.plant_scratchpad("huge", days_old=8)
    for folder in range(100):
        (stored / str(folder)).mkdir()
        (stored / f"{folder}/0").touch()
        for number in range(1, 1000):
            os.link(stored / f"{folder}/0", stored / f"{folder}/{number}")
    pad = site.tree / "scratchpads/default/huge"
    assert (pad / "work.txt").exists()
    sweep = site.spawn(SLOTFS, "sweep", "--json")
    while pad.exists():
        assert sweep.poll() is None
    (site.notes / "meanwhile").write_text("served")
    assert os.listdir(pad.parent) == []
    assert os.listdir(stored.parent), "the write waited for the whole deletion"
    assert json.load(sweep.stdout)["deleted"] == ["default/huge"]
    assert os.listdir(stored.parent) == []


def test_an_error_stops_nothing_else(site):
    site.json("sweep")
    site.expected_in_log.append("Could not sweep")
    stuck, other = (site.plant_scratchpad(name, days_old=8) for name in ("a", "b"))
    (stuck / "mounted").mkdir()
    guest = type(site)(site.root / "guest")
    guest.configure().mount(stuck / "mounted")
    try:
        (stuck / "mounted/shared/notes/precious").write_text("x")
        assert "Could not sweep" in site.slotfs("sweep", status=1).stderr
        assert not other.exists()
        assert (guest.stored_notes / "precious").exists()
    finally:
        guest.close()
