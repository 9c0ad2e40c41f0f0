"""Whether this machine can mount and sandbox, and what to do if not."""

import contextlib
import errno
import os
import re
import shutil
import subprocess
from typing import NamedTuple

from backends import syscalls
from backends.anchor import closing
from fsmount.host import apparmor
from policy.errors import SlotfsError
from policy.text import one_line

_BWRAP = ("bwrap", "--unshare-user", "--ro-bind", "/", "/")
_SANDBOX = (*_BWRAP, "--unshare-pid", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev")


class Finding(NamedTuple):
    subject: str
    problem: str | None = None
    """With its remedy."""
    needed: bool = True


def fuse_device() -> Finding:
    """One that is missing, or that a container forbids, is only a note."""
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        if error.errno == errno.EACCES:
            remedy = "Run: sudo chmod 666 /dev/fuse. Or do without a tree: slotfs mount --no-fuse"
            return Finding("/dev/fuse", f"You may not open /dev/fuse. {remedy}")
        remedy = "For one, run: sudo modprobe fuse. A container needs --device /dev/fuse"
        return Finding("/dev/fuse", f"It is missing, so slotfs serves without a tree. {remedy}", needed=False)
    return Finding("/dev/fuse")


def lacks_fuse() -> bool:
    return not fuse_device().needed


def fusermount() -> Finding:
    problem = "fusermount3 is not on PATH. Install the package fuse3"
    return Finding("fusermount3", None if shutil.which("fusermount3") else problem)


def confinement(mountpoint: str) -> list[Finding]:
    """A note if AppArmor seems to forbid the mount point. It is a guess, so it does not fail the check."""
    problem = apparmor.confinement(os.path.realpath(mountpoint))
    return [Finding("AppArmor", problem, needed=False)] if problem else []


def system_calls() -> Finding:
    """Try the calls that an old kernel or libc lacks, and that a container may forbid."""
    try:
        call = "pidfd_open"
        os.close(syscalls.pidfd_open(os.getpid()))
        call = "memfd_create"
        with closing(syscalls.memfd_create("check")) as file:
            call = "pwritev2"
            syscalls.append(file, b"x")
    except OSError as error:
        return Finding(
            "system calls",
            f"The system call {call} fails here ({error.strerror}). slotfs needs Linux 5.3 and"
            " glibc 2.28, or later ones. A container's seccomp profile has to allow the call",
        )
    return Finding("system calls")


def sqlite() -> Finding:
    """Try the features that we use and that Python's SQLite may have been built without."""
    import sqlite3

    uses = {
        "JSON, which history needs": "SELECT * FROM json_each('[]')",
        "FTS5, which recall needs": "CREATE VIRTUAL TABLE c USING fts5(d)",
    }
    for feature, script in uses.items():
        try:
            with contextlib.closing(sqlite3.connect(":memory:")) as db:
                db.executescript(script)
        except sqlite3.Error:
            return Finding(
                "SQLite",
                f"This Python's SQLite {sqlite3.sqlite_version} lacks {feature}."
                " Install slotfs with another Python, such as your distribution's or conda-forge's",
            )
    return Finding("SQLite")


def other_users() -> Finding:
    is_permitted = os.geteuid() == 0
    with contextlib.suppress(OSError), open("/etc/fuse.conf", errors="replace") as lines:
        is_permitted |= "user_allow_other" in map(str.strip, lines)
    remedy = "Run: echo user_allow_other | sudo tee -a /etc/fuse.conf"
    problem = f"--allow-other, which Docker needs, is not permitted. {remedy}"
    return Finding("user_allow_other", None if is_permitted else problem, needed=False)


def bubblewrap() -> Finding:
    if not shutil.which("bwrap"):
        problem = "bwrap is not on PATH. Install the package bubblewrap, or use run --no-sandbox"
    elif not (complaint := _complaint_of(*_SANDBOX, "--perms", "1777", "--tmpfs", "/dev/shm", "true")):
        problem = None
    elif "--perms" in complaint:
        problem = (
            "This bubblewrap is too old: it lacks --perms. Install 0.5 or later, or use run --no-sandbox"
        )
    else:
        problem = (
            f"No sandbox can start ({complaint}). Allow user namespaces: see the sysctl"
            " user.max_user_namespaces, and on Ubuntu 24.04 give bwrap an AppArmor profile with `userns,`."
            " Or use run --no-sandbox"
        )
    return Finding("bubblewrap", problem)


def nesting() -> Finding:
    """Whether an agent program can start its own sandbox in ours. Root cannot, nor anyone on Ubuntu 25.04."""
    complaint = _complaint_of(*_SANDBOX, *_BWRAP, "--unshare-net", "true")
    problem = complaint and (
        f"No sandbox can start inside a run ({complaint}). So `agent` turns Codex's and Claude Code's"
        " own off, and slotfs's stays on. To have theirs instead, use agent --no-sandbox"
    )
    return Finding("nested sandboxes", problem, needed=False)


def _complaint_of(*command: str) -> str | None:
    """Run the command. Returns why it failed, or None."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    return (one_line(done.stderr) or f"exit status {done.returncode}") if done.returncode else None


def crash_survival() -> Finding:
    release = os.uname().release
    is_old = [int(number) for number in re.findall(r"\d+", release)[:2]] < [6, 9]
    problem = (
        f"That takes Linux 6.9, and this is {release}. If the daemon crashes, what was saved is safe, but"
        " running agents lose their slots. Run `slotfs mount` then"
    )
    return Finding("surviving a crash", problem if is_old else None, needed=False)


def for_mounting() -> list[Finding]:
    return [fuse_device(), *([] if lacks_fuse() else [fusermount()]), system_calls()]


def refuse_unfit_host(*, has_tree: bool, allow_other: bool) -> None:
    for finding in (*for_mounting(), *[other_users()] * allow_other) if has_tree else [system_calls()]:
        if finding.problem:
            raise SlotfsError(finding.problem)
