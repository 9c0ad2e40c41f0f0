"""Sharing a memory, joining it, leaving it, and what keeps a machine out."""

import contextlib
import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from backends.postgres import moving
from backends.postgres.keys import keys_in, new_key
from backends.postgres.replica import this_origin
from fsmount.sharing.declarations import invitation
from policy.addresses import Address
from policy.kinds import SlotKind
from policy.slots import Rules, SlotSpec
from tests.conversations.homes import claude
from tests.support.history import contents
from tests.support.postgres import PASSWORD, Relay
from tests.support.site import SLOTFS, append, eventually, files_holding, refused
from tests.support.team import go_offline, go_online, history, joined, text


def test_share_and_join(team):
    owner, mate, runner = (team.stranger() for _ in range(3))
    url, address = team.server.url(team.database), "missions/shop"
    owner.slotfs("init", "shop")
    memory = owner.tree / address
    owner.sh("mkdir d; echo old > d/f; echo new > d/f; ln -s d/f link; echo gone > g; rm g", cwd=memory)
    before = [(v["path"], v["action"], v["time"]) for v in history(owner, f"{address}/d")]

    (memory / "huge").write_bytes(bytes(17 << 20))
    assert "because of huge" in owner.slotfs("share", "--url", url, status=1).stderr
    (memory / "huge").unlink()
    with open(memory / "open", "w"):
        assert "writer" in owner.slotfs("share", "--url", url, status=1).stderr
    assert "password" in owner.slotfs("share", "--url", url.replace(PASSWORD, "x"), status=1).stderr
    assert "backend" not in "".join(file.read_text() for file in owner.config.glob("*.hcl"))

    # As if it had been killed after the upload, before it wrote the config.
    (keys,) = keys_in(next(owner.config.glob("keys/*.key")).read_text(), address, "")
    spec = SlotSpec(Address(address), "shop", SlotKind.MISSION, "", Rules(), frozenset())
    moving.upload(url, keys, spec, f"{this_origin()} {owner.store}", [])
    (memory / "late").write_text("late")
    owner.slotfs("propose", "Tag first")
    printed = owner.slotfs("share", "--url", url, "--history").stdout
    (key_file,) = owner.config.glob("keys/*.key")
    key = key_file.read_text()
    assert (key.strip() in printed, PASSWORD in printed, "memories/mission/shop" in printed) == (
        False,
        False,
        True,
    )
    assert {path.stat().st_mode & 0o777 for path in (key_file, owner.config / "team-shop.hcl")} == {0o600}
    assert "shared already" in owner.slotfs("share", "--url", url).stdout
    team.sql("".join(line for line in printed.splitlines() if line.endswith(";")))
    team.sql(
        f"ALTER ROLE slotfs_member PASSWORD '{PASSWORD}'; ALTER ROLE slotfs_reader PASSWORD '{PASSWORD}'"
    )

    words = shlex.split(next(line for line in printed.splitlines() if "slotfs join" in line))[1:-2]
    words[-1] = words[-1].replace("//team@", "//slotfs_member@")
    mate.env["PGPASSWORD"] = PASSWORD
    assert (
        "no memory of this address"
        in mate.slotfs(words[0], "missions/shap", *words[2:], input=key, status=1).stderr
    )
    assert "not this memory's" in mate.slotfs(*words, input=new_key(), status=1).stderr
    assert "keygen" in mate.slotfs(*words, input="", status=1).stderr
    assert os.listdir(mate.config) == ["slotfs.hcl"]
    assert "as a member" in mate.slotfs(*words, input=key).stdout
    assert [text(mate.tree / address / name) for name in ("link", "late")] == ["new\n", "late"]
    assert [(v["path"], v["action"], v["time"]) for v in history(mate, f"{address}/d")] == before
    mate.slotfs("restore", f"{address}/g")
    mate.slotfs("remember", "From another folder")
    assert mate.json("inbox")["proposals"][0]["lesson"] == "Tag first"
    eventually(lambda: "From another folder" in text(memory / "memory.md") and text(memory / "g"))

    runner.slotfs("init", "shop")
    assert "slotfs join" in runner.slotfs("share", "--url", url, status=1).stderr
    runner.env |= {"DB": team.server.url(team.database, user="slotfs_reader"), "KEY": key}
    printed = runner.slotfs("join", address, "--url-env", "DB", "--key-env", "KEY").stdout
    assert ("as a reader" in printed, "were not sent" in printed) == (True, True)
    assert "From another folder" in runner.slotfs("context").stdout
    assert key.strip() not in runner.run("env").stdout
    assert files_holding(runner.root, key.strip().encode()) == []


