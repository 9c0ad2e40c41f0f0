import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fsmount.context.rendering import render_context
from fsmount.context.slot_context import Note, SlotContext
from fsmount.conversations import pages
from fsmount.conversations.pages import Head, Turn
from fsmount.programs.claude import PROGRAM as CLAUDE
from fsmount.programs.entries import AGENT, TOOL, USER, Facts, Utterance, entries_in
from policy.fingerprints import cleaned, fingerprints_of
from policy.names import name_fault
from policy.notes.secrets import masked_text
from policy.redacting import Secret
from tests.conversations.homes import claude

NOON = 1_767_355_200.0
PIECES = [
    *(
        "\n",
        "\r",
        "\u2028",
        "\x85",
        "\x1b[2J",
        "\0",
        "\ud83d",
        " ",
        "    ",
        "`",
        "```",
        "~~~",
        "\\",
        "---",
        "/",
    ),
    *("..", "a", "語", "## User, 2026-01-02 03:04 UTC", "- Run: `x`", "</blockquote>", "<h2>", "<!--", "> "),
]
hostile = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def page_of(*entries, head=None):
    turns = pages.render_blocks(pages.block_of(entry, str) for entry in entries)
    return pages.render_head(head or Head("A title")) + "".join(turns)


def test_a_page_and_who_spoke_each_line():
    head = Head("Why `x` <fails>", "Codex 1.0", "abcdefgh-1", "/a b", "", NOON, NOON + 60, ("one", "two"))
    page = page_of(
        Utterance(USER, "Is `List<T>` a List<T>?\n\n![](http://a.example)", NOON, ""),
        Utterance(TOOL, "ls\n  -l", NOON + 60, "", "Bash"),
        Utterance(TOOL, " ", NOON + 60, "", "TodoWrite"),
        Utterance(AGENT, "```html\n<b>\n```", NOON + 60, ""),
        head=head,
    )
    assert page.split("\n") == [
        *(r"# Why \`x\` \<fails>", ""),
        *("- Program: `Codex 1.0`", "- Conversation: `abcdefgh-1`", "- Folder: `/a b`"),
        *("- Started: 2026-01-02T12:00:00Z", "- Ended: 2026-01-02T12:01:00Z", "- Run: `one`", "- Run: `two`"),
        *("", "## User, 2026-01-02 12:00 UTC", "", r"> Is `List<T>` a List\<T>?", ">"),
        *(r"> !\[](http://a.example)", "", "## Agent, 2026-01-02 12:01 UTC", ""),
        *("- Bash: `ls -l`", "- TodoWrite", "", "> ```html", "> <b>", "> ```", ""),
    ]
    assert pages.parse_head(page) == head
    user, agent = Turn(11, USER, NOON), Turn(17, AGENT, NOON + 60)
    spoke = [pages.turn_at(pages.turns_in(page), line) for line in (1, 10, 11, 16, 17, 24)]
    assert spoke == [None, None, user, user, agent, agent]


@given(hostile, hostile, hostile)
def test_text_forges_no_speaker_head_or_path(text, other, field):
    head = Head(pages.title_from(text), "Codex", field, field, other, NOON, NOON)
    entries = (
        Utterance(USER, text, NOON, ""),
        Utterance(TOOL, other, NOON, "", field),
        Utterance(USER, other, NOON, ""),
    )
    page = page_of(*entries, head=head)
    assert [turn.speaker for turn in pages.turns_in(page)] == [USER, AGENT, USER]
    assert page.replace("\n", "").isprintable()
    assert pages.parse_head(page)[5:] == (NOON, NOON, ())
    assert name_fault(pages.page_name(head)) is None
    outside_quotes = re.sub("(?s)<blockquote>.*</blockquote>", "", MarkdownIt().render(page_of(entries[0])))
    assert outside_quotes.count("<h2>") == 1
    viewed = MarkdownIt().render(page)
    assert viewed.count("<h2>User, 2026-01-02 12:00") == 2
    assert viewed.count("<blockquote>") == viewed.count("</blockquote>")


@pytest.mark.parametrize(
    ("title", "slug"),
    [
        ("../../Fix: the *build*!", "fix-the-build"),
        ("デプロイ が 失敗", "デプロイ-が-失敗"),
        ("हिन्दी में", "हिन्दी-में"),
        ("word " * 30, "-".join(["word"] * 9)),
        ("???", "untitled"),
    ],
)
def test_a_name_has_the_titles_words_in_any_script(title, slug):
    assert pages.page_name(Head(title, "", "abcdefgh-1", started=NOON)) == f"2026-01-02-{slug}-abcdefgh.md"


@pytest.mark.parametrize("secret", ["hunter2", "a<b [c] `d` \\e", "one line\n\n  and another", "pässwörd"])
def test_a_redaction_finds_a_text_however_the_page_spells_it(secret):
    entries = (
        Utterance(USER, f"it is {secret}.", NOON, ""),
        Utterance(TOOL, f"echo {secret}", NOON, "", "Bash"),
    )
    page = pages.redacted_page(page_of(*entries, head=Head(f"it is {secret}")), secret)
    assert page.count("[REDACTED]") == 3


@given(st.text("ab \n語", min_size=4, max_size=40).map(str.strip), st.text("ab", max_size=40))
def test_a_fingerprint_finds_its_text_and_no_other(secret, around):
    secret = f"<<{secret}>>"
    prints = fingerprints_of(Secret(secret.encode()), b"salt")
    text = f"{around}{secret}{secret}{secret[:-1]}{around}"
    assert cleaned(text, prints) == text.replace(secret, "[REDACTED]")


@pytest.mark.parametrize(
    "text",
    [
        "# Clean-up of the billing module\nPlease",
        "Caveat: The prod db is read only",
        "# Memory of mission shop\nWhy?",
    ],
)
def test_words_that_only_resemble_ours_or_a_programs_are_kept(text):
    assert [entry.text for entry in entries_in([claude(text)], CLAUDE.transcripts.read, Facts())] == [text]


def test_what_follows_a_pasted_context_is_kept():
    notes = (Note("memory.md", 7, b"- fact\n"),)
    memory = SlotContext(
        "memory", "missions/m", "mission", "About", False, 8192, notes, others=(("a.md", "A"),)
    )
    text = f"Look:\n{render_context('m', [memory]).text}\nMy question"
    (entry,) = entries_in([claude(text)], CLAUDE.transcripts.read, Facts())
    assert entry.text.split() == ["Look:", "My", "question"]


def test_a_secret_that_a_title_has_cut_is_redacted():
    secret = "Kq7-zebra-Lantern-9931-x"
    assert "zebra" not in pages.redacted_page(f"# {pages.title_from('字' * 62 + secret)}\n", secret)


@pytest.mark.parametrize(
    "command", ["docker login -u a -p {}", "redis-cli -h db -a {} ping", "machine a.b login me password {}"]
)
def test_a_password_in_a_command_is_masked(command):
    password = "Wm4kd" + "83Jq1"
    assert password not in masked_text(command.format(password))
