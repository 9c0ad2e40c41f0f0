"""Which of git's settings may outlast the run that made them. Most others can make git run a program."""

import re
from collections.abc import Mapping, Sequence

Settings = Mapping[str, Sequence[str]]
"""Each key with its values, of which some have several."""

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


def may_outlast(key: str, old: Settings, new: Settings) -> bool:
    """Whether a run's change to `key` is harmless. Both have all settings. `old` is empty if it made all."""
    values = new.get(key, ())
    if re.fullmatch(r"branch\..*\.remote", key):
        urls = (f"remote.{name}.url" for name in values if name != ".")
        return all(url in old or (url in new and may_outlast(url, old, new)) for url in urls)
    if re.fullmatch(r"branch\..*\.rebase", key):
        return all(value in ("true", "false") for value in values)
    if not old and _OF_A_NEW_REPOSITORY.fullmatch(key):
        return not key.endswith(".url") or all("::" not in url for url in values)
    if re.fullmatch(r"(remote|submodule)\..*\.url", key):  # A changed one would send the user's pushes away.
        return key not in old and all(map(_NETWORK_URL.fullmatch, values))
    if key.startswith("remote.") and key not in new:
        return False
    return bool(_PLAIN.fullmatch(key))
