"""Importing: finding whose each changed transcript is, then adding what is new in it to its page."""

import functools
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field, msgpack, structs

from backends.store import Store
from fsmount.conversations import pages, titles
from fsmount.conversations.archive import Archive, digest_of, locked_archive
from fsmount.conversations.merging import Read, merged
from fsmount.conversations.pages import Head
from fsmount.conversations.redaction import EVERYWHERE, redacted_fingerprints
from fsmount.conversations.scope import Scope
from fsmount.programs.entries import INJECTED, USER, Facts, entries_in
from fsmount.programs.known import PROGRAMS, find_transcripts
from fsmount.programs.transcripts import LARGEST_RECORD, Position, Search, Transcript, is_path
from fsmount.projects.repository import beginning_of
from policy.addresses import CONVERSATIONS, Address
from policy.callers import Run
from policy.fingerprints import cleaned
from policy.names import is_within
from policy.text import count, one_line
from policy.units import show_size

_BATCH_SECONDS = 1.0
_READERS = "2 "
"""Starts each stamp. Change it when the readers find more, and every transcript is read again."""
_HELD, _PAGE = "/held", "/page"  # Kinds of keys in the archive, which no mission can be called.


class ImportReport(Struct):
    new: list[str] = []
    grown: list[str] = []
    """Both are pages, as `<mission>/<name>`."""
    held: dict[str, str] = {}
    """Transcripts that, under release 0.3, a run of another mission may have written, with that run."""
    no_mission: Counter[str] = field(default_factory=Counter)
    """How many transcripts each folder has that is in no project. Some name no folder."""
    problems: dict[str, str] = {}
    """By path."""


class _Progress(Struct):
    """How far a transcript has been imported."""

    facts: Facts
    position: Position = field(default_factory=Position)
    speaker: str = ""
    """The voice of its page's last block."""
    run: Run | None = None
    suspect: Run | None = None
    ended: float | None = None
    """Known if it was read, and found older than its mission's lifetime."""
    reached: float = 0
    """The end that its page was given. A page that ends earlier was restored, and lacks something.

    Infinite while the page is deleted.
    """


class _Found(NamedTuple):
    transcript: Transcript
    progress: _Progress
    mission: str | None


class _Reading(NamedTuple):
    """What a transcript has from where the last import stopped, or from its start."""

    entries: list[Read]
    injected: list[str]
    is_whole: bool


def _opening(transcript: Transcript) -> Facts:
    return PROGRAMS[transcript.program].transcripts.opening(transcript)


