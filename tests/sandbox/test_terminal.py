"""Interactive use, on a real pseudo-terminal."""

import os
import select
import termios

import pytest

from tests.support.site import SLOTFS


class Terminal:
    def __init__(self, site, *command):
        self.master, slave = os.openpty()
        self.process = site.spawn(
            "setsid", "--ctty", "--wait", *command, stdin=slave, stdout=slave, stderr=slave
        )
        os.close(slave)
        self._unread = b""

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text):
        while text.encode() not in self._unread:
            assert select.select([self.master], [], [], 20)[0], self._unread
            self._unread += os.read(self.master, 4096)
        self._unread = self._unread.partition(text.encode())[2]


@pytest.fixture
def terminal(common):
    opened = []
    yield lambda *command: opened.append(Terminal(common, *command)) or opened[-1]
    for each in opened:
        os.close(each.master)


@pytest.mark.parametrize("way", [[], ["--no-sandbox"]], ids=["sandbox", "no sandbox"])
def test_resize_and_ctrl_c_reach_the_command_once(terminal, way):
    script = """trap 'stty size' WINCH; trap 'echo interrupt $((++n))' INT; echo ready
        until read -t 0.1 word; do :; done; echo "$word after $n"; exit 3"""
    screen = terminal(SLOTFS, "run", *way, "--", "bash", "-c", script)
    screen.expect("ready")
    termios.tcsetwinsize(screen.master, (33, 99))
    screen.expect("33 99")
    screen.type("\x03")
    screen.expect("interrupt 1")
    screen.type("alive\n")
    screen.expect("alive after 1")
    assert screen.process.wait(20) == 3


def test_a_shell_has_job_control_and_gives_the_terminal_back(terminal):
    screen = terminal("sh", "-c", f"PS1='ready> ' {SLOTFS} run -- bash --norc -i; read word; echo got $word")
    screen.type("sh -c 'echo sleeping $((1+1)); exec sleep 60'\n")
    screen.expect("sleeping 2")
    screen.type("\x1a")
    screen.expect("Stopped")
    screen.type("kill -9 %1; disown -a; exit\n")
    screen.expect("has ended")
    screen.type("back\n")
    screen.expect("got back")


def test_a_run_cannot_type_into_the_terminal(terminal):
    code = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b'x')"
    terminal(SLOTFS, "run", "--", "python", "-c", code).expect("Operation not permitted")


def test_undo_asks_first(terminal, common):
    common.run("echo x > /slots/notes/asked", "--id", "asked")
    for answer, exists in (("n", True), ("y", False)):
        screen = terminal(SLOTFS, "undo", "--run", "asked")
        screen.expect("-x")
        screen.expect("[y/N]")
        screen.type(answer + "\n")
        assert (screen.process.wait(20), (common.notes / "asked").exists()) == (int(exists), exists)
