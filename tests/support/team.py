import contextlib
import shutil
import sqlite3
import tempfile
from pathlib import Path

from backends.postgres.keys import keys_in
from policy.remote import RemoteError
from tests.support.postgres import PASSWORD, Pooler, Relay
from tests.support.site import Site, eventually

RELEASES = Path(__file__).parents[1] / "releases"


class Team:
    """Machines that share `missions/default` and `shared/notes`, each behind a relay of its own."""

    def __init__(self, server, top, stack):
        self.server, self._top, self._stack = server, top, stack
        self.database = server.new_database()
        self.machines = []

    def machine(self, *, settings="", new_key=False, port=None, user="team"):
        """Not mounted yet."""
        relay = self._stack.enter_context(contextlib.closing(Relay(port or self.server.port)))
        site = self._stack.enter_context(contextlib.closing(Site(self._top / f"machine{len(self.machines)}")))
        site.relay, site.env["LOGNAME"] = relay, f"person{len(self.machines)}"
        site.with_postgres(
            self.server.url(self.database, relay.port, user),
            *("missions/default", "shared/notes"),
            key_from=self.machines[0] if self.machines and not new_key else None,
            settings=settings,
        )
        self.machines.append(site)
        return site

    def of_release(self, release):
        """Fill the database as that release has, and return the machine that it ran on, not mounted yet."""
        fixture = RELEASES / release / "team"
        self.sql((fixture / "tables.sql").read_text())
        site = self.machine()
        shutil.copyfile(RELEASES / "0.1/test-only.key", site.key)
        (site.store / ".slotfs").mkdir(0o700, parents=True)
        shutil.copy(fixture / "history.db", site.store / ".slotfs")
        (site.store / ".slotfs/format").write_text("1\n")
        # However long ago the fixture was written, nothing in it is to expire.
        return site.configure(site.backends + 'policy { history_keep = "5200w" }')

    def pooler(self, mode, size=20, settings=""):
        """Its port."""
        return self._stack.enter_context(contextlib.closing(Pooler(self.server, mode, size, settings))).port

    def user(self, connections):
        """Its name. A superuser would have no limit."""
        name = f"user_of_{self.database}"
        self.sql(f"CREATE USER {name} PASSWORD '{PASSWORD}' CONNECTION LIMIT {connections} IN ROLE team")
        return name

    def role(self, rights):
        """The name of a new one, which has `rights` on the tables that there are."""
        name = f"role{len(self.machines)}_of_{self.database}"
        self.sql(
            f"CREATE USER {name} PASSWORD '{PASSWORD}';"
            f"GRANT {rights} ON ALL TABLES IN SCHEMA public TO {name}"
        )
        return name

    def stranger(self):
        """A machine whose config names no database."""
        site = self._stack.enter_context(contextlib.closing(Site(self._top / f"machine{len(self.machines)}")))
        self.machines.append(site)
        return site.configure().undeclare_work()

    def sql(self, query):
        return self.server.sql(self.database, query)


def joined(site):
    site.mount()
    assert "## Warnings" not in site.slotfs("context").stdout
    return site


def go_offline(site):
    site.relay.refuses = True
    site.relay.cut()
    eventually(lambda: sum("cannot be reached" in problem for problem in site.status()["problems"]) == 2)


def go_online(site):
    site.relay.refuses = False
    site.slotfs("mount")
    eventually(lambda: not site.status()["problems"], 20)


def history(site, path="shared/notes"):
    """Oldest first, and without the numbers, which are each machine's own."""
    return [{**version, "version": None} for version in reversed(site.json("log", "--all", path))]


def opened_bytes(team, site):
    """All that the site's keys open in the database and in its history, and its store as it is."""
    pieces = [path.read_bytes() for path in site.store.rglob("*") if path.is_file()]
    for address in ("shared/notes", "missions/default"):
        for keys in keys_in(site.key.read_text(), address, ""):
            ours = f"WHERE slot = '\\x{keys.slot.hex()}'"
            rows = team.sql(
                f"""SELECT sealed, ('version ' || number)::bytea FROM slotfs_versions {ours}
                UNION ALL SELECT sealed, 'entry '::bytea || id FROM slotfs_entries {ours}
                UNION ALL SELECT sealed, ('piece ' || content || ' ' || position)::bytea
                    FROM slotfs_pieces {ours}
                UNION ALL SELECT sealed, kind::bytea FROM slotfs_records {ours}"""
            )
            for sealed, purpose in rows + _stored_contents(site):
                with contextlib.suppress(RemoteError):
                    pieces.append(keys.unseal(sealed, purpose))
    return b"".join(pieces)


def _stored_contents(site):
    """From a copy: a connection that outlives a `redact` would delete the log of the new database."""

    def copied():
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(FileNotFoundError, sqlite3.Error):
            for name in ("history.db-wal", "history.db"):
                if name == "history.db" or (site.store / ".slotfs" / name).exists():
                    shutil.copy(site.store / ".slotfs" / name, folder)
            with contextlib.closing(sqlite3.connect(f"{folder}/history.db")) as db:
                found.extend(db.execute("SELECT data, CAST('state' AS BLOB) FROM contents").fetchall())
            return True
        return False

    found = []
    eventually(copied)
    return found


def text(path):
    """None while it cannot be read."""
    with contextlib.suppress(OSError):
        return path.read_text()
    return None
