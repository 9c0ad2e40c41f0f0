"""Proposals. Decided ones stay for a while, so a retry is recognised.

A local memory's are files in the store's state. A remote memory's are records in its database, and files only
until they have been sent.
"""

import base64
import contextlib
import json
import os
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from backends.ciphers import Cipher
from backends.locks import Backlog, QuickLock
from backends.postgres import records
from backends.resources import Resources
from fsmount.learning import proposals
from fsmount.learning.proposals import Proposal, Submission, TextEdit, Verdict, displaced, from_json, without
from fsmount.runs.records import RunRecords
from policy import remote
from policy.addresses import Address
from policy.callers import OWNER, Author
from policy.names import PROPOSE_PATH
from policy.notes.secrets import mask_for
from policy.notes.withholding import refuse_secret
from policy.redacting import Redaction, Secret

if TYPE_CHECKING:
    from backends.postgres.replica import Replica
    from backends.postgres.tables import Tables
    from backends.postgres.transaction import Transaction

_T = TypeVar("_T")
_FOLDER = "proposals"
_Records = dict[str, dict[str, Any]]
_CLEAR = Cipher("")


class Inbox:
    def __init__(self, resources: Resources, backlog: Backlog) -> None:
        self._store, self._ciphers, self._replicas = resources.store, resources.ciphers, resources.replicas
        resources.redactors.append(self._redact)
        # `.slot/propose` delivers after its `close` has returned, so readers have to queue behind it.
        self._lock = QuickLock(backlog)
        self._known: dict[str, Submission] | None = None
        self.problems: list[str] = []

    async def all(self) -> list[Submission]:
        """Oldest first. It asks no server."""
        async with self._lock:
            shared = {name: _read(one) for r in self._replicas.values() for name, one in r.proposals.items()}
            return sorted((await self._loaded() | shared).values(), key=lambda submission: submission.time)

    async def pending(self) -> list[Submission]:
        return [submission for submission in await self.all() if submission.verdict is Verdict.PENDING]

    async def unsent(self, slot: Address) -> list[Submission]:
        """Those that were decided before the memory was shared stay on this machine."""
        async with self._lock:
            own = [one for one in (await self._loaded()).values() if one.slot == slot]
            own = [one for one in own if one.origin or one.verdict is Verdict.PENDING]
            return sorted(own, key=lambda submission: submission.time)

    async def refresh(self) -> None:
        """Exchange proposals with each database that can be reached."""
        for slot in list(self._replicas):
            with contextlib.suppress(OSError):  # What cannot be sent waits, and `status` says why.
                await self.exchange(slot)

    async def exchange(self, slot: Address) -> None:
        if (replica := self._replicas.get(slot)) is None:
            return
        replica.proposals = await replica.run(partial(records.read, records.PROPOSAL))
        self._known = None if self.problems else self._known  # The key may have been mended.
        for submission in await self.unsent(slot):
            masked = submission.proposal.mapped(mask_for(replica.spec.rules.scan_secrets))
            sent = submission._replace(origin=replica.origin, proposal=masked)
            await self._amend(replica, partial(_send_late, sent))
            async with self._lock:
                self._drop(await self._loaded(), [submission])

    async def _amend(
        self, replica: "Replica", work: "Callable[[Tables, _Records], _T]", author: Author = OWNER
    ) -> _T:
        """`work` changes a remote memory's proposals in place, while other writers are kept out."""

        def amend(transaction: "Transaction") -> tuple[_Records, _T]:
            before = records.read(records.PROPOSAL, tables := transaction.tables)
            result, transaction.has_news = work(tables, after := dict(before)), True
            for name in before.keys() - after.keys():
                records.drop(tables, records.PROPOSAL, name)
            for name in (name for name in after if after[name] != before.get(name)):
                records.put(tables, records.PROPOSAL, name, after[name])
            return after, result

        replica.proposals, result = await replica.change("", amend, author)
        return result

    async def add(
        self,
        slot: Address,
        author: Author,
        proposal: Proposal,
        edits: Sequence[TextEdit] = (),
        name: str = "",
        *,
        by_run: bool = False,
    ) -> tuple[Submission, list[Submission], bool]:
        """Returns once it is on a disk: with those that it has replaced, and whether it is yet to be sent.

        `by_run`: the author makes it itself, and not a retro in its name.
        """
        adds_up = bool(by_run and (run := author.as_run) and RunRecords(self._store).get(run).is_conversation)
        name = name or secrets.token_hex(6)
        new = Submission(name, slot, author, time.time(), proposal, edits=tuple(edits), adds_up=adds_up)
        if replica := self._replicas.get(slot):
            refuse_secret(PROPOSE_PATH, os.fsencode("\n".join(filter(None, proposal))), replica.spec.rules)
            new = new._replace(origin=replica.origin)
            with contextlib.suppress(remote.Outage):
                return new, await self._amend(replica, lambda _, known: _admit(new, known), author), False
        async with self._lock:
            known = await self._loaded()
            replaced, dropped = displaced(new, known.values())
            for submission in (new, *replaced):
                await self._save(known, submission)
            self._drop(known, dropped)
            return new, replaced, replica is not None

    def verdict_on(self, submission: Submission, verdict: Verdict) -> records.Update:
        """For a remote memory. It fails if another machine has given one, unless both reject."""
        replica = self._replicas.get(submission.slot)
        judge = [replica.origin if replica else "", self._store.home]

        def decide(record: dict[str, Any] | None) -> object:
            record = record or _fields(submission)
            if record.get("judge", judge) != judge and {record["verdict"], verdict} != {Verdict.REJECTED}:
                raise proposals.decided_elsewhere(submission.id, record["verdict"], record["judge"][0])
            return {"judge": judge} | record | {"verdict": verdict}

        return records.Update(records.PROPOSAL, submission.id, decide)

    async def decide(self, submission_id: str, verdict: Verdict) -> None:
        for replica in list(self._replicas.values()):
            if submission_id in replica.proposals:
                decide = self.verdict_on(_read(replica.proposals[submission_id]), verdict).change
                await self._amend(replica, partial(_change, submission_id, decide))
        async with self._lock:
            known = await self._loaded()
            if submission_id in known:
                await self._save(known, known[submission_id]._replace(verdict=verdict))

    async def _redact(self, redaction: Redaction) -> None:
        """In every proposal, decided ones too."""
        if (secret := redaction.secret) is None:
            return
        await self.refresh()
        changed = [clean for old in await self.all() if (clean := without(secret, old)) != old]
        redaction.proposals += (clean.id for clean in changed)
        redaction.left += self.problems
        for clean in () if redaction.dry_run else changed:
            async with self._lock:
                if clean.id in (known := await self._loaded()):
                    await self._save(known, clean)
            if (replica := self._replicas.get(clean.slot)) and clean.id in replica.proposals:
                await self._amend(replica, partial(_change, clean.id, partial(_without, secret)))

    async def prune(self, cutoff: float) -> None:
        async with self._lock:
            known = await self._loaded()
            self._drop(known, _outlived(known.values(), cutoff))

    async def prune_shared(self, replica: "Replica", cutoff: float) -> None:
        def outlived(known: _Records) -> list[Submission]:
            return _outlived(map(_read, known.values()), cutoff)

        if outlived(await replica.run(partial(records.read, records.PROPOSAL))):
            await self._amend(replica, lambda _, known: [known.pop(old.id) for old in outlived(known)])

    async def _save(self, known: dict[str, Submission], submission: Submission) -> None:
        text = json.dumps(_fields(submission, self._ciphers[submission.slot]))
        await trio.to_thread.run_sync(
            lambda: self._store.save(f"{_FOLDER}/{submission.id}.json", text, durable=True)
        )
        known[submission.id] = submission

    def _drop(self, known: dict[str, Submission], submissions: Iterable[Submission]) -> None:
        for submission in list(submissions):
            (self._store.state / _FOLDER / f"{submission.id}.json").unlink(missing_ok=True)
            known.pop(submission.id, None)

    async def _loaded(self) -> dict[str, Submission]:
        if self._known is None:
            self._known = await trio.to_thread.run_sync(self._load)
        return self._known

    def _load(self) -> dict[str, Submission]:
        found, self.problems = [], []
        for path in (self._store.state / _FOLDER).glob("*.json"):
            try:
                fields = json.loads(path.read_bytes())
                found.append(_read(fields | {"id": path.stem}, self._ciphers[fields["slot"]]))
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


