"""What the commands for remote memory share."""

import importlib.util
import os

from fsmount.admin.status import problems
from fsmount.cli.options import argument, option
from fsmount.daemon.call import Call
from fsmount.sharing.joining import Place
from policy.errors import SlotfsError, UsageError
from policy.remote import INSTALL_REMOTE

SLOT = argument("SLOT", "A remote memory's address.")
URL = option("--url", "URL", "The database, as postgresql://USER@HOST/NAME.")
URL_ENV = option("--url-env", "NAME", "The variable that holds the URL, now and at each mount.")
KEY_FILE = option("--key-file", "FILE", "The key's file. By default one in the config folder.")


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("psycopg", "nacl"))):
        raise SlotfsError(f"Remote memory needs the extra `remote`. {INSTALL_REMOTE}.")


def place_of(call: Call, **given: str | None) -> Place:
    require_extra()
    settings = {name: value for name, value in given.items() if value}
    if {"url", "url_env"} <= settings.keys() or {"key_file", "key_env"} <= settings.keys():
        raise UsageError("Give the URL in one way only, and the key too.")
    if file := settings.get("key_file"):
        settings["key_file"] = os.path.normpath(
            os.path.join(call.origin.folder or "/", os.path.expanduser(file))
        )
    return Place(settings, call.environment())


async def report(call: Call, lines: list[str]) -> None:
    call.out(*lines)
    call.warn(await problems(call.core))
