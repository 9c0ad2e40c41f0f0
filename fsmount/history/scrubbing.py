"""Replacing a secret in every version that holds it, and leaving the rest of each as it is."""

import os
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from backends.ciphers import Cipher, address_in
from fsmount.conversations.pages import unquoted
from fsmount.history import large_files, queries, retention
from fsmount.history.copying import EMPTY, Copy, copies_of
from fsmount.history.database import Database, History
from fsmount.history.deleted_pages import redacted_pages
from fsmount.history.recording import Capture, store_content
from policy.addresses import Address, SlotPath
from policy.fingerprints import Fingerprint, secrets_in
from policy.redacting import Redaction, Redactors, Secret
from policy.versions import Version


class Scrubbed(NamedTuple):
    versions: list[Version]
    unreadable: list[Address]
    """Slots with versions under a key that is not loaded."""
    latest: int
    """The last version that was looked at."""


def register(history: History, redactors: Redactors) -> None:
    async def redact(redaction: Redaction) -> None:
        if (secret := redaction.secret) is None:
            return
        found = await history.read(lambda db: scrub(db, secret, redaction.named, None))
        large = await large_files.scrub(history, secret, dry_run=redaction.dry_run)
        if not redaction.dry_run:
            found = await retention.erase(history, lambda db: scrub(db, secret, redaction.named, found))
        named = {version.id for version in found.versions}
        holders = await history.read(lambda db: queries.with_large(db, large))
        redaction.versions += sorted([*found.versions, *(v for v in holders if v.id not in named)])
        redaction.left += [
            f"Some versions of {slot} are under another key. Configure that one, and redact again."
            for slot in found.unreadable
        ]

    redactors.append(redact)


async def scrub_own(history: History, slot: Address, fingerprints: list[Fingerprint]) -> None:
    """Apply a team's redactions to the versions of a slot that only this machine has."""

    def held(db: Database) -> tuple[str, list[Secret]]:
        cipher = db.ciphers[slot]
        own = queries.select(db, "slot = ? AND shared IS NULL", cipher.label)
        bases = set(queries.bases(db, own).values())
        texts = (queries.content(db, n, cipher) for n in {one.content for one in own} - bases if n)
        forms = (form for text in texts for form in {text, unquoted(text)})
        return cipher.label, secrets_in(chain(forms, {os.fsencode(one.path) for one in own}), fingerprints)

    label, secrets = await history.read(held) if fingerprints else ("", [])
    for secret in secrets:
        await retention.erase(
            history, partial(scrub, secret=secret, in_use=(), found=Scrubbed([], [], 0), only=label)
        )


def scrub(
    db: Database,
    secret: Secret,
    in_use: Collection[SlotPath],
    found: Scrubbed | None,
    only: str | None = None,
) -> Scrubbed:
    """First with nothing `found`, which only looks. Then with that result, to change those and newer ones.

    `in_use` are paths that hold the secret in their names and still exist. Their versions keep those.
    """
    scrubbed, dry_run = Scrubbed([], [], queries.latest_id(db)), found is None
    suspects = (found.latest, [version.id for version in found.versions]) if found else (0, [])
    for (label,) in [(only,)] if only else db.execute("SELECT DISTINCT slot FROM versions").fetchall():
        slot = address_in(label)
        # A memory that has become remote may have versions in clear from before.
        cipher = Cipher(label) if label == slot else db.ciphers[slot]
        if cipher.label != label:
            scrubbed.unreadable.append(slot)
            continue
        versions = queries.stored_under(db, cipher, *suspects)
        pages, renamed = redacted_pages(db, versions if slot.traits.imported else (), secret)
        twins = pages.items() if slot.traits.imported else _clean_contents(db, cipher, versions, secret)
        tainted = {n: (None if dry_run else store_content(db, cipher, twin), twin.size) for n, twin in twins}
        for version in versions:
            path = renamed.get(version.path, version.path)
            paths = [_clean_path(secret, slot, one, in_use) for one in (path, version.other or "")]
            if version.content in tainted or paths != [version.path, version.other or ""]:
                scrubbed.versions.append(
                    version._replace(path=_clean_path(secret, slot, path, ()), other=None)
                )
                if not dry_run:
                    db.execute(
                        "UPDATE versions SET content = ?, size = ?, path = ?, other = ? WHERE id = ?",
                        (
                            *tainted.get(version.content, (version.content, version.size)),
                            cipher.encrypt_path(paths[0]),
                            version.other and cipher.encrypt_path(paths[1]),
                            version.id,
                        ),
                    )
    scrubbed.versions.sort()
    return scrubbed


def _clean_path(secret: Secret, slot: Address, path: str, in_use: Collection[SlotPath]) -> str:
    return path if SlotPath(slot, path) in in_use else secret.removed_from_name(path)


def _clean_contents(
    db: Database, cipher: Cipher, versions: Iterable[Version], secret: Secret
) -> Iterator[tuple[int | None, Capture]]:
    """For each content that holds the secret, its id and its clean twin."""

    def extend(base: Copy, number: int, data: bytes) -> Copy:
        tail = (base.tail + data[-secret.longest :])[-secret.longest :]
        if secret.spans(base.tail, data):  # It was written in two appends, so this one is stored whole.
            base, data = EMPTY, queries.content(db, number, cipher)
        clean = secret.removed_from(data)
        return base.extended(clean, tail, is_tainted=clean != data)

    return ((n, copy.state) for n, copy in copies_of(db, cipher, versions, extend) if copy.is_tainted)
