"""Opening a pull request with GitHub's `gh`."""

import json
import re
import shutil
import subprocess
from typing import Any

from backends.git.repository import GitError, Repository
from backends.unreadable import suppress_unreadable
from policy.text import one_line

_PATH = r"/*(?P<name>[\w.-]+/[\w.-]+?)(?:\.git)?/*"
_URL = re.compile(rf"(?P<scheme>[\w+]+)://(?:[^/]*@)?(?P<host>\w[\w.-]*)(?::\d*)?/{_PATH}")
_SCP_LIKE = re.compile(rf"(?:[^/:]*@)?(?P<host>\w[\w.-]*):{_PATH}")
# With these set, gh puts colours into its JSON.
_TERMINAL_VARIABLES = ("GH_FORCE_TTY", "CLICOLOR_FORCE")
_BODY = (
    "Agents proposed these lessons and skill edits, and `slotfs learn` gathered them. Whatever is merged"
    " shapes every later run, so read each line."
)


class NotOpened(Exception):
    """Why gh cannot be asked for a pull request here. Nothing has failed."""


def open_or_reuse(repository: Repository, remote: str | None, branch: str, base: str) -> str:
    """Returns the pull request's URL. Raises NotOpened, or GitError if gh was asked and failed."""
    environment = {k: v for k, v in repository.environment.items() if k not in _TERMINAL_VARIABLES}

    def gh(*arguments: str) -> subprocess.CompletedProcess[str]:
        return _run("gh", *arguments, cwd=repository.folder, env=environment)

    def failure(done: subprocess.CompletedProcess[str]) -> GitError:
        said = one_line(done.stderr or done.stdout).rstrip(".") or "it gave no reason"
        return GitError(f"{branch} is pushed, but gh could not open a pull request: {said}.")

    host, name = place_of(repository, remote)
    if not shutil.which("gh"):
        raise NotOpened("GitHub's `gh` is not on PATH")
    # Plain `auth status` fails if any account's token has expired, and only a newer gh has --active.
    if all(gh("auth", "status", "--hostname", host, *only).returncode for only in ([], ["--active"])):
        raise NotOpened(f"gh is not signed in to {host}. If that is a GitHub, see `gh auth status`")
    # Left to itself, gh prefers a remote named `upstream`, or $GH_REPO.
    ours = ("--repo", f"{host}/{name}", "--head", branch)
    done = gh("pr", "list", *ours, "--state", "open", "--json", "url,isCrossRepository")
    if done.returncode:
        raise failure(done)
    try:
        # Anyone can open a request from a fork's branch of the same name.
        for found in json.loads(done.stdout or "[]"):
            if not found.get("isCrossRepository"):
                return str(found["url"])
    except ValueError:
        raise failure(done) from None
    done = gh("pr", "create", *ours, "--base", base, "--title", f"Lessons: {branch}", "--body", _BODY)
    if done.returncode or not done.stdout.strip():
        raise failure(done)
    return done.stdout.strip().rpartition("\n")[2]


def place_of(repository: Repository, remote: str | None) -> tuple[str, str]:
    """The host that a push goes to, and OWNER/REPO there."""
    if remote is None:
        raise NotOpened("the repository has no remote")
    url = repository.git("remote", "get-url", "--push", remote)
    match = _URL.fullmatch(url) if "://" in url else _SCP_LIKE.fullmatch(url)
    if match is None:
        raise NotOpened(f"the address of {remote} is not that of a GitHub repository")
    is_ssh = "ssh" in match.groupdict().get("scheme", "ssh")
    host = (_behind_alias(match["host"]) if is_ssh else match["host"]).lower()
    return "github.com" if host.endswith(".github.com") else host, match["name"]


def _behind_alias(host: str) -> str:
    """The real name of a host. People with two accounts give it other names in ssh's config."""
    with suppress_unreadable():
        if real := re.search(r"^hostname (\S+)", _run("ssh", "-G", host).stdout, re.MULTILINE):
            return real[1]
    return host


def _run(*command: str, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input="", capture_output=True, text=True, errors="replace", **options)
