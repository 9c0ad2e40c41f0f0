"""Copies of a secret that slotfs does not rewrite: in scratchpads, transcripts, git and other machines."""

import contextlib
import json
import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice

from backends.anchor import Anchor
from backends.git.additions import LOG_OF_ADDITIONS, commits_adding
from backends.git.repository import GitError, Repository
from backends.git.source import GitSource
from backends.trees import read_tree
from fsmount.automemory.links import Links
from fsmount.daemon.core import Core
from fsmount.programs.known import PROGRAMS, find_transcripts
from fsmount.programs.transcripts import CHUNK, Search, home_of, open_regular
from policy.addresses import SCRATCHPADS
from policy.names import is_within, outermost
from policy.redacting import Redaction, Secret
from policy.text import count

_MOST_NAMED = 20


def leftovers(core: Core, secret: Secret, report: Redaction, variables: Mapping[str, str]) -> Iterator[str]:
    """A line for each, with what to do. It blocks."""
    transcripts = transcripts_holding(secret, variables, core.store.home)
    for path in transcripts:
        yield f"The agent program's own transcript {path} still has it. Delete or edit that."
    for name, folder in _plain_folders(core, variables).items():
        yield from _in_folder(name, folder, secret, {*transcripts, *(report.notes if report.dry_run else ())})
    # Its notes may lie in a folder or a repository that only its config names.
    known = {*core.slots.config.memories, *core.store.stored_memories()}
    for address in sorted({v.slot for v in report.versions if v.slot.traits.history} - known):
        yield f"{address} has left the config, and its notes may have it. Bring it back, and redact again."
    for address, memory in core.slots.config.memories.items():
        if isinstance(memory.source, GitSource):
            yield from _in_commits(memory.source, secret)
        if memory.traits.remote:
            yield (
                f"The backups of the database of {address} may have it."
                " Any other machine drops its copies when it next connects,"
                " but not its scratchpads, transcripts and local memories: redact there too."
            )
    for place in sorted(report.repositories):
        yield (
            f"The commits in {place} were not searched, nor history's copies of them."
            f" Rewrite them, and then: slotfs redact {place}"
        )


def transcripts_holding(secret: Secret, variables: Mapping[str, str], store: str | None = None) -> list[str]:
    """The paths of the programs' own transcripts, subagents' too, that have it in any record."""
    forms, found = _with_json_forms(secret), []
    with Search(variables, with_subagents=True, store=store) as search:
        for transcript in find_transcripts(search):
            with search.noting(transcript.path):
                found += [transcript.path] if _are_in(transcript.chunks(), forms) else []
    return sorted(found)


def _plain_folders(core: Core, variables: Mapping[str, str]) -> dict[str, str]:
    """By the names to show: the scratchpads, and all that agent programs write in, sandboxed or not."""
    with contextlib.closing(Anchor(core.store.home)) as store:
        missions = [f"{SCRATCHPADS}/{mission}" for mission in store.subfolders(SCRATCHPADS)]
        pads = [f"{mission}/{run}" for mission in missions for run in store.subfolders(mission)]
    places = (place for one in PROGRAMS.values() for place in (one.folder, *one.layout.more_folders))
    own = [home_of(core.store.home, ""), *(place.path(variables) for place in places)]
    own = outermost(map(os.path.realpath, [*own, *(link.path for link in core[Links].of())]))
    own = [folder for folder in own if os.path.isdir(folder) and not is_within(core.store.home, folder)]
    return {pad: f"{core.store.home}/{pad}" for pad in pads} | {folder: folder for folder in own}


def _in_folder(name: str, folder: str, secret: Secret, named_already: Collection[str]) -> Iterator[str]:
    forms, holders, doubts = _with_json_forms(secret), [], []
    try:
        for path, st, _ in read_tree(folder, -1):
            try:
                is_searched = stat.S_ISREG(st.st_mode) and f"{folder}/{path}" not in named_already
                if secret.is_in(os.fsencode(path)) or (is_searched and _holds(f"{folder}/{path}", forms)):
                    holders.append(secret.removed_from_name(path))
            except OSError as error:
                doubts.append(f"{secret.removed_from_name(path)} ({error.strerror})")
    except OSError as error:
        yield f"{name} may have it, and could not be searched in full: {error.strerror}."
    if holders:
        yield f"{name} still has it, in {_listed(sorted(holders))}. Delete or edit that."
    if doubts:
        yield f"{name} may have it, in what could not be read: {_listed(doubts)}."


def _with_json_forms(secret: Secret) -> set[bytes]:
    forms = {os.fsdecode(form) for form in secret.forms}
    for _ in range(2):  # A tool's arguments are JSON inside JSON.
        forms |= {json.dumps(form, ensure_ascii=escapes)[1:-1] for form in forms for escapes in (True, False)}
    return set(map(os.fsencode, forms))


def _holds(path: str, forms: Collection[bytes]) -> bool:
    with contextlib.suppress(FileNotFoundError), open_regular(path) as file:
        return _are_in(iter(partial(file.read, CHUNK), b""), forms)
    return False


def _are_in(chunks: Iterable[bytes], forms: Collection[bytes]) -> bool:
    window, overlap = b"", max(map(len, forms))
    for chunk in chunks:
        window = window[-overlap:] + chunk
        if any(form in window for form in forms):
            return True
    return False


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(islice(names, _MOST_NAMED)) + more


def _in_commits(source: GitSource, secret: Secret) -> Iterator[str]:
    try:
        log = Repository(source.repo).git(
            *LOG_OF_ADDITIONS, "--all", "--reflog", "--", source.dir, source.skills
        )
    except GitError:
        yield f"The commits of {source.repo} may have it, and could not be searched."
        return
    if commits := commits_adding(secret, os.fsencode(log)):
        yield (
            f"{count(len(commits), 'commit')} of {source.repo} added it ({_listed(commits)})."
            " Rewrite those, there and in each clone."
        )
