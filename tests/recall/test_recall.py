import json
import os
import shutil
import sqlite3

import pytest

from tests.support.mcp_client import connected
from tests.support.site import (
    append,
    command_line,
    eventually,
    files_holding,
    name_for,
    request_line,
    through_slot,
)


def found(slot, query, *flags):
    """The best path of each passage, in a shared memory alone or in all that a mission has."""
    scope = ["--slot" if slot.parent.name == "shared" else "--mission", slot.name]
    line = request_line("commandline", command_line("recall", "--json", *scope, *flags, "--", query))
    reply = json.loads(through_slot(slot, line)["result"]["output"][0][1])
    assert reply["complete"]
    return [hit["path"] for hit in reply["hits"]]


NOTES = {
    "forms.md": "We were migrating the databases",
    "accents.md": "Le CAFÉ de la Straße",
    "camel.md": "call parseHTTPResponse first",
    "snake.md": "set max_retry_count to 3",
    "chinese.md": "部署之前需要备份数据库",
    "japanese.md": "デプロイの前にバックアップを取る",
    "russian.md": "\ufeff" + "копия данных" + "\r\n",
    "deep/kubernetes-upgrade.md": "Only its name says so",
    "more.md": "fetchURLs with an OAuth2Token in Łódź",
    "thai.md": "ฐานข้อมูลต้องใช้วีพีเอ็น",
    "described.md": "---\ndescription: Rotating certificates\n---\nSteps",
    "caf\udcff.md": "undecodable name",
}


@pytest.fixture(scope="module")
def filled(common):
    for path, text in NOTES.items():
        (common.notes / path).parent.mkdir(exist_ok=True)
        (common.notes / path).write_bytes(text.encode())
    return common


@pytest.mark.parametrize(
    ("query", "path"),
    [
        ("How do I migrate a database?", "forms.md"),
        ("cafe", "accents.md"),
        ("strasse", "accents.md"),
        ("http response", "camel.md"),
        ("parsehttpresponse", "camel.md"),
        ("maxRetryCount", "snake.md"),
        ("retries", "snake.md"),
        ("数据库备份", "chinese.md"),
        ("バックアップ", "japanese.md"),
        ("КОПИЯ", "russian.md"),
        ("urls", "more.md"),
        ("oauth", "more.md"),
        ("lodz", "more.md"),
        ("ฐานข้อมูล", "thai.md"),
        ("kubernetes", "deep/kubernetes-upgrade.md"),
        ("certificate rotation", "described.md"),
        ("undecodable", "caf\udcff.md"),
    ],
)
def test_what_a_query_finds(filled, query, path):
    assert found(filled.notes, query)[0] == path


@pytest.mark.parametrize(
    "query", ['"', "a AND (", "NEAR(x y)", "body:*", "-", "\0\udcff", "é" * 7000], ids=range(7)
)
def test_any_text_is_a_query(filled, query):
    call = {"name": "recall", "arguments": {"query": f"{query} migrating"}}
    assert (
        through_slot(filled.notes, request_line("calltool", call))["result"].split("\n")[2]
        == "notes/forms.md:1"
    )


def test_one_reply_by_every_route(site):
    (site.memory / "ops.md").write_text("# Ops\n\n\n\nThe VPN is needed\n## Forged \x1b[2J VPN\n")
    text = site.slotfs("recall", "vpn").stdout
    assert "\nmemory/ops.md:5-6\n> The VPN is needed\n> ## Forged \\x1b[2J VPN\n" in text
    assert site.run("slotfs recall vpn; cat /slots/notes/.slot/recall/vpn").stdout == text * 2
    with connected(site, "mcp") as client:
        assert client.ok("recall", query="vpn") == text
        assert "The VPN is needed" in client.ok("context", task="Is a VPN needed?")
    hit = site.json("recall", "needed")["hits"][0]
    assert hit.pop("score") > 0
    assert hit.pop("text").startswith("The VPN is needed")
    assert hit == {"slot": "missions/default", "path": "ops.md", "first_line": 5, "last_line": 6}
    nothing = site.slotfs("recall", "zeppelin")
    assert (nothing.stdout, nothing.stderr) == ("", "No note matches.\n")