@pytest.mark.parametrize(
    ("url", "printed"),
    [
        ("postgresql://me:pear@db/memory", "postgresql://me@db/memory"),
        ("postgres://db/memory?password=pear", "postgres://db/memory"),
        ("postgresql://db/memory?password=pear&sslmode=require", "postgresql://db/memory?sslmode=require"),
        ("postgresql://db/memory?sslmode=require&sslpassword=pear", "postgresql://db/memory?sslmode=require"),
        ("host=db password=pear&plum dbname=memory", "host=db dbname=memory"),
        (r"password = 'pear \' plum' host=db", "host=db"),
        (r"host=db sslpassword=pear\ plum", "host=db"),
    ],
)
def test_the_printed_join_command_has_all_of_the_url_but_its_passwords(url, printed):
    lines = invitation(Address("missions/shop"), url, "team.key", "public")
    assert shlex.split(next(line for line in lines if "slotfs join" in line))[4] == printed


def test_the_personal_memory_is_shared_only_if_named_and_confirmed(team):
    site = team.stranger().configure('memory "me" { description = "Mine" }')
    words = ("share", "me", "--url", team.server.url(team.database))
    assert "--yes" in site.slotfs(*words, status=1).stderr
    assert team.sql("SELECT to_regclass('slotfs_slots')") == [(None,)]
    assert "Shared shared/me" in site.slotfs(*words, "--yes").stdout


def test_rekey_keeps_everything_and_shuts_out_the_old_key(team, a, b):
    for content in ("old", "new"):
        (a.notes / "f").write_text(content)
    a.slotfs("propose", "--slot", "notes", "Tag first")
    before = history(b)
    c = joined(team.machine())
    go_offline(c)
    c.slotfs("remember", "--slot", "notes", "From a train")

    a.relay.hold(b"length\0")  # In the middle of its transaction.
    interrupted = a.spawn(SLOTFS, "rekey", "notes", "--yes", stderr=-2)
    eventually(lambda: a.relay.is_holding and a.key.read_text().count("\n") == 2)
    a.relay.cut()
    a.relay.release()
    assert interrupted.wait(20) == 1
    append(b.notes / "still", "in")
    go_online(a)
    a.slotfs("rekey", "notes", "--yes")

    assert history(a)[:-1] == before
    assert (contents(a.notes, "f"), len(a.json("inbox")["proposals"])) == ([b"old", b"new"], 1)
    eventually(lambda: "slotfs join" in str(b.status()["problems"]))
    for attempt in ((b.notes / "f").read_text, (b.notes / "g").touch):
        with refused("EKEYREJECTED"):
            attempt()
    assert "not this memory's" in b.slotfs("remember", "--slot", "notes", "x", status=1).stderr
    b.slotfs("remember", "The other memory keeps its key")

    c.relay.refuses = False
    c.slotfs("join", "shared/notes", input=a.key.read_text().splitlines()[-1])
    eventually(lambda: "From a train" in (text(a.notes / "memory.md") or ""))
    assert history(c) == history(a)


