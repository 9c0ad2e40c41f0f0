"""The manual's commands, as a newcomer would type them."""

import re
import sys

import pytest

from tests.support.history import contents
from tests.support.shop import converse
from tests.support.site import CHECKOUT

MANUAL = sorted((CHECKOUT / "docs").rglob("*.md"))
PAGES = [CHECKOUT / "README.md", *MANUAL]


@pytest.fixture
def newcomer(unmounted):
    """With the default places, for slotfs and for the agent programs."""
    site = unmounted
    places = ("SLOTFS_", "CLAUDE_", "CODEX_", "GEMINI_", "COPILOT_", "OPENCODE_")
    site.env = {name: value for name, value in site.env.items() if not name.startswith(places)}
    site.store, site.tree = site.root / ".local/share/slotfs", site.root / "agent-memory"
    return site


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (CHECKOUT / page).read_text(), re.M | re.S)


def is_tried_in_a_project(page):
    """The walk-through makes its project itself, and the architecture's examples are for developers."""
    return page.name not in ("walkthrough.md", "architecture.md") and blocks(page, "console")


def follow(site, page, first="true"):
    """Type a page's `console` examples into one shell. Each line shown has to be in its command's output."""
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.M)
    assert steps
    script = "\necho ===\n".join([first, *(command for command, _ in steps)])
    outputs = site.sh(script).stdout.split("===\n")[1:]
    for (command, shown), output in zip(steps, outputs, strict=True):
        for line in shown.splitlines():
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert re.search(f"^{pattern}$", output, re.M), (command, line, output)


def test_the_walk_through(newcomer):
    follow(newcomer, "docs/walkthrough.md")


@pytest.mark.parametrize("name", [page.name for page in MANUAL if is_tried_in_a_project(page)])
def test_a_pages_examples_in_a_new_project(newcomer, name):
    follow(newcomer, f"docs/{name}", "git init -q ~/shop; cd ~/shop; slotfs mount; slotfs init")


def test_the_readme_shows_what_why_prints(shop):
    def without_times_and_ids(text):
        text = re.sub(r"\d{4}-\d\d-\d\d( \d\d:\d\d)?", "TIME", text)
        text = re.sub(r"(?<=run )\w{12}\b", "ID", text)
        return re.sub(r"-\w{8}\.md", ".md", text)

    (example,) = blocks("README.md", "console")
    command, _, shown = example.removeprefix("$ ").partition("\n")
    said = re.findall(r"> (?:user|agent): (.*)", shown)
    converse(shop, "firstrunofit", "slotfs remember 'The staging database needs the VPN'", *said)
    shop.run("cat /slots/CONTEXT.md")
    printed = shop.sh(command).stdout.replace(f"{shop.work}/claude", "claude")
    assert without_times_and_ids(printed) == without_times_and_ids(shown)


def test_the_config_examples_load_together(newcomer):
    config = newcomer.root / ".config/slotfs"
    for folder in (config / "reference/handbook", newcomer.root / "notes/research"):
        folder.mkdir(parents=True)
    (config / "slotfs.hcl").write_text("".join(blocks("docs/config.md", "hcl")))
    newcomer.slotfs("mount")
    assert "research" in newcomer.slotfs("context", "--mission", "analyze").stdout


def test_backing_up_restoring_moving_and_upgrading(newcomer):
    site = newcomer
    site.sh("slotfs mount; cd ~/agent-memory/shared/notes; echo old >a.md; echo new >a.md")
    scripts = [block for block in blocks("docs/operations.md", "sh") if "systemctl" not in block]
    site.store = site.root / "memory-store"
    site.sh("".join(scripts))
    assert contents(site.tree / "shared/notes", "a.md") == [b"old\n", b"new\n"]
    assert site.status()["home"] == str(site.store)


def test_the_manual_has_at_most_17_pages():
    assert len(MANUAL) <= 17


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\(docs/(.*?)\)", PAGES[0].read_text(), re.M)
    assert sorted(listed) == [page.name for page in MANUAL]


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    for page in PAGES:
        text = re.sub(r"`[^`\n]*`", "", page.read_text())
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)


def test_the_twenty_jobs(newcomer):
    (script,) = blocks("docs/runs.md", "python")
    results = newcomer.call([sys.executable, "-c", script]).stdout
    assert results.splitlines() == [f"{number} squared is {number**2}" for number in range(20)]
