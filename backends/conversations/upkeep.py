"""Changes to pages that are stored already: their redaction and their expiry."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import trio

from backends.conversations.archive import PAGES_FOLDER, locked_archive
from backends.conversations.redaction import record_redaction
from backends.store import Store
from policy.conversations import pages
from policy.history.redacting import Redaction
from policy.text import decode


def _pages(store: Store) -> Iterator[Path]:
    """Also those of missions that have left the config."""
    return (page for page in Path(store.home).glob(f"{PAGES_FOLDER}/*/*.md") if not page.is_symlink())


def redact_pages(store: Store, text: str, *, dry_run: bool) -> list[str]:
    """Returns the pages that held `text`, as `<mission>/<name>`. A name that it was a part of is changed."""
    found = []
    with locked_archive(store) as archive:
        if not dry_run:
            record_redaction(store, text)
        for page in list(_pages(store)):
            old, st = decode(page.read_bytes()), page.stat()
            if (new := pages.redacted_page(old, text)) == old:
                continue
            head, name = pages.parse_head(new), page.name
            if head.title != pages.parse_head(old).title:
                name = archive.free_name(page.parent.name, head)
            found.append(f"{page.parent.name}/{name}")
            if not dry_run:
                # The name first: after a kill, the text is then still there to be found.
                page = page.rename(page.with_name(name))
                store.save(draft := "conversations/redacted-page", new.encode(), durable=True)
                os.utime(store.state / draft, ns=(st.st_atime_ns, st.st_mtime_ns))
                (store.state / draft).replace(page)
    return found


def expire_pages(store: Store, cutoff_of: Callable[[str], float], *, dry_run: bool) -> list[str]:
    """Delete those that ended before their mission's cutoff. A page's mtime is its end."""
    old = [page for page in _pages(store) if page.stat().st_mtime < cutoff_of(page.parent.name)]
    for page in () if dry_run else old:
        page.unlink(missing_ok=True)
    return sorted(f"{page.parent.name}/{page.name}" for page in old)


async def redact(store: Store, job: Redaction) -> None:
    if job.secret:
        work = partial(redact_pages, store, job.secret.text, dry_run=job.dry_run)
        job.conversations.extend(await trio.to_thread.run_sync(work))