def _outlived(submissions: Iterable[Submission], cutoff: float) -> list[Submission]:
    return [old for old in submissions if old.verdict is not Verdict.PENDING and old.time < cutoff]


def _admit(new: Submission, known: _Records) -> list[Submission]:
    """Returns those that it replaces. If it is known, it has been sent before, and the answer was lost."""
    if new.id in known:
        return []
    is_pending = new.verdict is Verdict.PENDING
    replaced, dropped = displaced(new, list(map(_read, known.values()))) if is_pending else ([], [])
    known |= {submission.id: _fields(submission) for submission in (new, *replaced)}
    for old in dropped:
        del known[old.id]
    return replaced


def _send_late(submission: Submission, tables: "Tables", known: _Records) -> None:
    """Without what has been redacted while it waited."""
    texts = [
        *filter(None, submission.proposal),
        *(part for edit in submission.edits for part in edit if part),
    ]
    for secret in records.redacted_in(map(os.fsencode, texts), tables):
        submission = without(secret, submission)
    _admit(submission, known)


def _change(name: str, change: Callable[[Any], Any], tables: "Tables", known: _Records) -> None:
    if name in known:
        known[name] = change(known[name])


def _without(secret: Secret, record: dict[str, Any]) -> dict[str, Any]:
    return record | _fields(without(secret, _read(record)))


def _fields(submission: Submission, cipher: Cipher = _CLEAR) -> dict[str, Any]:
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
    return submission._asdict() | {"proposal": stored(submission.proposal._asdict()), "edits": stored(edits)}


def _read(fields: dict[str, Any], cipher: Cipher = _CLEAR) -> Submission:
    def opened(stored: object) -> Any:
        return json.loads(cipher.decrypt(base64.b64decode(stored))) if isinstance(stored, str) else stored

    edits = tuple(
        TextEdit(name, *(text if text is None else os.fsencode(text) for text in texts))
        for name, *texts in opened(fields.get("edits", ()))
    )
    proposal = Proposal() if edits else from_json(json.dumps(opened(fields["proposal"])))
    if proposal is None:
        raise ValueError("it proposes nothing")
    return Submission(
        fields["id"],
        Address(fields["slot"]),
        Author(*fields["author"]),
        float(fields["time"]),
        proposal,
        Verdict(fields["verdict"]),
        edits,
        fields.get("origin"),
        fields.get("adds_up", False),
    )
