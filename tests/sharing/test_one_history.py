"""A team's history, inbox and redactions, which live in the database."""

import contextlib
import shutil
import socket

from tests.support.history import contents
from tests.support.site import SLOTFS, append, eventually, refused
from tests.support.team import go_offline, go_online, history, opened_bytes, text

SECRET = "pear-4410-door"


def test_what_a_runner_did_outlives_it(a, b):
    (a.notes / "plan.md").write_text("kept\n")
    eventually((b.notes / "plan.md").exists)
    b.run("rm /slots/notes/plan.md; slotfs propose --slot notes Tag first; exit 3", "--id", "ci-1", status=3)
    eventually(lambda: a.json("runs")[0]["exit_status"] == 3)
    b.slotfs("unmount")
    shutil.rmtree(b.store)

    deletion = history(a)[-1]
    assert [deletion[key] for key in ("action", "run", "person")] == ["delete", "ci-1", "person1"]
    assert f"run ci-1 as person1@{socket.gethostname()}" in a.slotfs("log").stdout
    run = a.json("runs", "ci-1")
    assert (run["program"], run["changes"][0]["action"]) == ("bash", "deleted")
    assert "-kept" in a.slotfs("diff", "--run", "ci-1").stdout
    a.slotfs("undo", "--run", "ci-1", "--yes")
    assert (a.notes / "plan.md").read_text() == "kept\n"
    (proposal,) = a.json("inbox")["proposals"]
    assert (proposal["lesson"], proposal["person"]) == ("Tag first", "person1")
    a.slotfs("accept", proposal["id"])
    assert "Tag first (run ci-1)" in (a.notes / "lessons.md").read_text()


def test_versions_are_those_that_a_local_memory_gets(a, b):
    script = (
        "echo 1 > f; echo 2 >> f; echo 3 >> f; sed -i s/1/one/ f; chmod 600 f; mkdir d; mv f d/g;"
        "ln -s g d/l; mv d e; echo 4 > h; mv h e/g; mkdir .git; echo x > .git/x; rm -r e .git"
    )
    found = []
    for slot in ("shared/notes", "shared/private"):
        a.sh(script, cwd=a.tree / slot)
        fields = ("path", "action", "size", "other_path", "author")
        found.append(sorted([str(version[field]) for field in fields] for version in history(a, slot)))
    assert found[0] == found[1]
    assert history(b) == history(a)


def test_two_people_who_append_in_turn_get_a_version_each(a, b):
    for site in (a, a, b, b, a):
        append(site.notes / "log", "line\n")
    assert [(v["person"], v["size"]) for v in history(b)] == [
        ("person0", 5),
        ("person0", 10),
        ("person1", 20),
        ("person0", 25),
    ]


def test_of_two_verdicts_one_wins_and_the_other_is_told(a, b):
    for number, rival in enumerate(["reject", "accept", "reject"]):
        name = a.json("propose", "--slot", "notes", f"lesson {number}")["id"]
        commands = [(a, "accept", name, "--text", f"mine {number}"), (b, rival, name)]
        judges = [site.spawn(SLOTFS, *words, stderr=-2) for site, *words in commands]
        outputs = [judge.stdout.read() for judge in judges]
        assert sum(output.startswith(("Accepted", "Rejected")) for output in outputs) == 1, outputs
        assert any("already" in output or "has been" in output for output in outputs), outputs
        append(a.notes / "lessons.md", "\n")
        is_rejected = any(output.startswith("Rejected") for output in outputs)
        assert (a.notes / "lessons.md").read_text().count(f" {number} (") == (not is_rejected)
    name = a.json("propose", "--slot", "notes", "last")["id"]
    b.slotfs("reject", name)
    assert "rejected by person1@" in a.slotfs("accept", name, status=1).stderr
    assert "last" not in (a.notes / "lessons.md").read_text()
    b.slotfs("accept", name)


