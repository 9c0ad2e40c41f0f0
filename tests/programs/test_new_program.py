"""A new agent program is one file, and its name in the list."""

import json
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

import fsmount
from tests.support.site import SLOTFS

# As a program would: it runs the hook that its settings name, and prints the answer.
PARROT = f"""#!{sys.executable}
import json, os, subprocess, sys
file = sys.argv[2] if sys.argv[1:] else os.path.expanduser("~/.parrot/perch.json")
(hook,) = json.load(open(file))["on"]["heard"]
subprocess.run(hook["run"], shell=True, input=json.dumps({{"session_id": "one", "prompt": "Hi"}}).encode())
"""


@pytest.fixture
def site(unmounted):
    """Its slotfs is a copy of the source with that file and that name added."""
    source = unmounted.root / "source/fsmount"
    shutil.copytree(Path(fsmount.__file__).parent, source)
    shutil.copy(Path(__file__).with_name("invented.py"), source / "programs/parrot.py")
    known = source / "programs/known.py"
    known.write_text(known.read_text().replace("_NAMES = (", '_NAMES = ("parrot", '))
    unmounted.env["PYTHONPATH"] = str(source.parent)
    unmounted.forks = False  # A fork would have the list as it is here.
    (program := unmounted.root / "bin/parrot").parent.mkdir()
    program.write_text(PARROT)
    program.chmod(0o755)
    unmounted.env["PATH"] += f":{program.parent}"
    return unmounted


def test_setup_wires_it_and_takes_that_out_again(site):
    file = site.root / ".parrot/perch.json"
    assert "Parrot CLI: add hooks" in site.slotfs("setup", "parrot", "--yes").stdout
    settings = json.loads(file.read_text())
    assert list(settings["on"]) == ["heard", "spoke"]
    assert settings["servers"]["slotfs"]["command"] == os.path.realpath(SLOTFS)
    assert settings["may_edit"] == [str(site.tree)]
    assert "Parrot CLI is set up" in site.slotfs("check", status=None).stdout
    site.slotfs("setup", "--remove", "--yes")
    assert not file.exists()


def test_its_hook_gives_the_context_in_its_own_form(site):
    site.slotfs("setup", "parrot", "--yes")
    site.slotfs("remember", "Zebras need the VPN")
    output = json.loads(site.call(["parrot"]).stdout)
    assert list(output) == ["after", "repeat"]
    assert output["after"] == "heard"
    assert "Zebras need the VPN" in output["repeat"]


def test_agent_gives_it_the_same_wiring_without_setup(site):
    site.slotfs("remember", "Zebras need the VPN")
    output = json.loads(site.slotfs("agent", "parrot", "--no-sandbox").stdout)
    assert "Zebras need the VPN" in output["repeat"]
    assert not list(site.root.glob(".parrot/*"))


def test_its_conversations_are_imported(site):
    site.call(["git", "init", "-q", shop := site.root / "shop"])
    site.slotfs("init", cwd=shop)
    (talk := site.root / ".parrot/talks/one.jsonl").parent.mkdir(parents=True)
    now = datetime.now(UTC).isoformat()
    record = {"talk": "one", "in": str(shop), "at": now, "by": "owner", "words": "Who wants a cracker?"}
    talk.write_text(json.dumps(record) + "\n")
    site.slotfs("import", cwd=shop)
    (page,) = site.store.glob("conversations/shop/*.md")
    assert "Parrot CLI" in page.read_text()
    assert "> Who wants a cracker?" in page.read_text()


def test_the_list_of_programs_imports_nothing_slow_and_no_other_feature():
    script = "import sys, fsmount.programs.known; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {name.split(".")[1] for name in modules if name.startswith("fsmount.")} == {"host", "programs"}
    assert not {"trio", "tomlkit", "typer", "psutil"} & set(modules)
