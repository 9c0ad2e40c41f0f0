"""Changes to pages that are stored already: their redaction and their expiry."""

import glob
import os
from collections.abc import Callable
from pathlib import Path

import trio

from backends.store import Store
from fsmount.conversations import pages
from fsmount.conversations.archive import PAGES_FOLDER, Archive, locked_archive
from fsmount.conversations.redaction import EVERYWHERE, record_redaction
from policy.fingerprints import fingerprints_of
from policy.redacting import Redaction, Secret
from policy.text import decode


def pages_in(store: Store, mission: str | None = None) -> list[Path]:
    """Also those of missions that have left the config."""
    pattern = f"{PAGES_FOLDER}/{glob.escape(mission) if mission else '*'}/*.md"
    return [page for page in Path(store.home).glob(pattern) if not page.is_symlink()]


async def redact(store: Store, job: Redaction) -> None:
    def work(secret: Secret) -> list[str]:
        with locked_archive(store) as archive:
            if not job.dry_run:
                record_redaction(store, EVERYWHERE, fingerprints_of(secret, os.urandom(16)))
            return redact_pages(store, archive, pages_in(store), secret.text, dry_run=job.dry_run)

    if job.secret:
        job.conversations.extend(await trio.to_thread.run_sync(work, job.secret))


def redact_pages(store: Store, archive: Archive, among: list[Path], text: str, *, dry_run: bool) -> list[str]:
    """Returns the pages that held `text`, as `<mission>/<name>`. A name that it was a part of is changed."""
    found = []
    for page in among:
        old, st = decode(page.read_bytes()), page.stat()
        if (new := pages.redacted_page(old, text)) == old:
            continue
        head, name = pages.parse_head(new), page.name
        if head.title != pages.parse_head(old).title:
            name = archive.free_name(page.parent.name, head)
        found.append(f"{page.parent.name}/{name}")
        if not dry_run:
            # The name first: after a kill, the text is then still there to be found.
            replace_file(store, page.rename(page.with_name(name)), new.encode(), st)
    return found


def replace_file(store: Store, file: Path, data: bytes, st: os.stat_result) -> None:
    """Whole or not at all, with the mode and times of `st`. The caller holds `locked_archive`."""
    store.save(str(draft := store.state / "conversations/redacted-page"), data, durable=True)
    draft.chmod(st.st_mode)
    os.utime(draft, ns=(st.st_atime_ns, st.st_mtime_ns))
    draft.replace(file)


def expire_pages(store: Store, cutoff_of: Callable[[str], float], *, dry_run: bool) -> list[str]:
    """Delete those that ended before their mission's cutoff. A page's mtime is its end."""
    old = [page for page in pages_in(store) if page.stat().st_mtime < cutoff_of(page.parent.name)]
    for page in () if dry_run else old:
        page.unlink(missing_ok=True)
    return sorted(f"{page.parent.name}/{page.name}" for page in old)
