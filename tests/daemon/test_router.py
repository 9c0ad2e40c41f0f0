"""The router, by both of its pipes."""

import contextlib
import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import time
import uuid

import msgspec.inspect as kinds
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsmount.cli import client
from fsmount.cli.requests import Request, Restart, Unmount, to_json
from fsmount.daemon.command_line import CommandLine, commands
from fsmount.daemon.lifecycle import load_features
from tests.context.test_hooks import Program
from tests.support.site import SLOTFS, command_line, name_for, request_line, through_slot

TEXTS = st.text() | st.sampled_from(
    ["", "..", "r1", "default", "shared/notes", "a/b/c", "\udcff", "\ud800", "x" * 300]
)
ANYTHING = TEXTS | st.none() | st.booleans() | st.integers() | st.floats() | st.lists(TEXTS, max_size=2)
load_features()
# They end the daemon, or make a folder wherever they are told to.
RISKY = (Unmount.__name__, Restart.__name__, "StartTidy", "EnsureProject")
REQUESTS = [kind for kind in Request.__subclasses__() if kind.__name__ not in (*RISKY, CommandLine.__name__)]
# They connect to whatever host a made-up URL names.
SERVED = [name for name, one in commands().items() if one.is_served and name not in ("share", "join")]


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
        case kinds.ListType() | kinds.VarTupleType():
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
        kinds.BytesType: st.binary().map(to_json),
        kinds.CustomType: st.sampled_from(["shared/notes", "missions/none", "scratchpads/default/r1"])
        | TEXTS,
    }
    return simple.get(type(kind), TEXTS)


def on_socket(site, line):
    with contextlib.closing(client.connect(str(site.store))) as peer:
        peer.sendall(line)
        with open(peer.fileno(), "rb", closefd=False) as replies:
            return json.loads(replies.readline())


def test_any_request_gives_a_result_or_a_clear_error(site):
    site.run("echo x > /slots/notes/a", "--id", "r1")
    complaints, understood = set(), set()

    @settings(max_examples=20)
    @given(is_wild=st.booleans(), data=st.data())
    def ask(kind, is_wild, data):
        fields = kinds.type_info(kind).fields
        values = {field.name: data.draw(ANYTHING if is_wild else likely(field.type)) for field in fields}
        line = request_line(kind.__name__.lower(), values, folder=str(site.work))
        reply = on_socket(site, line) if data.draw(st.booleans()) else through_slot(site.notes, line)
        complaints.add(reply.get("error", ""))
        understood.update([] if "does not know" in reply.get("error", "") else [kind])

    for kind in REQUESTS:
        ask(kind)
    assert [text for text in complaints if "met a bug" in text] == []
    assert understood == set(REQUESTS)


def test_any_command_line_gives_a_result_or_a_clear_error(site):
    site.run("echo x > /slots/notes/a", "--id", "r1")

    @settings(max_examples=25)
    @given(data=st.data())
    def ask(name, data):
        flags = [flag for one in commands()[name].parameters.values() for flag in one.flags]
        words = data.draw(st.lists(st.sampled_from([*flags, "-", "1", "notes/a:1"]) | TEXTS, max_size=4))
        fields = command_line(name, *words)
        while reply := on_socket(site, request_line("commandline", fields, folder=str(site.work))).get(
            "result"
        ):
            assert "met a bug" not in str(reply["output"])
            if not (question := reply["question"]):
                break
            if question[2]:
                sound = {"path": ["/", False, False, False], "environment": {}, "file": [1, "x", ""]}
                answer = data.draw(st.just(sound.get(question[0], "text")) | ANYTHING)
                fields["terminal"].setdefault("answers", {})[question[2]] = answer
            else:
                break

    for name in SERVED:
        ask(name)


@pytest.mark.parametrize("line", [b"\xff", b"[]", b'["_service", {}, {}]', b'["hello", {}]', b"[" * 100_000])
def test_nonsense_gets_an_error(common, line):
    assert "does not know this request" in on_socket(common, line + b"\n")["error"]
    assert "does not know this request" in through_slot(common.notes, line + b"\n")["error"]


def test_a_connection_that_fails_costs_only_itself(site):
    """Without descriptors, the daemon can neither accept a connection nor tell who makes it."""
    site.expected_in_log.append("")
    daemon = psutil.Process(site.pid())
    limits = daemon.rlimit(resource.RLIMIT_NOFILE)
    for spare in range(4):
        daemon.rlimit(resource.RLIMIT_NOFILE, (daemon.num_fds() + spare, limits[1]))
        caller = site.spawn(SLOTFS, "status", stderr=subprocess.STDOUT)
        time.sleep(0.15)
        daemon.rlimit(resource.RLIMIT_NOFILE, limits)
        assert "Traceback" not in caller.communicate(timeout=20)[0]
    for _ in range(50):  # Those that hang up before their reply.
        with contextlib.closing(client.connect(str(site.store))) as peer:
            peer.sendall(request_line("commandline", command_line("status")))
    assert site.status()["pid"] == daemon.pid


def test_a_request_to_start_a_run_that_is_sent_again_starts_no_second_one(site):
    line = request_line("commandline", command_line("binds"), folder=str(site.work))
    assert on_socket(site, line) == on_socket(site, line)
    assert len(site.json("runs")) == 1


