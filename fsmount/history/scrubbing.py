"""Replacing a secret in every version that holds it, and leaving the rest of each as it is."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from backends.ciphers import Cipher, address_in
from fsmount.conversations.pages import unquoted
from fsmount.history import large_files, queries, retention
from fsmount.history.database import Database, History
from fsmount.history.deleted_pages import redacted_pages
from fsmount.history.recording import Capture, store_content
from policy.addresses import Address, SlotPath
from policy.edits import Kind
from policy.fingerprints import Fingerprint, secrets_in
from policy.redacting import Redaction, Redactors, Secret
from policy.versions import Version

if TYPE_CHECKING:
    from hashlib import _Hash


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
        rewriter = _Rewriter(db, cipher, secret, dry_run=dry_run)
        tainted = rewriter.rewrite_pages(versions) if slot.traits.imported else rewriter.rewrite(versions)
        for version in versions:
            path = rewriter.renamed.get(version.path, version.path)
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


class _ChainLink(NamedTuple):
    """A content, as what builds on it needs to know it."""

    tail: bytes
    """Of the original, as long as the secret."""
    is_tainted: bool
    hasher: "_Hash"
    """Of the clean content, as is `size`."""
    size: int


class _Rewriter:
    """Goes along each chain of appends once, so the cost is that of what is stored."""

    def __init__(self, db: Database, cipher: Cipher, secret: Secret, *, dry_run: bool) -> None:
        self._db, self._cipher, self._secret, self._dry_run = db, cipher, secret, dry_run
        self.renamed: dict[str, str] = {}
        """The pages whose names were made of the secret, with their new ones."""

    def rewrite(self, versions: Collection[Version]) -> dict[int | None, tuple[int | None, int]]:
        """For each content that holds the secret, the id and the size of its clean twin."""
        return dict(self._twins({version.content for version in versions}))

    def rewrite_pages(self, versions: Collection[Version]) -> dict[int | None, tuple[int | None, int]]:
        twins = {}
        for version, name, text in redacted_pages(self._db, versions, self._secret):
            clean = Capture(Kind.FILE, 0, len(text), hashlib.sha256(text).digest(), text)
            twins[version.content] = (
                None if self._dry_run else store_content(self._db, self._cipher, clean),
                len(text),
            )
            self.renamed[version.path] = name or self.renamed.get(version.path, version.path)
        return twins

    def _twins(self, contents: Collection[int | None]) -> Iterator[tuple[int, tuple[int | None, int]]]:
        children: dict[int | None, list[int]] = defaultdict(list)
        query = """WITH RECURSIVE used(id) AS (
            SELECT value FROM json_each(?) UNION SELECT base FROM contents JOIN used USING (id))
            SELECT id, base FROM contents WHERE id IN used"""
        for number, base in self._db.execute(query, (json.dumps(list(contents)),)).fetchall():
            children[base].append(number)
        pending = [(number, _ChainLink(b"", False, hashlib.sha256(), 0)) for number in children[None]]
        while pending:
            number, base = pending.pop()
            link, twin = self._follow(number, base)
            if link.is_tainted:
                yield number, (twin, link.size)
            pending += ((child, link) for child in children[number])

    def _follow(self, number: int, base: _ChainLink) -> tuple[_ChainLink, int | None]:
        secret = self._secret
        (stored,) = self._db.execute("SELECT data FROM contents WHERE id = ?", (number,)).fetchone()
        data = self._cipher.decrypt(stored)
        tail = (base.tail + data[-secret.longest :])[-secret.longest :]
        if secret.spans(base.tail, data):  # It was written in two appends, so this one is stored whole.
            data, base = (
                queries.content(self._db, number, self._cipher),
                _ChainLink(b"", True, hashlib.sha256(), 0),
            )
        clean, hasher = secret.removed_from(data), base.hasher.copy()
        hasher.update(clean)
        link = _ChainLink(tail, base.is_tainted or clean != data, hasher, base.size + len(clean))
        if self._dry_run or not link.is_tainted:
            return link, None
        below = base.hasher.digest() if base.size else None
        return link, store_content(
            self._db, self._cipher, Capture(Kind.FILE, 0, link.size, hasher.digest(), clean, below)
        )
