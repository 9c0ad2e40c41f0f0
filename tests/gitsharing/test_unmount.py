"""`unmount` while a database cannot be reached. Its like for git is in test_syncing.py."""

from tests.support.team import go_offline, joined


def test_unmount_fails_while_a_bullet_waits_for_a_database(team):
    go_offline(site := joined(team.machine()))
    site.slotfs("remember", "Tag first")
    assert "1 change of missions/default" in site.slotfs("unmount", status=1).stderr
    site.slotfs("unmount", "--yes")