def test_a_run_gets_no_command_of_the_owners_through_a_slot(site):
    agent = site.agent("r")
    for line in (request_line("unmount", {"force": True}), request_line("commandline", command_line("log"))):
        agent.py(f"file = open(notes / '.slot/rpc', 'r+b', 0); file.write({line!r}); file.seek(0)")
        assert "Only the owner" in agent.py("file.read().decode()")


def test_a_name_changes_nothing(site):
    in_name = site.notes / ".slot" / name_for("remember", "--slot", "notes", "x")
    assert "Read-only" in json.loads(in_name.read_bytes())["error"]
    assert not (site.notes / "memory.md").exists()


def sandbox(site, *flags, mission="default", without=()):
    """A runner's own, with these flags after the run's binds."""
    binds = [b for b in site.json("binds", "--mission", mission)["binds"] if b["name"] not in without]
    words = [word for bind in binds for word in ("--bind", bind["source"], bind["target"])]
    hidden = ["--tmpfs", site.tree, "--tmpfs", site.store]
    top = [word for name in os.listdir("/") for word in ("--dev-bind-try", f"/{name}", f"/{name}")]
    return lambda script, **options: site.call(
        ["bwrap", *top, *words, *hidden, *flags, "sh", "-ec", script], **options
    )


def test_a_read_only_bind_stays_so_beside_one_that_is_not(site):
    inside = sandbox(site, "--remount-ro", "/slots/notes")
    inside("slotfs remember Kept")
    assert "Read-only" in inside("slotfs remember --slot notes Refused", status=1).stderr
    assert "Kept" in (site.memory / "memory.md").read_text()
    assert not (site.notes / "memory.md").exists()


def test_a_long_request_passes_read_only_binds(site):
    (site.work / "AGENTS.md").write_text("Tabs, always.\n" * 2000)
    inside = sandbox(
        site, *(w for n in ("memory", "notes", "scratchpad") for w in ("--remount-ro", f"/slots/{n}"))
    )
    assert inside("slotfs context --include AGENTS.md").stdout.count("Tabs, always.") == 2000


def test_an_agent_outside_any_run_reaches_only_what_its_sandbox_shows(site):
    site.slotfs("remember", "The quince is unripe")
    site.slotfs("remember", "--slot", "notes", "The quince is ripe")
    inside = sandbox(site, mission="reader")
    assert "is ripe" in inside("slotfs recall quince; slotfs context").stdout
    assert "unripe" not in inside("SLOTFS_MISSION=default slotfs recall quince", status=None).stdout
    assert "unripe" not in inside("SLOTFS_MISSION=default slotfs context", status=None).stdout


def test_a_run_without_slots_has_its_commands(site):
    assert "has no slots" in site.run("slotfs context", "--mission", "empty").stdout


WITHOUT_SOCKETS = """
import _socket, errno, sys
def refuse(*_): raise PermissionError(errno.EPERM, "Operation not permitted")
_socket.socket = refuse
from fsmount.cli.main import main
main()"""


def test_commands_work_through_the_tree_where_sockets_are_forbidden(site):
    def slotfs(*words, **options):
        return site.call([sys.executable, "-c", WITHOUT_SOCKETS, *words], **options).stdout

    slotfs("remember", "-", input="Zebras need the VPN")
    assert "VPN" in slotfs("recall", "zebras")
    assert "missions/default/memory.md" in slotfs("log")
    assert "Mounted at" in slotfs("status")


def test_a_conversations_own_sandbox_works_through_the_tree(site):
    """As Claude Code's: no sockets, and all read-only but what the settings allow."""
    program = Program(site)
    program.start()
    command = shlex.join([sys.executable, "-c", WITHOUT_SOCKETS])
    read_only = "bwrap --ro-bind / / --unshare-pid --proc /proc --dev /dev"
    writable = f"{read_only} --bind {site.tree} {site.tree}"
    program.sh(f"{writable} {command} remember The zebra feeder jams")
    assert "jams" in program.sh(f"{read_only} {command} recall zebra")
    assert "Read-only" in program.sh(f"{read_only} {command} remember More", status=1)
    assert "Only the owner" in program.sh(f"{writable} {command} log", status=1)
    assert site.json("log", "missions/shop")[0]["run"] == site.json("runs")[0]["id"]


OLD_DAEMON = """
import json, socket, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind("daemon.sock")
listener.listen()
print(flush=True)
while True:
    with listener.accept()[0] as peer, peer.makefile("rwb", 0) as stream:
        for line in stream:
            stream.write(b'{"error": "The daemon does not know this request.", "exit_code": 2}\\n')
"""


def test_a_daemon_of_an_earlier_release_gets_one_message_whose_remedy_works(unmounted):
    """The stand-in answers as those releases do."""
    site = unmounted.configure()
    (site.store / ".slotfs").mkdir(parents=True)
    old = site.spawn(sys.executable, "-c", OLD_DAEMON, cwd=site.store / ".slotfs")
    old.stdout.readline()
    lines = ("status", "remember x", "restart", "unmount", "mount", "run true", "mcp")
    (said,) = {site.slotfs(*line.split(), status=1).stderr for line in lines}
    assert "`slotfs unmount --yes` and then `slotfs mount`" in said
    given = json.dumps({"session_id": str(uuid.uuid4())})  # A conversation is told once until a reboot.
    assert "another release" in site.slotfs("hook", "claude", "start", input=given).stdout
    site.slotfs("unmount", "--yes")
    assert old.wait(5) == -signal.SIGTERM
    site.slotfs("mount")
