import json
import os
import pty
import re
import shlex
import sys

import pytest

from tests.support.mcp_client import connected
from tests.support.site import SLOTFS, append

SKILL_EDIT = {"skill_name": "deploy", "skill_edit": "Wait first.\n\n# Then go", "summary": "It raced"}


def waiting(site):
    return site.json("inbox")["proposals"]


def propose(site, run, text, slot="memory"):
    site.run(f"printf %s {shlex.quote(text)} > /slots/{slot}/.slot/propose", "--id", run)
    return waiting(site)[-1]["id"]


def test_a_run_has_one_proposal_for_each_memory_and_it_survives_a_crash(site):
    first = propose(site, "r1", "First thought", "notes")
    propose(site, "r1", json.dumps(SKILL_EDIT))
    second = propose(site, "r1", "\ufeffSecond\r\nthought\r\n", "notes")
    site.kill()
    site.mount()
    assert [(one["run"], one["slot"], one["lesson"]) for one in waiting(site)] == [
        ("r1", "missions/default", None),
        ("r1", "shared/notes", "Second thought"),
    ]
    assert site.json("runs", "r1")["proposals"][0]["state"] == "rejected"
    assert f"It replaces {first}" in site.run("cat /slots/notes/.slot/propose", "--id", "r1").stdout
    assert f"It replaces {second}" in site.run("slotfs propose Third --slot notes", "--id", "r1").stdout
    second = waiting(site)[-1]["id"]
    assert "is a run" in site.slotfs("accept", "r1", status=1).stderr
    assert second in site.slotfs("status").stdout
    guide = (site.tree / "README.md").read_text()
    assert second in guide
    assert "Third" not in guide + site.slotfs("context").stdout


def test_accepting_adds_one_dated_bullet_however_often(site):
    (site.memory / "lessons.md").write_bytes(b"- old\r\n- no newline")
    proposal = propose(site, "r1", "Run the tests first")
    assert re.search(r"^\+- \(.{10}\) Run the tests first \(run r1\)$", site.slotfs("inbox").stdout, re.M)
    for racer in [site.spawn(SLOTFS, "accept", proposal) for _ in range(4)]:
        assert racer.wait(30) == 0
    site.slotfs("accept", propose(site, "r1", "Run the tests first"))
    assert re.fullmatch(
        rb"- old\r\n- no newline\r\n- \(\d{4}-\d\d-\d\d\) Run the tests first \(run r1\)\r\n",
        (site.memory / "lessons.md").read_bytes(),
    )
    assert waiting(site) == site.status()["proposals"] == []
    assert "Run the tests first" in site.run("cat /slots/CONTEXT.md").stdout
    assert "accepted already" in site.slotfs("reject", proposal, status=1).stderr


def test_a_rejected_skill_edit_can_still_be_accepted(site):
    proposal = propose(site, "r1", json.dumps(SKILL_EDIT))
    site.slotfs("reject", proposal)
    assert waiting(site) == []
    assert list((site.memory / "skills").iterdir()) == []
    site.slotfs("accept", proposal)
    edits = (site.memory / "skills/deploy/PROPOSED_EDITS.md").read_text()
    assert edits.endswith(") It raced (run r1)\n\n  Wait first.\n\n  # Then go\n")


def test_bad_proposals_fail_the_write_or_show_in_the_status(site):
    kept, agent = propose(site, "r1", "Keep me"), site.agent("r1")
    agent.py("send = lambda text, slot=memory: (slot / '.slot/propose').write_text(text)")
    assert agent.errno("send('x' * 16385)") == "EFBIG"
    assert agent.errno(f"send({json.dumps(SKILL_EDIT | {'skill_name': '../up'})!r})") == "EINVAL"
    assert agent.errno("send('x', scratchpad)") == "EPERM"
    agent.py("send(' '), send('{\"lesson\": ')")
    assert [one["id"] for one in waiting(site)] == [kept]
    status = (site.memory / ".slot/status").read_text()
    assert all(
        reason in status for reason in ("16 KiB", "cannot name a skill", "blank", "not one JSON object")
    )
    agent.py("send('x' * 16384)")
    assert len(waiting(site)[0]["lesson"]) == 16384
    assert "owner" in agent.sh(f"slotfs accept {kept}", status=1)


def test_a_damaged_proposal_is_named_and_the_others_stay(site):
    damaged, kept = propose(site, "r1", "one"), propose(site, "r2", "two")
    site.slotfs("unmount")
    append(site.store / f".slotfs/proposals/{damaged}.json", "}")
    assert [one["id"] for one in waiting(site)] == [kept]
    assert damaged in site.status()["problems"][0]


def test_lessons_that_are_not_utf8_hide_no_proposal(site):
    blocked, other = propose(site, "r1", "First thought"), propose(site, "r2", "Second thought", "notes")
    (site.memory / "lessons.md").write_bytes("- Café\n".encode("latin-1"))
    assert [one["id"] for one in waiting(site)] == [blocked, other]
    assert "First thought (run r1)" in site.slotfs("inbox").stdout
    assert "not UTF-8" in site.slotfs("accept", blocked, status=1).stderr