def test_a_reader_reads_and_is_told_why_it_cannot_write(team, a):
    (a.notes / "f.md").write_text("The kettle is blue")
    b = joined(team.machine(user=(user := team.role("SELECT"))))
    assert "kettle" in b.slotfs("recall", "kettle").stdout
    assert history(b) == history(a)
    for attempt in (
        lambda: append(b.notes / "f.md", "x"),
        lambda: append(b.notes / ".slot/remember", "x"),
        lambda: append(b.notes / ".slot/propose", "x"),
        (b.notes / "f.md").unlink,
        (b.notes / "d").mkdir,
    ):
        with refused("EROFS"):
            attempt()
    assert "may only read" in (b.notes / ".slot/status").read_text()
    for command in ("remember", "propose"):
        assert "may only read" in b.slotfs(command, "x", status=1).stderr
    assert b.status()["problems"] == []
    team.sql(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {user}")
    append(b.notes / "f.md", "x")


def test_check_tells_the_causes_apart_and_mending_needs_no_unmount(team, a):
    b = team.machine()
    good, bad = b.env["TEAM_DB"], b.env["TEAM_DB"].replace(PASSWORD, "wrong")

    def finding(url=good):
        found = b.json("check", status=2, env=b.env | {"TEAM_DB": url})["checks"]
        return next(one["problem"] for one in found if one["problem"] and "database" in one["subject"])

    b.relay.refuses = True
    assert "cannot be reached" in finding()
    b.relay.refuses = False
    assert "refuses the user or the password" in finding(bad)
    assert "does not let slotfs use" in finding(good.replace("//team", f"//{team.role('TRIGGER')}"))
    assert "address cannot be used" in finding(f"{good}x")
    b.configure(b.backends.replace("shared/notes", "shared/private"))
    assert "no memory of this address, though it has others" in finding()
    b.configure(b.backends).key.write_text(new_key())
    assert "not this memory's" in finding()
    shutil.copy(a.key, b.key)

    b.env["TEAM_DB"] = bad
    assert "password" in b.mount().slotfs("remember", "x", status=1).stderr
    b.env["TEAM_DB"] = good
    b.slotfs("mount")
    b.slotfs("remember", "x")
    assert "ok    database of shared/notes" in b.slotfs("check", status=None).stdout


def test_a_run_is_told_of_a_missing_memory_or_does_not_start(team, a):
    a.slotfs("run", "--require-memory", "true")
    b = team.machine()
    b.env["TEAM_DB"] = b.env["TEAM_DB"].replace(PASSWORD, "wrong")
    assert "missions/default is unavailable" in b.run("true").stderr
    for command in (["run", "--require-memory", "touch", "ran"], ["context", "--require-memory"]):
        assert "password" in b.slotfs(*command, status=1).stderr
    assert not (b.work / "ran").exists()
    b.slotfs("run", "--require-memory", "--mission", "empty", "true")


def test_a_slip_in_joining_makes_no_second_memory_and_sharing_leaves_no_clear_history(team):
    owner, mate, address = team.stranger(), team.stranger(), "missions/shop"
    owner.slotfs("init", "shop")
    owner.slotfs("remember", "The door code is pear-4410")
    owner.slotfs("recall", "door")
    owner.slotfs("share", "--url", url := team.server.url(team.database))
    assert files_holding(owner.store / ".slotfs", b"pear") == []

    mate.mount()
    given = mate.env | {"DB": url, "KEY": next(owner.config.glob("keys/*.key")).read_text()}
    words = ("join", address, "--url-env", "DB", "--key-env", "KEY")
    assert "No folder has it" in mate.slotfs(*words, env=given, cwd=mate.root).stdout
    assert f"memory of {mate.work}" in mate.slotfs(*words, env=given).stdout
    mate.crash()
    assert "pear-4410" in mate.slotfs("context", "--require-memory").stdout

    mate.slotfs("unmount")
    given["DB"] = team.server.url(team.server.new_database())
    for command, status in ((["context", "--require-memory"], 1), (["check"], 2)):
        done = mate.slotfs(*command, env=given, status=status)
        assert "no memory of this address" in done.stdout + done.stderr


def test_a_redact_that_the_database_refuses_leaves_the_one_history(team, a):
    (a.notes / "f.md").write_text("The kettle is blue")
    b = joined(team.machine(user=team.role("SELECT")))
    b.slotfs("redact", "--text", "-", "--yes", input="kettle", status=1)
    assert history(b) == history(a)


def test_a_redact_fails_if_the_other_machines_could_not_be_told(team, a):
    (a.notes / "f.md").write_text("The kettle is blue")
    team.sql(
        """CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RAISE check_violation USING MESSAGE = ''no room''; END';
        CREATE TRIGGER refuse BEFORE INSERT ON slotfs_records
            FOR EACH ROW WHEN (NEW.kind = 'redaction') EXECUTE FUNCTION refuse()"""
    )
    done = a.slotfs("redact", "--text", "-", "--yes", input="kettle", status=1)
    assert "Other machines of shared/notes were not told" in done.stderr

    team.sql("DROP FUNCTION refuse CASCADE")
    go_online(a)
    a.slotfs("redact", "--text", "-", "--yes", input="kettle")
    assert (a.notes / "f.md").read_text() == "The [REDACTED] is blue"


@pytest.mark.parametrize(
    ("shop", "secret", "is_mounted"),
    [("shop[1]", "pear-quokka-door", False), ("shop", "pear-quokka <door>\n![key] zwölf", True)],
)
def test_a_teammates_redact_reaches_the_projects_conversations_and_old_notes(team, shop, secret, is_mounted):
    def say(name, folder):
        (file := owner.root / f".claude/projects/any/{name}.jsonl").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            json.dumps(claude(f"{name}\nIt is {secret}.", cwd=str(folder), timestamp=None)) + "\n"
        )
        owner.slotfs("import", "--all")

    def holders():
        return {Path(path).parent.name for path in files_holding(owner.store, b"quokka")}

    owner, mate, url = team.stranger(), team.stranger(), team.server.url(team.database)
    owner.sh(f"slotfs init '{shop}'; mkdir ~/own; cd ~/own; slotfs init own")
    (owner.tree / f"missions/{shop}/door.md").write_text(f"door {secret}\n")
    say("first", owner.work)
    assert "quokka" in owner.slotfs("recall", "--slot", "conversations", "pear").stdout
    owner.slotfs("share", "--url", url)
    mate.slotfs(
        "join", f"missions/{shop}", "--url", url, input=next(owner.config.glob("keys/*.key")).read_text()
    )
    if not is_mounted:
        owner.slotfs("unmount")

    mate.slotfs("redact", "--text", "-", "--yes", input=secret)
    owner.slotfs("mount")
    eventually(lambda: not holders())
    assert (owner.store / f"memories/mission/{shop}/door.md").read_text() == "door [REDACTED]\n"
    say("later", owner.work)
    assert owner.slotfs("recall", "first later").stdout.count("It is [REDACTED].") == 2
    say("elsewhere", owner.root / "own")
    assert holders() - {"conversations"} == {"own"}


