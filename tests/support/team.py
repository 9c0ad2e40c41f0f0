import contextlib
import sqlite3
import zlib

from backends.postgres.keys import keys_in
from policy.remote import RemoteError
from tests.support.postgres import PASSWORD, Pooler, Relay
from tests.support.site import Site, eventually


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
            about = (
                "coalesce('entry '::bytea || id, ('piece ' || content || ' ' || position)::bytea, 'author')"
            )
            rows = team.sql(
                f"""SELECT sealed, CASE WHEN number < 0 THEN ('archive ' || number)::bytea ELSE {about} END
                    FROM slotfs_log {ours}
                UNION ALL SELECT before, {about} FROM slotfs_log {ours}
                UNION ALL SELECT sealed, 'entry '::bytea || id FROM slotfs_entries {ours}
                UNION ALL SELECT sealed, ('piece ' || content || ' ' || position)::bytea
                    FROM slotfs_pieces {ours}
                UNION ALL SELECT sealed, kind::bytea FROM slotfs_records {ours}"""
            )
            with contextlib.closing(sqlite3.connect(site.store / ".slotfs/history.db")) as db:
                rows += db.execute("SELECT data, CAST('state' AS BLOB) FROM contents")
            for sealed, purpose in rows:
                with contextlib.suppress(RemoteError):
                    data = keys.unseal(sealed or b"", purpose)
                    pieces.append(zlib.decompress(data) if purpose.startswith(b"archive") else data)
    return b"".join(pieces)


def text(path):
    """None while it cannot be read."""
    with contextlib.suppress(OSError):
        return path.read_text()
    return None
