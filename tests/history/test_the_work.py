"""Conversations in the week, and what an agent is shown of the past."""

import json
import shlex

import pytest

from tests.conversations.homes import Home, claude

TWO_PROJECTS = """
memory "team" { description = "Both" }
mission "shop" {
  memories = [memories.team]
  memory { description = "Shop" }
}
mission "bank" {
  memories = [memories.team]
  memory { description = "Bank" }
}
"""
TOKEN = "ghp_" + "0UAqFzWsK3mXv9Lr2Tn8Yb5Hc7Jd1Pe4Gf6Q"


def test_an_imported_conversation_is_in_the_week_and_a_first_import_says_what_to_try(site):
    (home := Home(site.root)).store.anchor.close()
    home.claude(claude("Round the refunds", cwd=str(site.work), timestamp=None))
    home.claude(claude("Long ago", cwd=str(site.work)), name="fedcba9876")
    recall, tidy = (line for line in site.slotfs("import").stdout.splitlines() if line.startswith("  "))
    assert "Round the refunds" in site.slotfs(*shlex.split(recall)[1:]).stdout
    assert tidy == "  slotfs tidy --agent claude"

    (listed,) = site.json("runs", "--since", "1w")
    assert (listed["state"], listed["title"]) == ("imported", "Round the refunds")
    assert "Long ago" in site.slotfs("runs").stdout
    assert listed["conversation"] in site.slotfs("runs", listed["id"]).stdout
    page = (site.tree / "activity/default.md").read_text()
    assert f"[Round the refunds](../{listed['conversation']})" in page
    assert "Long ago" not in page


def test_diff_keeps_equal_lines_in_their_places(site):
    lines = ["One", "```", "a", "```", "Two", "```", "b", "```"]
    site.run("echo Title > /slots/memory/a.md")
    site.run(f"printf '%s\\n' {shlex.join(lines)} Title > /slots/memory/a.md")
    assert site.json("diff")[-1]["changes"][0]["gained"] == lines


@pytest.fixture
def as_shop(site):
    site.configure(TWO_PROJECTS)
    for mission, animal in (("bank", "Okapis"), ("shop", "Zebras")):
        script = f"""slotfs remember '{animal} are private'
            echo '{animal} are shared' >> /slots/team/memory.md
            echo {TOKEN} > /slots/memory/key.md; echo gone > /slots/memory/key.md"""
        site.run(script, "--mission", mission, "--id", f"{mission}-one")
    site.run("slotfs recall zebras", "--mission", "bank", "--id", "bank-two")
    assert "bank-two" in site.slotfs("why", "shared/team/memory.md:2").stdout
    return lambda script: site.run(f"({script}) 2>&1 || true", "--mission", "shop").stdout


def test_an_agent_sees_its_own_projects_past(as_shop):
    assert "shop-one" in as_shop("slotfs runs")
    assert "+ Zebras are shared" in as_shop("slotfs diff")
    assert "Zebras are private" in as_shop("slotfs diff --run shop-one")
    assert "+- (" in as_shop("slotfs diff memory/memory.md")
    assert json.loads(as_shop("slotfs why --json zebras private"))[0]["history"][0]["run"] == "shop-one"


def test_an_agent_sees_nothing_of_another_project_and_no_secret(as_shop):
    asked = (
        *("runs", "runs --all", "runs --json", "runs ban", "runs ban/", "diff --json", "diff --run ban"),
        *("diff team", "diff team/memory.md", "diff team/memory.md --version 1", "diff --run shop-one"),
        *("diff memory/key.md", "why --json team/memory.md", "why okapis", "why zebras shared"),
    )
    shown = as_shop("; ".join(f"slotfs {words}" for words in asked))
    assert "outside this project" in shown
    assert "bank" not in shown
    assert TOKEN not in shown
    named = ("runs bank-one", "diff --run bank/bank-one", "diff missions/bank", "why missions/bank/memory.md")
    assert "Okapis are private" not in as_shop("; ".join(f"slotfs {words}" for words in named))
