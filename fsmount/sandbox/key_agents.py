"""Letting a run sign and log in with the keys that the user's ssh-agent and gpg-agent hold."""

import os
import shutil
import subprocess
from urllib.parse import unquote

from fsmount.sandbox.view import View

_SSH_SOCKET = "/run/slotfs/ssh-agent"


def key_agent_binds(view: View, environment: dict[str, str]) -> list[str]:
    """Returns arguments for bubblewrap, and adds to the `environment`."""
    binds = _gpg_binds(view) if shutil.which("gpgconf") else []
    if os.path.exists(socket := environment.get("SSH_AUTH_SOCK", "")):
        binds += ["--ro-bind", socket, _SSH_SOCKET]
        environment["SSH_AUTH_SOCK"] = _SSH_SOCKET
    return binds


def _gpg_binds(view: View) -> list[str]:
    listed = (line.partition(":") for line in _gpgconf("--list-dirs").splitlines())
    places = {name: os.path.realpath(unquote(path)) for name, _, path in listed}
    if not os.path.isdir(places.get("homedir", "")) or not view.shows(places["homedir"]):
        return []
    # In the run, these daemons could not make their sockets. Since GnuPG 2.4, keyboxd may have the keyring.
    for daemon in ("gpg-agent", "keyboxd") if "keyboxd-socket" in places else ("gpg-agent",):
        _gpgconf("--launch", daemon)
    # gpg looks in a folder below /run only if that is private.
    binds = [] if view.shows(places["socketdir"]) else ["--perms", "0700", "--dir", places["socketdir"]]
    # The extra socket signs and decrypts. The usual one also exports keys, and starts programs.
    for source, target in (("agent-extra-socket", "agent-socket"), ("keyboxd-socket", "keyboxd-socket")):
        if os.path.exists(places.get(source, "")):
            binds += ["--ro-bind", places[source], places[target]]
    return binds


def _gpgconf(*arguments: str) -> str:
    done = subprocess.run(["gpgconf", *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    return os.fsdecode(done.stdout)
