import re
import shlex
import sys

import pytest

from fsmount.cli.app import COMMANDS
from tests.support.site import CHECKOUT, SLOTFS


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
    assert f"| `{command}" in (CHECKOUT / "docs/commands.md").read_text()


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
