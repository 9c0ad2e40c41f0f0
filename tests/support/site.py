"""A store, a config and a mount point in one temporary home folder, driven by the real command."""

import atexit
import contextlib
import errno
import fcntl
import functools
import json
import os
import re
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from backends import syscalls
from backends.anchor import closing
from backends.postgres.keys import write_key
from backends.store import Store
from fsmount.cli import client
from fsmount.host.mounts import read_mounts
from policy.config.projects import project_block

CHECKOUT = Path(__file__).parents[2]
SLOTFS = str(Path(sys.executable).with_name("slotfs"))
CONFIG = """
memory "notes"   { description = "Team notes" }
memory "private" { description = "Listed by no mission" }
mission "default" {
  memories   = [memories.notes]
  scratchpad = true
  memory { description = "What the mission knows" }
}
mission "reader" { memories = [memories.notes] }
mission "empty" {}
"""


@functools.cache
def _forker(kind):
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-P", "-X", "utf8", Path(__file__).with_name("forker.py"), kind]
        atexit.register(subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL).wait)
    atexit.register(ours.close)
    return ours


def _forked(kind, arguments, env, cwd, timeout, input=""):  # noqa: A002
    """Like `subprocess.run`, for a daemon or a command."""
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(syscalls.memfd_create("test"), "r+b", 0)) for _ in range(3)]
        for file in files[1:]:
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
        os.pwrite(files[0].fileno(), input.encode(errors="surrogateescape"), 0)
        ours, theirs = map(stack.enter_context, socket.socketpair())
        message = json.dumps([arguments, {name: str(value) for name, value in env.items()}, str(cwd)])
        socket.send_fds(_forker(kind), [message.encode()], [file.fileno() for file in (theirs, *files)])
        ours.settimeout(timeout)
        replies = stack.enter_context(ours.makefile())
        pid = int(replies.readline())
        try:
            status = int(replies.readline())
        except TimeoutError:
            os.kill(pid, signal.SIGKILL)
            raise
        if kind.endswith("daemon"):  # It reports once it has left the process that started it.
            eventually(lambda: os.fstat(files[1].fileno()).st_size, timeout, pause=0.002)
        texts = (
            os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
            for file in files[1:]
        )
        return subprocess.CompletedProcess(arguments, status, *(text.replace("\r\n", "\n") for text in texts))


