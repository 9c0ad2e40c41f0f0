"""The `postgres` backend's block. Its libraries are loaded only once there is such a memory."""

import importlib.util
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self
from urllib.parse import unquote

from policy import remote
from policy.config.readers import Readers, read_size, read_text
from policy.errors import ConfigError, SlotfsError
from policy.runs.sandbox import Secrets
from policy.sources import Locator, Source
from policy.units import MIB

_LIBPQ_FILES = ("~/.pgpass", "~/.pg_service.conf", "~/.postgresql")
_FILE_VARIABLES = ("PGPASSFILE", "PGSERVICEFILE", "PGSSLKEY")
_FILE_PARAMETER = re.compile(r"\b(?:passfile|sslkey)\s*=\s*(?:'([^']*)'|([^\s&]+))")
_PASSWORD = re.compile(r"://[^/@]*:[^/@]*@|password\s*=")


@dataclass(frozen=True)
class PostgresSource(Source):
    """A slot in a database. Without `url` and `url_env`, libpq decides where."""

    type: ClassVar[str] = "postgres"
    is_remote: ClassVar[bool] = True
    settings: ClassVar[Readers] = {
        **dict.fromkeys(("url", "url_env", "key_file"), read_text),
        "cache_size": read_size,
    }

    key_file: str
    url: str | None = field(default=None, repr=False)
    url_env: str | None = None
    cache_size: int = field(default=64 * MIB, compare=False)

    @classmethod
    def from_block(cls, settings: Mapping[str, Any], where: Callable[[str], str]) -> Source:
        if "key_file" not in settings:
            remedy = 'Run `slotfs keygen FILE`, and add key_file = "FILE"'
            raise ConfigError(where(""), "`key_file` is missing", remedy)
        if "url" in settings and "url_env" in settings:
            raise ConfigError(where(""), "both `url` and `url_env` are set", "Keep one of them")
        return cls(declared_at=where("key_file"), **settings)

    def located(self, locator: Locator) -> Self:
        if not all(map(importlib.util.find_spec, ("psycopg", "nacl"))):
            cause = "a postgres backend needs the extra `remote`, which is not installed"
            raise ConfigError(self.declared_at, cause, remote.INSTALL_REMOTE)
        # As it is spelt, so that a sandbox can guard the links on the way too.
        return replace(self, key_file=locator.spelt(self.key_file))

    @property
    def key_files(self) -> Sequence[str]:
        return (self.key_file,)

    def connection_url(self) -> str:
        """Raises RemoteError."""
        if self.url_env and not os.environ.get(self.url_env):
            raise remote.no_address(f"${self.url_env} is not set where slotfs is mounted from")
        return os.environ[self.url_env] if self.url_env else self.url or ""

    def secrets(self) -> Secrets:
        """The key, and the database's credentials as this process would find them."""
        url = self.url or os.environ.get(self.url_env or "", "")
        named = [quoted or unquote(bare) for quoted, bare in _FILE_PARAMETER.findall(url)]
        named += filter(None, map(os.environ.get, _FILE_VARIABLES))
        return Secrets(
            files=[self.key_file, *map(os.path.expanduser, _LIBPQ_FILES), *map(os.path.abspath, named)],
            variables=[self.url_env] if self.url_env else [],
            variable_patterns=["PG[A-Z]+"],
            in_config=bool(_PASSWORD.search(self.url or "")),
        )

    def check(self) -> None:
        """Check the key and the address. The server may be down without anything being wrong here."""
        from backends.remote.keys import read_key

        try:
            read_key(self.key_file)
            self.connection_url()
        except remote.RemoteError as error:
            raise SlotfsError(f"{self.declared_at}: {error.for_owner()}") from None
