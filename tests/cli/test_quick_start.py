"""A command that the daemon serves loads next to nothing."""

import sys

import pytest

HEAVY = {"typer", "rich", "trio", "hcl2", "lark", "asyncio", "pyfuse3", "msgspec", "typing", "psutil"}


@pytest.mark.parametrize(
    "line",
    [
        "recall zebras -n 3",
        "remember Zebras need the VPN",
        "remember -",
        "hook claude prompt",
        "context",
        "status",
        "log memory.md",
        "inbox",
        "runs",
        "diff",
        "mcp --for claude",
        "mcp",
    ],
)
def test_no_framework_parser_or_event_loop_is_loaded(common, line):
    command = [sys.executable, "-X", "importtime", "-c", "from fsmount.cli.main import main; main()"]
    loaded = set(common.call([*command, *line.split()], input='{"session_id": "any"}').stderr.split())
    assert "fsmount.cli.main" in loaded
    assert not loaded & (HEAVY if "mcp" in line else HEAVY | {"json", "re"})