@pytest.mark.parametrize("has_landed", [False, True])
def test_a_share_that_is_killed_is_whole_or_not_at_all(team, has_landed):
    owner, address = team.stranger(), "missions/shop"
    owner.slotfs("init", "shop")
    owner.slotfs("remember", "The door code is pear-4410")
    owner.sh("echo old > f; echo new > f", cwd=owner.tree / address)
    with contextlib.closing(Relay(team.server.port)) as relay:
        url = team.server.url(team.database, relay.port)
        relay.hold(b"LISTEN" if has_landed else b"DELETE 0")
        killed = owner.spawn(SLOTFS, "share", "--url", url, stderr=-2)
        eventually(lambda: relay.is_holding)
        pid = owner.pid()
        os.kill(pid, signal.SIGKILL)
        relay.cut()
        relay.release()
        assert "Traceback" not in killed.communicate(timeout=30)[0]
        assert "pear-4410" in owner.slotfs("context").stdout
        owner.slotfs("remember", "After the kill")

        owner.slotfs("share", "--url", url)
        assert contents(owner.tree / address, "f") == [b"old\n", b"new\n"]
        assert "After the kill" in text(owner.tree / address / "memory.md")
        assert files_holding(owner.store / ".slotfs", b"pear-4410") == []
        owner.slotfs("unmount")
