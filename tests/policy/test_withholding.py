"""What stays on a machine because of a known secret."""

import pytest

from policy.addresses import Address, SlotPath
from policy.errors import Refusal
from policy.notes.secrets import leaks_in
from policy.notes.withholding import refuse_secret, screen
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
    screened = screen(PLACE, text.replace(b"@", TOKEN), Rules())
    assert screened.sendable == (sent and sent.replace(b"@", TOKEN))


def test_nothing_stays_behind_where_secrets_are_not_looked_for():
    assert screen(PLACE, TOKEN, Rules(scan_secrets=False)).sendable == TOKEN


def test_the_writer_is_told_the_line_and_not_the_secret():
    told = str(screen(PLACE, b"- a\n- " + TOKEN, Rules()).warning)
    assert "on line 2, so each bullet with a secret stays on this machine" in told
    assert TOKEN.decode() not in told


def test_only_a_new_secret_refuses_a_write():
    refuse_secret("memory.md", TOKEN + b"\nmore", Rules(), known=TOKEN)
    with pytest.raises(Refusal, match="nothing was written"):
        refuse_secret("memory.md", TOKEN, Rules())


@pytest.mark.parametrize(
    "chance",
    [b"q_Pw:XL\x80\x18jaQ2uC<\x8cy ", b".PW=e7\xbc\xcb\xc6\xf1e\xfc]\xb9\r", b"pW:g/z1yq)X0"],
)
def test_what_a_picture_has_by_chance_is_no_secret(chance):
    picture = b"\x89PNG\0\xde\x85\xc0" + chance + b"\xfd\xf9\xc8\x0e"
    assert leaks_in(picture)
    assert screen(PLACE, picture, Rules()).sendable == picture
    assert screen(PLACE, picture, Rules()).warning is None
    refuse_secret("plan.png", picture, Rules())


@pytest.mark.parametrize(
    "file",
    [
        b"SQLite format 3\0\x81\x17" + TOKEN + b"\xfe\x01",
        b"SQLite format 3\0\x81\x17db_password=Zq8rLm2xVt\xfe\x01\x83\x02",
        b"notes.md\0\0\xff" + "db_password=gr\u00fcn7Zq8rLm2x\n".encode(),
        "db_pw=Zq8rLm2x".encode("utf-16"),
        "db_password=gr\u00fcn7Zq8rLm2x\n".encode("utf-16-be"),
        f"- {TOKEN.decode()}\n".encode("utf-32"),
    ],
)
def test_a_secret_in_the_text_of_a_binary_file_keeps_it_behind(file):
    assert screen(PLACE, file, Rules()).sendable is None
