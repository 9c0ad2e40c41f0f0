"""Conversations once they are imported: who may read them, and how they are found, redacted and dropped."""

import json
import os
import time

import pytest

from policy.units import DAY, show_time
from tests.conversations.homes import claude
from tests.support.site import files_holding, refused


class Talks:
    def __init__(self, site):
        self.site, self.pages = site, site.tree / "conversations/default"
        site.configure(
            'project "default" { folders = ["~/work"] }\nproject "reader" { folders = ["~/other"] }'
        )

    def say(self, name, *texts, days_ago=0, folder="work", **fields):
        """The user and the agent take turns."""
        (path := self.site.root / f".claude/projects/any/{name}.jsonl").parent.mkdir(
            parents=True, exist_ok=True
        )
        fields |= {"cwd": str(self.site.root / folder), "timestamp": show_time(time.time() - days_ago * DAY)}
        with path.open("a") as file:
            for at, text in enumerate(texts):
                print(
                    json.dumps(
                        claude(text, ("user", "assistant")[at % 2], uuid=f"{name}{text[:80]}", **fields)
                    ),
                    file=file,
                )
        return self.site.json("import", "--all")

    def found(self, *words):
        return [(hit["slot"], hit["text"]) for hit in self.site.json("recall", *words)["hits"]]


@pytest.fixture
def talks(site):
    return Talks(site)


def test_a_run_reads_its_missions_alone_and_only_the_owner_deletes_for_good(site, talks):
    assert "conversations" not in os.listdir(site.tree)
    talks.say("mine", "Where do zebras graze?", "Behind the barn.")
    talks.say("theirs", "Where do zebras sleep?", folder="other")
    (page,) = talks.pages.iterdir()
    assert f"> Where do zebras graze? ({page.name[:10]})\n" in site.slotfs("context").stdout
    agent = site.agent("one", "--no-sandbox")
    assert "barn" in agent.sh("cat $SLOTFS_SLOTS/conversations/*")
    for route in ("slotfs recall zebras", "cat $SLOTFS_SLOTS/memory/.slot/recall/zebras"):
        text = agent.sh(route)
        assert (f"conversations/{page.name}:11 (user, {page.name[:10]})" in text, "sleep" in text) == (
            True,
            False,
        )
    assert agent.errno(f"os.listdir('{site.tree}/conversations/reader')") == "EACCES"
    assert [agent.errno(f"{call}('{page}')") for call in ("os.unlink", "os.utime")] == ["EROFS"] * 2
    assert "barn" in site.run("cat /slots/conversations/*").stdout
    with refused("EROFS"):
        page.write_text("forged")
    page.unlink()
    assert talks.say("mine", "And okapis?")["new"] == []
    assert talks.found("zebras") == []


def test_a_note_comes_before_a_conversation_and_a_later_statement_before_an_earlier(site, talks):
    talks.say("new", "We have moved the staging port to 6543 for the time being.", days_ago=1)
    talks.say("old", "The staging port is 5432.", days_ago=9)
    assert ["6543" in text for _, text in talks.found("staging port")[:2]] == [True, False]
    site.slotfs("remember", "Since the migration last week, the port that staging listens on is 6543")
    assert [slot for slot, _ in talks.found("staging port")] == [
        "missions/default",
        *["conversations/default"] * 2,
    ]
    assert [len(talks.found("staging port", "--slot", slot)) for slot in ("memory", "conversations")] == [
        1,
        2,
    ]


def test_a_long_conversation_and_a_long_line_are_searched_to_their_ends(talks):
    filler = [f"Step {n}: " + "nothing to report here. " * 100 for n in range(500)]
    talks.say("long", *filler, "Still nothing. " * 2000 + "The quokka needs a restart.")
    (page,) = talks.pages.iterdir()
    (hit,) = talks.site.json("recall", "quokka")["hits"]
    assert page.stat().st_size > 2**20
    assert hit["text"].endswith("quokka needs a restart.")
    assert page.read_text().split("\n")[hit["first_line"] - 1].endswith(hit["text"])
    talks.say("long", "Thanks", "The wombat too.")
    assert all(word in talks.found(word)[0][1] for word in ("quokka", "wombat"))


def test_a_redacted_text_leaves_pages_names_and_index_and_does_not_come_back(site, talks):
    talks.say("one", "Use hunter2secret here", "I have used hunter2secret.")
    assert talks.found("hunter2secret")
    done = site.json("redact", "--text", "-", "--yes", input="hunter2secret")
    assert (len(done["conversations"]), "one.jsonl" in "".join(done["elsewhere"])) == (1, True)
    talks.say("one", "Again: hunter2secret")
    talks.say("two", "And hunter2secret there")
    assert len(talks.found("REDACTED")) == 4
    assert files_holding(site.store, b"hunter2secret") == []


def test_the_sweep_applies_their_lifetime_and_a_setting_turns_them_off(site, talks):
    talks.say("old", "zebras then", days_ago=40)
    talks.say("new", "zebras now")
    projects = (site.config / "slotfs.hcl").read_text()
    site.configure('\npolicy "conversations/default" { conversations_keep = "30d" }', base=projects)
    assert len(site.json("sweep", "--dry-run")["conversations"]) == 1
    site.slotfs("sweep")
    assert talks.found("zebras") == [("conversations/default", "zebras now")]
    site.configure("\npolicy { conversations = false }", base=projects)
    assert (talks.say("later", "zebras later")["new"], talks.found("zebras")) == ([], [])
    assert "conversations = true" in site.slotfs("import", status=2).stderr


def test_a_retro_gets_its_runs_conversation_and_a_clean_up_those_since_the_last(site, talks):
    (program := site.work / "claude").write_text(
        f"#!/bin/sh\necho '{json.dumps(claude('# Feed the zebras', cwd=str(site.work), timestamp=None))}' >$1"
    )
    program.chmod(0o755)
    talks.say("earlier", "Wash the okapis")
    site.slotfs(
        "run", "--id", "one", "--no-sandbox", "--", program, site.root / ".claude/projects/any/own.jsonl"
    )
    prompt = site.slotfs("retro", "one", "--", "sh", "-c", "cat >&2").stderr
    assert ("> > # Feed the zebras" in prompt, "okapis" in prompt) == (True, False)
    reading = ["tidy", "--", "sh", "-c", "grep '^> 20' | cut -c3- | xargs -rI@ cat /slots/conversations/@"]
    assert "Wash the okapis" in site.slotfs(*reading).stderr
    talks.say("later", "Count the lions")
    read = site.slotfs(*reading).stderr
    assert ("lions" in read, "okapis" in read) == (True, False)


def test_a_shared_memory_keeps_the_name_conversations_or_me(site, talks):
    talks.say("one", "zebras")
    own = 'memory "conversations" { description = "Mine" }\nmemory "me" { description = "Theirs" }\n'
    site.configure(base=own + 'mission "default" { memories = [memories.conversations] }')
    listed = site.run("slotfs remember --slot conversations fact >&2; ls /slots /slots/conversations").stdout
    assert listed.split() == ["/slots:", "CONTEXT.md", "conversations", "/slots/conversations:", "memory.md"]
