"""What `share` and `join` write into the config, and what they print for a team."""

import re
import shlex
from collections.abc import Iterator, Mapping

from backends.postgres.schema import TABLES
from policy.addresses import SHARED, Address
from policy.config.model import Config
from policy.config.projects import declaration as project_declaration
from policy.config.projects import hcl_string
from policy.errors import SlotfsError

_PASSWORD_PAIR = re.compile(r"\s?\b(?:ssl)?password\s*=\s*(?:'(?:\\.|[^'])*'|(?:\\.|\S)*)")
_TABLES = ", ".join(f"{{0}}.{table}" for table in TABLES)


def declaration(
    config: Config, address: Address, settings: Mapping[str, str | list[str]], folder: str | None
) -> str:
    """What the config lacks: the slot, and with `settings` the `backend` block."""
    name, text = address.names[0], ""
    if address.area == SHARED and address not in config.memories:
        text = f'memory {hcl_string(name)} {{\n  description = "What the team shares"\n}}\n\n'
    elif address not in config.memories:
        if name in config.missions:
            raise SlotfsError(f"The mission `{name}` has no `memory` block. Add one, and join again.")
        text = project_declaration(config, folder or name, name)
    lines = (f"  {key:9} = {_hcl(value)}\n" for key, value in {"type": "postgres", **settings}.items())
    return text + (f"backend {hcl_string(address)} {{\n{''.join(lines)}}}\n" if settings else "")


def _hcl(value: str | list[str]) -> str:
    return hcl_string(value) if isinstance(value, str) else f"[{', '.join(map(hcl_string, value))}]"


def _without_passwords(url: str) -> str:
    """`url` may also be libpq's key=value pairs."""
    if not url.startswith(("postgresql://", "postgres://")):
        return _PASSWORD_PAIR.sub("", url).strip()
    start, _, query = re.sub(r"^(\w+://[^/@:]*):[^/]*(?=@)", r"\1", url).partition("?")
    kept = "&".join(one for one in query.split("&") if not one.startswith(("password=", "sslpassword=")))
    return f"{start}?{kept}" if kept else start


def invitation(address: Address, url: str, key_file: str, schema: str) -> Iterator[str]:
    """It holds neither the key nor a password."""
    join = shlex.join(["slotfs", "join", address, "--url", _without_passwords(url)])
    yield from (
        f"The key is in {key_file}. Keep a spare: nothing else opens the memory.",
        "Give it to each teammate by a safe way. In their clone, with their own role in the URL, they run:",
        f"  {join} < KEY_FILE",
        "For a member's role and a reader's, run this SQL, and give each a password:",
    )
    for role, rights in (("member", "SELECT, INSERT, UPDATE, DELETE"), ("reader", "SELECT")):
        yield f"  CREATE ROLE slotfs_{role} LOGIN;"
        yield f"  GRANT USAGE ON SCHEMA {schema} TO slotfs_{role};"
        yield f"  GRANT {rights} ON {_TABLES.format(schema)} TO slotfs_{role};"
