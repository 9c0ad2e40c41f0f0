"""Whole answers, times and paths in `recall`, and what only a running hook knows."""

import shutil
import uuid
from datetime import UTC, date, datetime, timedelta

import pytest

from fsmount.recall.periods import ALWAYS, period_between, period_in
from policy.errors import UsageError
from tests.context.test_hooks import Program
from tests.recall.pages import write_page
from tests.support.mcp_client import connected
from tests.support.site import eventually


@pytest.fixture(scope="module")
def filled(common):
    pages = common.store / "conversations/default"
    for title, days, call in [
        ("Old cart", 40, "- Edit: `/work/shop/cart.py`"),
        ("New cart", 1, "- apply_patch: `shop/cart.py shop/tax.py`"),
        ("Other cart", 4, "- Write: `/work/golf/cart.py`"),
        ("Read cart", 5, "- Read: `/work/shop/cart.py`"),
        ("Failed cart", 6, "- Edit: `/work/shop/cart.py` (failed: `no match`)"),
    ]:
        write_page(
            pages, title, f"User: Mend the zebra of {title}", call, f"Agent: {title} adds up.", days_ago=days
        )
    write_page(
        pages,
        "Queue",
        "User: We need a queue. The okapi host is in Oslo.",
        "Agent: The okapi host is in Oslo.",
        "Agent: I suggest RabbitMQ as the broker.",
        "User: No, a plain table will do.",
        "Agent: To drain it:\n\n```\nmake flush\n```\n\nUnrelated words.",
        days_ago=20,
    )
    steps = "".join(f"{n}. step {n}\n" for n in range(1, 13))
    (common.notes / "release.md").write_text(f"---\ntags: walrus\n---\nTo publish:\n\n{steps}\nOther words\n")
    day = date.today() - timedelta(1)
    (common.notes / "log.md").write_text(
        f"- (2020-01-01) Lions nap\n- ({day}) Lions roar\n- Last week's lemur\n"
    )
    return common


def hits(site, *words):
    return site.json("recall", *words)["hits"]


def texts(site, *words):
    return [hit["text"] for hit in hits(site, *words)]


def test_a_line_brings_the_list_or_the_code_that_it_leads_into(filled):
    assert texts(filled, "publish", "--limit", "1")[0].endswith("12. step 12")
    assert "make flush\n```" in texts(filled, "drain", "--limit", "1")[0]


def test_a_proposal_brings_its_reply(filled):
    first, second = texts(filled, "RabbitMQ", "--limit", "2")
    assert "RabbitMQ" in first
    assert second == "No, a plain table will do."


def test_a_sentence_comes_once(filled):
    assert "".join(texts(filled, "queue okapi Oslo")).count("The okapi host") == 1


def test_front_matter_is_no_hit(filled):
    assert texts(filled, "walrus") == []


@pytest.mark.parametrize(
    ("words", "title"),
    [
        (["--since", "2d"], "New"),
        (["--until", "30d"], "Old"),
        (["yesterday"], "New"),
        (["4 days ago"], "Other"),
    ],
)
def test_a_time_narrows_a_search(filled, words, title):
    found = [text for text in texts(filled, "zebra", *words) if "zebra" in text]
    assert found == [f"Mend the zebra of {title} cart"]


def test_a_bullet_is_as_old_as_its_date(filled):
    assert [text[-4:] for text in texts(filled, "lions", "--since", "1w")] == ["roar"]


def test_words_for_a_time_that_has_nothing_are_only_words(filled):
    reply = filled.slotfs("recall", "lemur last week").stdout
    assert reply.startswith("Nothing from that time")
    assert "week's lemur" in reply


@pytest.mark.parametrize("words", [["what did we do yesterday?"], ["--since", "yesterday"]])
def test_a_time_alone_lists_what_was_done(filled, words):
    found = {(hit.get("title"), hit["text"][-8:]) for hit in hits(filled, *words)}
    assert found == {("New cart", "adds up."), (None, "ons roar")}


@pytest.mark.parametrize(
    ("query", "titles"),
    [
        ("shop/cart.py", ["New", "Old"]),
        ("/work/shop/cart.py", ["New", "Old"]),
        ("who changed cart.py?", ["New", "Other", "Old"]),
        ("which conversations touched shop/cart.py", ["New", "Old"]),
        ("shop/cart.py:42", ["New", "Old"]),
    ],
)
def test_a_path_finds_the_conversations_that_changed_it_newest_first(filled, query, titles):
    assert [hit["title"] for hit in hits(filled, query)] == [f"{title} cart" for title in titles]


def test_the_tool_takes_a_time(filled):
    with connected(filled, "mcp") as client:
        reply = client.ok("recall", since="7w", until="30d")
    assert "Old cart" in reply
    assert "New cart" not in reply


@pytest.mark.parametrize("words", [[], ["--until", "soon"], ["--since", "1d", "--until", "2d"]])
def test_a_bad_time_is_a_usage_error(filled, words):
    assert "--" in filled.slotfs("recall", *words, status=2).stderr


