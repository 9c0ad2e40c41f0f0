import json
import re
import shlex
import shutil
import sys
from datetime import datetime, timedelta

import pytest

from fsmount import features
from tests.support.site import CHECKOUT, SLOTFS

COMMANDS = list(features.command_modules())


def on_terminal(site, *arguments):
    words = [SLOTFS, *map(str, arguments)]
    return site.call(
        [sys.executable, "-c", f"import pty; pty.spawn({words})"], env=site.env | {"TERM": "xterm"}
    ).stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_an_example_and_is_in_the_manual(unmounted, command):
    text = unmounted.slotfs(command, "--help", env=unmounted.env | {"COLUMNS": "200"}).stdout
    example = shlex.split(re.search(r"Example: (.*)", text)[1])
    assert example[:2] == ["slotfs", command]
    assert "<bool>" not in text
    assert f"| `{command}" in (CHECKOUT / "docs/commands.md").read_text()


def test_help_shows_a_dozen_commands_and_names_where_the_rest_are(unmounted):
    def listed(flag):
        text = unmounted.slotfs(flag, env=unmounted.env | {"COLUMNS": "200"}).stdout
        return set(re.findall(r"^│ ([a-z]+)  ", text, re.M)), text

    ordinary, text = listed("--help")
    assert len(ordinary) == 12
    assert {"setup", "remember", "why", "undo"} < ordinary
    assert f"--help-all lists the other {len(COMMANDS) - 12} commands" in text
    assert listed("--help-all")[0] == set(COMMANDS)


def test_help_and_a_mistake_start_no_daemon(unmounted):
    unmounted.slotfs("recall", "--help")
    assert "No such option" in unmounted.slotfs("recall", "--wrong", status=2).stderr
    assert unmounted.pid() is None


def test_help_and_a_mistake_look_the_same_with_a_daemon(unmounted):
    lines = (["recall", "--help"], ["agent", "-h"], ["log", "-n", "0"], ["undo"], ["nothing"])
    before = [unmounted.slotfs(*line, status=None) for line in lines]
    unmounted.mount()
    for line, expected in zip(lines, before, strict=True):
        done = unmounted.slotfs(*line, status=expected.returncode)
        assert done.stdout + done.stderr == expected.stdout + expected.stderr


def test_places_count_wherever_they_stand_and_only_as_options(site):
    other = ["--home", site.root / "none"]
    assert not site.json(*other, "status")["mounted"]
    assert not site.json("status", *other)["mounted"]
    bare = {name: value for name, value in site.env.items() if not name.startswith("SLOTFS_")}
    assert site.json("status", f"--home={site.store}", env=bare)["mounted"]
    assert not json.loads(site.slotfs("status", "--json", "--home", site.store, *other).stdout)["mounted"]
    site.slotfs("remember", "--", *other)
    assert f"--home {site.root}/none" in (site.memory / "memory.md").read_text()
    assert "is mounted with the config" in site.slotfs("log", "--config", site.work, status=2).stderr


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "IST-5:30"])
def test_times_are_in_the_callers_zone(site, zone):
    site.slotfs("remember", "Zebras need the VPN")
    written = datetime.fromisoformat(site.json("log")[0]["time"]) + timedelta(hours=5.5)
    assert (
        f"Written {written:%Y-%m-%d %H:%M}" in site.slotfs("why", "VPN", env=site.env | {"TZ": zone}).stdout
    )


def test_a_new_command_is_one_file(unmounted):
    """The file is the one in architecture.md."""
    site, copy = unmounted, unmounted.root / "source"
    shutil.copytree(CHECKOUT / "fsmount", copy / "fsmount")
    page = (CHECKOUT / "docs/architecture.md").read_text().partition("## Adding a command")[2]
    (copy / "fsmount/notes/commands/count.py").write_text(re.search("```python\n(.*?)```", page, re.S)[1])
    site.forks, site.env["PYTHONPATH"] = False, str(copy)
    site.configure().slotfs("remember", "--slot", "notes", "One")
    assert site.slotfs("count", "--slot", "notes").stdout == "shared/notes has 1 file\n"
    assert " count " in site.slotfs("--help-all").stdout
    assert "Only the owner" in site.run("slotfs count", status=1).stderr


def test_version_and_completion(unmounted):
    assert re.fullmatch(r"slotfs \d+\.\d+\.\d+\n", unmounted.slotfs("--version").stdout)
    script = (
        'eval "$(slotfs --show-completion)"; COMP_WORDS=(slotfs re) COMP_CWORD=1; _slotfs_completion slotfs'
    )
    assert set(unmounted.sh(script + '; echo "${COMPREPLY[@]}"').stdout.split()) == {
        command for command in COMMANDS if command.startswith("re")
    }


def test_progress_shows_on_a_terminal_and_never_in_a_pipe(site):
    (site.scratchpad() / "report").write_text("x")
    for mounted in (True, False):
        site.plant_scratchpad(f"old{mounted}", days_old=8)
        assert re.search("Sweeping: [02] files deleted", on_terminal(site, "sweep"))
        assert site.slotfs("sweep").stderr == ""
        site.slotfs("unmount")
    assert "Promoting" in on_terminal(site, "promote", "scratchpads/default/pad/report", "shared/notes/a")
    done = site.slotfs("promote", "scratchpads/default/pad/report", "shared/notes/b")
    assert (done.stderr, "\x1b" in done.stdout) == ("", False)


def test_notes_and_proposals_cannot_drive_a_terminal(site):
    site.run(r"printf 'a\033]0;title\007' | tee /slots/memory/{core.md,.slot/propose}")
    for command in ("core", "context", "inbox"):
        assert "a\\x1b]0;title\\x07" in on_terminal(site, command)


def test_the_systemd_unit_is_sound(unmounted):
    site = unmounted
    (site.root / ".local/bin").mkdir(parents=True)
    (site.root / ".local/bin/slotfs").symlink_to(SLOTFS)
    verify = ["systemd-analyze", "--user", "verify", CHECKOUT / "docs/slotfs.service"]
    done = site.call(verify, env=site.env | {"XDG_RUNTIME_DIR": str(site.work)})
    assert "slotfs.service" not in done.stdout + done.stderr
