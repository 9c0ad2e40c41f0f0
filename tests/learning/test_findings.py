import pytest

from fsmount.learning.findings import findings_in
from policy.addresses import Address
from policy.notes.scope import counts_as_note
from tests.support.tokens import github_token


def kinds(files):
    texts = {path: text.encode() for path, text in files.items()}
    paths = {*files, *(path.rpartition("/")[0] for path in files)} - {""}
    return [finding.kind for finding in findings_in(Address("shared/a"), texts, paths, scan_secrets=True)]


def test_which_files_are_notes():
    notes = ["a.md", "README.md", "agents.md", "x/data.csv", "logseq/tips.md", "skills/changelog.md", "svg"]
    others = """.trash/a.md x/.obsidian/app.json .DS_Store a.SVG b.excalidraw.md logseq/bak/pages/a.md a.md~
        logseq/config.edn CLAUDE.md skills/AGENTS.md skills/x/README.md x/node_modules/y/a.md""".split()  # noqa: SIM905
    assert list(filter(counts_as_note, notes + others)) == notes


def test_what_is_no_note_is_looked_at_only_for_secrets():
    text = f"- (2026-01-01) Use pnpm\n[[gone]] {github_token()}\n"
    assert kinds({".trash/a.md": text, "CLAUDE.md": text}) == ["secret", "secret"]


TARGETS = {
    "project_release.md": "\ufeff---\r\nname: release-steps\r\n"
    "aliases:\r\n  - Shipping\r\n  - 'Go live'\r\n---",
    "deep/Cafe\u0301.md": "---\naliases: [Coffee, Tea]\n---\n",
    "pages/Team___On call.md": "",
    "pages/Book%2FDune.md": "",
    "pages/x.md": "title:: What, and why?\nalias:: PKM, [[Second brain]]\n",
    "assets/a.png": "",
    ".trash/Old.md": "",
}


@pytest.mark.parametrize(
    "text",
    [
        "[[release-steps]] [[project-release]] [[project_release.md]] [[shipping|x]] [[Go live#Top]]",
        "[[Café]] [[Tea]] ![[a.png]] [a](Caf%C3%A9.md) [b](deep/Café) [c](./assets/a.png 'A')",
        "[[Team/On call]] [[book/dune]] [[What, and why?]] [[pkm]] [label]([[Second brain]])",
        "[[Sep 14th, 2031]] [[2031-09-14]] [[14 Sep 2031]] #[[a tag]] {{query [[x y]]}} [a](((1-2)))",
        "[code](src/main.py) [up](../../x.md) [site](www.example.com) [[1]](https://a.b) calls[0](arg)",
        "- ```\n  [[bin]]\n  ```\n``[[a]]`` <!-- [[b]] --> [[:alpha:]] [[ -f x ]] [[1, 2]] a[[b]]",
    ],
)
def test_links_that_are_not_broken(text):
    assert kinds(TARGETS | {"a.md": text}) == []


@pytest.mark.parametrize(
    "text",
    [
        "[[release]]",
        "[[Old]]",
        "![[b.png]]",
        "[a](x/gone.md)",
        "[a](../gone.md)",
        "![](./b.png)",
        "[a](../assets/b.csv)",
        "见[[Lost]]",
    ],
)
def test_links_that_are(text):
    assert kinds(TARGETS | {"assets/a.md": text}) == ["broken_link"]


@pytest.mark.parametrize(
    ("one", "other", "is_similar"),
    [
        ("Staging needs the VPN", "The VPN is needed for staging", True),
        ("Always run the linter before pushing", "Run the linter before you push", True),
        ("Резервные копии хранятся на сервере", "Резервные копии теперь хранятся на сервере", True),
        ("The staging database is in Frankfurt", "The production database is in Frankfurt", False),
        ("The web service listens on port 80", "The web service listens on port 80 81", False),
        ("Run the linter on generated files", "Never run the linter on generated files", False),
        ("Run migrations before the deploy", "Run migrations after the deploy", False),
        ("Prefer tabs over spaces", "Prefer spaces over tabs", False),
        ("Builds need a clean cache", "Builds need a clean Gradle cache", False),
    ],
)
def test_similar_bullets_are_one_fact(one, other, is_similar):
    for first, second in ((one, other), (other, one)):
        assert kinds({"a.md": f"- {first}\n- {second}\n"}) == ["similar"] * is_similar


@pytest.mark.parametrize(
    ("text", "copies", "found"),
    [
        ("- Staging needs the VPN", 2, 1),
        ("- (2026-01-01) Staging needs the VPN", 5, 4),
        ("- What went well today", 5, 0),
        ("- [ ] Water the office plants", 2, 0),
        ("- Steps\n  - Tag the release first", 2, 0),
        ("---\ntags:\n- one two three\n---", 2, 0),
    ],
)
def test_what_a_template_repeats_is_no_duplicate(text, copies, found):
    assert kinds({f"{number}.md": text for number in range(copies)}) == ["duplicate"] * found


@pytest.mark.parametrize(("heading", "found"), [("Web", ["duplicate"]), ("API", [])])
def test_bullets_under_different_headings_are_no_duplicates(heading, found):
    assert (
        kinds({"a.md": f"## Web\n- Deploy only on Monday\n## {heading}\n- Deploy only on Monday\n"}) == found
    )
