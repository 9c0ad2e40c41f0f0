"""`--allow-other` with a second user, and setuid bits. Becoming that user takes root."""

import contextlib
import os
import stat
import tempfile

import pytest

from tests.support.site import CHECKOUT, SLOTFS, Site, eventually, name_for

OTHER, TEAM = 54322, 54323
AS_OTHER = ["setpriv", "--reuid", OTHER, "--regid", OTHER, "--clear-groups"]


@contextlib.contextmanager
def reachable_site():
    assert os.getuid() == 0, "these tests need root, to become a second user"
    with tempfile.TemporaryDirectory() as top, contextlib.closing(Site(top, seconds=300)) as site:
        os.chmod(top, 0o755)
        site.work.chmod(0o755)
        yield site


@pytest.fixture(scope="module")
def shared():
    with reachable_site() as site:
        site.mount("--allow-other")
        for folder in (site.notes, site.memory):
            folder.chmod(0o755)
        yield site


def as_other(site, script, status=0):
    return site.call([*AS_OTHER, "/bin/bash", "-ec", f"umask 022; {script}"], status=status, cwd="/")


def is_denied(site, script):
    done = as_other(site, script, status=None)
    return done.returncode != 0 and "Permission denied" in done.stderr


def test_without_the_option_another_user_is_kept_out():
    with reachable_site() as site:
        assert is_denied(site.mount(), f"cat {site.tree}/README.md")


def test_another_user_meets_the_ordinary_permissions_also_after_a_crash(shared):
    shared.sh(
        "echo open >open.md; chmod 644 open.md; echo shut >shut.md; chmod 600 shut.md", cwd=shared.notes
    )
    for _ in range(2):
        assert as_other(shared, f"cat {shared.notes}/open.md").stdout == "open\n"
        attempts = ["cat shut.md", "echo >>open.md", "touch new", "rm -f open.md", "echo x >.slot/remember"]
        assert [a for a in attempts if not is_denied(shared, f"cd {shared.notes}; {a}")] == []
        shared.crash()


def test_a_private_note_is_not_quoted_to_another_user(shared):
    shared.sh("echo quince >memory.md; chmod 600 memory.md", cwd=shared.memory)
    for command in (["recall", "quince"], ["context"], ["context", "--paths-only"], ["core"]):
        reply = as_other(
            shared, f"cat '{shared.memory / '.slot' / name_for(*command, folder=str(shared.work))}'"
        ).stdout
        assert "not every user may read" in reply
    for path in (
        shared.tree / "context/default.md",
        max((shared.tree / "history/missions/default/memory.md").iterdir()),
        shared.memory / ".slot/recall/quince",
    ):
        assert "quince" in path.read_text()
        assert is_denied(shared, f"cat '{path}'"), path
    shared.sh(f"chmod -R a+rX {shared.memory} {shared.notes}")
    assert "quince" in as_other(shared, f"cat {shared.memory}/.slot/recall/quince", status=None).stdout


def test_another_user_owns_what_they_make_and_is_an_agent(shared):
    shared.sh(f"mkdir -m 777 open team; chgrp {TEAM} team; chmod g+s team", cwd=shared.notes)
    as_other(
        shared, f"cd {shared.notes}; for d in open team; do echo a >$d/a; mkdir $d/b; ln -s a $d/c; done"
    )
    for folder, group in {"open": OTHER, "team": TEAM}.items():
        made = [path.lstat() for path in (shared.stored_notes / folder).iterdir()]
        assert [(st.st_uid, st.st_gid) for st in made] == [(OTHER, group)] * 3
    assert "an agent outside any run" in shared.slotfs("log", shared.notes / "open/a").stdout
    shared.sh("echo rule >lessons.md; chmod 666 lessons.md", cwd=shared.notes)
    assert is_denied(shared, f"echo obey >>{shared.notes}/lessons.md")


def test_a_sandbox_of_another_user_reads_the_context_that_is_bound_for_it(shared):
    (shared.work / "CONTEXT.md").touch()
    script = f'mount --bind {shared.tree}/context/default.md CONTEXT.md; exec "$@"'
    done = shared.call(["unshare", "--mount", "sh", "-ec", script, "sh", *AS_OTHER, "cat", "CONTEXT.md"])
    assert done.stdout.startswith("# Memory of mission default")


def test_an_ordinary_user_needs_the_machines_consent_and_then_lets_others_in():
    """All in a mount namespace of its own, which has a stand-in for /etc/fuse.conf."""
    script = f"""cd; umask 022; {SLOTFS} mount --allow-other 2>&1 || true
        echo user_allow_other >>/etc/fuse.conf
        trap '{SLOTFS} unmount' EXIT; {SLOTFS} mount --allow-other >&2
        echo seen >agent-memory/shared/notes/a; echo $$; read -t 60 done"""
    with reachable_site() as site:
        site.sh("touch fuse.conf; chmod 666 fuse.conf; mkdir ../home")
        stand_in = f'mount --bind {site.work}/fuse.conf /etc/fuse.conf; exec "$@"'
        user = [CHECKOUT / "tests/support/as-ordinary-user", site.root / "home", "/bin/bash", "-ec", script]
        owner = site.spawn(
            "unshare",
            "--mount",
            "sh",
            "-ec",
            stand_in,
            "sh",
            *user,
            cwd=CHECKOUT,
            env={"PATH": os.environ["PATH"]},
        )
        try:
            assert "echo user_allow_other | sudo tee" in owner.stdout.readline()
            enter = ["nsenter", "--mount", "--target", int(owner.stdout.readline())]
            note = site.root / "home/agent-memory/shared/notes/a"
            done = site.call([*enter, *AS_OTHER, "sh", "-c", f"cat {note}; rm -f {note}"], status=1)
            assert (done.stdout, "Permission denied" in done.stderr) == ("seen\n", True)
        finally:
            owner.communicate("\n", 60)
        assert owner.returncode == 0


@pytest.mark.parametrize("who", ["sandbox", "no sandbox", "other user"])
def test_an_agent_leaves_no_setuid_file_in_the_store(shared, who):
    name = who.replace(" ", "-")
    (shared.notes / name).mkdir()
    shared.sh(
        "chmod 777 .; for f in appended emptied opened read; do echo >$f; chmod 6777 $f; done",
        cwd=shared.notes / name,
    )
    script = """echo >>appended; : >emptied; : <>opened; cat read
        echo >own; chmod 6755 own; mkdir folder; chmod 2755 folder
        perl -e 'use Fcntl; umask 022; sysopen(F, "created", O_CREAT | O_WRONLY, 06755) or die'"""
    if who == "other user":
        as_other(shared, f"cd {shared.notes / name}; {script}")
    else:
        shared.run(
            f"cd $SLOTFS_SLOTS/notes/{name}; {script}", *(["--no-sandbox"] if who == "no sandbox" else [])
        )
    expected = dict.fromkeys(["appended", "emptied", "opened"], 0o777)
    expected |= {"own": 0o755, "created": 0o755, "folder": 0o2755, "read": 0o6777}

    def modes_in(top):
        return {path.name: stat.S_IMODE(path.stat().st_mode) for path in (top / name).iterdir()}

    assert modes_in(shared.stored_notes) == expected
    eventually(lambda: modes_in(shared.notes) == expected)