def test_the_tool_proposes(site):
    with connected(site, "mcp", "--id", "r1") as client:
        assert "Waiting for review" in client.ok("propose", lesson="Ask first")
        assert "cannot name a skill" in client.error("propose", skill_name="a/b", skill_edit="x")
        assert "blank" in client.error("propose")
        client.ok("propose", slot="notes", **SKILL_EDIT)
    assert [(one["run"], one["slot"], one["skill_name"]) for one in waiting(site)] == [
        ("r1", "missions/default", None),
        ("r1", "shared/notes", "deploy"),
    ]


LOOKING_BACK = """
import json, os, sys
print(sys.stdin.read(), open("/slots/scratchpad/log").read(), file=sys.stderr)
in_slots = ("scratchpad/log", "memory/new", "notes/.slot/remember", "memory/.slot/propose")
for path in ("here", *(f"/slots/{path}" for path in in_slots)):
    try:
        open(path, "a")
        sys.exit(f"could write {path}")
    except OSError:
        pass
print("```json", json.dumps({"lesson": "Check the log"}), "```", sep="\\n")
"""


def test_a_retro_reads_everything_and_changes_nothing(site):
    (site.memory / "lessons.md").write_text("- Known already\n")
    site.run("echo it broke > /slots/scratchpad/log; echo '## Your answer' > /slots/notes/a.md", "--id", "r1")
    before = site.json("log")
    done = site.slotfs(
        "retro", "r1", "--outcome", "failed\n# twice", "--", sys.executable, "-c", LOOKING_BACK
    )
    for part in ("> failed\n> # twice\n", "> +## Your answer\n", "> - Known already\n", "it broke"):
        assert part in done.stderr
    assert [(one["run"], one["slot"], one["lesson"]) for one in waiting(site)] == [
        ("r1", "missions/default", "Check the log")
    ]
    assert site.json("log") == before


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [
        ("true", 0, "Nothing was proposed"),
        ("echo {}", 0, "Nothing was proposed"),
        ("echo I have no idea", 1, "not one JSON object"),
        ("""echo '{"lesson": "x"}'; exit 3""", 1, "exited with 3"),
        ("yes", 1, "16 KiB"),
        ("sleep 60 & sleep 60", 1, "timed out"),
    ],
)
def test_a_retro_without_a_proposal_leaves_the_earlier_one(common, script, status, said):
    earlier = propose(common, "r1", "Keep me")
    limit = "0.5" if "sleep" in script else "1m"
    done = common.slotfs("retro", "r1", "--timeout", limit, "--", "sh", "-c", script, status=status)
    assert said in done.stdout + done.stderr
    assert [one["id"] for one in waiting(common)] == [earlier]


def test_a_retro_needs_a_finished_run_and_does_not_read_for_it(site):
    (site.notes / "a").write_text("one\n")
    agent = site.agent("r1")
    agent.sh("cat /slots/notes/a")
    assert "still going" in site.slotfs("retro", "r1", "--", "true", status=1).stderr
    assert "no run `r9`" in site.slotfs("retro", "r9", "--", "true", status=1).stderr
    agent.end()
    append(site.notes / "a", "two\n")
    assert (
        "it has: me, memory, notes"
        in site.slotfs("retro", "r1", "--slot", "private", "--", "true", status=2).stderr
    )
    site.slotfs("retro", "r1", "--", "grep", "-q", "two", "/slots/notes/a")
    assert site.agent("r1").errno("open(notes / 'a', 'w')") == "ESTALE"


def test_a_lesson_is_reworded_and_the_inbox_is_stepped_through(site):
    ids = [propose(site, f"r{number}", f"lesson {number}") for number in range(6)]
    assert "blank" in site.slotfs("accept", ids[0], "--text", " ", status=2).stderr
    assert (
        "exited with 1"
        in site.slotfs("accept", ids[0], "--edit", status=1, env=site.env | {"VISUAL": "false"}).stderr
    )
    site.slotfs("accept", ids[0], "--text", "Better\nwords")
    assert "needs a terminal" in site.slotfs("inbox", "--review", status=2).stderr
    ours, theirs = pty.openpty()
    os.write(ours, b"a\nwhat\ne\nr\ns\nq\n")
    site.slotfs("inbox", "--review", stdin=theirs, env=site.env | {"VISUAL": "sed -i s/lesson/edited/"})
    os.close(ours)
    os.close(theirs)
    lessons = re.findall(r"\) (.*) \(run", (site.memory / "lessons.md").read_text())
    assert (lessons, [one["id"] for one in waiting(site)]) == (
        ["Better words", "lesson 1", "edited 2"],
        ids[4:],
    )
