"""Real programs, unchanged."""

import contextlib
import sqlite3
import sys

import pytest


def test_git(folder, common):
    script = """
        git init -q repo && cd repo
        for n in {1..20}; do mkdir -p d$n; echo $n > d$n/file; done
        git add -A && git commit -qm one && echo more >> d1/file && git commit -qam two
        git gc -q && git fsck --strict && git clone -q . ../copy && cd ../copy
        git fsck --strict && git status --short && git log --format=%s && cat d1/file
    """
    assert common.sh(script, cwd=folder).stdout == "two\none\n1\nmore\n"


def test_sqlite_in_wal_mode(folder, common):
    writer = (
        "import sqlite3; db = sqlite3.connect('db', timeout=60, isolation_level=None)\n"
        "for n in range(50): db.execute('INSERT INTO t VALUES (?)', (n,))"
    )
    with contextlib.closing(sqlite3.connect(folder / "db", isolation_level=None)) as db:
        assert db.execute("PRAGMA journal_mode = WAL").fetchone() == ("wal",)
        db.execute("CREATE TABLE t (n)")
        writers = [common.spawn(sys.executable, "-c", writer, cwd=folder) for _ in range(3)]
        assert [process.wait(60) for process in writers] == [0, 0, 0]
        assert db.execute("SELECT count(*) FROM t").fetchone() == (150,)
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_venv_in_a_scratchpad(common):
    pad = common.scratchpad("venv")
    common.call([sys.executable, "-m", "venv", pad / "env"])
    assert f"{pad}/env/lib" in common.call([pad / "env/bin/pip", "--version"]).stdout


@pytest.mark.parametrize("copy", ["cp -a $from/tree .", "tar -C $from -c tree | tar -xp"])
def test_copies_keep_content_modes_times_and_links(folder, common, tmp_path_factory, copy):
    origin = tmp_path_factory.mktemp("origin")
    common.sh(
        "mkdir -p tree/sub; echo a > tree/a; echo b > tree/sub/b; ln -s ../a tree/sub/link;"
        "chmod 750 tree/sub; chmod 444 tree/a; find tree -exec touch -hd 2020-02-03 {} +",
        cwd=origin,
    )
    common.sh(f"from={origin}; {copy}; diff -r $from/tree tree", cwd=folder)
    describe = "find tree -printf '%p %M %T@ %l\\n' | sort"
    assert common.sh(describe, cwd=folder).stdout == common.sh(describe, cwd=origin).stdout


@pytest.mark.parametrize(
    "edit",
    [
        "sed -i s/old/new/ a.md",
        "vim -u NONE -i NONE -Nes -c 'set backupcopy=no writebackup backupskip=' -c s/old/new/ -c wq a.md",
        "vim -u NONE -i NONE -Nes -c 'set backupcopy=yes writebackup backupskip=' -c s/old/new/ -c wq a.md",
    ],
    ids=["sed", "vim renaming", "vim in place"],
)
def test_editors(folder, common, edit):
    assert common.sh(f"echo old > a.md; {edit}; ls -A; cat a.md", cwd=folder).stdout == "a.md\nnew\n"
