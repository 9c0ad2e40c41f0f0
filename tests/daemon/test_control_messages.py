import contextlib
import json
import socket
import threading

import msgspec.inspect as kinds
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsmount import protocol
from fsmount.client.rpc import Attempt, ask_slot
from fsmount.host.places import socket_address
from fsmount.protocol import owner, team

TEXTS = st.text() | st.sampled_from(
    ["", "..", "r1", "default", "shared/notes", "a/b/c", "\udcff", "\ud800", "x" * 300]
)
ANYTHING = TEXTS | st.none() | st.booleans() | st.integers() | st.floats() | st.lists(TEXTS, max_size=2)
ENDING = (protocol.Unmount, protocol.Restart)
CONNECTING = (team.Share, team.Join)  # To whatever host a made-up URL names.
REQUESTS = [kind for kind in protocol.Request.__subclasses__() if kind not in (*ENDING, *CONNECTING)]
assert owner.TraceLines in REQUESTS  # It is not among those that `protocol` itself has.


def likely(kind):
    match kind:
        case kinds.UnionType():
            return st.one_of(*map(likely, kind.types))
        case kinds.StrType(pattern=str(pattern)):
            return TEXTS | st.from_regex(pattern)
        case kinds.EnumType():
            return st.sampled_from(kind.cls)
        case kinds.LiteralType():
            return st.sampled_from(kind.values)
        case kinds.ListType():
            return st.lists(likely(kind.item_type), max_size=2)
        case kinds.DictType():
            return st.dictionaries(
                st.sampled_from(["session_id", "prompt", "source"]), likely(kind.value_type)
            )
        case kinds.NamedTupleType():
            return st.tuples(*(likely(field.type) for field in kind.fields))
    simple = {
        kinds.NoneType: st.none(),
        kinds.BoolType: st.booleans(),
        kinds.IntType: st.integers(0, 9),
        kinds.FloatType: st.floats(),
        kinds.BytesType: st.binary().map(protocol.to_json),
        kinds.CustomType: st.sampled_from(["shared/notes", "missions/none", "scratchpads/default/r1"])
        | TEXTS,
    }
    return simple.get(type(kind), TEXTS)


@contextlib.contextmanager
def raw_socket(site):
    with socket.socket(socket.AF_UNIX) as peer, socket_address(str(site.store)) as address:
        peer.connect(address)
        with peer.makefile("rwb", 0) as stream:
            yield lambda line: stream.write(line) and json.loads(stream.readline())


def through_slot(folder, line):
    with open(folder / ".slot/rpc", "r+b", 0) as file:
        file.write(line)
        file.seek(0)
        return json.loads(file.read())


def test_any_request_gives_a_result_or_a_clear_error(site, monkeypatch):
    monkeypatch.chdir(site.work)  # A hook without a folder takes the caller's.
    site.run("echo x > /slots/notes/a", "--id", "r1")

    @settings(max_examples=20)
    @given(is_wild=st.booleans(), data=st.data())
    def ask(kind, is_wild, data):
        fields = kinds.type_info(kind).fields
        values = {field.name: data.draw(ANYTHING if is_wild else likely(field.type)) for field in fields}
        line = json.dumps([kind.wire_name(), values]).encode() + b"\n"
        is_for_socket = kind.audience in (protocol.Audience.OWNER, protocol.Audience.STRANGER)
        is_for_socket |= kind.__name__.endswith("Command") and data.draw(st.booleans())
        reply = on_socket(line) if is_for_socket else through_slot(site.notes, line)
        complaints.add(reply.get("error", ""))
        understood.update([] if "does not know" in reply.get("error", "") else [kind])

    complaints, understood = set(), set()
    with raw_socket(site) as on_socket:
        for kind in REQUESTS:
            ask(kind)
    assert [text for text in complaints if "met a bug" in text or "has stopped" in text] == []
    assert understood == set(REQUESTS)


def test_a_slot_answers_no_request_of_the_owners_and_a_name_changes_nothing(site):
    assert (
        "does not know" in through_slot(site.notes, protocol.encode_request(protocol.Unmount(True)))["error"]
    )
    in_name = site.notes / ".slot" / protocol.name_for(protocol.Remember(b"x"))
    assert "changes the slot" in json.loads(in_name.read_bytes())["error"]
    assert not (site.notes / "memory.md").exists()
    assert ask_slot(str(site.notes), protocol.Remember(b"x")).slot == "shared/notes"


def test_a_reason_is_given_only_for_the_attempt_that_met_it(site):
    attempt = Attempt(str(site.notes))
    with pytest.raises(PermissionError) as caught:
        (site.notes / ".Trash").mkdir()
    assert "no trash" in attempt.explain(caught.value)
    assert Attempt(str(site.notes)).explain(caught.value) == "Operation not permitted."


def test_a_command_that_meets_the_daemon_of_release_0_1_says_what_to_do(unmounted):
    """The stand-in answers as that release does: its greeting has no version."""
    site, heard = unmounted, []
    (site.store / ".slotfs").mkdir(parents=True)
    about = {
        "pid": 1,
        "home": str(site.store),
        "mountpoint": str(site.tree),
        "config": "/c",
        "allow_other": False,
    }

    def serve():
        with listener.accept()[0] as peer, peer.makefile("rwb", 0) as stream:
            for line in stream:
                heard.append(json.loads(line))
                stream.write(json.dumps({"result": about}).encode() + b"\n")

    with socket.socket(socket.AF_UNIX) as listener, socket_address(str(site.store)) as address:
        listener.bind(address)
        listener.listen()
        (server := threading.Thread(target=serve)).start()
        said = site.slotfs("leave", "notes", status=1).stderr
        server.join()
    assert "older slotfs" in said
    assert "`slotfs unmount` and then `slotfs mount`" in said
    assert heard == [["hello", {}]]
    assert json.loads(protocol.encode_request(protocol.Unmount(force=True))) == ["unmount", {"force": True}]
