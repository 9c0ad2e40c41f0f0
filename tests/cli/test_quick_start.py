"""The commands that an agent waits for load little, and understand what typer would."""

import contextlib
import sys

import pytest
import typer.main
from hypothesis import given, settings
from hypothesis import strategies as st

from fsmount import protocol
from fsmount.cli import commands, options
from fsmount.cli.app import build_app
from fsmount.client.connection import connect
from policy.runs.ids import new_id

LISTING = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
HEAVY = {"typer", "rich", "trio", "hcl2", "lark", "asyncio", "pyfuse3"}


@pytest.mark.parametrize(
    ("words", "also"),
    [
        (["recall", "zebras", "-n", "3"], {"msgspec", "typing"}),
        (["remember", "Zebras need the VPN"], {"msgspec", "typing"}),
        (["hook", "claude", "prompt"], {"msgspec", "typing", "json", "re"}),
        (["context"], set()),
        (["mcp", "--for", "claude"], set()),
    ],
)
def test_no_framework_parser_or_event_loop_is_loaded(common, words, also):
    command = [sys.executable, "-c", f"{LISTING}from fsmount.cli.main import main; main()", *words]
    loaded = set(common.call(command, input='{"session_id": "any"}').stderr.split())
    assert "fsmount.cli.main" in loaded
    assert not loaded & (HEAVY | also)


@pytest.mark.parametrize("name", ["recall", "remember", "context", "run", "agent", "hook"])
def test_what_the_quick_parser_takes_means_the_same_to_typer(name):
    command, slow = commands.load(name), typer.main.get_command(build_app(name)).commands[name]
    flags = [flag for one in options.parameters_of(command).values() for flag in one.flags]

    @settings(max_examples=150)
    @given(st.lists(st.sampled_from([*flags, "--", "-", "-x", "", "0", "7", "json", "a b"]), max_size=5))
    def compare(words):
        if (quick := options.parse(command, words)) is not None:
            parsed = slow.make_context(name, list(words)).params
            for key, value in quick.items():
                assert (value or None) == (
                    (list(parsed[key]) if isinstance(value, list) else parsed[key]) or None
                )

    compare()


def test_a_request_to_start_a_run_that_is_sent_again_starts_no_second_one(site):
    daemon, request = connect(str(site.store)), protocol.StartRun("default", new_id(), None, None, [])
    with contextlib.closing(daemon):
        assert daemon.ask(request) == daemon.ask(request)
    assert len(site.json("runs")) == 1
