"""Finding what the branch lacks, and making commits of it.

Only what the files hold at that moment is sent. So a line that was forgotten or redacted while it waited
never reaches a commit.
"""

import errno
import stat
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby

import trio

from backends.git.mirror import Entry, Mirror, NewCommit
from backends.locks import Pace
from fsmount.history import queries
from fsmount.history.database import Database, History
from fsmount.host import clock
from fsmount.sharing.git.links import Link, Provenance, RemoteRecord
from fsmount.vfs.observers.contents import entries_at
from policy.addresses import SlotPath
from policy.branches import is_carried, names_for, refuse_unfit
from policy.callers import OWNER, Author
from policy.edits import Kind, State
from policy.errors import Refusal
from policy.names import outermost
from policy.notes.encoding import is_binary
from policy.notes.merging import counted_lines, partly_changed
from policy.notes.secrets import masked_text
from policy.notes.warnings import NoteWarning
from policy.notes.withholding import has_secret, screen
from policy.slots import Rules, SlotSpec
from policy.text import count, printable
from policy.versions import Action, Version

Files = dict[str, State | None]
_Step = tuple[Author, float, Files]
_SLOW_BYTES = 64 * 1024


def may_leave(path: str, rules: Rules, *, for_team: bool) -> bool:
    return is_carried(path) and not (for_team and rules.is_personal(path))


def _refuse_unsendable(spec: SlotSpec, path: str, state: State) -> None:
    refuse_unfit(spec, path, state)
    if has_secret(path.encode(errors="replace"), spec.rules):
        raise Refusal(errno.EPERM, path, "Its name has a secret", "Rename it")


async def survey(link: Link, mirror: Mirror) -> None:
    """Bring `unsent` and `withheld` up to date. It asks no server."""
    slot, pace = link.root.slot, Pace()
    await slot.poll()
    if link.rules != slot.spec.rules:
        link.rules = slot.spec.rules
        link.marked.add("")
    if not link.marked:
        return
    tree = await link.tree(mirror)
    tops, link.marked = outermost(link.marked), set()
    try:
        below = tuple(top and f"{top}/" for top in tops)
        paths = {*tops, *(path for path in (*tree, *link.unsent, *link.withheld) if path.startswith(below))}
        for top in filter(lambda top: not top or is_carried(top), tops):
            paths.update([path async for path, st in entries_at(slot, top) if not stat.S_ISDIR(st.st_mode)])
        for path in filter(is_carried, paths):
            link.unsent.pop(path, None)
            link.withheld.pop(path, None)
            if may_leave(path, slot.spec.rules, for_team=link.is_for_team):
                await _compare(link, mirror, path, tree.get(path))
            await pace()
        await slot.backend.stat("")  # If the whole folder has gone away, nothing in it counts as deleted.
    except BaseException:
        link.marked.update(tops)
        raise


async def _compare(link: Link, mirror: Mirror, path: str, entry: Entry | None) -> None:
    spec = link.root.slot.spec
    try:
        state = await link.present(path)
        if state is None or state.kind is Kind.FOLDER:
            if entry and path not in link.record.refused:
                link.unsent[path] = None
            return
        if entry and state.data is not None and entry == mirror.entry_of(entry.name, state):
            return
        _refuse_unsendable(spec, path, state)
    except OSError as error:
        if error.errno == errno.EBUSY:
            link.marked.add(path)
        else:
            text = f"stays on this machine. {str(error.strerror).rstrip('.')}."
            link.withheld[path] = NoteWarning(link.address, masked_text(path), "withheld", text)
        return
    data, place = state.data or b"", SlotPath(link.address, path)
    scan = partial(has_secret, data, spec.rules)
    if await trio.to_thread.run_sync(scan) if len(data) > _SLOW_BYTES else scan():
        known = await mirror.data_of(entry)
        sendable, warning = await trio.to_thread.run_sync(screen, place, data, spec.rules, known)
        state = state._replace(data=sendable)
        if warning:
            link.withheld[path] = warning
    if state.data is not None and not (entry and entry == mirror.entry_of(entry.name, state)):
        link.unsent[path] = state


