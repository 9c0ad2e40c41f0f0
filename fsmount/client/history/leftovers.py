"""Where a secret may be that slotfs does not rewrite: scratchpads, git commits and other machines."""

import contextlib
import stat
import subprocess
from collections.abc import Iterator

from backends.anchor import Anchor
from backends.git.source import GitSource
from backends.store import MEMORY_FOLDERS, folder_of
from fsmount import protocol
from fsmount.client.files import SlotFiles
from fsmount.client.history.queries import HistoryClient
from policy.addresses import SCRATCHPADS, Address, SlotPath
from policy.history.plans import State
from policy.history.redacting import Secret
from policy.history.versions import Kind
from policy.text import count
from policy.units import MIB

_LARGEST_SEARCHED = 16 * MIB
_MOST_COMMITS = 20


def leftovers(history: HistoryClient, secret: Secret, report: protocol.TextRedaction) -> Iterator[str]:
    """A line for each, with what to do."""
    yield from _in_store(history, secret)
    for address, memory in history.memories.items():
        if memory.git:
            yield from _in_commits(GitSource(**memory.git), secret)
        if memory.is_remote:
            yield (
                f"Other machines that use {address} may have it in their history: redact on each."
                " So may the database's backups."
            )
    for place in report.repositories:
        yield f"The commits in {place} were not searched."


def _in_store(history: HistoryClient, secret: Secret) -> Iterator[str]:
    """Scratchpads, and the folders of memories that have left the config or have moved elsewhere."""
    home = history.daemon.home
    with contextlib.closing(Anchor(home)) as store:
        pads = [
            Address.of(SCRATCHPADS, m, run)
            for m in store.subfolders(SCRATCHPADS)
            for run in store.subfolders(f"{SCRATCHPADS}/{m}")
        ]
    unmounted = [
        Address(name)
        for name in history.daemon.ask(protocol.Status()).unmounted
        if name.partition("/")[0] in MEMORY_FOLDERS
    ]
    for address in [*pads, *unmounted]:
        with contextlib.closing(SlotFiles(lambda address: f"{home}/{folder_of(address)}")) as files:
            verdict = _search(files, address, secret)
        if verdict:
            where = (
                address if not address.is_memory else f"{home}/{folder_of(address)}, which is not mounted,"
            )
            yield f"{where} {verdict}."


def _search(files: SlotFiles, address: Address, secret: Secret) -> str | None:
    doubt = None
    try:
        for place, st in files.walk(SlotPath(address)):
            if stat.S_ISREG(st.st_mode):
                data = (files.read(place, _LARGEST_SEARCHED) or State(Kind.FILE, 0, b"")).data
                if data is None:
                    doubt = "may have it: a file there is too large to search, or cannot be read"
                elif secret.is_in(data):
                    return f"still has it, in {secret.removed_from_name(place.path)}. Delete that"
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
