"""A conversation's page that is deleted can be restored, and only `redact` is final."""

import pytest

from tests.conversations.test_in_the_tree import Talks
from tests.support.history import snapshot
from tests.support.site import files_holding


@pytest.fixture
def talks(site):
    return Talks(site)


def delete_page(talks):
    (page,) = talks.pages.iterdir()
    page.unlink()
    return page


def test_a_page_comes_back_with_its_date_and_is_found_and_grows(site, talks):
    talks.say("mine", "Where do zebras graze?", "Behind the barn.", days_ago=3)
    talks.say("mine", "And okapis?", days_ago=2)
    assert site.json("log", "conversations/default") == []
    before, ended = snapshot(talks.pages), next(talks.pages.iterdir()).stat().st_mtime
    page = delete_page(talks)
    assert talks.found("zebras") == []
    site.run("test ! -e /slots/conversations/.slot/history")

    restore = site.json("restore", "conversations/default")["run"]
    assert snapshot(talks.pages) == before
    assert page.stat().st_mtime == pytest.approx(ended, abs=1)
    assert talks.found("zebras")
    site.slotfs("undo", "--run", restore, "--yes")
    assert not page.exists()
    site.slotfs("restore", page)
    assert len(talks.say("mine", "And giraffes?")["grown"]) == 1
    site.slotfs("restore", page, status=1)
    assert "giraffes" in page.read_text()


@pytest.mark.parametrize("secret", ["Swordfish42", "first <half\nsecond [half"])
def test_a_redacted_text_is_gone_from_a_deleted_page_and_its_name(site, talks, secret):
    talks.say("mine", f"Use Swordfish42 there\n{secret}", "Noted the barn.")
    delete_page(talks)
    site.slotfs("redact", "--text", "-", "--yes", input=secret)
    for trace in (secret.split()[-1], secret.split()[-1].lower()):
        assert files_holding(site.store, trace.encode()) == []
    site.slotfs("restore", "conversations/default")
    (page,) = talks.pages.iterdir()
    assert "Noted the barn." in page.read_text()


def test_redact_and_expiry_make_a_deletion_final(site, talks):
    talks.say("one", "Hello", "Where zebras graze")
    site.slotfs("redact", delete_page(talks), "--yes")
    assert files_holding(site.store, b"zebras graze") == []
    talks.say("two", "Where okapis graze")
    delete_page(talks)
    site.configure('policy { history_keep = "1ms" }').slotfs("sweep")
    assert site.json("log", "conversations/default") == []
