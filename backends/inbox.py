"""Proposals, one file each in the store's state. Decided ones stay for a while, so a retry is recognised."""

import base64
import json
import os
import secrets
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import trio

from backends.locks import Backlog, QuickLock
from backends.resources import Resources
from policy.addresses import Address
from policy.callers import Author
from policy.history.redacting import Redaction
from policy.learning.proposals import (
    MOST_REJECTED_OF_A_RUN,
    MOST_WITHOUT_RUN,
    Proposal,
    Submission,
    TextEdit,
    Verdict,
    from_json,
    too_many,
    without,
)

_FOLDER = "proposals"


class Inbox:
    def __init__(self, resources: Resources, backlog: Backlog) -> None:
        self._store, self._ciphers = resources.store, resources.ciphers
        resources.redactors.append(self._redact)
        # `.slot/propose` delivers after its `close` has returned, so readers have to queue behind it.
        self._lock = QuickLock(backlog)
        self._known: dict[str, Submission] | None = None
        self.problems: list[str] = []

    async def all(self) -> list[Submission]:
        """Oldest first."""
        async with self._lock:
            return sorted((await self._loaded()).values(), key=lambda submission: submission.time)

    async def pending(self) -> list[Submission]:
        return [submission for submission in await self.all() if submission.verdict is Verdict.PENDING]

    async def add(
        self, slot: Address, author: Author, proposal: Proposal, edits: Sequence[TextEdit] = ()
    ) -> tuple[Submission, list[Submission]]:
        """Returns once it is on the disk, with those that it has replaced."""
        async with self._lock:
            known = await self._loaded()
            new = Submission(secrets.token_hex(6), slot, author, time.time(), proposal, edits=tuple(edits))
            waiting = (
                old for old in known.values() if old.verdict is Verdict.PENDING and not old.author.as_run
            )
            if not new.author.as_run and len(list(waiting)) >= MOST_WITHOUT_RUN:
                raise too_many()
            await self._save(known, new)
            replaced = [old._replace(verdict=Verdict.REJECTED) for old in known.values() if new.replaces(old)]
            for old in replaced:
                await self._save(known, old)
            rejected = (old for old in known.values() if old.verdict is Verdict.REJECTED and replaced)
            own = sorted((old for old in rejected if old.author == author), key=lambda old: old.time)
            self._drop(known, own[:-MOST_REJECTED_OF_A_RUN])
            return new, replaced

    async def decide(self, submission_id: str, verdict: Verdict) -> None:
        async with self._lock:
            known = await self._loaded()
            if submission_id in known:
                await self._save(known, known[submission_id]._replace(verdict=verdict))

    async def _redact(self, redaction: Redaction) -> None:
        """In every proposal, decided ones too."""
        if (secret := redaction.secret) is not None:
            async with self._lock:
                known = await self._loaded()
                changed = [clean for old in known.values() if (clean := without(secret, old)) != old]
                for clean in () if redaction.dry_run else changed:
                    await self._save(known, clean)
            redaction.proposals += (clean.id for clean in changed)
            redaction.left += self.problems

    async def prune(self, cutoff: float) -> None:
        async with self._lock:
            known = await self._loaded()
            decided = (old for old in known.values() if old.verdict is not Verdict.PENDING)
            self._drop(known, (old for old in decided if old.time < cutoff))

    async def _save(self, known: dict[str, Submission], submission: Submission) -> None:
        cipher = self._ciphers[submission.slot]

        def stored(value: object) -> object:
            return (
                base64.b64encode(cipher.encrypt(json.dumps(value).encode())).decode()
                if cipher.encrypts
                else value
            )

        # As text, so that a person can read a local one.
        edits = [
            [path, *(t if t is None else os.fsdecode(t) for t in texts)] for path, *texts in submission.edits
        ]
        contents = {"proposal": stored(submission.proposal._asdict()), "edits": stored(edits)}
        text = json.dumps(submission._asdict() | contents)
        await trio.to_thread.run_sync(
            lambda: self._store.save(f"{_FOLDER}/{submission.id}.json", text, durable=True)
        )
        known[submission.id] = submission

    def _drop(self, known: dict[str, Submission], submissions: Iterable[Submission]) -> None:
        for submission in list(submissions):
            (self._store.state / _FOLDER / f"{submission.id}.json").unlink(missing_ok=True)
            del known[submission.id]

    async def _loaded(self) -> dict[str, Submission]:
        if self._known is None:
            self._known = await trio.to_thread.run_sync(self._load)
        return self._known

    def _load(self) -> dict[str, Submission]:
        found, self.problems = [], []
        for path in (self._store.state / _FOLDER).glob("*.json"):
            try:
                found.append(self._read(path))
            except (OSError, ValueError, TypeError, LookupError, RecursionError):
                self.problems.append(
                    f"The proposal in {path} cannot be read. Mend it or its key, or delete it,"
                    f" and mount anew."
                )
        # A crash may have come between saving a run's proposal and rejecting its earlier one.
        latest = {(new.author.as_run, new.slot): new for new in sorted(found, key=lambda new: new.time)}
        replaced = {old.id for old in found if latest[old.author.as_run, old.slot].replaces(old)}
        return {
            old.id: old._replace(verdict=Verdict.REJECTED) if old.id in replaced else old for old in found
        }

    def _read(self, path: Path) -> Submission:
        fields = json.loads(path.read_bytes())

        def opened(stored: object) -> Any:
            is_sealed = isinstance(stored, str)
            return (
                json.loads(self._ciphers[fields["slot"]].decrypt(base64.b64decode(str(stored))))
                if is_sealed
                else stored
            )

        edits = tuple(
            TextEdit(name, *(text if text is None else os.fsencode(text) for text in texts))
            for name, *texts in opened(fields.get("edits", ()))
        )
        proposal = Proposal() if edits else from_json(json.dumps(opened(fields["proposal"])))
        if proposal is None:
            raise ValueError("it proposes nothing")
        return Submission(
            path.stem,
            Address(fields["slot"]),
            Author(*fields["author"]),
            float(fields["time"]),
            proposal,
            Verdict(fields["verdict"]),
            edits,
        )
