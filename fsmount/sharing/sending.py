"""Putting versions from this machine's history into a team's. It blocks, inside the team's transaction."""

from collections.abc import Iterator, Sequence

from backends.batches import in_batches
from backends.postgres import history
from backends.postgres.transaction import Transaction
from backends.postgres.versions import REDACTED, EntryRecorder, Versions
from fsmount.history.copying import contents_of
from fsmount.history.database import Database
from policy.callers import ELSEWHERE, NOBODY
from policy.notes.withholding import has_secret
from policy.slots import Rules
from policy.versions import Action, Version


def _with_contents(
    db: Database, own: Sequence[Version], rules: Rules | None, versions: Versions
) -> Iterator[Version]:
    """Store their contents, and give each its content's digest. With `rules`, those with a secret go."""
    cipher = db.ciphers[own[0].slot]
    digests: dict[int | None, int | None] = {None: None}
    for number, state in contents_of(db, cipher, own, lambda text: not (rules and has_secret(text, rules))):
        digests[number] = digest = int.from_bytes(state.sha256 or b"")
        versions.store(digest, state.data, int.from_bytes(state.base or b""))
    return (one._replace(content=digests[one.content]) for one in own if one.content in digests)


def add(db: Database, own: Sequence[Version], rules: Rules, origin: str, versions: Versions) -> int:
    """Add them after all that the team has. Returns how many were sent."""
    sent = list(_with_contents(db, own, rules, versions)) if own else []
    for version in sent:
        versions.add(version._replace(origin=None if version.author in (NOBODY, ELSEWHERE) else origin))
    return len(sent)


def add_late(
    db: Database, own: Sequence[Version], rules: Rules, origin: str, transaction: Transaction
) -> None:
    """Strays, and an undo's notes that it had nothing to take back. Those repeat the present state."""
    strays = [version for version in own if version.action is Action.STRAY]
    add(db, strays, rules, origin, transaction.versions)
    for note in (version for version in own if version.action is not Action.STRAY):
        EntryRecorder(note.slot, note.author, note.time, origin).unchanged(transaction.versions, note.path)


def replace(db: Database, redacted: dict[int, Version], copied_at: int, transaction: Transaction) -> None:
    """Give the team's versions of these numbers the names and contents that they have here."""
    versions, tables = transaction.versions, transaction.tables
    history.refuse_if_redacted_since(copied_at, tables)
    versions.cause, own = REDACTED, list(redacted.values())
    clean = zip(redacted, _with_contents(db, own, None, versions), strict=True)
    for batch in map(dict, in_batches(clean)):
        for old, text, _ in filter(None, history.page_of(list(batch), tables).values()):
            new = batch[old.id]._replace(
                time=old.time, author=old.author, action=old.action, origin=old.origin
            )
            versions.add(new, old.id)
            versions.unused.update(text[:1] if text else ())
