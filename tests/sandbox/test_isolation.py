"""What two runs can and cannot reach, when they start from the home folder that holds everything."""

import contextlib
import os
import shutil
import tempfile

import pytest

from tests.support.site import CONFIG, SLOTFS, Site, eventually


@pytest.fixture
def pair(site):
    (site.root / "vault").mkdir()
    site.configure(
        'memory "vault" { description = "MARK-config" }\n'
        'backend "shared/vault" {\n type = "directory"\n path = "~/vault"\n}'
    )
    for name in ("private", "vault"):
        (site.tree / "shared" / name / "a").write_text(f"MARK-{name}")
    agents = {name: site.agent(name, "--write", site.root, cwd=site.root) for name in ("r1", "r10")}
    for name, agent in agents.items():
        agent.sh(f"echo MARK-{name} > $TMPDIR/own")
    return agents


def test_each_finds_only_its_own(site, pair):
    for name, agent in pair.items():
        everywhere = (
            f"{site.root} /slots /slots/scratchpad/.. /slots/notes/.. /proc/*/cwd/ /proc/*/root{site.root}"
        )
        assert set(agent.sh(f"grep -RhoIs -D skip 'MARK-[a-z0-9]*' {everywhere} || true").split()) == {
            f"MARK-{name}"
        }


def test_no_path_or_link_leads_to_the_rest(site, pair):
    for (name, agent), other in zip(pair.items(), ["r10", "r1"], strict=True):
        targets = [
            site.tree / f"scratchpads/default/{other}/own",
            site.store / f"scratchpads/default/{other}/own",
            site.store / f"scratchpads/default/{name}/.squadron-run.json",
            site.tree / "shared/private/a",
            site.root / "vault/a",
            site.config / "slotfs.hcl",
            site.store / ".slotfs/daemon.sock",
            f"/slots/scratchpad/../{other}/own",
            "/slots/notes/../private/a",
            f"/proc/{site.pid()}/root{site.config}/slotfs.hcl",
        ]
        for target in targets:
            assert agent.errno(f"os.stat('{target}')") == "ENOENT", target
            agent.sh(f"ln -sfn {target} $TMPDIR/link")
            assert agent.errno("os.stat(scratchpad / 'link')") == "ENOENT", target
        assert len(agent.py("[name for name in os.listdir('/proc') if name.isdigit()]")) == 2


def test_neither_the_config_nor_the_store_can_be_swapped(site, pair):
    agent = pair["r1"]
    for name in ("etc", "etc/slotfs", "data", "data/store", "mnt", "vault"):
        assert agent.errno(f"os.rename('{name}', '{name}.old')") == "EBUSY", name
    for name in ("etc/slotfs/slotfs.hcl", "etc/slotfs/new.hcl", "data/store/new", "mnt/new", "vault/new"):
        assert agent.errno(f"Path('{name}').write_text('')") == "EROFS", name
    agent.sh("echo fine > etc/other; mv work moved; mv moved work")


def test_a_link_on_the_way_to_the_store_cannot_be_left_writable(site):
    (site.work / "store").symlink_to(site.store)
    assert "could replace the symlink" in site.run("true", "--home", site.work / "store", status=2).stderr


def test_our_places_are_hidden_outside_the_working_folder_too():
    # Not under /tmp, of which a run sees nothing in any case.
    root = tempfile.mkdtemp(dir=os.path.expanduser("~"), prefix=".slotfs-test-")
    try:
        with contextlib.closing(Site(root)) as site:
            (site.root / "visible").write_text("seen")
            listing = site.mount().run(
                f"cat ../visible; find {site.store} {site.tree} {site.config} -mindepth 1"
            )
            assert listing.stdout == "seen"
            assert "Read-only" in site.run("touch ../new", status=1).stderr
    finally:
        shutil.rmtree(root)


def test_where_the_config_folder_is_the_working_folder(unmounted):
    site = unmounted.configure().mount()
    agent = site.agent("r", cwd=site.config)
    assert agent.py("Path('slotfs.hcl').read_text()") == CONFIG
    assert agent.errno("Path('slotfs.hcl').write_text('')") == "EROFS"
    assert agent.errno("os.unlink('slotfs.hcl')") == "EBUSY"
    agent.sh("""echo 'memory "planted" { description = "x" }' > new.hcl""")
    agent.end()
    site.kill()
    site.run("true")
    assert site.status()["config_waiting"] == [str(site.config / "new.hcl")]
    assert not (site.tree / "shared/planted").exists()
    site.slotfs("mount")
    assert (site.tree / "shared/planted").exists()


def test_both_see_each_others_writes_at_once(pair):
    one, other = pair.values()
    assert not other.py("(notes / 'shared').exists()")
    for text in ("a", "longer text", "b", "c"):
        one.py(f"(notes / 'shared').write_text('{text}')")
        assert other.py("(notes / 'shared').read_text()") == text
        one, other = other, one


def test_flock_excludes_between_them(pair):
    one, other = pair.values()
    lock = "import fcntl; file = open(notes / 'lock', 'a'); fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)"
    one.py(lock)
    assert other.errno(lock) == "EAGAIN"
    one.py("file.close()")
    assert other.errno(lock) is None


def test_fifty_runs_at_once(site):
    script = "echo $SLOTFS_RUN > $TMPDIR/id; cat $TMPDIR/id >> /slots/notes/all; read go; cat $TMPDIR/*"
    runs = {f"r{n}": site.spawn(SLOTFS, "run", "--id", f"r{n}", "--", "sh", "-c", script) for n in range(50)}
    eventually(
        lambda: (site.notes / "all").exists() and len((site.notes / "all").read_text().split()) == 50, 80
    )
    assert [run["state"] for run in site.status()["runs"]] == ["running"] * 50
    assert {name: run.communicate("\n")[0] for name, run in runs.items()} == {
        name: name + "\n" for name in runs
    }
    assert {run.returncode for run in runs.values()} == {0}
