"""A PostgreSQL server of our own on loopback, a pooler, and a relay that can hold back what it says."""

import contextlib
import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psycopg

from tests.support.site import eventually

PASSWORD = "database-password"
_NOBODY = 65534
_AS = {"user": _NOBODY, "group": _NOBODY} if os.getuid() == 0 else {}  # The servers refuse to be root.


def _program(name):
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
    return str(Path(initdb).resolve().with_name(name))


def _servers_folder():
    folder = Path(tempfile.mkdtemp(prefix="slotfs-postgres-"))
    if _AS:
        os.chown(folder, _NOBODY, _NOBODY)
    return folder


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Postgres:
    def __init__(self, *settings):
        self._folder = _servers_folder()
        self._settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=''", *settings]
        self._numbers = itertools.count()
        self.log = self._folder / "log"
        self.port = _free_port()
        (self._folder / "password").write_text(PASSWORD)
        self._call("initdb", "-N", "-U", "team", "-A", "password", "--pwfile=password", "--no-locale", "data")
        self.start()

    def _call(self, program, *arguments, check=True):
        command = [_program(program), *arguments]
        return subprocess.run(command, cwd=self._folder, check=check, capture_output=True, **_AS).stdout

    def start(self):
        options = " ".join(f"-c {setting}" for setting in [f"port={self.port}", *self._settings])
        self._call("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        """As in a crash."""
        self._call("pg_ctl", "stop", "-D", "data", "-m", "immediate", check=False)

    def new_database(self):
        name = f"memory{next(self._numbers)}"
        self.sql("postgres", f"CREATE DATABASE {name}")
        return name

    def url(self, database, port=None, user="team"):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def sql(self, database, query):
        with psycopg.connect(self.url(database), autocommit=True, client_encoding="UTF8") as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else None

    def dump(self, database):
        return self._call("pg_dump", self.url(database))

    def back_up(self, database):
        """Returns the function that restores it."""
        self._call("pg_dump", "-Fc", "-f", database, self.url(database))
        return lambda: self._call("pg_restore", "--clean", "-d", self.url(database), database)

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)


class Pooler:
    """PgBouncer, with `size` connections to the server."""

    def __init__(self, server, mode, size, settings=""):
        self._folder, self.port = _servers_folder(), _free_port()
        (self._folder / "users").write_text(f'"team" "{PASSWORD}"\n')
        (self._folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = plain\nauth_file = users\npool_mode = {mode}\ndefault_pool_size = {size}\n"
            + settings
        )
        program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        self._process = subprocess.Popen([program, "--quiet", "ini"], cwd=self._folder, **_AS)
        eventually(self._is_listening)

    def _is_listening(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)


class Relay:
    """Stands between one machine and the server."""

    def __init__(self, port, delay=0):
        """`delay` is added to each round trip, in seconds."""
        self._target, self._delay = port, delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._flowing = threading.Event()
        self._flowing.set()
        self._trigger = None
        self.is_holding = False
        self.refuses = False
        self.drops_notices = False
        self.sent = bytearray()
        self.received = 0
        self.round_trips = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def hold(self, trigger=b""):
        """Hold back the next answers, on the connections whose answers have `trigger` in them."""
        self.is_holding, self._trigger = False, trigger
        self._flowing.clear()

    def hold_no_others(self):
        self._trigger = None

    def release(self):
        self._trigger = None
        self._flowing.set()

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for end in sockets:
            with contextlib.suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.refuses:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [client, server]
                asked = []  # When the client began to speak, until it has been answered.
                for ends in ((client, server, False), (server, client, True)):
                    threading.Thread(target=self._pump, args=(*ends, asked), daemon=True).start()

    def _pump(self, source, sink, is_answer, asked):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for data in self._answers(source) if is_answer else iter(lambda: source.recv(1 << 16), b""):
                if is_answer and asked:
                    time.sleep(max(asked[0] + self._delay - time.monotonic(), 0))
                    self.round_trips += 1
                    asked.clear()
                if not is_answer:
                    self.sent += data
                    asked.append(time.monotonic())
                elif (trigger := self._trigger) is not None and trigger in data:
                    self.is_holding = True
                    self._flowing.wait()
                self.received += len(data) if is_answer else 0
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def _answers(self, server):
        """Whole messages, so that a notice can be taken from among them."""
        pending = bytearray()
        while data := server.recv(1 << 16):
            if data == b"N" and not pending:  # No encryption: the one answer without a length.
                yield data
                continue
            pending += data
            whole = bytearray()
            while len(pending) >= 5 and len(pending) >= (size := 1 + int.from_bytes(pending[1:5])):
                if not (self.drops_notices and pending.startswith(b"A")):
                    whole += pending[:size]
                del pending[:size]
            yield whole

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.release()
        self.cut()
