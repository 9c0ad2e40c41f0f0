import sys

import pytest

from tests.support.mcp_client import connected
from tests.support.site import SLOTFS, append

REPLACEMENTS = [
    "(notes / 'a.md').write_text('stale')",
    "os.truncate(notes / 'a.md', 0)",
    "open(os.open(notes / 'a.md', os.O_WRONLY), 'w').truncate()",
    "(notes / 'a.md').unlink()",
    "(notes / 'a.md').rename(notes / 'b.md')",
    "(notes / 'new').write_text('stale'); (notes / 'new').rename(notes / 'a.md')",
]


@pytest.fixture
def reader(site):
    (site.notes / "a.md").write_text("one\n")
    agent = site.agent("reader")
    agent.sh("cat /slots/notes/a.md > $TMPDIR/copy")
    return agent


def test_a_stale_run_changes_nothing_until_it_reads_again(site, reader):
    for replacement in REPLACEMENTS:
        site.run("echo two >> /slots/notes/a.md", "--id", "other")
        before = (site.notes / "a.md").read_text()
        assert reader.errno(replacement) == "ESTALE", replacement
        assert (site.notes / "a.md").read_text() == before
    assert (
        "changed by run other after you read it. Read it again" in (site.notes / ".slot/status").read_text()
    )
    reader.sh("cat /slots/notes/a.md; echo fresh > /slots/notes/a.md")


def test_a_change_in_the_store_and_an_open_writer_count(site, reader):
    (site.stored_notes / "a.md").write_text("in the store\n")
    assert reader.errno(REPLACEMENTS[0]) == "ESTALE"
    with open(site.notes / "a.md", "w"):
        reader.sh("cat /slots/notes/a.md")
        assert reader.errno(REPLACEMENTS[0]) == "ESTALE"


def test_appends_unread_files_and_the_owner_are_never_refused(site, reader):
    (site.notes / "a.md").write_text("owner\n")
    (site.notes / "unread.md").write_text("owner\n")
    reader.sh("cd /slots/notes; echo mine >> a.md; echo mine > unread.md")
    (site.notes / "a.md").write_text("owner again\n")
    assert (site.notes / "unread.md").read_text() == "mine\n"


def test_the_context_counts_as_a_first_read_only(site):
    (site.notes / "memory.md").write_text("one\n")
    agent = site.agent("r")
    agent.sh("cat /slots/CONTEXT.md")
    append(site.notes / "memory.md", "two\n")
    agent.sh("slotfs context")
    assert agent.errno("(notes / 'memory.md').write_text('')") == "ESTALE"


def test_a_stale_mv_from_the_scratchpad_is_refused(site, reader):
    append(site.notes / "a.md", "two\n")
    assert "Stale file handle" in reader.sh("mv $TMPDIR/copy /slots/notes/a.md", status=1)
    assert ((site.notes / "a.md").read_text(), reader.sh("cat $TMPDIR/copy")) == ("one\ntwo\n", "one\n")


@pytest.mark.parametrize("settings", ["backupcopy=no", "backupcopy=yes", "backupcopy=auto", "nowritebackup"])
def test_a_stale_vim_save_is_refused(site, settings):
    (site.notes / "a.md").write_text("one\n")
    pause = "call system('echo > ~/work/opened; read x < ~/work/changed')"
    vim = [
        "vim",
        "-u",
        "NONE",
        "-i",
        "NONE",
        "-Nes",
        "-c",
        f"set writebackup backupskip= {settings}",
        "-c",
        pause,
    ]
    site.sh("mkfifo opened changed")
    editor = site.spawn(
        SLOTFS, "run", "--", *vim, "-c", "s/one/stale/", "-c", "w!", "-c", "q!", "/slots/notes/a.md"
    )
    (site.work / "opened").read_text()
    # With its time put back, so that vim's own check does not stop the save before we can.
    site.sh('t=$(stat -c %y a.md); echo two > a.md; touch -d "$t" a.md', cwd=site.notes)
    (site.work / "changed").write_text("\n")
    editor.wait(30)
    assert (site.notes / "a.md").read_text() == "two\n"
    assert "ESTALE" in (site.notes / ".slot/status").read_text()


def test_a_run_working_alone_is_never_refused(site):
    site.run(
        """cd /slots/memory; cat /slots/CONTEXT.md
        for n in {1..15}; do
            cat memory.md; echo $n > memory.md; echo fact > .slot/remember; sed -i s/fact/x/ memory.md
            cp memory.md t; mv t memory.md; touch memory.md; chmod 640 memory.md; truncate -s 1 memory.md
            mv memory.md o; cat o; echo >> o; mv o memory.md
            mkdir d; mv memory.md d; cat d/*; mv d e; mv e/* .; rmdir e
            vim -u NONE -i NONE -Nes -c 'normal ix' -c w -c 'normal iy' -c wq memory.md
        done"""
    )
    assert "ESTALE" not in (site.memory / ".slot/status").read_text()


