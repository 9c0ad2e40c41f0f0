"""Copies of a secret that slotfs does not rewrite: in scratchpads, transcripts, git and other machines."""

import contextlib
import stat
import subprocess
from collections.abc import Iterator, Mapping

from backends.anchor import Anchor
from backends.git.source import GitSource
from backends.store import folder_of
from backends.trees import read_tree
from fsmount.admin.status import unmounted
from fsmount.conversations.redaction import transcripts_holding
from fsmount.daemon.core import Core
from fsmount.history.secret_removal import TextRedaction
from policy.addresses import SCRATCHPADS, Address
from policy.redacting import Secret
from policy.text import count
from policy.units import MIB

_LARGEST_SEARCHED = 16 * MIB
_MOST_COMMITS = 20


def leftovers(
    core: Core, secret: Secret, report: TextRedaction, variables: Mapping[str, str]
) -> Iterator[str]:
    """A line for each, with what to do. It blocks."""
    yield from _in_store(core, secret)
    for path in transcripts_holding(secret.text, variables, core.store.home):
        yield f"The agent program's own transcript {path} still has it. Delete or edit that."
    for address, memory in core.slots.config.memories.items():
        if isinstance(memory.source, GitSource):
            yield from _in_commits(memory.source, secret)
        if memory.traits.remote:
            yield (
                f"The backups of the database of {address} may have it."
                " Any other machine drops its copies when it next connects,"
                " but not its scratchpads, transcripts and local memories: redact there too."
            )
    for place in report.repositories:
        yield (
            f"The commits in {place} were not searched, nor history's copies of them."
            f" Rewrite them, and then: slotfs redact {place}"
        )


def _in_store(core: Core, secret: Secret) -> Iterator[str]:
    """Scratchpads, and the folders of memories that have left the config or have moved elsewhere."""
    with contextlib.closing(Anchor(core.store.home)) as store:
        missions = [f"{SCRATCHPADS}/{mission}" for mission in store.subfolders(SCRATCHPADS)]
        pads = [Address.of(mission, run) for mission in missions for run in store.subfolders(mission)]
    for address in [*pads, *(address for address in map(Address, unmounted(core)) if address.is_memory)]:
        if verdict := _search(folder := f"{core.store.home}/{folder_of(address)}", secret):
            yield (
                f"{folder}, which is not mounted, {verdict}."
                if address.is_memory
                else f"{address} {verdict}."
            )


def _search(folder: str, secret: Secret) -> str | None:
    doubt = None
    try:
        for path, st, data in read_tree(folder, _LARGEST_SEARCHED):
            if data is None and stat.S_ISREG(st.st_mode):
                doubt = "may have it: a file there is too large to search, or cannot be read"
            elif data and secret.is_in(data):
                return f"still has it, in {secret.removed_from_name(path)}. Delete that"
    except OSError as error:
        return f"may have it, and could not be searched: {error.strerror}"
    return doubt


def _in_commits(source: GitSource, secret: Secret) -> Iterator[str]:
    # The secret stays off git's command line, which other users can read.
    log = [
        "log",
        "--all",
        "--reflog",
        "--patch",
        "--text",
        "--no-ext-diff",
        "--no-textconv",
        "--format=%x00%h",
    ]
    command = ["git", "-C", source.repo, *log, "--", source.dir, source.skills]
    commits: dict[str, None] = {}
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as git:
        commit = ""
        for line in git.stdout or ():
            if line.startswith(b"\0"):
                commit = line[1:].strip().decode()
            elif line.startswith(b"+") and (secret.longest_line in line or secret.is_in(line)):
                commits[commit] = None
    if commits:
        named = ", ".join(list(commits)[:_MOST_COMMITS])
        yield (
            f"{count(len(commits), 'commit')} of {source.repo} added it ({named})."
            " Rewrite those, there and in each clone."
        )
    elif git.returncode:
        yield f"The commits of {source.repo} may have it, and could not be searched."