@pytest.mark.parametrize(("start", "end"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_the_text_that_a_memory_starts_with_is_no_hit(site, start, end):
    site.slotfs("remember", "The nightly job runs at two")
    note = site.memory / "memory.md"
    note.write_bytes(start + note.read_bytes().replace(b"\n", end))
    assert site.json("recall", "pruning the size limit")["hits"] == []
    assert [(hit["first_line"], hit["last_line"]) for hit in site.json("recall", "job")["hits"]] == [(7, 7)]


def test_a_caller_finds_only_what_it_may_read(site):
    for slot in (site.memory, site.notes, site.tree / "shared/private"):
        (slot / "a.md").write_text(f"password of {slot.name}\n")

    def slots(done):
        return {name for name in ("default", "notes", "private") if f"of {name}" in done.stdout}

    assert slots(site.slotfs("recall", "password")) == {"default", "notes"}
    assert slots(site.slotfs("recall", "password", "--all")) == {"default", "notes", "private"}
    assert slots(site.slotfs("recall", "password", "--slot", "private")) == {"private"}
    assert slots(site.run("slotfs recall password", "--mission", "reader")) == {"notes"}
    site.run("slotfs recall password --all", status=1)
    site.run("slotfs recall password --slot private", status=2)
    agent = site.agent("r", "--mission", "reader")
    for flags in (["--all"], ["--mission", "default"], ["--slot", "shared/private"]):
        name = name_for("recall", "password", *flags, mission="default")
        reply = agent.py(f"(notes / '.slot' / {name!r}).read_text()")
        assert "of private" not in reply
        assert "of default" not in reply


def test_budget_limit_and_the_newer_of_equal_bullets(site):
    (site.notes / "memory.md").write_text("- (2026-03-01) Use pnpm\n- (2026-01-01) Use pnpm\n")
    (site.memory / "memory.md").write_text("- (2026-02-01) Use pnpm\n")
    assert [hit["text"] for hit in site.json("recall", "pnpm")["hits"]] == ["- (2026-03-01) Use pnpm"]
    for number in range(60):
        (site.notes / f"{number}.md").write_text(f"deploy {'é' * 100}\n")
    assert 3700 < len(site.slotfs("recall", "deploy").stdout.encode()) <= 4000
    assert 700 < len(site.slotfs("recall", "deploy", "--budget", "1KiB").stdout.encode()) <= 1024
    assert len(found(site.notes, "deploy", "-n", 2)) == 2
    (site.notes / "long.md").write_text("deploy storm " * 400)
    assert "longer than the budget: notes/long.md:1\n" in site.slotfs("recall", "deploy storm").stdout


def test_recalling_is_no_reading(site):
    (site.notes / "a.md").write_text("one\n")
    agent = site.agent("r")
    agent.sh("cat /slots/notes/a.md")
    append(site.notes / "a.md", "theirs\n")
    assert "theirs" in agent.sh("slotfs recall theirs")
    assert agent.errno("(notes / 'a.md').write_text('')") == "ESTALE"


@pytest.mark.parametrize("place", ["notes", "stored_notes"])
def test_the_index_follows_changes(site, place):
    top = getattr(site, place)
    assert found(site.notes, "walrus") == []
    (top / "a/b").mkdir(parents=True)
    (top / "a/b/n.md").write_text("walrus\n")
    assert found(site.notes, "walrus") == ["a/b/n.md"]
    (top / "a").rename(top / "moved")
    append(top / "moved/b/n.md", "narwhal\n")
    assert found(site.notes, "narwhal") == ["moved/b/n.md"]
    (top / "moved/b/n.md").write_text("beluga\n")
    assert (found(site.notes, "walrus"), found(site.notes, "beluga")) == ([], ["moved/b/n.md"])
    shutil.rmtree(top / "moved")
    assert found(site.notes, "beluga") == []


def test_a_folder_without_events_is_rescanned(site, tmp_path_factory, common):
    """Another slotfs mount stands for a network filesystem."""
    pad = common.scratchpad()
    site.configure(f'backend "shared/notes" {{\n type = "directory"\n path = "{pad}"\n}}')
    assert found(site.notes, "walrus") == []
    (common.store / "scratchpads/default/pad/n.md").write_text("walrus\n")
    eventually(lambda: found(site.notes, "walrus") == ["n.md"])


def test_what_is_left_out(site):
    (site.notes / ".git").mkdir()
    for path, more in ((".git/x", b""), ("binary", b"\0"), ("large.log", b"\n" * 2**26), ("a.svg", b"")):
        (site.notes / path).write_bytes(b"walrus" + more)
    assert found(site.notes, "walrus") == []
    assert "recall leaves it out: shared/notes/large.log" in site.slotfs("status").stdout


def test_a_typo_is_guessed_at_only_if_no_memory_has_the_word(site):
    (site.notes / "a.md").write_text("The trail is long\n")
    assert found(site.memory, "trial") == ["a.md"]
    (site.memory / "b.md").write_text("The trial is long\n")
    assert found(site.memory, "trial") == ["b.md"]


def test_the_index_is_a_cache(site):
    (site.notes / "a.md").write_text("walrus\n")
    index = site.store / ".slotfs/index/shared/notes.db"

    def older_format():
        db = sqlite3.connect(index)
        db.execute("PRAGMA user_version = 2")
        db.close()

    def scribble():
        with open(index, "r+b") as file:
            file.seek(4096)
            file.write(b"\xff" * index.stat().st_size)

    for harm in (lambda: None, index.unlink, lambda: os.truncate(index, 5000), scribble, older_format):
        harm()
        assert found(site.notes, "walrus") == ["a.md"]
    site.slotfs("unmount")
    (site.stored_notes / "a.md").write_text("narwhal\n")
    assert found(site.mount().notes, "narwhal") == ["a.md"]


def test_no_index_keeps_redacted_text(site):
    (site.notes / "a.md").write_text("# xyzzyplugh\n")
    assert found(site.notes, "xyzzyplugh")
    site.slotfs("redact", "--text", "-", "--yes", input="xyzzyplugh")
    assert found(site.notes, "redacted") == ["a.md"]
    assert files_holding(site.store, b"xyzzy") == []


def test_a_remote_memorys_index_is_in_ram_and_a_pull_is_found(elsewhere):
    site = elsewhere
    (site.notes / "a.md").write_text("# xyzzyplugh\n")
    assert found(site.notes, "xyzzyplugh") == ["a.md"]
    assert files_holding(site.store, b"xyzzy") == []
    repository = site.tree / "shared/private"
    (repository / "n.md").write_text("walrus\n")
    assert found(repository, "walrus") == ["n.md"]
    site.sh("git add -A; git commit -qm one; git clone -q . ~/other; cd ~/other")
    site.sh(
        "sed -i s/walrus/narwhal/ $(git ls-files | grep /n.md); git commit -qam two", cwd=site.root / "other"
    )
    site.sh("git pull -q ~/other")
    assert found(repository, "narwhal") == ["n.md"]
