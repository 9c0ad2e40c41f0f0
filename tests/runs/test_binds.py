import contextlib
import csv
import os
import shlex

import pytest

from tests.support.site import Site

SYSTEM = " ".join(f"--ro-bind-try {top} {top}" for top in ("/usr", "/bin", "/lib", "/lib64"))


@pytest.fixture
def awkward(tmp_path):
    with contextlib.closing(Site(tmp_path / """a b,c:"d'$e""")) as site:
        yield site.mount()


def test_plain_bubblewrap_takes_the_output(awkward):
    inner = shlex.quote(
        "ls /slots; echo $SLOTFS_RUN > $SLOTFS_SCRATCH/a; cp $TMPDIR/a /slots/notes;"
        " touch /slots/notes/lessons.md"
    )
    script = f'eval "set -- $(slotfs binds --id r --format bwrap)"; bwrap {SYSTEM} "$@" sh -c {inner}'
    done = awkward.sh(script, status=1)
    assert done.stdout.split() == ["CONTEXT.md", "me", "memory", "notes", "scratchpad"]
    assert "Permission denied" in done.stderr
    assert (awkward.notes / "a").read_text() == "r\n"
    assert [version["run"] for version in awkward.json("log")] == ["r"]


def test_the_docker_form(awkward):
    done = awkward.slotfs("binds", "--mission", "default", "--id", "r", "--format", "docker")
    words = shlex.split(done.stdout)
    options = list(zip(words[::2], words[1::2], strict=True))
    assert options[0] == ("--user", f"{os.getuid()}:{os.getgid()}")
    assert ("--env", "SLOTFS_RUN=r") in options
    assert list(csv.reader((value for name, value in options if name == "--mount"), strict=True)) == [
        ["type=bind", f"source={awkward.tree}/shared/me", "target=/slots/me"],
        ["type=bind", f"source={awkward.memory}", "target=/slots/memory"],
        ["type=bind", f"source={awkward.notes}", "target=/slots/notes"],
        ["type=bind", f"source={awkward.tree}/scratchpads/default/r", "target=/slots/scratchpad"],
        ["type=bind", f"source={awkward.tree}/context/default.md", "target=/slots/CONTEXT.md", "readonly"],
    ]
    assert "--allow-other" in done.stderr


def test_the_json_form_starts_and_resumes(site):
    first = site.json("binds", "--mission", "default")
    assert all(os.path.exists(bind["source"]) for bind in first["binds"])
    assert site.json("binds", "--id", first["run"]) == first
    assert "no scratchpad to identify" in site.slotfs("binds", "--mission", "reader").stderr


def test_a_live_bind_shows_and_holds_off_unmount(site):
    binds = site.slotfs("binds", "--id", "r", "--format", "bwrap").stdout
    sandbox = site.spawn(
        "bwrap", "--die-with-parent", *shlex.split(f"{SYSTEM} {binds}"), "sh", "-c", "echo; read x"
    )
    sandbox.stdout.readline()
    assert site.status()["runs"][0]["state"] == "bound"
    assert "bind-mounted" in site.slotfs("unmount", status=1).stderr
