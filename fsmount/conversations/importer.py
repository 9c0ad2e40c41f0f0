"""Importing: finding whose each changed transcript is, then adding what is new in it to its page."""

import functools
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy
from typing import IO

from msgspec import Struct, field, msgpack, structs

from backends.store import Store
from fsmount.conversations import pages
from fsmount.conversations.archive import Archive, locked_archive
from fsmount.conversations.pages import Head
from fsmount.conversations.redaction import EVERYWHERE, redacted_fingerprints
from fsmount.conversations.scope import Scope
from fsmount.programs.entries import USER, Facts, entries_in
from fsmount.programs.known import PROGRAMS, find_transcripts
from fsmount.programs.transcripts import LARGEST_RECORD, Position, Search, Transcript
from policy.addresses import CONVERSATIONS, Address
from policy.callers import Run
from policy.fingerprints import cleaned
from policy.names import is_within
from policy.text import count, one_line
from policy.units import MIB, show_size

_BATCH_SECONDS = 1.0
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
    run: Run | None = None
    suspect: Run | None = None
    ended: float | None = None
    """Known if it was read, and found older than its mission's lifetime."""


def _copy_of(progress: _Progress) -> _Progress:
    return structs.replace(progress, facts=copy(progress.facts), position=copy(progress.position))


