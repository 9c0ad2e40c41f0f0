"""Opening a pull request with GitHub's `gh`."""

import json
import shutil
import subprocess

from backends.git.repository import GitError, Repository
from policy.text import one_line

_NOT_ON_GITHUB = "none of the git remotes"
_BODY = (
    "Agents proposed these lessons and skill edits, and `slotfs learn` gathered them. Whatever is merged"
    " shapes every later run, so read each line."
)


def open_or_reuse(repository: Repository, branch: str, base: str) -> str | None:
    """Its address. None where gh is missing, is not signed in, or does not know the remote's host."""

    def gh(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["gh", *arguments],
            cwd=repository.folder,
            env=repository.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )

    if not shutil.which("gh") or gh("auth", "status").returncode:
        return None
    done = gh("pr", "list", "--head", branch, "--state", "open", "--json", "url,isCrossRepository")
    if _NOT_ON_GITHUB in done.stderr:
        return None
    if done.returncode == 0:
        # Anyone can open a request from a fork's branch of the same name.
        for found in json.loads(done.stdout or "[]"):
            if not found.get("isCrossRepository"):
                return str(found["url"])
        done = gh(
            "pr", "create", "--head", branch, "--base", base, "--title", f"Lessons: {branch}", "--body", _BODY
        )
    if done.returncode:
        raise GitError(
            f"{branch} is pushed, but gh could not open a pull request: {one_line(done.stderr).rstrip('.')}."
        )
    return done.stdout.strip().rpartition("\n")[2]
