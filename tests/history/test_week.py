import re
from urllib.parse import unquote

import pytest

from policy.errors import UsageError
from policy.runs.ids import full_name
from tests.support.shop import converse
from tests.support.site import eventually
from tests.support.tokens import github_token


def week(site, *options):
    return [
        (work["run"], change["path"], change["action"], change["gained"], change["lost"])
        for work in site.json("diff", *options)
        for change in work["changes"]
    ]


def test_the_week_shows_what_each_run_gained_and_lost_in_this_project(shop):
    shop.run("printf 'one\\ntwo\\n' >/slots/memory/a.md; echo x >/slots/memory/a.md~", "--id", "first")
    shop.run("cd /slots/memory; sed -i s/two/three/ a.md; echo team >../notes/t.md", "--id", "second")
    shop.run("mv /slots/memory/a.md /slots/memory/b.md", "--id", "third")
    shop.run("slotfs remember elsewhere", "--mission", "default")
    (shop.memory / "b.md").unlink()
    assert week(shop) == [
        ("first", "missions/shop/a.md", "created", ["one", "two"], []),
        ("second", "missions/shop/a.md", "changed", ["three"], ["two"]),
        ("second", "shared/notes/t.md", "created", ["team"], []),
        ("third", "missions/shop/b.md", "renamed from a.md", [], []),
        (None, "missions/shop/b.md", "deleted", [], ["one", "three"]),
    ]
    assert [row[0] for row in week(shop, "notes")] == ["second"]
    assert shop.json("diff", ".") == shop.json("diff", shop.work, cwd="/") == shop.json("diff")
    assert week(shop, "--since", "2999-01-01") == shop.json("log", "--since", "1ms") == []
    assert "  - two\n  + three\n" in shop.slotfs("diff").stdout
    for since in ("soon", "9999-12-31T23:59-14:00"):
        assert "Write such as" in shop.slotfs("diff", "--since", since, status=2).stderr
    assert shop.json("diff", "--run", "last") == shop.json("diff", "--run", "th") != []


def test_runs_last_words_and_the_page(shop):
    title, token = "Mend the ![x](y) 日本語 " * 6, github_token()
    script = f"slotfs remember 'The key is {token}'; slotfs propose 'Test first'"
    words = converse(shop, "talk", script, title).stderr
    assert re.search(r"Remembered: \(.*\) The key is \[", words)
    shop.run("true", "--mission", "default", "--id", "other")
    _, row, more = shop.sh("TZ=XXX-14 slotfs runs").stdout.splitlines()
    assert re.fullmatch(r"talk +\S+ \S+ +0 +1 +Mend the .*…", row)
    assert (len(row) + row.count("日") * 3 <= 80, "1 other run" in more) == (True, True)
    assert row.split()[2] != shop.sh("TZ=UTC slotfs runs").stdout.split()[7]
    assert "default/other" in shop.slotfs("runs", "--all").stdout
    assert len(shop.json("runs")) == 2

    page = (path := shop.tree / "activity/shop.md").read_text()
    assert ("slotfs undo --run talk" in page, "lesson for" in page, token in page + words) == (
        True,
        True,
        False,
    )
    links = re.findall(r"(?<!\\)\]\((.*?)\)", page)
    assert [link.split("/")[1] for link in links] == ["conversations", "missions"]
    assert all((path.parent / link).exists() for link in map(unquote, links))
    assert "Permission denied" in shop.run(f"cat {path}", "--no-sandbox", status=1).stderr


def test_which_run_a_start_means():
    names = ["shop/ab", "shop/abc", "bank/axe", "undo-1"]
    found = [full_name(given, names, "shop/abc") for given in ("ab", "ax", "bank/a", "un", "last", "no")]
    assert found == ["ab", "bank/axe", "bank/axe", "undo-1", "shop/abc", "no"]
    with pytest.raises(UsageError, match="Several runs"):
        full_name("a", names, None)


def test_status_and_help_speak_to_the_owner(site):
    (site.notes / "big.md").write_text("x" * 9000)
    site.run("head -c 3M /dev/urandom >/run/slotfs/cache/blob")
    said = site.slotfs("status").stdout
    assert re.search(r"Disk: +package caches 3(\.\d)? MiB, .*history", said)
    assert ("Prune it." in said, "the user" in said) == (True, False)
    commands = re.findall(r"^│ ([a-z]+)  ", site.slotfs("--help").stdout, re.M)
    assert set(commands) > {"remember", "recall", "diff", "why", "undo", "inbox"}


def test_the_activity_page_is_made_once_for_many_reads_and_follows_each_change(site):
    page = site.tree / "activity/default.md"
    (site.notes / "long.md").write_text("a line\n" * 200_000)
    eventually(lambda: "a line" in page.read_text())  # The kernel tells of a close only afterwards.
    before = site.bytes_read_by_daemon()
    assert "swordfish" not in page.read_text()
    assert site.bytes_read_by_daemon() - before < 1_000_000
    (site.notes / "a.md").write_text("swordfish\n")
    eventually(lambda: "swordfish" in page.read_text(), 8)  # Sooner than the page would be made anyway.
    site.slotfs("redact", "--text", "-", "--yes", input="swordfish")
    assert "swordfish" not in page.read_text()
