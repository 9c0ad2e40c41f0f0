import shutil
import uuid

import pytest

from fsmount.recall.restating import gist_in, is_upheld, restates
from tests.context.test_hooks import Program
from tests.recall.pages import write_page

FACT = "The staging database listens on port 5433 behind the bastion"
MARK = "[may be outdated: this was forgotten or corrected in memory on 20"


@pytest.mark.parametrize(
    ("old", "present", "said", "is_marked"),
    [
        (FACT, "", "staging db is on 5433", True),
        (FACT, "", "5433.", True),
        (FACT, "", "Which port does the staging database listen on behind the bastion?", False),
        (FACT, "", "Ticket 5433 is about invoices", False),
        (FACT, FACT, FACT, False),
        (FACT, FACT.replace("5433", "6000"), FACT, True),
        (FACT, FACT.replace("5433", "6000"), FACT.replace("5433", "6000"), False),
        ("Use npm for installs", "Use pnpm for installs", "We install with npm", True),
        ("Use npm for installs", "Use pnpm for installs", "We install with pnpm", False),
        ("Use npm for installs", "", "Use yarn for installs", False),
        ("Staging needs the VPN", "Staging no longer needs a VPN", "You need the VPN for staging", True),
        ("Staging needs the VPN", "Staging no longer needs a VPN", "Staging no longer needs the VPN", False),
        ("Deploys happen on Fridays", "Deploys happen on Mondays", "deploys happen on friday", True),
        ("Копии хранятся в Осло", "", "Да, копии хранятся в Осло", True),
        ("部署前备份数据库", "", "请在部署前备份数据库", True),
    ],
)
def test_what_counts_as_saying_an_old_fact(old, present, said, is_marked):
    old, present, said = map(gist_in, (old, present, said))
    assert (restates(said, old) and not is_upheld(said, old, [present])) == is_marked


@pytest.fixture
def program(site):
    made = Program(site)
    made.start()
    made.say(FACT)
    # In another work tree, or the next conversation would be handed it at its start.
    write_page(
        site.store / "conversations/shop", FACT, f"User: {FACT}", "User: Our bastion host is called ernie"
    )
    made.sh(f"slotfs remember '{FACT}'")
    return made


def recalled(site):
    return site.slotfs("recall", "--mission", "shop", "--slot", "conversations", "port 5433").stdout


@pytest.mark.parametrize(
    "change",
    [
        "slotfs forget 'port 5433'",
        "slotfs remember 'The staging database listens on port 6000' --replaces 5433",
        "sed -i /5433/d {memory}/memory.md",
    ],
)
def test_a_retracted_fact_is_marked_in_recall_and_kept_from_prompts(site, program, change):
    assert MARK not in recalled(site)
    program.sh(change.format(memory=site.tree / "missions/shop"))
    assert MARK in recalled(site)
    program.id = str(uuid.uuid4())
    assert "5433" not in program.start()
    other = program.ask("What is the bastion host ernie?")
    assert "called ernie" in other
    assert "5433" not in other
    assert "5433" not in program.ask("Which port does the staging database listen on behind the bastion?")


def test_a_fact_that_is_back_or_has_only_moved_is_not_marked(site, program):
    run = site.json("forget", "--mission", "shop", "5433")["run"]
    assert MARK in recalled(site)
    site.slotfs("undo", "--run", run, "--yes")
    assert MARK not in recalled(site)
    site.slotfs("forget", "--mission", "shop", "5433")
    (site.tree / "shared/me/hosts.md").write_text(f"{FACT}\n")
    assert MARK not in recalled(site)


def test_a_fact_that_is_back_is_not_marked_after_the_index_was_deleted(site, program):
    run = site.json("forget", "--mission", "shop", "5433")["run"]
    assert MARK in recalled(site)
    site.slotfs("undo", "--run", run, "--yes")
    assert MARK not in recalled(site)
    shutil.rmtree(site.store / ".slotfs/index")
    assert MARK not in recalled(site)


def test_the_mark_outlasts_history(site, program):
    site.slotfs("forget", "--mission", "shop", "5433")
    site.slotfs("sweep")
    site.stop()
    for file in site.store.glob(".slotfs/history.db*"):
        file.unlink()
    site.slotfs("mount")
    assert MARK in recalled(site)


def test_a_small_budget_does_not_cost_the_mark(site, program):
    site.slotfs("forget", "--mission", "shop", "5433")
    assert FACT not in site.slotfs("recall", "--mission", "shop", "--budget", "300", "5433").stdout
