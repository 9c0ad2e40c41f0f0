import json
import os
import time
from pathlib import Path

import pytest

from fsmount.learning.usage import USAGE_SINCE
from tests.support.history import snapshot
from tests.support.site import SLOTFS, append, files_holding
from tests.support.tokens import github_token

LINES = "".join(f"- line {number}\n" for number in range(20))
CLEANUP = """cd /slots/notes; sed -i '/line 3$/d; s/line 19/LAST/' a.md; rm gone.md; echo short >lessons.md
mkdir -p new/deep; echo made >new/deep/n.md"""


def found(site, *options):
    return [(one["kind"], one["path"], one["line"]) for one in site.json("tidy", *options)["findings"]]


def clean_up(site, script=CLEANUP):
    for name, text in (("a.md", LINES), ("gone.md", "old\n"), ("lessons.md", "long\n")):
        (site.notes / name).write_text(text)
    (site.notes / "image").write_bytes(b"\0")
    return json.loads(site.slotfs("tidy", "--slot", "notes", "--json", "--", "sh", "-ec", script).stdout)[
        "proposal"
    ]


def test_the_report(site):
    (site.notes / "sub").mkdir()
    notes = {
        "big.md": "x" * 8193,
        "memory.md": "\ufeff- (2026-01-01) Use pnpm\r\n- Staging needs the VPN\r\n"
        "- (2026-02-02) Use pnpm\r\n- yes",
        "sub/my note.md": f"- yes\n- The staging needs a VPN now\n{github_token()}\n<<<<<<< a\n>>>>>>> b\n",
        "links.md": "[a](sub/my%20note.md#x) [[My Note|b]] [c](https://x.y/z) `[d](no.md)` [e](sub/)"
        " [[ -f x ]]\n[f](gone.md)\n[[Lost]]\n",
    }
    for path, text in notes.items():
        (site.notes / path).write_text(text)
    before = site.json("log")
    assert found(site) == [
        ("oversize", "big.md", 1),
        ("broken_link", "links.md", 2),
        ("broken_link", "links.md", 3),
        ("duplicate", "memory.md", 3),
        ("similar", "sub/my note.md", 2),
        ("secret", "sub/my note.md", 3),
        ("conflict", "sub/my note.md", 4),
    ]
    assert "shared/notes/memory.md:3: equal to memory.md:1: - (2026-02-02) Use" in site.slotfs("tidy").stdout
    assert (found(site, "--slot", "memory"), site.json("log")) == ([], before)
    assert "slotfs tidy --slot shared/notes" in (site.notes / "_WARNINGS.md").read_text()


def test_a_note_is_unused_unless_a_run_read_it_was_given_it_or_recalled_it(site):
    for name in ("core", "read", "recalled", "owners", "renamed"):
        (site.notes / f"{name}.md").write_text(name)
        os.utime(site.notes / f"{name}.md", (0, time.time() - 91 * 86400))
    assert len(found(site)) == 5
    site.run("cd /slots; cat CONTEXT.md notes/re{ad,named}.md; slotfs recall recalled", "--id", "somebody")
    site.sh("cat owners.md; slotfs recall owners; mv renamed.md moved.md", cwd=site.notes)
    site.slotfs("unmount")
    assert found(site) == [("unused", "owners.md", 1)]
    with site.state() as store:
        assert "recalled" not in str(store.db.query("SELECT * FROM usage"))
        store.db.set_fact(USAGE_SINCE, time.time())  # As after an upgrade: what runs have read is unknown.
    assert found(site) == []


@pytest.mark.parametrize("place", ["site", "elsewhere"])
def test_a_clean_up_keeps_others_changes_and_can_be_undone(request, place):
    site = request.getfixturevalue(place)
    proposal = clean_up(site)
    assert (site.notes / "a.md").read_text() == LINES
    site.slotfs("unmount")
    shown = site.slotfs("inbox").stdout
    assert all(
        part in shown for part in ("a.md: 190 bytes before, 178 bytes after\n", "\n-- line 3\n", "+made")
    )
    if place == "elsewhere":
        assert files_holding(site.store, b"line 19") + files_holding(site.store, b"deep") == []
    site.run("cd /slots/notes; sed -i 's/line 10/TEN/' a.md; echo added | tee -a a.md gone.md")
    before = snapshot(site.notes)
    with open(site.notes / "a.md", "a") as log:
        assert f"undo --run {proposal['run']}" in site.slotfs("accept", proposal["id"]).stdout
        log.write("later\n")
    wanted = LINES.replace("- line 3\n", "").replace("line 19", "LAST").replace("line 10", "TEN")
    texts = [(site.notes / path).read_text() for path in ("a.md", "gone.md", "lessons.md", "new/deep/n.md")]
    assert texts == [f"{wanted}added\nlater\n", "added\n", "short\n", "made\n"]
    site.slotfs("undo", "--run", proposal["run"], "--yes")
    assert snapshot(site.notes) == before | {"a.md": (before["a.md"][0] + b"later\n", before["a.md"][1])}


