import pytest

from fsmount.notes.corrections import without_bullet
from policy.errors import SlotfsError

LINES = [
    "\ufeff- (2026-01-01) Use npm\r\n",
    "- (2026-01-02) Use npm for CI\n",
    "* Use pnpm at the Café,\n  in the évening\n",
    "```\n- fenced sample\n```\n",
    "- (2026-01-03) 部署前备份数据库\n",
    "- (2026-01-04) Use  npm for CI\n",
    "```npm ci``` is inline code\n",
    "- In C#, दिल\n  - a part of that\n",
    "- last \udcff line",
]
NOTE = "".join(LINES).encode(errors="surrogateescape")


@pytest.mark.parametrize(
    ("words", "gone"),
    [
        ("(2026-01-01) Use npm", [0]),
        ("ci NPM", [1, 5]),
        ("cafe evening", [2]),
        ("pnpm", [2]),
        ("数据库", [4]),
        ("c#", [7]),
        ("last", [8]),
    ],
)
def test_the_one_bullet_goes_and_every_other_byte_stays(words, gone):
    rest = "".join(line for at, line in enumerate(LINES) if at not in gone)
    assert without_bullet({"a": NOTE}, words, str).changed == {"a": rest.encode(errors="surrogateescape")}


@pytest.mark.parametrize(
    ("words", "listed"), [("Use npm", 3), ("fenced", 0), ("last word", 1), ("!", 0), ("C++", 0), ("दाल", 0)]
)
def test_with_none_or_several_the_candidates_are_listed(words, listed):
    with pytest.raises(SlotfsError) as caught:
        without_bullet({"a": NOTE}, words, str)
    assert len(caught.value.listing) == listed


@pytest.mark.parametrize(
    ("fact", "meant", "not_meant"),
    [
        (
            "Node is pinned",
            ["2026-03-22 node"],
            ["node 22", "2026", "03 22", "2026-03-22", "is", "2026-03-21 node"],
        ),
        ("Python 3.11.2 is used.", ["python 3.11.2", "used"], ["python 3", "python 11", "3.11", "python 2"]),
        ("Host 10.0.0.22 at 12:30, 1,500 ms", ["10.0.0.22", "12:30"], ["host 22", "30", "500 ms"]),
        ("Frozen since 2025-11-04", ["2025-11-04"], ["frozen 11", "2025"]),
        ("Node 18 always listens on port 22", ["node 18", "22 port"], ["node 22"]),
        ("Pin react-dom in docker-compose", ["react-dom", "docker compose"], ["react", "pin docker"]),
        ("See https://host/node/pull/22", ["https://host/node/pull/22"], ["node 22", "pull"]),
        ("[Tabs](feedback_style.md) in .env.local", ["tabs", ".env.local"], ["style", "md", ".env"]),
        ("Ann's team can\u2019t run bin/ship.sh", ["ann", "can't run", "ship.sh"], ["can run"]),
    ],
)
def test_a_piece_of_a_date_a_number_or_a_name_is_no_word(fact, meant, not_meant):
    files = {"a": f"- (2026-03-22) {fact}\n".encode()}
    for words in meant:
        assert without_bullet(files, words, str).changed == {"a": b""}
    for words in not_meant:
        with pytest.raises(SlotfsError, match="No bullet"):
            without_bullet(files, words, str)


def test_a_dated_bullet_goes_from_every_file():
    files = {"a": b"- (2026-01-01) Use npm\n", "b": b"- other\n", "c": b"# Memory\n- (2026-02-02) Use npm\n"}
    changed, path, bullet = without_bullet(files, "npm", str)
    assert (changed, path, bullet.line) == ({"a": b"", "c": b"# Memory\n"}, "c", 2)


@pytest.mark.parametrize(
    "text",
    [
        "# Web\n- Use npm\n# App\n- Use npm\n",
        "# Web\n- (2026-01-01) Use npm\n# App\n- (2026-01-02) Use npm\n",
        "# Web\n## Tools\n- (2026-01-01) Use npm\n# App\n## Tools\n- (2026-01-01) Use npm\n",
        "Web\n---\n- (2026-01-01) Use npm\n\nApp\n---\n- (2026-01-01) Use npm\n",
        "**Web**\n- (2026-01-01) Use npm\n\nApp:\n- (2026-01-01) Use npm\n",
        "- Web\n  - Use npm\n- App\n  - Use npm\n",
        "- Use npm\n  - a\n- Use npm\n  - b\n",
    ],
)
def test_equal_words_in_two_places_are_two_bullets_and_a_listed_line_names_one(text):
    with pytest.raises(SlotfsError) as caught:
        without_bullet({"a": text.encode()}, "npm", str)
    left = {without_bullet({"a": text.encode()}, line, str).changed["a"] for line in caught.value.listing}
    assert [rest.count(b"npm") for rest in left] == [1, 1]


@pytest.mark.parametrize("text", [b"---\ntags:\n  - npm\n---\n", b"<!--\n- npm\n-->\n"])
def test_front_matter_and_comments_have_no_bullets(text):
    with pytest.raises(SlotfsError, match="No bullet"):
        without_bullet({"a": text}, "npm", str)


def test_bullets_that_differ_only_in_a_bad_byte_are_two():
    with pytest.raises(SlotfsError, match="2 bullets"):
        without_bullet({"a": b"- tea at \xe9\n- tea at \xe8\n"}, "tea", str)


def test_front_matter_after_a_byte_order_mark_has_no_bullets():
    with pytest.raises(SlotfsError, match="No bullet"):
        without_bullet({"a": "\ufeff---\ntags:\n- tea\n---\n".encode()}, "tea", str)


FACT = "The staging database of the shop listens behind the bastion on port 5433"


@pytest.mark.parametrize(
    "spaced",
    [
        f"-   (2026-01-01)  {FACT}  \n",
        f"*\t(2026-01-01)\t{FACT}\r\n",
        f"+ (2026-01-01) {FACT}\n",
        f"-(2026-01-01) {FACT}\n",
        f"- (2026-01-01) {FACT}\n".replace(" ", "\u00a0"),
        f"\u00a0\u00a0-\u3000(2026-01-01) {FACT}\n",
        f"- (2026-01-01) {FACT}\n".replace(" on ", "\n\u00a0\u00a0on "),
        f"- (2026-01-01) {FACT}\n".replace(" on ", "\non "),
        f"- (2026-01-01) {FACT}\n".replace(" on ", "\n\n\ton "),
    ],
)
def test_a_bullet_is_found_however_it_is_spaced_and_equals_the_plain_one(spaced):
    files = {"a": f"{spaced}- other\n".encode(), "b": f"- (2026-01-02) {FACT}\n".encode()}
    assert without_bullet(files, "port 5433", str).changed == {"a": b"- other\n", "b": b""}


@pytest.mark.parametrize("text", [f"- {FACT}\nA line of its own\n", "- Port 5433\nand one more\n"])
def test_a_plain_line_below_a_bullet_stays(text):
    assert without_bullet({"a": text.encode()}, "5433", str).changed["a"] == text.partition("\n")[2].encode()
