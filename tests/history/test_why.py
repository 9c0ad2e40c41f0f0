import contextlib
import json
import sqlite3

import pytest

from tests.support.shop import converse
from tests.support.site import append, eventually, files_holding
from tests.support.tokens import github_token, private_key


def story(site, *asked):
    (trace,) = site.json("why", *asked)
    return [(step["what"], step["run"], step["path"].rpartition("/")[2]) for step in trace["history"]]


def test_a_wrong_fact_is_traced_to_its_conversation_and_its_readers_and_corrected(shop):
    shop.run("slotfs remember 'Staging is open'; slotfs remember 'Prices are in cents'", "--id", "early")
    shop.run("cat /slots/CONTEXT.md", "--id", "before")
    script = "slotfs remember \"Staging's host needs the VPN\" --replaces 'is open'"
    converse(
        shop, "wrong", script, "Why does the deploy fail?", "Let me look.\nThe staging host needs a VPN."
    )
    shop.run("cat /slots/CONTEXT.md", "--id", "told")
    shop.run("slotfs recall vpn", "--id", "asked")
    (trace,) = shop.json("why", "staging", "vpn")
    (step,) = trace["history"]
    assert (step["run"], step["title"], step["program"][-6:]) == (
        "wrong",
        "Why does the deploy fail?",
        "claude",
    )
    assert [line[15:] for line in step["replaced"]] == ["Staging is open"]
    assert step["said"] == ["user: Why does the deploy fail?", "agent: The staging host needs a VPN."]
    assert [(one["run"], one["how"]) for one in trace["readers"]] == [
        ("told", "given"),
        ("asked", "recalled"),
    ]
    assert shop.json("runs", "told")["given"] == [
        {"path": "missions/shop/memory.md", "how": "given", "lines": 2}
    ]
    for path in ("memory.md", "memory/memory.md", "/slots/memory/memory.md", shop.memory / "memory.md"):
        assert shop.json("why", f"{path}:{trace['line']}") == [trace]
    shop.sh(shop.slotfs("why", "vpn").stdout.splitlines()[-3])
    assert "VPN" not in (shop.memory / "memory.md").read_text()
    assert "No note has" in shop.slotfs("why", "vpn", status=1).stderr
    for beyond in (99, 10**12):
        assert "numbers its lines" in shop.slotfs("why", f"memory.md:{beyond}", status=2).stderr


def test_a_line_is_followed_through_renames_saves_undos_and_a_clean_up(shop):
    text = r"\xef\xbb\xbf- Deploys wait for the nightly backup\r\n- same\r\n- Prices are in cents"
    shop.run(f"printf '{text}' >/slots/memory/a.md", "--id", "writer")
    shop.run(r"cd /slots/memory; printf '\n- same\n' >>a.md; mv a.md b.md", "--id", "mover")
    shop.run(r"cd /slots/memory; sed -i 's/\r//; 1i # Top' b.md", "--id", "editor")
    assert [one["history"][0]["run"] for one in shop.json("why", "b.md")][2:] == ["writer", "writer", "mover"]
    shop.run("echo oops >/slots/memory/b.md", "--id", "careless")
    shop.slotfs("undo", "--run", "care", "--yes")
    assert [what for what, _, _ in story(shop, "cents")] == ["written", "moved", "restored"]
    script = "cd /slots/memory; rm b.md; echo '- Prices are always in cents' >c.md"
    shop.slotfs("tidy", "--", "sh", "-c", script)
    shop.slotfs("accept", shop.json("inbox")["proposals"][0]["id"])
    first, *_, last = story(shop, "cents")
    assert (first, last[::2]) == (("written", "writer", "a.md"), ("reworded", "c.md"))


def test_a_line_older_than_history_says_so_and_secrets_stay_masked(unmounted):
    site = unmounted
    site.stored_notes.mkdir(parents=True)
    (site.stored_notes / "old.md").write_text(f"The ancient token is {(token := github_token())}\n")
    site.mount()
    append(site.notes / "old.md", "new\n")
    said = site.slotfs("why", "ancient").stdout
    assert ("older than history" in said, token in said) == (True, False)
    assert story(site, "notes/old.md:2") == [("written", None, "old.md")]


@pytest.mark.parametrize(
    ("old", "secret"),
    [
        (key := private_key(), key.split("\n")[1]),
        ("Try password Summer2031!\n\nThe vault takes Summer2031! now", "Summer2031"),
    ],
    ids=["a line of a key", "a password that is repeated"],
)
def test_a_replaced_line_is_masked_as_it_was_in_its_file(shop, old, secret):
    (shop.memory / "a.md").write_text(f"{old}\n")
    (shop.memory / "a.md").write_text("The vault takes a key now\n")
    said = shop.run("slotfs why /slots/memory/a.md:1").stdout
    assert secret not in said
    assert "masked]" in said


def test_what_is_kept_of_readers_has_no_text_and_ends_with_history(site):
    def rows():
        with contextlib.closing(sqlite3.connect(site.store / ".slotfs/history.db")) as db:
            return db.execute("SELECT * FROM readers").fetchall()

    site.slotfs("remember", "Zebras graze")
    site.run("cat /slots/CONTEXT.md /slots/CONTEXT.md", "--id", "told")
    assert len(site.json("runs", "told")["given"]) == len(rows()) == 1
    assert not any(word in repr(rows()) for word in ("Zebra", "memory.md"))
    site.slotfs("redact", "--text", "-", "--yes", input="Zebras graze")
    assert (files_holding(site.store, b"Zebras graze"), len(rows())) == ([], 1)
    site.configure('policy { history_keep = "1ms" }')
    eventually(lambda: site.slotfs("sweep") and not site.json("runs", "told")["given"])


def test_a_hook_gives_only_what_fits_and_a_prompt_recalls_the_rest(shop):
    for memory, word in ((shop.memory, "own"), (shop.notes, "team")):
        filler = "".join(f"- (2026-02-02) The {word} fact number {number} is dull\n" for number in range(170))
        (memory / "memory.md").write_text(f"- (2026-01-01) The {word} zebra feeder is src/auth.py\n{filler}")
    shop.sh("git mv src/auth.py src/login.py; git commit -qm second; slotfs recall zebra")
    given = {"session_id": "c0a5bb47", "cwd": str(shop.work), "prompt": "Mend the own zebra feeder"}
    start, prompt = (
        shop.slotfs("hook", "claude", moment, input=json.dumps(given)).stdout
        for moment in ("start", "prompt")
    )
    assert ("zebra" in start, "zebra" in prompt, "outdated: src/auth.py" in prompt) == (False, True, True)
    for line, how in ((1, "recalled"), (171, "given")):
        assert [one["how"] for one in shop.json("why", f"memory.md:{line}")[0]["readers"]] == [how]