def test_a_conflict_or_a_failure_leaves_every_file(site):
    proposal = clean_up(site)
    before = snapshot(site.notes)
    with open(site.notes / "lessons.md", "r+"):
        assert "lessons.md: Another program" in site.slotfs("accept", proposal["id"], status=1).stderr
    (site.notes / "new").symlink_to("skills")
    site.slotfs("accept", proposal["id"], status=1)
    (site.notes / "new").unlink()
    assert snapshot(site.notes) == before
    site.sh("sed -i 's/line 3$/THREE/' a.md", cwd=site.notes)
    before = snapshot(site.notes)
    assert "Conflict in shared/notes/a.md" in site.slotfs("accept", proposal["id"], status=1).stderr
    assert "cannot be reworded" in site.slotfs("accept", proposal["id"], "--text", "x", status=2).stderr
    assert (snapshot(site.notes), len(site.status()["proposals"])) == (before, 1)


def test_accepting_loses_no_line_of_a_busy_appender(site):
    proposal = clean_up(site, "echo '- only' >/slots/notes/memory.md; sed -i 2,5d /slots/notes/a.md")
    accepting, added = site.spawn(SLOTFS, "accept", proposal["id"]), []
    while accepting.poll() is None:
        added.append(f"- added {len(added)}\n")
        append(site.notes / "a.md", added[-1])
    assert accepting.returncode == 0
    lines = LINES.splitlines(keepends=True)
    assert (site.notes / "a.md").read_text() == "".join([lines[0], *lines[5:], *added])


def test_the_agent_has_the_report_and_can_change_only_its_copy(site):
    site.ask("remember", "x" * 9000)
    (site.notes / "a.md").write_text("walrus\n")
    script = """cat; slotfs recall walrus; ! slotfs forget x
    for path in here /slots/notes/a.md /slots/notes/.slot/propose; do ! echo >$path; done 2>&-"""
    done = site.slotfs("tidy", "--", "bash", "-c", script)
    for part in ("> memory/memory.md:1: 9", "## Goal", "> walrus", "Edit its files directly"):
        assert part in done.stderr
    assert "changed nothing" in done.stdout
    assert (os.listdir(site.work), (site.notes / "a.md").read_text()) == ([], "walrus\n")


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("exit 3", "exited with 3"),
        ("sleep 60", "timed out"),
        ("ln -s /etc/passwd /slots/memory/link", "no readable text file"),
        ("mkfifo /slots/memory/pipe", "no readable text file"),
    ],
)
def test_a_failure_leaves_nothing(common, script, said):
    mark = os.urandom(8).hex()
    command = ["sh", "-c", f"echo {mark} >/slots/memory/{mark}; {script}"]
    limit = "1" if "sleep" in script else "1m"
    assert said in common.slotfs("tidy", "--timeout", limit, "--", *command, status=1).stderr
    assert list(Path("/dev/shm").glob(f"*/{mark}")) == files_holding(common.store, mark.encode()) == []
    assert common.json("runs") == common.status()["proposals"] == []


def test_redacting_reaches_a_clean_up_which_still_applies(site):
    token = github_token()
    (site.notes / "key.md").write_text(f"old\nkey {token}\n")
    proposal = clean_up(site, "sed -i 1d /slots/notes/key.md")
    assert token not in site.slotfs("inbox").stdout
    site.slotfs("redact", "--text", "-", "--yes", input=token)
    site.slotfs("accept", proposal["id"])
    assert ((site.notes / "key.md").read_text(), files_holding(site.store, token.encode())) == (
        "key [REDACTED]\n",
        [],
    )


def test_the_file_tools_change_the_agents_copy(site):
    (site.memory / "a.md").write_text("- old\n" * 3)
    arguments = {"slot": "memory", "path": "a.md", "content": "- new\n", "overwrite": True}
    call = {"id": 1, "method": "tools/call", "params": {"name": "file_create", "arguments": arguments}}
    done = site.slotfs("tidy", "--", "bash", "-c", f"echo '{json.dumps(call)}' | slotfs mcp")
    assert '"isError":false' in done.stderr
    site.slotfs("accept", site.json("inbox")["proposals"][0]["id"])
    assert (site.memory / "a.md").read_text() == "- new\n"
