"""Keeping this machine level with the team: it sends what has waited, and takes in what has changed."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Collection
from functools import partial
from typing import Any

import msgspec
import trio

from backends.background import spawn
from backends.concurrency import concurrently
from backends.postgres import history, records
from backends.postgres.replica import Replica
from backends.resources import Resources
from fsmount.history import scrubbing
from fsmount.history.database import History
from fsmount.learning.inbox import Inbox
from fsmount.notes.remember import send_waiting
from fsmount.runs.summaries import RunSummary
from fsmount.sharing import local_copies
from fsmount.sharing.mirror import Mirror
from fsmount.vfs.registry import SlotRegistry
from policy.addresses import Address, SlotPath
from policy.callers import OWNER, Author, Run
from policy.fingerprints import Fingerprint, fingerprints_of
from policy.names import MEMORY_FILE
from policy.redacting import Secret, drop_derived
from policy.remote import Outage, RemoteError
from policy.text import count
from policy.units import show_time

_RETRY_SECONDS = 5.0


class Team:
    def __init__(self, slots: SlotRegistry, history: History, inbox: Inbox, resources: Resources) -> None:
        self._resources = resources
        self._slots, self._history, self._inbox = slots, history, inbox
        self._busy: set[Address] = set()
        self._swept_at: dict[Address, float] = {}
        """For the memories that have yet to be pruned for the last sweep."""
        self._refusals: dict[Address, str] = {}
        history.catch_up = self.catch_up

    def replicas(self, among: Collection[Address] | None = None) -> list[Replica]:
        found = (slot.backend.replica for slot in self._slots.memories)
        return [one for one in found if one and (among is None or one.spec.address in among)]

    async def catch_up(self, slot: Address | None = None, *, trusts_notices: bool = False) -> None:
        """Bring the history of one memory, or of all, up to date. Without a connection it stays as it is."""

        async def sync(replica: Replica) -> None:
            with contextlib.suppress(OSError):
                await replica.wake()
                if not (trusts_notices and 0 <= replica.mirrored == replica.seen.sequence):
                    await Mirror(self._history, replica).sync()

        await concurrently(sync, self.replicas([slot] if slot else None))

    async def tick(self) -> None:
        for replica in self.replicas():
            address = replica.spec.address
            if replica.error or replica.is_asleep or address in self._busy:
                continue
            if replica.has_news or address in self._swept_at or replica.outbox.files():
                self._busy.add(address)
                spawn(self._exchange, replica)

    async def _exchange(self, replica: Replica) -> None:
        address = replica.spec.address
        try:
            await replica.session()
            if replica.has_news:
                replica.has_news = False
                spawn(self.redact_local_copies, replica)
                if not await (mirror := Mirror(self._history, replica)).is_empty():
                    await mirror.sync()  # It may hold what has been redacted.
                await self._inbox.exchange(address)
            await send_waiting(self._slots.root_of(address), replica)
            self._refusals.pop(address, None)
            await self._prune(replica)
        except OSError as error:
            if not isinstance(error, Outage):
                self._refusals[address], replica.has_news = str(error.strerror), True
                await trio.sleep(_RETRY_SECONDS)
        finally:
            self._busy.remove(address)

    async def redact_local_copies(self, replica: Replica) -> None:
        with contextlib.suppress(RemoteError):  # The next connection tries again.
            if marks := await replica.run(records.fingerprints):
                work = partial(local_copies.redact, self._resources.store, replica.spec, marks)
                drop = partial(trio.from_thread.run, drop_derived, self._resources.redactors)

                def deleted(slot: Address, marks: list[Fingerprint]) -> None:
                    trio.from_thread.run(scrubbing.scrub_own, self._history, slot, marks)

                # It may wait for an import, which must not hold up the daemon's end.
                await trio.to_thread.run_sync(work, drop, deleted, abandon_on_cancel=True)

    async def waiting(self) -> dict[Address, int]:
        """How many bullets and proposals each memory has on this machine alone."""
        counts = {
            one.spec.address: len(one.outbox.files()) + len(await self._inbox.unsent(one.spec.address))
            for one in self.replicas()
        }
        return {address: number for address, number in counts.items() if number}

    async def problems(self) -> list[str]:
        return [
            f"{address}: {count(number, 'change')} waiting on this machine for the database. "
            + self._refusals.get(address, "Keep slotfs mounted until there is a connection.")
            for address, number in (await self.waiting()).items()
        ]

    def run_ended(self, run: Run) -> None:
        async def tell(replica: Replica) -> None:
            with contextlib.suppress(OSError):
                await replica.change("", lambda _: None, author=Author("agent", *run))
            replica.runs.discard(run)

        for replica in self.replicas():
            if run in replica.runs:
                spawn(tell, replica)

    async def runs(self) -> dict[Run, records.RunFacts]:
        """Those of all machines that have changed a remote memory or proposed to one."""
        found: dict[str, list[Any]] = {}
        for replica in self.replicas():
            with contextlib.suppress(RemoteError):
                found |= await replica.run(partial(records.read, records.RUN))
        return {Run(*name.split("/")): records.RunFacts(*facts) for name, facts in found.items()}

    async def announce(self, secret: Secret, left: list[str]) -> None:
        """Let other machines know the text in what only they have. A failure is named in `left`."""
        marks = msgspec.to_builtins(fingerprints_of(secret, secrets.token_bytes(16)))
        redaction = records.Update(records.REDACTION, secrets.token_hex(8), lambda _: marks)
        for replica in self.replicas():
            try:
                await replica.change("", lambda _: None, OWNER, attached=[redaction])
            except RemoteError as error:  # The connection may be back before the next step would notice.
                left.append(f"Other machines of {replica.spec.address} were not told. {error.for_owner()}")

    async def redact_waiting(self, secret: Secret, *, dry_run: bool) -> list[SlotPath]:
        """In the bullets that wait for a connection. Returns the notes that they are for."""
        found = []
        for replica in self.replicas():
            async with replica.outbox.lock:
                with contextlib.suppress(RemoteError):  # Without the key, `redacting` names the memory.
                    for file in replica.outbox.files():
                        if secret.is_in((waiting := replica.outbox.read(file)).bullet):
                            found.append(SlotPath(replica.spec.address, MEMORY_FILE))
                            if not dry_run:
                                clean = waiting._replace(bullet=secret.removed_from(waiting.bullet))
                                await trio.to_thread.run_sync(replica.outbox.add, clean, file)
        return list(dict.fromkeys(found))

    @contextlib.asynccontextmanager
    async def redacting(
        self, among: Collection[Address] | None, numbers: Collection[int], left: list[str] | None
    ) -> AsyncIterator[None]:
        """The versions of these `numbers` are redacted inside, and then for all.

        A memory that is out of reach is named in `left`, or else an error.
        """
        async with contextlib.AsyncExitStack() as stack:
            for replica in self.replicas(among):
                try:
                    await stack.enter_async_context(Mirror(self._history, replica).redacting(numbers))
                except RemoteError as error:
                    if left is None:
                        raise
                    stack.push_async_callback(Mirror(self._history, replica).distrust)
                    left.append(f"The database of {replica.spec.address} may have it. {error.for_owner()}")
            yield

    async def prune(self, now: float) -> None:
        """Any machine does it for all. For a memory that sleeps, that waits until its next use."""
        for replica in self.replicas():
            self._swept_at[replica.spec.address] = now
            if replica.error is None and not replica.is_asleep:
                with contextlib.suppress(OSError):  # The next sweep tries again.
                    await self._prune(replica)

    async def _prune(self, replica: Replica) -> None:
        if (now := self._swept_at.pop(replica.spec.address, None)) is None or not replica.seen.may_write:
            return
        keep, sharers = await replica.run(records.retention)
        if replica.machine in sharers and keep != replica.spec.rules.history_keep:
            keep = replica.spec.rules.history_keep
            await replica.change("", lambda change: records.set_retention(change.tables, keep), OWNER)
        numbers = [0]
        while numbers := await replica.run(partial(history.outlived, now - keep, numbers[-1])):
            await replica.change("", partial(history.expire, numbers), OWNER, is_long=True)
        await self._inbox.prune_shared(replica, now - keep)
        await replica.run(partial(history.prune_beside, keep))


def summary_of(run: Run, facts: records.RunFacts) -> tuple[float, RunSummary]:
    """Of another machine's run, with the time of its start."""
    started, ended = (show_time(time) if time else None for time in (facts.started, facts.ended))
    return facts.started or 0, RunSummary(
        id=run.id,
        mission=run.mission,
        state="elsewhere",
        program=facts.program,
        started=started,
        ended=ended,
        exit_status=facts.exit_status,
        expires=None,
        origin=facts.origin,
    )
