"""Where the keys and the database credentials of remote memories are, to keep agents from them."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from policy.slots import PostgresSource

_LIBPQ_VARIABLE = re.compile("PG[A-Z]+")
_LIBPQ_FILES = ("~/.pgpass", "~/.pg_service.conf", "~/.postgresql")
_FILE_VARIABLES = ("PGPASSFILE", "PGSERVICEFILE", "PGSSLKEY")
_FILE_PARAMETER = re.compile(r"\b(?:passfile|sslkey)\s*=\s*(?:'([^']*)'|([^\s&]+))")
_PASSWORD = re.compile(r"://[^/@]*:[^/@]*@|password\s*=")


class Credentials(NamedTuple):
    paths: Sequence[str] = ()
    variables: Sequence[str] = ()
    in_config: bool = False
    """Whether a `url` in the config holds a password."""

    def taken_from(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Without our variables, any other of the same value, and libpq's own."""
        if not self.paths:
            return dict(environment)
        urls = {environment[name] for name in self.variables if environment.get(name)}
        return {
            name: value
            for name, value in environment.items()
            if value not in urls and not _LIBPQ_VARIABLE.fullmatch(name)
        }


def credentials_of(sources: Sequence[PostgresSource]) -> Credentials:
    """As this process would use them."""
    if not sources:
        return Credentials()
    variables = [source.url_env for source in sources if source.url_env]
    urls = [source.url or os.environ.get(source.url_env or "", "") for source in sources]
    named = [quoted or unquote(bare) for url in urls for quoted, bare in _FILE_PARAMETER.findall(url)]
    named += filter(None, map(os.environ.get, _FILE_VARIABLES))
    return Credentials(
        [
            *(source.key_file for source in sources),
            *map(os.path.expanduser, _LIBPQ_FILES),
            *map(os.path.abspath, named),
        ],
        variables,
        any(_PASSWORD.search(source.url or "") for source in sources),
    )
