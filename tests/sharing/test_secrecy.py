import os
import shutil
import sys

import pytest

from tests.support.postgres import PASSWORD
from tests.support.site import eventually, files_holding, refused
from tests.support.team import joined, text

MARKER = "zebra-marker"


def test_no_plaintext_in_the_database_or_in_any_file(team, a, b):
    for site in (a, b):
        site.env["TMPDIR"] = str(site.work)
    a.run(
        f"cd /slots/notes; mkdir {MARKER}; echo {MARKER} > {MARKER}/{MARKER}.md; ln -s {MARKER} link;"
        f"echo {MARKER} | tee .slot/remember .slot/propose; echo {MARKER} > lessons.md || true",
        *("--id", "r1"),
    )
    eventually(lambda: text(b.notes / "memory.md"))
    b.sh(f"sed -i s/$/!/ {MARKER}/*; mv {MARKER} old-{MARKER}; rm -r old-*", cwd=b.notes)
    assert MARKER in b.slotfs("log").stdout
    a.slotfs("unmount")
    assert MARKER in a.slotfs("inbox").stdout
    for site in (a, b):
        site.kill()
    for needle in (MARKER.encode(), MARKER.encode().hex().encode()):
        assert needle not in team.server.dump(team.database) + a.relay.sent + b.relay.sent
    for site in (a, b):
        site.slotfs("unmount")
        assert files_holding(site.root, MARKER.encode()) == []
        assert files_holding(site.store, PASSWORD.encode()) == []


def test_agents_get_neither_key_nor_credentials(team):
    a = team.machine()
    url = a.env["TEAM_DB"]
    a.env |= {"TEAM_DB": url.replace(f":{PASSWORD}", ""), "PGAPPNAME": PASSWORD}
    (a.root / ".pgpass").write_text(f"*:*:*:*:{PASSWORD}\n")
    (a.root / ".pgpass").chmod(0o600)
    joined(a)
    look = (
        f"echo x > /slots/notes/f; env; cat /proc/*/environ .pgpass {a.key} || true; rm .pgpass || echo stays"
    )
    seen = a.run(look, cwd=a.root).stdout
    assert "stays" in seen
    assert not [secret for secret in (PASSWORD, "postgresql://", a.key.read_text()[:30]) if secret in seen]
    assert "postgresql://" not in a.run("env", "--no-sandbox").stdout

    a.sh("git init -q", cwd=a.root)  # So that the config is part of the project, which a run may read.
    assert "url_env" in a.run("cat etc/slotfs/*.hcl", cwd=a.root).stdout
    a.configure(a.backends.replace('url_env = "TEAM_DB"', f'url = "{url}"'))
    assert PASSWORD not in a.run("cat etc/slotfs/* || true", cwd=a.root).stdout


def test_a_key_is_private_and_never_replaced(a):
    key = a.key.read_text()
    a.slotfs("keygen", "new.key")
    assert (a.work / "new.key").stat().st_mode & 0o777 == 0o600
    assert len(key) == len((a.work / "new.key").read_text())
    assert key != (a.work / "new.key").read_text()
    assert "exists" in a.slotfs("keygen", a.key, status=1).stderr
    assert a.key.read_text() == key
    a.key.write_bytes(b"\xef\xbb\xbf" + key.strip().encode() + b"\r\n")
    a.key.chmod(0o644)
    a.slotfs("unmount")
    assert "chmod 600" in joined(a).status()["problems"][0]


def test_a_wrong_or_missing_key_is_an_error_until_it_is_mended(team, a):
    (a.notes / "f").write_text("x")
    b = team.machine(new_key=True).mount()
    for attempt in (lambda: os.listdir(b.notes), (b.notes / "f").read_text, (b.notes / "g").touch):
        with refused("EKEYREJECTED"):
            attempt()
    assert "not this memory's" in b.slotfs("core", status=4).stderr
    assert "missions/default is unavailable" in b.slotfs("context").stdout
    b.key.unlink()
    assert "keygen" in b.slotfs("check", status=2).stdout
    eventually(lambda: "key file" in b.status()["problems"][0])
    shutil.copy(a.key, b.key)
    eventually(lambda: text(b.notes / "f") == "x")