def _opening(transcript: Transcript) -> Facts:
    """What is known once its first entry has been read."""
    facts, read = transcript.first_facts(), PROGRAMS[transcript.program].transcripts.read
    next(entries_in(transcript.records(Position()), read, facts), None)
    return facts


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
        self._mission_of = functools.cache(
            lambda folder, at: (
                scope.mission_of(folder, at or self._now)
                if folder[:1] == "/" and "\0" not in folder
                else None
            )
        )
        self.report = ImportReport(problems=search.problems)

    def commit(self) -> None:
        if not self._dry_run:
            self._archive.commit()
        self._committed = time.monotonic()

    def survey(self) -> list[tuple[Transcript, _Progress, str]]:
        """Those to read, with their missions. The oldest comes first, so that a fork follows its original."""
        of_run, wanted = self._scope.of_run, []
        finished = dict(self._db.execute("select path, stamp from transcripts where not is_waiting"))
        for transcript in find_transcripts(self._search, of_run and of_run.program):
            is_finished = finished.get(os.fsencode(transcript.path)) == transcript.stamp
            if not is_finished and (not of_run or of_run.may_have(transcript.path, transcript.modified)):
                with self._search.noting(transcript.path):
                    progress = self._progress_of(transcript)
                    if mission := self._destination(transcript, progress):
                        wanted.append((transcript, progress, mission))
        return sorted(wanted, key=lambda one: (one[1].facts.began, one[0].modified))

    def _progress_of(self, transcript: Transcript) -> _Progress:
        query = "select stamp, progress from transcripts where path = ?"
        stamp, saved = self._db.execute(query, (os.fsencode(transcript.path),)).fetchone() or (None, None)
        progress = msgpack.decode(saved, type=_Progress) if saved else _Progress(Facts())
        if stamp != transcript.stamp:
            if not progress.position.offset or not transcript.is_continued_at(progress.position):
                progress.facts, progress.position = _opening(transcript), Position()
            progress.ended = None
            self._save(transcript, progress, is_waiting=not progress.facts.is_aside)
        return progress

    def _destination(self, transcript: Transcript, progress: _Progress) -> str | None:
        scope, facts = self._scope, progress.facts
        if facts.is_aside or (scope.of_run and not scope.of_run.has(facts.id, facts.folder)):
            return None
        progress.run = scope.of_run.run if scope.of_run else progress.run
        mission = transcript.mission or (
            progress.run.mission if progress.run else self._mission_of(facts.folder, facts.began)
        )
        if mission is None:
            if facts.is_understood:
                self.report.no_mission[facts.folder] += 1
            elif not (facts.folder and scope.mission):
                self._name_if_strange(transcript, facts)
            return None
        lifetime = self._lifetime_of(mission) if scope.mission in (None, mission) else None
        if lifetime is None or (progress.ended or transcript.modified) < self._now - lifetime:
            return None
        if any(is_within(transcript.path, path) for path in scope.trusted):
            self._archive.forget(_HELD, transcript.program, facts.id)
            progress.suspect = None
        if progress.suspect or self._archive.has(_HELD, transcript.program, facts.id):
            self.report.held[transcript.path] = str(progress.suspect or "unknown")
            return None
        return mission

    def _name_if_strange(self, transcript: Transcript, facts: Facts) -> None:
        if facts.has_unknown_records and not facts.is_understood:
            program = PROGRAMS[transcript.program]
            version = facts.version[:40] or transcript.version(program.transcripts.version_key)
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
        is_deleted = not page and self._archive.has(_PAGE, self._first_name(mission), conversation)
        self._db.execute("savepoint transcript")
        with tempfile.SpooledTemporaryFile(4 * MIB, dir=str(self._store.state)) as turns:
            after, head = _copy_of(progress), None
            with self._search.noting(transcript.path):
                # A deleted page's too, so that a fork cannot bring back what was said in it.
                head = self._read(transcript, after, mission, turns, after.speaker if page else "")
                self._name_if_strange(transcript, after.facts)
            if head and turns.tell() and head.ended < self._now - (self._lifetime_of(mission) or 0):
                progress.ended, head = head.ended, None
            if head is None or (after.facts.has_unknown_records and not after.facts.is_understood):
                self._db.execute("rollback to transcript")
                self._save(transcript, progress, is_waiting=True)
            else:
                if turns.tell() and not is_deleted:
                    self._write(mission, head._replace(conversation=conversation), page, turns)
                self._save(transcript, after, is_waiting=False)
        self._db.execute("release transcript")

    def _cleaner(self, mission: str) -> Callable[[str], str]:
        places = (EVERYWHERE, Address.of(CONVERSATIONS, mission))
        found = [one for place in places for one in self._redacted.get(place, ())]
        return functools.partial(cleaned, fingerprints=found)

    def _read(
        self, transcript: Transcript, progress: _Progress, mission: str, turns: IO[bytes], speaker: str
    ) -> Head:
        """Writes the entries that no page of the mission has had. Returns a head for those alone."""
        if not progress.position.offset:
            progress.facts = transcript.first_facts()
        facts, program, clean = progress.facts, PROGRAMS[transcript.program], self._cleaner(mission)
        prompt, started, ended = "", 0.0, 0.0
        for entry in entries_in(transcript.records(progress.position), program.transcripts.read, facts):
            if self._archive.is_new(self._first_name(mission), transcript.program, entry.key, entry.text):
                if not 0 < entry.time <= self._now:
                    entry = entry._replace(time=ended or min(transcript.modified, self._now))
                turns.write(pages.render_entry(entry, speaker, clean).encode())
                speaker, started, ended = entry.speaker, started or entry.time, max(ended, entry.time)
                prompt = prompt or (entry.text if speaker == USER else "")
        progress.speaker = speaker
        if too_large := progress.position.too_large:
            large = f"{count(too_large, 'record')} of over {show_size(LARGEST_RECORD)}"
            self.report.problems[transcript.path], progress.position.too_large = f"left out {large}.", 0
        title = pages.title_from(clean((facts.title or prompt)[: pages.LONGEST_MESSAGE]))
        name, runs = (
            f"{program.title} {clean(facts.version)[:40]}".strip(),
            (progress.run.id,) if progress.run else (),
        )
        return Head(title, name, "", clean(facts.folder), clean(facts.branch)[:200], started, ended, runs)

    def _write(self, mission: str, head: Head, page: tuple[str, Head] | None, turns: IO[bytes]) -> None:
        if page:
            name, old = page
            runs = tuple(dict.fromkeys([*old.runs, *head.runs]))
            head = old._replace(ended=max(old.ended, head.ended), runs=runs)
        else:
            name = self._archive.free_name(mission, head)
        (self.report.grown if page else self.report.new).append(f"{mission}/{name}")
        self._archive.is_new(_PAGE, self._first_name(mission), head.conversation)
        if not self._dry_run:
            self._archive.draft(mission, name, head, turns, is_new=not page)

    def _save(self, transcript: Transcript, progress: _Progress, *, is_waiting: bool) -> None:
        """Without the title and the branch, which a redaction would not reach here."""
        facts = structs.replace(progress.facts, title="", branch="")
        saved = msgpack.encode(structs.replace(progress, facts=facts))
        row = (os.fsencode(transcript.path), transcript.stamp, is_waiting, saved)
        self._db.execute("replace into transcripts values (?, ?, ?, ?)", row)