def import_conversations(
    store: Store,
    environment: Mapping[str, str],
    scope: Scope,
    *,
    dry_run: bool = False,
    wait: bool = True,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> ImportReport:
    """Raises BlockingIOError if another import is under way and `wait` is false."""
    search = Search(environment, scope.folders, store=None if scope.of_run else store.home)
    if scope.of_run and scope.of_run.is_sandboxed:
        search = Search.of_home(store.home, scope.of_run.run.mission)
    with locked_archive(store, wait=wait) as archive, search:
        importer = _Importer(store, archive, search, scope, dry_run)
        wanted = importer.survey()
        done, total = 0, sum(transcript.size for transcript, _, _ in wanted)
        for transcript, progress, mission in wanted:
            on_progress(done, total)
            importer.take(transcript, progress, mission)
            done += transcript.size
        importer.commit()
        return importer.report


class _Importer:
    def __init__(self, store: Store, archive: Archive, search: Search, scope: Scope, dry_run: bool) -> None:
        self._store, self._archive, self._search, self._scope = store, archive, search, scope
        self._db, self._dry_run, self._now = archive.db, dry_run, time.time()
        self._committed = time.monotonic()
        self._redacted = redacted_fingerprints(store)
        self._lifetime_of = functools.cache(scope.lifetime_of)
        self._first_name = functools.cache(archive.first_name)
        self._missions = archive.missions()
        self._mission_of = functools.cache(
            lambda folder, at: scope.mission_of(folder, at or self._now) if is_path(folder) else None
        )
        self._beginning_of = functools.cache(beginning_of)
        self.report = ImportReport(problems=search.problems)

    def commit(self) -> None:
        if not self._dry_run:
            self._archive.commit()
        self._committed = time.monotonic()

    def survey(self) -> list[tuple[Transcript, _Progress, str]]:
        """Those to read, with their missions. The oldest comes first, so that a fork follows its original."""
        of_run, found = self._scope.of_run, []
        finished = dict(self._db.execute("select path, stamp from transcripts where not is_waiting"))
        for transcript in find_transcripts(self._search, of_run and of_run.program):
            is_finished = finished.get(os.fsencode(transcript.path)) == _READERS + transcript.stamp
            if not is_finished and (not of_run or of_run.may_have(transcript.path, transcript.modified)):
                with self._search.noting(transcript.path):
                    facts = (progress := self._progress_of(transcript)).facts
                    if not facts.is_aside and (not of_run or of_run.has(facts.id, facts.folder)):
                        progress.run = of_run.run if of_run else progress.run
                        found.append(_Found(transcript, progress, self._mission_for(transcript, progress)))
        wanted, removed = [], self._removed_work_trees(found)
        for transcript, progress, known in found:
            with self._search.noting(transcript.path):
                mission = known or removed.get(progress.facts.folder)
                if self._is_wanted(transcript, progress, mission) and mission:
                    wanted.append((transcript, progress, mission))
        return sorted(wanted, key=lambda one: (one[1].facts.began, one[0].modified))

    def _removed_work_trees(self, found: list[_Found]) -> dict[str, str | None]:
        """Their missions, by folder. What one transcript says of its folder holds for the others there."""
        gone = {one.progress.facts.folder for one in found if not one.mission}
        gone = {folder for folder in gone if is_path(folder) and not os.path.lexists(folder)}
        facts, missions = defaultdict[str, list[Facts]](list), defaultdict[str, set[str]](set)
        for transcript, progress, mission in found:
            if (folder := progress.facts.folder) in gone and not transcript.mission:
                missions[folder].update([mission] if mission and not progress.run else [])
                with self._search.noting(transcript.path):
                    facts[folder].append(_opening(transcript))
        return {
            folder: missions[folder].pop()
            if len(missions[folder]) == 1
            else self._scope.mission_of_removed(folder, facts[folder])
            for folder in facts
        }

    def _progress_of(self, transcript: Transcript) -> _Progress:
        query = "select stamp, progress from transcripts where path = ?"
        stamp, saved = self._db.execute(query, (os.fsencode(transcript.path),)).fetchone() or (None, None)
        progress = msgpack.decode(saved, type=_Progress) if saved else _Progress(Facts())
        if stamp != _READERS + transcript.stamp:
            is_current = progress.position.offset and stamp and stamp.startswith(_READERS)
            if not is_current or not transcript.is_continued_at(progress.position):
                progress.facts, progress.position = _opening(transcript), Position()
            progress.ended = None
            self._save(transcript, progress, is_waiting=not progress.facts.is_aside)
        return progress

    def _mission_for(self, transcript: Transcript, progress: _Progress) -> str | None:
        """A conversation stays with its page, also if its folder has gone, or gone to another project."""
        if transcript.mission:
            return transcript.mission
        facts = progress.facts
        mission = progress.run.mission if progress.run else self._mission_of(facts.folder, facts.began)
        keepers = filter(None, [mission, *self._missions] if progress.speaker and not progress.run else ())
        return next((one for one in keepers if self._has_had_page(one, facts.id)), mission)

    def _is_wanted(self, transcript: Transcript, progress: _Progress, mission: str | None) -> bool:
        scope, facts = self._scope, progress.facts
        if mission is None:
            if facts.is_understood:
                self.report.no_mission[facts.folder] += 1
            elif not (facts.folder and scope.mission):
                self._name_if_strange(transcript, facts)
            return False
        lifetime = self._lifetime_of(mission) if scope.mission in (None, mission) else None
        if lifetime is None or (progress.ended or transcript.modified) < self._now - lifetime:
            return False
        if any(is_within(transcript.path, path) for path in scope.trusted):
            self._archive.forget(_HELD, transcript.program, facts.id)
            progress.suspect = None
        elif not (scope.of_run or progress.speaker) and self._predates_its_project(
            transcript, facts, mission
        ):
            self.report.problems[transcript.path] = (
                f"it is older than the repository that is in {facts.folder} now."
                " If it is that one's, import it with --trust PATH."
            )
            return False
        if progress.suspect or self._archive.has(_HELD, transcript.program, facts.id):
            self.report.held[transcript.path] = str(progress.suspect or "unknown")
            return False
        return True

    def _predates_its_project(self, transcript: Transcript, facts: Facts, mission: str) -> bool:
        """By when its file last changed, which nobody can set."""
        return (
            is_path(facts.folder)
            and os.path.isfile(transcript.path)
            and os.stat(transcript.path).st_ctime < self._beginning_of(facts.folder)
            and mission == self._mission_of(facts.folder, self._now)
        )

    def _has_had_page(self, mission: str, conversation: str) -> bool:
        return self._archive.has(_PAGE, self._first_name(mission), conversation)

    def _name_if_strange(self, transcript: Transcript, facts: Facts) -> None:
        if facts.has_unknown_records and not facts.is_understood:
            program = PROGRAMS[transcript.program]
            version = facts.version[:40] or transcript.version()
            self.report.problems[transcript.path] = (
                f"nothing in it was understood. It is by {program.title}"
                f" {version or 'of an unknown version'}. A later slotfs may read it."
            )

    def take(self, transcript: Transcript, progress: _Progress, mission: str) -> None:
        """All that is new in it, or nothing."""
        given_id = progress.facts.id or os.path.basename(transcript.path)
        conversation = one_line(self._cleaner(mission)(given_id))[:200]
        is_due = time.monotonic() > self._committed + _BATCH_SECONDS
        if is_due or (mission, conversation) in self._archive.drafted:
            self.commit()
        page = self._archive.find(mission, conversation)
        after = structs.replace(progress, facts=copy(progress.facts), position=copy(progress.position))
        reading = None
        if page and page[1].ended < progress.reached:
            after.position = Position()
        with self._search.noting(transcript.path):
            reading = self._read(transcript, after, mission, has_page=bool(page))
            self._name_if_strange(transcript, after.facts)
        times = [one.block.time for one in reading.entries if one.is_new] if reading and not page else []
        if times and max(times) < self._now - (self._lifetime_of(mission) or 0):
            progress.ended, reading = max(times), None
        if reading is None or (after.facts.has_unknown_records and not after.facts.is_understood):
            self._save(transcript, progress, is_waiting=True)
            return
        head = self._head_of(transcript, after, mission)._replace(conversation=conversation)
        self._add(mission, head, page, reading, after)
        self._save(transcript, after, is_waiting=after.reached == math.inf)

    def _cleaner(self, mission: str) -> Callable[[str], str]:
        places = (EVERYWHERE, Address.of(CONVERSATIONS, mission))
        found = [one for place in places for one in self._redacted.get(place, ())]
        return functools.partial(cleaned, fingerprints=found)

    def _read(self, transcript: Transcript, progress: _Progress, mission: str, *, has_page: bool) -> _Reading:
        first = transcript.first_facts()
        facts = progress.facts = progress.facts if progress.position.offset else first
        facts.title = first.title
        clean, read = self._cleaner(mission), PROGRAMS[transcript.program].transcripts.read
        is_whole = not progress.position.offset
        is_compared = has_page and is_whole
        # Another program's copy is taken only if nothing else is left of the conversation.
        has_twin = self._has_had_page(mission, Path(transcript.original).stem)
        takes_copies = transcript.original and not has_twin and not os.path.lexists(transcript.original)
        entries, injected, latest = dict[int, Read](), [], 0.0
        for entry in entries_in(
            transcript.records(progress.position), read, facts, with_injected=is_compared
        ):
            if entry.speaker == INJECTED or (entry.is_copy and not takes_copies):
                if is_compared and (has_twin or not entry.is_copy):
                    injected.append(pages.block_of(entry._replace(speaker=USER), clean).text)
                continue
            if not 0 < entry.time <= self._now:
                entry = entry._replace(time=latest or min(transcript.modified, self._now))
            latest = max(latest, entry.time)
            key = (self._first_name(mission), transcript.program, entry.key, entry.text)
            if (digest := digest_of(key)) not in entries:
                is_new = not self._archive.has(*key)
                shown = entry if is_new or is_compared else entry._replace(text="", error="")
                entries[digest] = Read(pages.block_of(shown, clean), is_new, digest)
        if facts.needs_rereading and not is_whole:
            progress.position = Position()
            return self._read(transcript, progress, mission, has_page=has_page)
        facts.needs_rereading = False
        if too_large := progress.position.too_large:
            large = f"{count(too_large, 'record')} of over {show_size(LARGEST_RECORD)}"
            self.report.problems[transcript.path], progress.position.too_large = f"left out {large}.", 0
        return _Reading(list(entries.values()), injected, is_whole)

    def _head_of(self, transcript: Transcript, progress: _Progress, mission: str) -> Head:
        """Without its times. It has a title only if the program has given one."""
        facts, clean = progress.facts, self._cleaner(mission)
        name = clean(facts.title[: pages.LONGEST_MESSAGE])
        title = pages.title_from(name) if name and facts.is_named_by_user else titles.subject_in(name)
        program = f"{PROGRAMS[transcript.program].title} {clean(facts.version)[:40]}".strip()
        runs = (progress.run.id,) if progress.run else ()
        return Head(title, program, "", clean(facts.folder), clean(facts.branch)[:200], runs=runs)

    def _add(
        self, mission: str, head: Head, page: tuple[str, Head] | None, reading: _Reading, progress: _Progress
    ) -> None:
        is_whole, is_restored = reading.is_whole, bool(page and page[1].ended < progress.reached)
        name, old = page or ("", head._replace(title=""))
        text = self._archive.text_of(mission, name) if page and is_whole else ""
        before, copies = pages.blocks_in(text), 0
        blocks = [one.block for one in reading.entries if one.is_new]
        if is_whole:
            blocks, copies = merged(
                before, old.ended, reading.entries, reading.injected, is_restored=is_restored
            )
        own = reading.entries[copies:]
        if not page and self._has_had_page(mission, head.conversation):
            # So that a fork cannot bring back what was said in a deleted page.
            self._archive.record(one.digest for one in own if not one.block.kind)
            progress.reached = math.inf
            return
        self._archive.record(one.digest for one in own if one.is_new)
        times = [one.block.time for one in own if one.is_new or (is_restored and one.block.time > old.ended)]
        head = old._replace(
            title=titles.chosen(head.title, old.title, before, blocks),
            started=old.started if page else min(times, default=0),
            ended=max([old.ended, *times]),
            runs=tuple(dict.fromkeys([*old.runs, *head.runs])),
        )
        turns = "".join(pages.render_blocks(blocks, "" if is_whole or not page else progress.speaker))
        progress.speaker, progress.reached = blocks[-1].voice if blocks else progress.speaker, int(head.ended)
        if turns != text[text.find("\n## ") :] or (page and head.title != old.title):
            self._write(mission, name, head, old, turns, appends=bool(page) and not is_whole)

    def _write(self, mission: str, name: str, head: Head, old: Head, turns: str, *, appends: bool) -> None:
        """`name` is empty for a new page. One without turns had only another page's, and is removed."""
        archive, key = self._archive, (_PAGE, self._first_name(mission), head.conversation)
        if turns or appends:
            new_name = name if name and head.title == old.title else archive.free_name(mission, head, name)
            (self.report.grown if name else self.report.new).append(f"{mission}/{new_name}")
            archive.record([digest_of(key)])
        else:
            new_name = ""
            archive.forget(*key)
        if new_name and not self._dry_run:
            archive.draft(mission, name or new_name, head, turns, is_new=not name, appends=appends)
        if name and new_name != name and not self._dry_run:
            archive.rename(mission, name, head, new_name)

    def _save(self, transcript: Transcript, progress: _Progress, *, is_waiting: bool) -> None:
        saved = msgpack.encode(structs.replace(progress, facts=progress.facts.without_words()))
        row = (os.fsencode(transcript.path), _READERS + transcript.stamp, is_waiting, saved)
        self._db.execute("replace into transcripts values (?, ?, ?, ?)", row)
