import contextlib

from tests.support.postgres import Relay
from tests.support.site import Site


class Team:
    """Machines that share `missions/default` and `shared/notes`, each behind a relay of its own."""

    def __init__(self, server, top, stack):
        self.server, self._top, self._stack = server, top, stack
        self.database = server.new_database()
        self.machines = []

    def machine(self, *, settings="", new_key=False):
        """Not mounted yet."""
        relay = self._stack.enter_context(contextlib.closing(Relay(self.server.port)))
        site = self._stack.enter_context(contextlib.closing(Site(self._top / f"machine{len(self.machines)}")))
        site.relay = relay
        site.with_postgres(
            self.server.url(self.database, relay.port),
            *("missions/default", "shared/notes"),
            key_from=self.machines[0] if self.machines and not new_key else None,
            settings=settings,
        )
        self.machines.append(site)
        return site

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