WORKER = """
import errno, os, random, sys, time
me, path = os.environ["SLOTFS_RUN"], "/slots/notes/a.md"
print(flush=True)
input()
for n in range(25):
    while True:
        try:
            with open(path) as file:
                text = file.read() + f"{me} {n}\\n"
            target = path if sys.argv[1] == "truncate" else f"{path}.{me}.tmp"
            with open(target, "w") as file:
                file.write(text)
            if target != path:
                os.rename(target, path)
            break
        except OSError as error:
            assert error.errno == errno.ESTALE, error
            time.sleep(random.random() / 100)
"""


@pytest.mark.parametrize("way", ["truncate", "rename"])
def test_eight_runs_rewriting_one_file_lose_no_line(site, way):
    (site.notes / "a.md").touch()
    runs = [
        site.spawn(SLOTFS, "run", "--id", f"r{n}", "--", sys.executable, "-c", WORKER, way) for n in range(8)
    ]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        run.stdin.write("\n")
        run.stdin.flush()
    assert [run.wait(80) for run in runs] == [0] * 8
    wanted = [f"r{run} {number}" for run in range(8) for number in range(25)]
    assert sorted((site.notes / "a.md").read_text().splitlines()) == sorted(wanted)


def test_a_stale_rewrite_in_place_changes_nothing(site, reader):
    reader.py("file = open(notes / 'a.md', 'r+b', 0); file.read()")
    append(site.notes / "a.md", "theirs\n")
    assert reader.errno("file.seek(0); file.write(b'one\\nmine\\n')") == "ESTALE"
    assert reader.errno("open(notes / 'a.md', 'r+b', 0).write(b'unread')") == "ESTALE"
    assert (site.notes / "a.md").read_text() == "one\ntheirs\n"
    reader.py("file = open(notes / 'a.md', 'r+b', 0); file.read(); file.seek(0); file.write(b'ONE')")


def test_our_own_search_is_no_reading(site):
    (site.notes / "a.md").write_text("one\n")
    with connected(site, "mcp") as client:
        client.ok("file_read", slot="notes", path="a.md")
        append(site.notes / "a.md", "theirs\n")
        assert "theirs" in client.ok("file_grep", slot="notes", pattern="theirs")
        assert "after you read it" in client.error(
            "file_create", slot="notes", path="a.md", content="", overwrite=True
        )


@pytest.mark.parametrize("journal", ["delete", "persist", "truncate", "wal"])
def test_runs_share_a_sqlite_database(site, journal):
    runs = [site.agent(name) for name in "ab"]
    for run in runs:
        run.py("import sqlite3; db = sqlite3.connect(notes / 'a.db', isolation_level=None)")
        run.py(f"db.executescript('PRAGMA journal_mode = {journal}; CREATE TABLE IF NOT EXISTS t (x)')")
    for run in runs * 3:
        run.py(
            "db.executescript('INSERT INTO t VALUES (zeroblob(9000)); VACUUM; PRAGMA wal_checkpoint(FULL)')"
        )
    assert [run.py("db.execute('SELECT count(*) FROM t').fetchone()") for run in runs] == [[6], [6]]
    for run in runs:
        run.py("db.close()")
    assert "ESTALE" not in (site.notes / ".slot/status").read_text()


def test_a_lock_on_an_unrelated_database_excuses_nothing(site, reader):
    reader.py("import sqlite3; db = sqlite3.connect(notes / 'x.db', isolation_level=None)")
    reader.py("db.executescript('PRAGMA journal_mode = wal; CREATE TABLE t (x)')")
    append(site.notes / "a.md", "theirs\n")
    assert reader.errno("open(notes / 'a.md', 'r+b', 0).write(b'mine')") == "ESTALE"


def test_promoting_over_a_folder_is_stale_if_a_file_in_it_is(site, reader):
    site.sh("mkdir d; echo one >d/m", cwd=site.notes)
    reader.sh("cp -r /slots/notes/d /slots/scratchpad")
    append(site.notes / "d/m", "theirs\n")
    assert "after you read it" in reader.sh("slotfs promote --overwrite scratchpad/d notes", status=1)
    assert (site.notes / "d/m").read_text() == "one\ntheirs\n"
