"""The `postgres` backend's block. Its libraries are loaded only once there is such a memory."""

import functools
import importlib.util
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self
from urllib.parse import unquote

from backends.postgres.keys import Keys, keys_in, read_key_file
from policy import remote
from policy.config.readers import Readers, Value, read_duration, read_flag, read_size, read_text
from policy.errors import ConfigError
from policy.runs.sandbox import Secrets
from policy.sources import Locator, Source
from policy.units import MIB

_LIBPQ_FILES = ("~/.pgpass", "~/.pg_service.conf", "~/.postgresql")
_FILE_VARIABLES = ("PGPASSFILE", "PGSERVICEFILE", "PGSSLKEY")
_FILE_PARAMETER = re.compile(r"\b(?:passfile|sslkey)\s*=\s*(?:'([^']*)'|([^\s&]+))")
_PASSWORD = re.compile(r"://[^/@]*:[^/@]*@|password\s*=", re.I)
_LIBPQ_VARIABLE = re.compile("PG(?!SYSCONFDIR)[A-Z]+")


@functools.cache
def _starting_environment() -> Mapping[str, str]:
    """It takes libpq's variables out of the process, where they would hold for every memory."""
    found = dict(os.environ)
    for name in filter(_LIBPQ_VARIABLE.fullmatch, found):
        del os.environ[name]
    return found


def _read_variables(value: Value) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(re.fullmatch("PG[A-Z]+=[^\0]*", str(one)) for one in value):
        raise ValueError('a list such as ["PGPORT=5433"]')
    return tuple(map(str, value))


@dataclass(frozen=True)
class PostgresSource(Source):
    """A slot in a database. Without `url` and `url_env`, libpq decides where."""

    type: ClassVar[str] = "postgres"
    is_remote: ClassVar[bool] = True
    settings: ClassVar[Readers] = {
        **dict.fromkeys(("url", "url_env", "key_file", "key_env"), read_text),
        "cache_size": read_size,
        "create": read_flag,
        "idle_after": read_duration,
        "variables": _read_variables,
    }

    key_file: str = ""
    key_env: str | None = None
    url: str | None = field(default=None, repr=False)
    url_env: str | None = None
    cache_size: int = field(default=64 * MIB, compare=False)
    create: bool = False
    """Whether a memory that the database lacks is made."""
    idle_after: float = 60.0
    variables: tuple[str, ...] | None = field(default=None, repr=False)
    """libpq's, as NAME=VALUE. If there is this list, only a password is taken from the environment."""
    given: Mapping[str, str] | None = field(default=None, compare=False, repr=False)
    """The environment of the command that has set it up, if that has not started this process."""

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

    @property
    def environment(self) -> dict[str, str]:
        """The variables that this memory uses."""
        starting = _starting_environment()
        found = starting if self.given is None else self.given
        names = (
            filter(_LIBPQ_VARIABLE.fullmatch, found)
            if self.variables is None
            else ("PGPASSWORD", "PGPASSFILE")
        )
        own = {name: found[name] for name in (*names, self.url_env, self.key_env) if name and found.get(name)}
        return own | dict(one.split("=", 1) for one in self.variables or ())

    def keys(self, address: str) -> list[Keys]:
        """Newest first. Raises RemoteError."""
        if self.key_env and self.key_env not in self.environment:
            raise remote.no_key(f"${self.key_env} is not set where slotfs is mounted from")
        text = self.environment[self.key_env] if self.key_env else read_key_file(self.key_file)
        return keys_in(text, address, self.key_file or f"${self.key_env}")

    def url_text(self) -> str:
        """Raises RemoteError."""
        if self.url_env and self.url_env not in self.environment:
            raise remote.no_address(f"${self.url_env} is not set where slotfs is mounted from")
        return self.environment[self.url_env] if self.url_env else self.url or ""

    def connection_url(self) -> str:
        """With all of its settings. Raises RemoteError."""
        from backends.postgres.connection import conninfo_of

        return conninfo_of(self.url_text(), self.environment)

    def secrets(self) -> Secrets:
        """The key, and the database's credentials as this process would find them."""
        url = self.url or self.environment.get(self.url_env or "", "")
        named = [quoted or unquote(bare) for quoted, bare in _FILE_PARAMETER.findall(url)]
        named += filter(None, map(self.environment.get, _FILE_VARIABLES))
        return Secrets(
            files=[*self.key_files, *map(os.path.expanduser, _LIBPQ_FILES), *map(os.path.abspath, named)],
            variables=list(filter(None, [self.url_env, self.key_env])),
            variable_patterns=["PG[A-Z]+"],
            in_config=bool(_PASSWORD.search(f"{self.url} {self.variables}")),
        )
