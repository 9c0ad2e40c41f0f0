"""One slot's history as a value, by which it moves between machines."""

import hashlib
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec

from backends.ciphers import Cipher
from fsmount.history.database import Database
from fsmount.history.recording import Capture
from policy.callers import ELSEWHERE, NOBODY
from policy.edits import Kind
from policy.versions import Action, Gap, Version

_ANONYMOUS = (NOBODY, ELSEWHERE)
_CLOCK_SKEW_SECONDS = 300


class Archive(NamedTuple):
    versions: list[Version]
    """Oldest first. Each `content` is a SHA-256, as a number."""
    contents: dict[int, tuple[int | None, bytes]]
    """Each has its base, which comes before it, and what follows that."""

    def captures(self) -> list[Capture]:
        return [
            Capture(Kind.FILE, 0, 0, digest.to_bytes(32), data, None if base is None else base.to_bytes(32))
            for digest, (base, data) in self.contents.items()
        ]

    def pack(self) -> bytes:
        # Only JSON carries names that are not UTF-8, and numbers this large.
        rows = json.dumps([self.versions, [(digest, base) for digest, (base, _) in self.contents.items()]])
        return zlib.compress(msgspec.msgpack.encode([rows, [data for _, data in self.contents.values()]]), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> "Archive":
        rows, texts = msgspec.msgpack.decode(zlib.decompress(packed)) if packed else ("[[], []]", [])
        versions, links = json.loads(rows)
        return cls(
            msgspec.convert(versions, list[Version], dec_hook=lambda kind, value: kind(value)),
            {digest: (base, data) for (digest, base), data in zip(links, texts, strict=True)},
        )


def export(db: Database, cipher: Cipher, versions: Sequence[Version], origin: str | None = None) -> Archive:
    """`origin` is for those that have an author and no origin."""
    query = """WITH RECURSIVE used(id) AS (
        SELECT value FROM json_each(?) UNION SELECT base FROM contents JOIN used USING (id))
        SELECT id, base, data FROM contents WHERE id IN used ORDER BY id"""
    hashers, digests, contents = {None: hashlib.sha256()}, dict[int | None, int](), {}
    for number, base, stored in db.execute(query, (json.dumps([version.content for version in versions]),)):
        hashers[number] = hasher = hashers[base].copy()
        hasher.update(data := cipher.decrypt(stored))
        digests[number] = int.from_bytes(hasher.digest())
        contents[digests[number]] = digests.get(base), data
    return Archive(
        [
            v._replace(
                content=digests.get(v.content),
                large=None,
                stamp=None,
                origin=v.origin or (None if v.author in _ANONYMOUS else origin),
            )
            for v in versions
        ],
        contents,
    )


def identity(version: Version) -> tuple[object, ...]:
    """The same on every machine, as its number is not."""
    return version.time, version.path, version.action


def _may_be(shared: Version, own: Version) -> bool:
    """For two of one state: whether the shared one may be that very change, without its author."""
    later = shared.time - own.time
    is_near = abs(later) < _CLOCK_SKEW_SECONDS or (shared.action is Action.OBSERVED and later > 0)
    return is_near and shared.author in _ANONYMOUS


def merged(shared: Archive, own: Archive) -> Archive:
    """`shared`, with the versions that one machine has kept by itself. Merging them again adds nothing.

    Where both have one change, that with an author takes the other's place. The rest goes in by time, but
    clocks differ, so never after a path's last shared version.
    """
    versions, known = list(shared.versions), set(map(identity, shared.versions))
    times = list(accumulate((version.time for version in versions), max))
    alike: dict[object, list[int]] = defaultdict(list)
    last, redacted = dict[str, float](), dict[str, float]()
    for at, version in enumerate(versions):
        alike[version.path, version.kind, version.mode, version.content].append(at)
        last |= {} if version.action is Action.STRAY else {version.path: times[at]}
        redacted |= {version.path: version.time} if version.gap is Gap.REDACTED else {}
    added = []
    for version in (version for version in reversed(own.versions) if identity(version) not in known):
        twins = alike[version.path, version.kind, version.mode, version.content]
        if version.content and not twins and version.time <= redacted.get(version.path, 0):
            version = version._replace(content=None, size=0, gap=Gap.REDACTED)
        if version.action is Action.STRAY or (version.action is Action.OBSERVED and version.author.run):
            added.append((math.nextafter(version.time, math.inf), version))  # It says nothing of the path.
        elif twins and version.author in _ANONYMOUS:
            continue
        elif places := [at for at in twins if _may_be(versions[at], version)]:
            versions[min(places, key=lambda at: abs(versions[at].time - version.time))] = version
        else:
            added.append((min(version.time, last.get(version.path, math.inf)), version))
    ordered = [
        pair[1]
        for pair in sorted([*reversed(added), *zip(times, versions, strict=True)], key=lambda pair: pair[0])
    ]
    contents = shared.contents | {key: one for key, one in own.contents.items() if key not in shared.contents}
    used = {version.content for version in ordered}
    for digest in reversed(contents):
        used |= {contents[digest][0]} if digest in used else set()
    return Archive(ordered, {digest: content for digest, content in contents.items() if digest in used})
