"""The `postgres` backend's block. Its libraries are loaded only once there is such a memory."""

import importlib.util
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self
from urllib.parse import unquote

from policy import remote
from policy.config.readers import Readers, read_flag, read_size, read_text
from policy.errors import ConfigError
from policy.runs.sandbox import Secrets
from policy.sources import Locator, Source
from policy.units import MIB

if TYPE_CHECKING:
    from backends.postgres.keys import Keys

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
        **dict.fromkeys(("url", "url_env", "key_file", "key_env"), read_text),
        "cache_size": read_size,
        "create": read_flag,
    }

    key_file: str = ""
    key_env: str | None = None
    url: str | None = field(default=None, repr=False)
    url_env: str | None = None
    cache_size: int = field(default=64 * MIB, compare=False)
    create: bool = True
    """Whether a memory that the database lacks is made."""

    @classmethod
    def from_block(cls, settings: Mapping[str, Any], where: Callable[[str], str]) -> Source:
        if "key_file" not in settings and "key_env" not in settings:
            remedy = 'Run `slotfs keygen FILE`, and add key_file = "FILE"'
            raise ConfigError(where(""), "`key_file` is missing", remedy)
        for one, other in (("url", "url_env"), ("key_file", "key_env")):
            if one in settings and other in settings:
                raise ConfigError(where(""), f"both `{one}` and `{other}` are set", "Keep one of them")
        return cls(declared_at=where("key_file"), **settings)

    def located(self, locator: Locator) -> Self:
        if not all(map(importlib.util.find_spec, ("psycopg", "nacl"))):
            cause = "a postgres backend needs the extra `remote`, which is not installed"
            raise ConfigError(self.declared_at, cause, remote.INSTALL_REMOTE)
        # As it is spelt, so that a sandbox can guard the links on the way too.
        return replace(self, key_file=self.key_file and locator.spelt(self.key_file))

    @property
    def key_files(self) -> Sequence[str]:
        return [self.key_file] if self.key_file else []

    def keys(self, address: str) -> list["Keys"]:
        """Newest first. Raises RemoteError."""
        from backends.postgres.keys import keys_in, read_key_file

        if self.key_env and not os.environ.get(self.key_env):
            raise remote.no_key(f"${self.key_env} is not set where slotfs is mounted from")
        text = os.environ[self.key_env] if self.key_env else read_key_file(self.key_file)
        return keys_in(text, address, self.key_file or f"${self.key_env}")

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
            files=[*self.key_files, *map(os.path.expanduser, _LIBPQ_FILES), *map(os.path.abspath, named)],
            variables=list(filter(None, [self.url_env, self.key_env])),
            variable_patterns=["PG[A-Z]+"],
            in_config=bool(_PASSWORD.search(self.url or "")),
        )
