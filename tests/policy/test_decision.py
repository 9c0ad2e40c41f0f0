import errno
import stat

import pytest

from backends.kinds import SOURCES
from policy.access.decision import Act, decide
from policy.addresses import Address, resolve_slot, split_address
from policy.callers import OWNER, Author, Caller, Run, agent
from policy.config.build import build_config
from policy.errors import Refusal, UsageError
from tests.support.site import CONFIG

RUN = Run("default", "r")
CONFIGURED = build_config(
    {"main.hcl": CONFIG + 'policy "missions/default" { read_only = true }'}, None, SOURCES
)
SLOTS = {
    **CONFIGURED.memories,
    "own": CONFIGURED.scratchpad(RUN),
    "other": CONFIGURED.scratchpad(Run("default", "x")),
}
CALLERS = {
    "owner": Caller(1, OWNER),
    "run": agent(2, RUN, sandboxed=True),
    "stranger": agent(3, None, sandboxed=True),
    "retro": Caller(4, Author("retro", *RUN), RUN),
}
FILE, FOLDER = stat.S_IFREG, stat.S_IFDIR


@pytest.mark.parametrize(
    ("caller", "slot", "act", "path", "mode", "refusal"),
    [
        ("run", "shared/notes", Act.CREATE, "a.md", FILE, None),
        ("run", "shared/private", Act.READ, "a.md", FILE, "EACCES"),
        ("run", "other", Act.READ, "a", FILE, "EACCES"),
        ("run", "missions/default", Act.CHANGE, "a.md", FILE, "EROFS"),
        ("run", "missions/default", Act.PROPOSE, "", FILE, None),
        ("run", "shared/notes", Act.REMOVE, "skills", FOLDER, "EACCES"),
        ("run", "own", Act.CREATE, "lessons.md", FILE, None),
        ("run", "own", Act.HARD_LINK, "a", FILE, None),
        ("run", "own", Act.SET_ACCESS, "", FOLDER | 0o700, None),
        ("run", "own", Act.SET_ACCESS, "", FOLDER | 0o500, "EPERM"),
        ("run", "shared/notes", Act.SET_ACCESS, "", FOLDER | 0o777, "EPERM"),
        ("stranger", "shared/private", Act.CHANGE, "a.md", FILE, None),
        ("stranger", "shared/private", Act.CHANGE, "lessons.md", FILE, "EACCES"),
        ("retro", "shared/notes", Act.READ, "a.md", FILE, None),
        ("retro", "own", Act.CHANGE, "a", FILE, "EROFS"),
        ("owner", "missions/default", Act.CHANGE, "lessons.md", FILE, None),
        ("owner", "shared/notes", Act.SET_ACCESS, "", FOLDER, None),
        ("owner", "shared/notes", Act.HARD_LINK, "a", FILE, "EPERM"),
        ("owner", "shared/notes", Act.CREATE, ".slot", FOLDER, "EPERM"),
        ("owner", "own", Act.CREATE, "a", stat.S_IFCHR, "EPERM"),
    ],
)
def test_the_decision(caller, slot, act, path, mode, refusal):
    try:
        verdict = decide(CALLERS[caller], SLOTS[slot], act, path, mode)
    except Refusal as error:
        verdict = errno.errorcode[error.errno]
    assert verdict == refusal


AMONG = [Address(text) for text in ("missions/m", "shared/notes", "scratchpads/m/r")]


@pytest.mark.parametrize(
    ("given", "meant"),
    [("memory", 0), ("missions/m/", 0), ("m", 0), ("notes", 1), ("shared/notes", 1), ("scratchpad", 2)],
)
def test_a_slot_is_found_by_name_or_address(given, meant):
    assert resolve_slot(given, AMONG, "m") == AMONG[meant]


@pytest.mark.parametrize(
    "given", ["shared/memory", "shared/scratchpad", "missions/notes", "missions/other", ""]
)
def test_no_other_spelling_finds_one(given):
    with pytest.raises(UsageError, match="Its slots are: memory, notes, scratchpad"):
        resolve_slot(given, AMONG, "m")


def test_a_path_of_the_tree_splits_after_its_address():
    assert split_address("scratchpads/m/r/a/b") == ("scratchpads/m/r", "a/b")
    assert [split_address(path) for path in ("shared", "scratchpads/m", "context/a", "shared/..")] == [
        None
    ] * 4