def test_without_the_extra_the_error_says_how_to_install(team):
    a = team.machine()
    without = "import sys; sys.modules['nacl'] = None; from fsmount.cli.main import main; main()"
    assert "[remote]" in a.call([sys.executable, "-c", without, "check"], status=2).stdout
    assert "[remote]" in a.call([sys.executable, "-c", without, "keygen", "k"], status=1).stderr


def test_a_newer_schema_is_left_alone(team, a):
    a.slotfs("unmount")
    team.sql("UPDATE slotfs_format SET version = 3")
    assert "upgrade slotfs" in a.slotfs("core", status=4).stderr


# The victim is the one long row of each table.
VICTIM = "length(sealed) > 400"
TAMPERING = {
    "a changed entry": f"UPDATE slotfs_entries SET sealed = substring(sealed from 2) WHERE {VICTIM}",
    "another path's entry": "UPDATE slotfs_entries SET sealed = "
    f"(SELECT sealed FROM slotfs_entries WHERE NOT {VICTIM} LIMIT 1) WHERE {VICTIM}",
    "a removed entry": f"DELETE FROM slotfs_entries WHERE {VICTIM}",
    "an older entry": f"UPDATE slotfs_entries SET sealed = (SELECT sealed FROM earlier) WHERE {VICTIM}",
    "another file's content": "UPDATE slotfs_pieces SET sealed = "
    f"(SELECT sealed FROM slotfs_pieces ORDER BY length(sealed) LIMIT 1) WHERE {VICTIM}",
    "removed content": f"DELETE FROM slotfs_pieces WHERE {VICTIM}",
}


@pytest.mark.parametrize("how", TAMPERING)
def test_tampering_is_a_clear_error_and_the_rest_can_be_salvaged(team, a, how):
    victim = a.notes / ("v" * 200)
    (a.notes / "intact").write_text("intact")
    victim.write_text("older")
    team.sql(f"CREATE TABLE earlier AS SELECT sealed FROM slotfs_entries WHERE {VICTIM}")
    victim.write_text("x" * 500)
    a.slotfs("log")  # A version and its file have one content in the database, so only a copy can help.
    a.slotfs("unmount")
    team.sql(TAMPERING[how])
    a.slotfs("context")
    with refused("EIO"):
        victim.read_text()
    if "entry" in how:
        with refused("EIO"):
            os.listdir(a.notes)
    assert "tampered" in a.status()["problems"][0]
    assert "tampered" in (a.notes / ".slot/status").read_text()
    assert (a.notes / "intact").read_text() == "intact"
    assert "--yes" in a.slotfs("salvage", "shared/notes", status=1).stderr
    a.slotfs("salvage", "shared/notes", "--yes")
    assert (os.listdir(a.notes), a.status()["problems"]) == (["intact"], [])
    a.slotfs(
        "restore", victim, "--version", next(v["version"] for v in a.json("log", victim) if v["size"] == 500)
    )
    assert victim.read_text() == "x" * 500


def test_a_removed_core_is_unknown_not_absent_and_a_known_copy_stays(team, a):
    team.sql("CREATE TABLE earlier AS SELECT id FROM slotfs_entries")
    (a.memory / "core.md").write_text("who I am")
    team.sql("DELETE FROM slotfs_entries WHERE id NOT IN (SELECT id FROM earlier)")
    assert "tampered" in team.machine().slotfs("core", status=4).stderr
    a.relay.cut()
    eventually(lambda: "tampered" in a.slotfs("core").stderr)
    with refused("EIO"):
        (a.memory / "core.md").write_text("x")
    assert a.slotfs("core").stdout == "who I am"


def test_a_deleted_open_file_leaves_no_plaintext_when_its_backend_goes(a):
    (a.notes / MARKER).write_text(MARKER)
    with open(a.notes / MARKER, "r+b", buffering=0) as file:
        (a.notes / MARKER).unlink()
        a.configure()
        with refused("EHOSTDOWN"):
            file.write(b"x")
    a.slotfs("unmount")
    assert files_holding(a.store, MARKER.encode()) == []
