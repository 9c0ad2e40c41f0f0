import os

import pytest

from fsmount.host import checks

OLD_BWRAP = """#!/bin/sh
case "$*" in *--perms*) echo 'bwrap: Unknown option --perms' >&2; exit 1;; esac
"""


def test_a_bubblewrap_without_perms_fails_the_check(tmp_path, monkeypatch):
    assert checks.bubblewrap().problem is None
    (tmp_path / "bwrap").write_text(OLD_BWRAP)
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Install 0.5 or later" in checks.bubblewrap().problem


@pytest.mark.parametrize(
    ("release", "is_noted"),
    [("5.14.0-503.el9.x86_64", True), ("6.8.0-45-generic", True), ("6.9.0", False), ("6.12-rc1", False)],
)
def test_check_notes_a_kernel_on_which_no_crash_is_survived(monkeypatch, release, is_noted):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", release, "", "")))
    finding = checks.crash_survival()
    assert ("Linux 6.9" in (finding.problem or ""), finding.needed) == (is_noted, False)
