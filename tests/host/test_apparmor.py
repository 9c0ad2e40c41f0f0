"""A profile's files and a fusermount3 that refuses stand in for AppArmor, which a test cannot load."""

import os

import pytest

from fsmount.admin.diagnosis import check_setup
from fsmount.host import apparmor, mountpoints
from fsmount.host.places import Places
from policy.errors import SlotfsError

PROFILE = """
profile fusermount3 /usr/bin/fusermount3 {
  mount fstype=fuse.* options=(nosuid,nodev) -> @{HOME}/**/,
  mount fstype=fuse.* -> /mnt/{,**/},  # Also the folder itself.
  mount fstype=fuse.* -> @{run}/user/@{uid}/*/,
  mount fstype=fuse.* -> @{unknown}/{broken/,
  # mount fstype=fuse.* -> /srv/**/,
  deny mount -> /opt/**/,
}
"""


@pytest.fixture
def profile(tmp_path, monkeypatch):
    for name, text in {"enabled": "Y\n", "fusermount3": PROFILE}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(apparmor, "ENABLED", tmp_path / "enabled")
    monkeypatch.setattr(apparmor, "PROFILES", tmp_path)
    return tmp_path / "fusermount3"


def test_which_folders_are_allowed(profile):
    allowed = ["/home/ada/agent-memory", "/root/a/b", "/mnt", "/mnt/a/b", "/run/user/1000/m"]
    others = ["/home/ada", "/users/ada/m", "/mnt2", "/run/user/1000/m/deep", "/srv/m", "/opt/m"]
    assert [point for point in allowed + others if apparmor.confinement(point)] == others


@pytest.mark.parametrize("point", ["/srv/m", "/srv/a b,{c}*"])
def test_check_has_a_note_until_its_remedy_is_followed(profile, point):
    def notes():
        places = Places(f"{profile.parent}/store", f"{profile.parent}/config", point)
        return [finding for finding in check_setup(places) if finding.subject == "AppArmor"]

    (note,) = notes()
    assert not note.needed
    assert "(@{HOME}/**/, /mnt/{,**/}, " in note.problem
    (profile.parent / "local").mkdir()
    (profile.parent / "local/fusermount3").write_text(note.problem.split("`")[1])
    assert notes() == []


@pytest.mark.parametrize("way", ["off", "disabled", "complaining", "absent"])
def test_a_profile_that_is_not_enforced_is_not_blamed(profile, way):
    if way == "off":
        apparmor.ENABLED.write_text("N\n")
    elif way == "disabled":
        (profile.parent / "disable").mkdir()
        (profile.parent / "disable/fusermount3").symlink_to(profile)
    elif way == "complaining":
        profile.write_text(PROFILE.replace(" {\n", " flags=(attach_disconnected,complain) {\n"))
    else:
        profile.unlink()
    assert apparmor.confinement("/srv/m", was_denied=True) is None


@pytest.mark.parametrize(
    ("point", "complaint", "remedy"),
    [
        ("/srv/m", "Permission denied", "only in certain folders.*apparmor_parser -r"),
        ("/mnt/m", "Permission denied", "seems to allow this folder"),
        ("/srv/m", "No such device", "Run `slotfs check`"),
    ],
)
def test_a_refused_mount_says_so(profile, tmp_path, monkeypatch, point, complaint, remedy):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/fusermount3").write_text(f"#!/bin/sh\necho 'mount failed: {complaint}' >&2; exit 1")
    (tmp_path / "bin/fusermount3").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    with pytest.raises(SlotfsError, match=f"{complaint}.*{remedy}"):
        mountpoints.mount(str(tmp_path), point, allow_other=False)
