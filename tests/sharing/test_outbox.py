"""`remember` and `propose` without a connection, and what they cost with one."""

from tests.support.site import SLOTFS, append, eventually, files_holding, refused
from tests.support.team import go_offline, go_online, history, joined


def test_they_wait_encrypted_through_restarts_and_land_once(a, b):
    go_offline(a)
    assert "waits on this machine" in a.slotfs("remember", "zebra one").stdout
    assert "wait to be sent" in a.slotfs("unmount", status=1).stderr
    a.slotfs("unmount", "--yes")
    script = "echo zebra two > /slots/memory/.slot/remember; slotfs propose zebra 3; slotfs propose zebra 4"
    assert "waits on this machine" in a.run(script, "--id", "r1").stdout
    a.crash()
    with refused("EHOSTDOWN"):
        append(a.memory / "memory.md", "x")
    assert a.status()["waiting"] == {"missions/default": 4}
    assert "4 changes waiting" in a.slotfs("status", status=None).stdout
    assert files_holding(a.store, b"zebra") == []
    go_online(a)
    eventually(lambda: (b.memory / "memory.md").read_text().endswith("zebra two\n"))
    assert (b.memory / "memory.md").read_text().count("zebra") == 2
    assert history(b, "missions/default")[-1]["run"] == "r1"
    assert [one["lesson"] for one in b.json("inbox")["proposals"]] == ["zebra 4"]


def test_one_whose_answer_was_lost_does_not_land_again(a, b):
    for command in ("remember", "propose"):
        a.relay.hold(b"INSERT 0 1")
        writer = a.spawn(SLOTFS, command, "zebra")
        eventually(lambda: a.relay.is_holding)
        go_offline(a)
        a.relay.release()
        assert "waits on this machine" in writer.stdout.read()
        assert len(b.json("inbox")["proposals"]) == (command == "propose")
        assert (b.memory / "memory.md").read_text().count("zebra") == 1
        go_online(a)
    assert ((a.memory / "memory.md").read_text().count("zebra"), len(b.json("inbox")["proposals"])) == (1, 1)


def test_round_trips(team, a):
    (a.memory / "core.md").write_text("who I am")
    b = team.machine()
    b.configure(b.backends.partition('backend "shared')[0])
    joined(b)
    assert b.relay.round_trips <= 10

    def is_cheap():
        before = b.relay.round_trips
        b.slotfs("remember", "A fact")
        return b.relay.round_trips - before <= 3

    eventually(is_cheap)  # Now and then it has other things to ask.
