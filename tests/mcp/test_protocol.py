"""What the specification asks of a server, line by line."""

import json
import os
import signal

import pytest

from tests.support.site import SLOTFS

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def greeting(version):
    return {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": version}}


def call(name, number=1, **arguments):
    return {"id": number, "method": "tools/call", "params": {"name": name, "arguments": arguments}}


def replies(site, *messages):
    lines = (one if isinstance(one, str) else json.dumps(one) for one in messages)
    return list(map(json.loads, site.slotfs("mcp", input="\n".join(lines)).stdout.splitlines()))


def test_an_unknown_version_gets_ours(common):
    assert replies(common, greeting("1999-01-01"))[0]["result"]["protocolVersion"] == "2025-11-25"
    meta = {"_meta": {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}}
    (reply,) = replies(common, PING | {"params": meta})
    assert reply["error"]["code"] == -32022
    assert reply["error"]["data"] == {"supported": ["2026-07-28"], "requested": "2099-01-01"}


def test_a_batch_is_answered_in_the_one_version_that_has_them(common):
    notice = {"method": "notifications/initialized"}
    _, batch = replies(common, greeting("2025-03-26"), [notice], [PING, notice, PING | {"id": 2}, 7])
    assert [reply["id"] for reply in batch] == [1, 2, None]
    assert replies(common, greeting("2025-06-18"), [PING])[1]["error"]["code"] == -32600


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("{", -32700),
        ("[]", -32600),
        ('{"id": 1}', -32600),
        ('{"id": null, "method": "ping"}', -32600),
        ('{"id": 1.5, "method": "ping"}', -32600),
    ],
)
def test_a_bad_line_gets_its_code(common, line, code):
    assert replies(common, line)[0]["error"]["code"] == code


@pytest.mark.parametrize("text", ["\ud83d", "a\0b", float("nan"), 10**400])
def test_a_tools_trouble_is_that_calls_result(common, text):
    (reply,) = replies(common, call("file_read", slot="notes", path=text))
    assert reply["id"] == 1
    assert reply["result"]["isError"]


def test_arguments_that_are_no_object_are_named_as_the_fault(common):
    (reply,) = replies(common, call("recall") | {"params": {"name": "recall", "arguments": "zebras"}})
    assert reply["error"] == {"code": -32602, "message": "`arguments` has to be an object."}


def test_a_cancelled_call_gets_no_reply(site):
    server = site.spawn(SLOTFS, "mcp")
    cancel = {"method": "notifications/cancelled", "params": {"requestId": 2}}
    print(json.dumps(PING), file=server.stdin, flush=True)
    server.stdout.readline()
    os.kill(daemon := site.pid(), signal.SIGSTOP)
    try:
        print(*map(json.dumps, (call("context", 2), cancel, PING)), sep="\n", file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline())["id"] == 1
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert server.communicate(timeout=30)[0] == ""