async def commit(
    link: Link, mirror: Mirror, remote: RemoteRecord, files: Files
) -> tuple[str, dict[str, Entry | None]]:
    """Returns the last of the commits that give the base these `files`, and what they change."""
    record, tree, history = link.record, await link.tree(mirror), link.core[History]
    steps: list[_Step] = []
    if record.sends_history:
        steps = await history.read(lambda db: list(_past_steps(link, db)))
        files = dict.fromkeys((path for _, _, step in steps for path in step), None) | files
    turns = await history.read(partial(_turns, link, files)) if record.base else {}
    in_order = sorted((version for past in turns.values() for version in past), key=lambda one: one.id)
    authors = list(dict.fromkeys(version.author for version in in_order))
    if len(authors) > 1:
        olds = await mirror.read([tree.get(path) for path in turns])
        bases = {path: olds.get(tree.get(path)) for path in turns}
        steps += await history.read(partial(_steps_by_author, authors, turns, bases, files))
    steps.append((authors[-1] if authors else OWNER, clock.now().latest, files))

    names = {path: tree[path].name for path in files.keys() & tree.keys()}
    if new := files.keys() - tree.keys():
        staying = [entry.name for path, entry in tree.items() if files.get(path, entry)]
        names |= await trio.to_thread.run_sync(names_for, new, staying)
    commits = []
    for author, time, step in steps:
        notes = list(filter(is_carried, step))
        subject = f"Change {printable(notes[0]) if len(notes) == 1 else count(len(notes), 'file')}"
        conflicts = [one for one in record.conflicts if one[0] in step]
        provenance = Provenance(author, remote.origin, conflicts, record.resends)
        message = provenance.message(subject if notes else "Change what is known of the memory")
        commits.append(NewCommit(time, message, {names[path]: state for path, state in step.items()}))
    changes = {path: state and mirror.entry_of(names[path], state) for path, state in files.items()}
    return await mirror.write(record.base, commits, remote.committer), changes


def _turns(link: Link, files: Files, db: Database) -> dict[str, list[Version]]:
    """For each file, the last version of each author's turn at it since it was last sent."""
    turns, since = {}, link.record.unsent_since
    for path in filter(is_carried, files):
        recent = queries.search(db, SlotPath(link.address, path), since=since)
        own = (v for v in recent if v.path == path and not v.origin and v.action is not Action.STRAY)
        if found := [list(turn)[-1] for _, turn in groupby(own, lambda version: version.author)]:
            turns[path] = found
    return turns


def _steps_by_author(
    authors: list[Author], turns: Mapping[str, list[Version]], bases: Files, files: Files, db: Database
) -> list[_Step]:
    """Each author's part, but for the last, who gets the rest. A line is from whoever last changed it."""
    steps, rank = defaultdict[int, Files](dict), {author: at for at, author in enumerate(authors)}
    for path, versions in turns.items():
        base, final, texts = bases[path], files[path], queries.texts(db, versions)
        old, last = (base and base.text) or b"", max(rank[version.author] for version in versions)
        steps[last][path] = final
        if final and final.text and not is_binary(final.text + old):
            before, ranks = counted_lines(old), dict[bytes, int]()
            for version in versions:
                after = counted_lines(texts.text(version))
                ranks.update(dict.fromkeys((after - before) + (before - after), rank[version.author]))
                before = after
            for at in {rank[version.author] for version in versions} - {last}:
                done = {line for line in ranks if ranks[line] <= at}
                if (text := partly_changed(old, final.text, done.__contains__)) != old:
                    steps[at][path] = final._replace(data=text)
    return [(authors[at], clock.now().latest, steps[at]) for at in sorted(steps) if at < len(authors) - 1]


def _past_steps(link: Link, db: Database) -> Iterator[_Step]:
    """Each version that history has, as far as it could have been sent then."""
    spec, versions = link.root.slot.spec, queries.search(db, SlotPath(link.address))
    texts = queries.texts(db, versions)
    for version in versions:
        path = version.path
        if not may_leave(path, spec.rules, for_team=link.is_for_team) or version.action is Action.STRAY:
            continue
        if version.kind is Kind.FILE and version.content:
            text = screen(SlotPath(link.address, path), texts.text(version), spec.rules).sendable
            state = State(Kind.FILE, version.mode, text)
            try:
                _refuse_unsendable(spec, path, state)
            except Refusal:
                continue
            yield version.author, version.time, {path: state}
        elif version.kind is None and masked_text(path) == path:
            yield version.author, version.time, {path: None}
