"""Which of git's settings may outlast the run that made them. Most others can make git run a program."""

import re
from collections.abc import Mapping

_PLAIN = re.compile(
    r"branch\..*\.(merge|description)|user\.(name|email)|remote\..*\.(fetch|tagopt)|submodule\.(.*\.)?active"
    r"|core\.(filemode|logallrefupdates|ignorecase|symlinks|autocrlf|eol)"
    r"|pull\.(ff|rebase)|push\.(default|autosetupremote)|fetch\.prune"
)
_OF_A_NEW_REPOSITORY = re.compile(
    r"core\.(repositoryformatversion|bare|worktree|sparsecheckout(cone)?)|index\.sparse|lfs\.repositoryformatversion"
    r"|extensions\.\w+|remote\..*\.(mirror|promisor|partialclonefilter)|(remote|submodule)\..*\.url"
)
# Pushing to a path runs that repository's hooks here, and `helper::address` names a program.
_NETWORK_URL = re.compile(r"(https?|ssh|git)://\w\S*|\w[\w.-]*@\w[\w.-]*:(?!:)\S+")


def may_outlast(key: str, old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    """Whether a run's change to `key` is harmless. Both have all settings. `old` is empty if it made all."""
    if re.fullmatch(r"branch\..*\.remote", key):
        url = f"remote.{new.get(key)}.url"
        return new.get(key, ".") == "." or url in old or (url in new and may_outlast(url, old, new))
    if re.fullmatch(r"branch\..*\.rebase", key):
        return new.get(key, "true") in ("true", "false")
    if not old and _OF_A_NEW_REPOSITORY.fullmatch(key):
        return not key.endswith(".url") or "::" not in new[key]
    if re.fullmatch(r"(remote|submodule)\..*\.url", key):  # A changed one would send the user's pushes away.
        return key not in old and bool(_NETWORK_URL.fullmatch(new[key]))
    if key.startswith("remote.") and key not in new:
        return False
    return bool(_PLAIN.fullmatch(key))