class Site:
    forks = True
    """Whether commands are forked. A benchmark, and a test of how they start, turns that off."""

    def __init__(self, root, seconds=100):
        self.root = Path(root)
        self.store, self.config, self.tree = (
            self.root / "data/store",
            self.root / "etc/slotfs",
            self.root / "mnt",
        )
        self.work = self.root / "work"
        self.notes, self.memory = self.tree / "shared/notes", self.tree / "missions/default"
        self.stored_notes = self.store / "memories/shared/notes"
        self.expected_in_log = []
        self.work.mkdir(parents=True)
        self.env = {
            name: value for name, value in os.environ.items() if not re.match("SLOTFS_|XDG_|GIT_", name)
        }
        self.env |= {
            "SLOTFS_HOME": str(self.store),
            "SLOTFS_CONFIG": str(self.config),
            "SLOTFS_MOUNT": str(self.tree),
        }
        self.env |= {
            "HOME": str(self.root),
            "PATH": f"{Path(SLOTFS).parent}:{os.environ['PATH']}",
            "LC_ALL": "C.UTF-8",
        }
        self.env |= {f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")}
        self.env |= {f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")}
        self._children = []
        # A call that waits on a stuck daemon ignores signals, so only the daemon's death frees the test.
        self._time_limit = threading.Timer(seconds, self.kill)
        self._time_limit.start()

    def configure(self, extra="", base=CONFIG):
        self.config.mkdir(parents=True, exist_ok=True)
        if 'mission "default"' in base and not (self.config / "slotfs.hcl").exists():
            (self.config / "project-default.hcl").write_text(project_block("default", str(self.work)))
        (self.config / "slotfs.hcl").write_text(base + extra)
        if self.pid():
            self.status()  # Applies it now.
        return self

    def with_postgres(self, url, *addresses, key_from=None, settings=""):
        """Configures these memories in a database, with a new key or another site's."""
        self.key, self.env["TEAM_DB"] = self.config / "team.key", url
        if key_from:
            self.config.mkdir(parents=True)
            shutil.copy(key_from.key, self.key)
        elif not self.key.exists():
            write_key(str(self.key))
        block = (
            f'type = "postgres"\n url_env = "TEAM_DB"\n key_file = "team.key"\n create = true\n {settings}'
        )
        self.backends = "".join(f'backend "{address}" {{\n {block}\n}}\n' for address in addresses)
        return self.configure(self.backends)

    def with_python(self, preamble):
        """Every Python that the site starts runs this first. It lies where a run sees it too."""
        (self.work / "sitecustomize.py").write_text(preamble)
        self.env["PYTHONPATH"], self.forks = str(self.work), False
        return self

    def mount(self, *options):
        if not self.config.exists():
            self.configure()
        if options or self.pid():
            self.slotfs("mount", *options)
            return self
        places = [self.env[f"SLOTFS_{name}"] for name in ("HOME", "CONFIG", "MOUNT")]
        kind = "remote daemon" if "TEAM_DB" in self.env else "daemon"
        report = _forked(kind, ["", json.dumps([places, False, True])], self.env, "/", 60).stdout
        assert '"starter"' in report, report
        os.statvfs(places[2])
        return self

    def call(self, command, status=0, **options):
        options = {"cwd": self.work, "env": self.env, "timeout": 90} | options
        command = list(map(str, command))
        if command[0] == SLOTFS and options.keys() <= {"cwd", "env", "timeout", "input"} and self.forks:
            done = _forked("command", command, **options)
        else:
            options |= {} if "input" in options else {"stdin": options.get("stdin", subprocess.DEVNULL)}
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, (done.returncode, done.stdout, done.stderr)
        return done

    def slotfs(self, *arguments, **options):
        return self.call([SLOTFS, *arguments], **options)

    def json(self, *arguments, **options):
        return json.loads(self.slotfs(*arguments, "--json", **options).stdout)

    def ask(self, *words):
        """What a served command prints, without the cost of a process."""
        line = request_line("commandline", command_line(*words), folder=str(self.work))
        while not (reply := client._on_host(str(self.store), line)):  # The next daemon answers.
            pass
        reply = reply["result"]
        assert reply["status"] == 0, reply
        return "".join(text for fd, text in reply["output"] if fd == 1)

    def status(self):
        return json.loads(self.ask("status", "--json"))

    def sh(self, script, **options):
        return self.call(["bash", "-euo", "pipefail", "-c", script], **options)

    def run(self, script, *flags, **options):
        return self.slotfs("run", *flags, "--", "bash", "-euo", "pipefail", "-c", script, **options)

    def spawn(self, *command, **options):
        options = {
            "cwd": self.work,
            "env": self.env,
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
        } | options
        self._children.append(subprocess.Popen(list(map(str, command)), text=True, **options))
        return self._children[-1]

    def agent(self, run_id, *flags, **options):
        return Agent(self.spawn(SLOTFS, "run", "--id", run_id, *flags, "--", *Agent.COMMAND, **options))

    def scratchpad(self, name="pad"):
        (self.tree / "scratchpads/default" / name).mkdir()
        return self.tree / "scratchpads/default" / name

    def plant_scratchpad(self, name, *, days_old, mission="default", **fields):
        """As Squadron would have left it."""
        folder = self.store / "scratchpads" / mission / name
        folder.mkdir(parents=True, exist_ok=True)
        started = (datetime.now(UTC) - timedelta(days=days_old)).strftime("%Y-%m-%dT%H:%M:%S.%f123Z")
        record = {"mission": mission, "mission_id": name, "created_at": started, "cleanup_days": 7} | fields
        (folder / "work.txt").write_text("work\n")
        (folder / ".squadron-run.json").write_text(json.dumps(record))
        return folder

    def undeclare_work(self):
        """Its working folder is then in no project."""
        (self.config / "project-default.hcl").unlink(missing_ok=True)
        return self

    def slot_status(self, address):
        return next(slot for slot in self.status()["slots"] if slot["address"] == address)

    @contextlib.contextmanager
    def state(self):
        """The store, with its state database open, while the daemon is stopped."""
        self.stop()
        with contextlib.closing(store := Store(str(self.store))), contextlib.closing(store.anchor):
            yield store

    def pid(self):
        """Of the daemon, even a stuck one."""
        with contextlib.suppress(OSError), contextlib.closing(client.connect(str(self.store))) as peer:
            return struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        return None

    def keeper(self):
        """The first is the daemon's parent, and one that has replaced it is a child."""
        daemon = psutil.Process(self.pid())
        for process in (daemon.parent(), *daemon.children()):
            with contextlib.suppress(psutil.Error):
                if "".join(process.cmdline()).endswith("/keeper.py"):
                    return process.pid
        return None

    def kill(self):
        """The daemon and its keeper, which leaves the mount dead."""
        if pid := self.pid():
            with contextlib.suppress(ProcessLookupError, psutil.Error):
                os.kill(pid, signal.SIGSTOP)
                if keeper := self.keeper():
                    end_process(keeper, signal.SIGKILL)
                end_process(pid, signal.SIGKILL)

    def crash(self):
        """The daemon alone. Returns once the next one serves."""
        end_process(pid := self.pid(), signal.SIGKILL)
        assert self.status()["pid"] != pid

    def stop(self):
        if pid := self.pid():
            with contextlib.suppress(ProcessLookupError):
                end_process(pid, signal.SIGTERM)

    def count_descriptors(self):
        """The daemon's, but for those of the search indexes, which it opens and closes in its own time."""
        return sum("/.slotfs/index/" not in target for target in open_in(self.pid()))

    def bytes_read_by_daemon(self):
        return psutil.Process(self.pid()).io_counters().read_chars

    def is_mounted(self):
        return any(mount.point == str(self.tree) for mount in read_mounts())

    def close(self):
        """Fails if the daemon logged a complaint that the test did not expect."""
        try:
            for child in self._children:
                child.kill()
            self.stop()
        finally:
            self._time_limit.cancel()
            self.kill()
            for child in self._children:
                with contextlib.suppress(BrokenPipeError), child:
                    pass
            for mount in reversed(read_mounts()):
                if mount.point.startswith(f"{self.root}/") and mount.type.startswith("fuse"):
                    subprocess.run(["fusermount3", "-uz", mount.point], check=True)
        log = self.store / ".slotfs/daemon.log"
        text = log.read_text() if log.exists() else ""
        complaints = [line for line in text.splitlines() if re.search(" (WARNING|ERROR|CRITICAL) ", line)]
        assert not [
            line for line in complaints if not any(known in line for known in self.expected_in_log)
        ], text


def end_process(pid, number):
    with closing(syscalls.pidfd_open(pid)) as process:
        os.kill(pid, number)
        (poller := select.poll()).register(process, select.POLLIN)
        assert poller.poll(20_000), "it did not stop"


class Agent:
    """A live run that does as it is told, one step at a time."""

    COMMAND = (sys.executable, "-uc", Path(__file__).with_name("obedient.py").read_text())

    def __init__(self, process):
        self.process = process
        self.py("pass")

    def _ask(self, code):
        print(json.dumps(code), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def py(self, code):
        """The value of an expression, or None after statements."""
        error, value = self._ask(code)
        assert error is None, (error, value)
        return value

    def errno(self, code):
        return self._ask(code)[0]

    def sh(self, script, status=0):
        found, output = self.py(f"sh({script!r})")
        assert status is None or found == status, (found, output)
        return output

    def end(self):
        self.process.stdin.close()
        assert self.process.wait(20) == 0


def eventually(condition, seconds=10, pause=0.03):
    """The limit is generous: it guards against a hang, and measures nothing."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


@contextlib.contextmanager
def refused(name):
    with pytest.raises(OSError, match=r"\[Errno") as caught:
        yield
    assert errno.errorcode[caught.value.errno] == name


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def open_in(pid):
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            yield os.readlink(fd)


def files_holding(folder, needle):
    assert not needle.isdigit(), "times, ids and ports have any few digits now and then"
    while True:
        paths = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
        with contextlib.suppress(FileNotFoundError):  # It may have been renamed, so all is searched again.
            return [path for path in paths if path.is_file() and needle in path.read_bytes() + bytes(path)]


def command_line(*words):
    return {"words": list(map(str, words)), "places": None, "terminal": {}}


def request_line(name, fields, **origin):
    return json.dumps([name, fields, {"id": os.urandom(8).hex(), **origin}]).encode() + b"\n"


def name_for(*words, **origin):
    """The name in `.slot/` whose content is the reply to this command line."""
    return f"rpc?{request_line('commandline', command_line(*words), **origin).hex()}"


def through_slot(folder, line):
    with open(folder / ".slot/rpc", "r+b", 0) as file:
        file.write(line)
        file.seek(0)
        return json.loads(file.read())