def test_one_redact_reaches_the_database_each_copy_and_what_waits(team, a, b):
    (b.notes / "door.md").write_text(f"door {SECRET}\n")
    (b.notes / "door.md").write_text("door changed\n")
    b.slotfs("propose", "--slot", "notes", f"Use {SECRET}")
    numbers = [version["version"] for version in b.json("log", "shared/notes")]
    with open(b.notes / "lost.md", "wb", 0) as file:
        file.write(f"stray {SECRET}\n".encode())
        go_offline(b)
        with refused("EHOSTDOWN"):
            file.write(b"x")
        with refused("EHOSTDOWN"):
            file.close()
    b.slotfs("remember", "--slot", "notes", f"It is {SECRET}!")
    b.slotfs("propose", "--slot", "notes", f"Try {SECRET}")
    assert SECRET.encode() in opened_bytes(team, b)

    a.slotfs("redact", "--text", "-", "--yes", input=SECRET)
    assert SECRET.encode() not in opened_bytes(team, a)
    go_online(b)
    assert SECRET.encode() not in opened_bytes(team, b)
    assert (b.notes / "memory.md").read_text().endswith("It is [REDACTED]!\n")
    assert [one["lesson"] for one in a.json("inbox")["proposals"]] == ["Use [REDACTED]", "Try [REDACTED]"]
    assert contents(a.notes, "lost.md") == [b"stray [REDACTED]\n"]
    assert [version["version"] for version in b.json("log", "shared/notes/door.md")] == numbers
    b.slotfs("restore", "shared/notes/door.md")
    assert (b.notes / "door.md").read_text() == "door [REDACTED]\n"


def test_redacting_a_path_needs_the_database_and_reaches_all(team, a, b):
    for content in (SECRET, "clean"):
        (a.notes / "f").write_text(content)
    assert history(a) == history(b)
    go_offline(a)
    assert "may lack recent changes" in a.slotfs("log", "shared/notes").stderr
    assert "cannot be reached" in a.slotfs("redact", "shared/notes/f", "--yes", status=1).stderr
    assert (
        "database of shared/notes"
        in a.slotfs("redact", "--text", "-", "--yes", input="other", status=1).stderr
    )
    go_online(a)
    a.slotfs("redact", "shared/notes/f", "--yes")
    eventually(lambda: SECRET.encode() not in opened_bytes(team, b))
    append(b.notes / "f", "er")
    assert contents(b.notes, "f") == [b"cleaner"]


def test_retention_on_one_machine_holds_for_all(team, a, b):
    for content in (SECRET, "new"):
        (a.notes / "f").write_text(content)
    a.slotfs("reject", a.json("propose", "--slot", "notes", SECRET)["id"])
    assert len(history(b)) == 2
    a.configure(a.backends + 'policy { history_keep = "1ms" }').slotfs("sweep")
    assert [version["size"] for version in history(b)] == [3]
    assert SECRET.encode() not in opened_bytes(team, b)


def test_a_restored_database_splits_nobody(team, a, b):
    append(a.notes / "log", "start\n")
    restore = team.server.back_up(team.database)
    append(a.notes / "log", "first\n")
    eventually(lambda: text(b.notes / "log") == "start\nfirst\n")
    assert len(history(a)) == 2
    with open(a.notes / "log", "r+b", 0) as file:
        restore()
        eventually(lambda: b.sh("echo again >> log", cwd=b.notes, status=None).returncode == 0)
        eventually(lambda: text(a.notes / "log") == "start\nagain\n")
        with refused("ESTALE"):
            file.write(b"start\nfirst\nlast\n")
    for site in (a, b):
        eventually(lambda site=site: "notes: Its database was put back" in str(site.status()["problems"]))
        assert "put back" in site.slotfs("context").stdout

    def first_versions():
        with contextlib.suppress(FileNotFoundError):  # One of the lost past may go while it is being read.
            return contents(a.notes, "log")[:2]  # Then the open file's stray.

    eventually(lambda: first_versions() == [b"start\n", b"start\nagain\n"])
    a.slotfs("mount")
    assert a.status()["problems"] == []


def test_the_week_and_why_show_another_machines_run_and_person(a, b):
    assert history(b, "missions/default")
    assert "Remembered: " in b.run("slotfs remember Deploys wait for the backup", "--id", "ci-7").stderr
    eventually(lambda: "Deploys" in text(a.memory / "memory.md"))
    for command in (["why", "memory.md:7"], ["why", "deploys"], ["diff"]):
        assert "ci-7 as person1@" in a.slotfs(*command).stdout, command
    assert "--run ci-7" in (a.tree / "activity/default.md").read_text()
    a.slotfs("undo", "--run", "ci", "--yes")
    assert "Deploys" not in (a.memory / "memory.md").read_text()


def test_a_restore_that_a_redact_overtakes_brings_nothing_back(team, a, b):
    (a.notes / "f").write_text(SECRET)
    (a.notes / "f").unlink()
    history(b)
    eventually(lambda: not (b.notes / "f").exists())
    b.relay.hold(b"touched\0")  # Its last look at history, which finds nothing new.
    restoring = b.spawn(SLOTFS, "restore", "shared/notes/f", stderr=-2)
    eventually(lambda: b.relay.is_holding)
    b.relay.drops_notices = True
    a.slotfs("redact", "--text", "-", "--yes", input=SECRET)
    b.relay.release()
    restoring.wait(20)
    assert SECRET.encode() not in opened_bytes(team, a)
