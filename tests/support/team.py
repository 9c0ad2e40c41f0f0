import contextlib

from tests.support.postgres import PASSWORD, Pooler, Relay
from tests.support.site import Site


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
        site.relay = relay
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

    def sql(self, query):
        return self.server.sql(self.database, query)


def joined(site):
    site.mount()
    assert "## Warnings" not in site.slotfs("context").stdout
    return site


def text(path):
    """None while it cannot be read."""
    with contextlib.suppress(OSError):
        return path.read_text()
    return None
