import contextlib
import os
import time

import pytest

from tests.support.history import contents
from tests.support.site import append, eventually, files_holding

SECRET = b"hunter2-" + os.urandom(8).hex().encode()


@pytest.mark.parametrize("padding", [0, 300_000])
def test_a_redacted_string_is_in_no_file_under_the_store(site, padding):
    (site.notes / "draft").write_bytes(b"x" * padding + SECRET)
    site.run(
        "cd /slots/notes; mv draft keys.md; echo more >> keys.md; cp keys.md keys.md~; rm keys.md~",
        "--id",
        "r",
    )
    (site.notes / "keys.md").write_text("clean")
    (site.notes / "other").write_text("other")
    before = site.json("log", "shared/notes/keys.md")
    assert files_holding(site.store, SECRET)
    site.slotfs("redact", "shared/notes/keys.md", status=1)
    site.slotfs("redact", "shared/notes/keys.md", "--yes")
    assert files_holding(site.store, SECRET) == []
    after = site.json("log", "shared/notes/keys.md")
    assert [(v["time"], v["run"]) for v in after] == [(v["time"], v["run"]) for v in before]
    assert {v["missing"] for v in after} == {"redacted"}
    assert contents(site.notes, "other") == [b"other"]
    (site.notes / "keys.md").unlink()
    assert contents(site.notes, "keys.md") == [b"clean"]


def test_one_version_goes_with_what_was_appended_to_it(site):
    note = site.notes / "a.md"
    note.write_text("before")
    note.write_bytes(SECRET)
    append(note, "more")
    assert "still has that content" in site.slotfs("redact", note, "--version", "2", "--yes").stderr
    note.write_text("after")
    site.slotfs("redact", note, "--version", site.json("log", note)[1]["version"], "--yes")
    assert files_holding(site.store, SECRET) == []
    assert contents(site.notes, "a.md") == [b"before", b"after"]
    assert "(redacted)" in site.slotfs("restore", note, "--version", "2", status=1).stderr


def test_retention_counts_from_when_a_version_was_replaced(unmounted):
    site = unmounted.configure(
        'policy "shared/notes" { history_keep = "2s" }\npolicy { sweep_every = "200ms" }'
    ).mount()
    for slot in (site.notes, site.memory):
        for text in ("first", "ancient"):
            (slot / "a").write_text(text)

    def kept():
        with contextlib.suppress(FileNotFoundError):  # It expired between the listing and the read.
            return contents(site.notes, "a")

    eventually(lambda: kept() == [b"ancient"])
    changed = time.time()
    (site.notes / "a").write_text("recent")
    eventually(lambda: kept() == [b"recent"])
    assert time.time() - changed >= 2
    assert contents(site.memory, "a") == [b"first", b"ancient"]