@pytest.mark.parametrize(
    ("words", "first", "end"),
    [
        ("Today", "01-06", "01-07"),
        ("yesterday's", "01-05", "01-06"),
        ("this week", "01-04", "01-11"),
        ("last week", "12-28", "01-04"),
        ("last month", "12-01", "01-01"),
        ("the past week", "12-30", "01-07"),
        ("last 3 days", "01-03", "01-07"),
        ("two weeks ago", "12-21", "12-28"),
        ("last Wednesday", "12-30", "12-31"),
    ],
)
def test_plain_words_for_a_time(words, first, end):
    rest, period = period_in(f"zebra {words}", UTC, datetime(2027, 1, 6, 12, tzinfo=UTC))
    assert rest.strip() == "zebra"
    assert [f"{datetime.fromtimestamp(one, UTC):%m-%d}" for one in period] == [first, end]


@pytest.mark.parametrize(
    "query", ["date.today()", "today.md", "deploys on Friday", "is_yesterday", "since 2027-13-01"]
)
def test_a_name_or_a_habit_is_no_time(query):
    assert period_in(query, UTC) == (query, ALWAYS)


@pytest.mark.parametrize("query", ["last fr\u0131day", "F\u0130VE days ago", "the past \u017fix weeks"])
def test_a_letter_that_is_only_like_an_english_one_makes_no_time(query):
    assert period_in(query, UTC) == (query, ALWAYS)


@pytest.mark.parametrize("words", ["on Monday", "on 2027-01-04"])
def test_a_day_is_a_time_after_a_past_tense(words):
    _, period = period_in(f"what did we do {words}?", UTC, datetime(2027, 1, 6, 12, tzinfo=UTC))
    assert [f"{datetime.fromtimestamp(one, UTC):%m-%d}" for one in period] == ["01-04", "01-05"]


def test_a_long_list_keeps_the_titles_and_says_when_it_is_cut(site):
    for days in range(1, 13):
        turns = "User: Mend it", "- Edit: `a.py`", f"Agent: It is mended, {'and sound, ' * 40}at last."
        write_page(site.store / "conversations/default", f"Day {days}", *turns, days_ago=days)
    whole = site.slotfs("recall", "--since", "3w").stdout
    assert "# Day 12\n" in whole
    assert "left out" not in whole
    for option in (["--budget", "2000"], ["--limit", "11"]):
        cut = site.slotfs("recall", "--since", "3w", *option).stdout
        assert "# Day 1\n> It is mended" in cut
        assert cut.startswith("Older ones are left out")


def test_the_last_day_is_in_the_period():
    assert period_between("2026-11-02", "2026-11-02", UTC).holds(1793660400)  # 23:00.
    with pytest.raises(UsageError, match="--until cannot be"):
        period_between(None, "2026-13-02", UTC)


def after_a_conversation_on_the_cart(site):
    program, pages = Program(site), site.store / "conversations/shop"
    program.start()
    write_page(
        pages, "Cart total", "User: The zebra cart miscounts", "- Edit: `cart.py`", "Agent: It adds up."
    )
    eventually(lambda: site.json("recall", "--mission", "shop", "zebra")["hits"])
    return program


def test_a_prompt_that_asks_for_yesterdays_work_gets_it_and_a_conversation_is_named_once(site):
    program = after_a_conversation_on_the_cart(site)
    assert "# Cart total" in program.ask("What did we do yesterday?")
    assert "# Cart total" in program.ask("The zebra cart miscounts again")
    assert program.ask("The zebra cart miscounts again") == ""


def test_a_line_from_another_branch_says_so_until_that_is_merged(site):
    program = Program(site)
    git = "git -c user.name=A -c user.email=a@example.org"
    program.sh(f"git checkout -qb main; {git} commit -q --allow-empty -m first; git checkout -qb spike/db")
    program.sh(f"echo new > db; git add db; {git} commit -qm second")
    program.start()
    program.sh(f"echo 'The zebra gateway needs the VPN' > {site.tree}/missions/shop/ops.md")
    write_page(
        site.store / "conversations/shop", "Spike", "User: Hi", branch="spike/db", conversation=program.id
    )

    def told():
        program.id = str(uuid.uuid4())
        program.start()
        return program.ask("Why does the zebra gateway refuse us?")

    program.sh("git checkout -q main")
    eventually(lambda: "learned on branch spike/db, which is not merged" in told(), 20)
    program.sh("git checkout -q spike/db")
    assert "VPN" in (text := told())
    assert "branch" not in text
    program.sh(f"git checkout -q main; git merge -q --squash spike/db; {git} commit -qm squashed")
    eventually(lambda: "VPN" in (text := told()) and "branch" not in text, 20)


@pytest.mark.parametrize("words", [["--since", "2d"], ["shop/cart.py"]])
def test_a_list_is_whole_at_once_after_the_index_was_deleted(site, words):
    write_page(site.store / "conversations/default", "Cart", "User: Mend it", "- Edit: `/work/shop/cart.py`")
    site.slotfs("remember", "Lions roar")
    before = hits(site, *words)
    assert before
    shutil.rmtree(site.store / ".slotfs/index")
    assert hits(site, *words) == before


def test_a_prompt_hears_of_a_conversation_at_once_after_the_index_was_deleted(site):
    program = after_a_conversation_on_the_cart(site)
    shutil.rmtree(site.store / ".slotfs/index")
    assert "# Cart total" in program.ask("The zebra cart miscounts again")
