"""The manual's commands, as a newcomer would type them."""

import re

import pytest

from tests.support.history import contents
from tests.support.site import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


@pytest.fixture
def newcomer(unmounted):
    """With the default places."""
    site = unmounted
    site.env = {name: value for name, value in site.env.items() if not name.startswith("SLOTFS_")}
    site.store, site.tree = site.root / ".local/share/slotfs", site.root / "agent-memory"
    return site


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (CHECKOUT / page).read_text(), re.M | re.S)


def test_the_walk_through(newcomer):
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks("docs/walkthrough.md", "console")), re.M)
    outputs = newcomer.sh("\necho ===\n".join(command for command, _ in steps)).stdout.split("===\n")
    assert len(steps) > 10
    for (command, shown), output in zip(steps, outputs, strict=True):
        for line in shown.splitlines():
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert re.search(f"^{pattern}$", output, re.M), (command, output)


def test_backing_up_restoring_moving_and_upgrading(newcomer):
    site = newcomer
    site.sh("slotfs mount; cd ~/agent-memory/shared/notes; echo old >a.md; echo new >a.md")
    scripts = [block for block in blocks("docs/operations.md", "sh") if "systemctl" not in block]
    site.store = site.root / "memory-store"
    site.sh("".join(scripts))
    assert contents(site.tree / "shared/notes", "a.md") == [b"old\n", b"new\n"]
    assert site.status()["home"] == str(site.store)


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
