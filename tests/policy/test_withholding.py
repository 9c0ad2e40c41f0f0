"""What stays on a machine because of a known secret."""

import pytest

from policy.addresses import Address, SlotPath
from policy.errors import Refusal
from policy.notes.withholding import held_back, refuse_secret, sendable
from policy.slots import Rules

TOKEN = b"ghp_" + b"aB3x" * 9
PLACE = SlotPath(Address("missions/shop"), "memory.md")


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        (b"# Memory\n- a\n", b"# Memory\n- a\n"),
        (b"# Memory\n- a\n- is @\n- b\n", b"# Memory\n- a\n- b\n"),
        (b"- a\r\n* @ and @\r\n- b\r\n- @", b"- a\r\n- b\r\n"),
        (b"\xef\xbb\xbf- @\n- b\n", b"- b\n"),
        (b"- The token:\n  @\n  is mine\n- b\n", b"- b\n"),
        (b"- @ slotfs:allow\n", b"- @ slotfs:allow\n"),
        (b"Use @\n- a\n", None),
        (b"- @\n\nUse @\n", None),
    ],
)
def test_a_bullet_stays_behind_or_else_the_file(text, sent):
    assert sendable(text.replace(b"@", TOKEN), Rules()) == (sent and sent.replace(b"@", TOKEN))


def test_nothing_stays_behind_where_secrets_are_not_looked_for():
    assert sendable(TOKEN, Rules(scan_secrets=False)) == TOKEN


def test_the_writer_is_told_the_line_and_not_the_secret():
    told = str(held_back(PLACE, b"- a\n- " + TOKEN, Rules()))
    assert "on line 2, so each bullet with a secret stays on this machine" in told
    assert TOKEN.decode() not in told


def test_only_a_new_secret_refuses_a_write():
    refuse_secret("memory.md", TOKEN + b"\nmore", Rules(), known=TOKEN)
    with pytest.raises(Refusal, match="nothing was written"):
        refuse_secret("memory.md", TOKEN, Rules())
