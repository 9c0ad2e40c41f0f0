"""Pythons that were built without something."""

import re
import sys

import pytest

from tests.support.site import CHECKOUT

# What conda-forge's 3.14 lacks and Debian's has, apart from the names of rare network protocols.
ABSENT = {
    "os": r"memfd_create|pidfd_open|copy_file_range|P_PIDFD|MFD_\w+|RWF_\w+",
    "signal": "pidfd_send_signal",
    "fcntl": r"F_ADD_SEALS|F_GET_SEALS|F_SEAL_\w+",
    "socket": "TCP_NOTSENT_LOWAT|SO_INCOMING_CPU|IPPROTO_MPTCP",
    "mmap": "MADV_FREE",
    "select": "EPOLLEXCLUSIVE",
}
WITHOUT_THEM = f"""
import re
for module, absent in {ABSENT}.items():
    module = __import__(module)
    for name in filter(re.compile(absent).fullmatch, dir(module)):
        delattr(module, name)
        if name in getattr(module, "__all__", ()):
            module.__all__.remove(name)
"""
WITHOUT_FTS5 = """
import functools, sqlite3

class Connection(sqlite3.Connection):
    def executescript(self, script):
        return super().executescript(script.replace("fts5", "absent"))

sqlite3.connect = functools.partial(sqlite3.connect, factory=Connection)
"""
WITHOUT_PWRITEV2 = """
import ctypes

found = ctypes.CDLL.__getitem__
ctypes.CDLL.__getitem__ = lambda libc, name: found(libc, name.replace("pwritev2", "absent"))
"""


def test_all_works_without_the_names_that_condas_python_lacks(unmounted):
    site = unmounted.with_python(WITHOUT_THEM).configure()
    site.call([sys.executable, "-c", "import os; exit(hasattr(os, 'pidfd_open'))"])
    assert site.json("check")["ok"]
    site.slotfs("mount")
    site.sh(f"seq 3 >{site.notes}/a.md")
    site.run("sed -i 1s/1/one/ /slots/notes/a.md", "--id", "r")
    site.slotfs("restart")
    site.sh(f"echo quince >>{site.notes}/a.md")
    site.crash()
    site.slotfs("undo", "--run", "r", "--yes")  # It has to merge.
    assert (site.notes / "a.md").read_text() == "1\n2\n3\nquince\n"
    assert "notes/a.md" in site.run("slotfs recall quince").stdout
    site.slotfs("unmount")


def test_no_code_of_ours_uses_those_names():
    use = re.compile(
        "|".join(
            rf"\b(?:{module}\.|from {module} import .*)(?:{names})\b" for module, names in ABSENT.items()
        )
    )
    files = [f for top in ("fsmount", "backends", "scripts", "tests") for f in (CHECKOUT / top).rglob("*.py")]
    assert {str(file): found for file in files if (found := use.findall(file.read_text()))} == {}


@pytest.mark.parametrize(
    ("preamble", "cause", "mounts"),
    [
        (WITHOUT_FTS5, "lacks FTS5, which recall needs", True),
        (WITHOUT_PWRITEV2, "pwritev2 fails here", False),
        ("import sys; sys.modules['_ctypes'] = None", "built without _ctypes", False),
    ],
    ids=["fts5", "pwritev2", "ctypes"],
)
def test_check_names_what_we_cannot_do_without(unmounted, preamble, cause, mounts):
    site = unmounted.with_python(preamble).configure()
    done = site.slotfs("check", status=1)
    assert cause in done.stdout + done.stderr
    if mounts:
        site.slotfs("mount")
        (site.notes / "a.md").write_text("quince")
        done = site.slotfs("recall", "quince", status=None)
        assert "slotfs check" in done.stdout + done.stderr
    else:
        assert cause in site.slotfs("mount", status=1).stderr
