"""Undo, restore and redact after random work by several runs and the owner."""

import os
import random
import shutil
from pathlib import Path

import pytest

from tests.history import random_work
from tests.support.history import all_contents, snapshot
from tests.support.site import files_holding

SEEDS = range(int(os.environ.get("HISTORY_SEEDS", "3")))
WORK = Path(random_work.__file__).read_text()


def protected(tree):
    return {path: state for path, state in tree.items() if path.split("/")[0] in ("lessons.md", "skills")}


def differences(one, other):
    return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}


def related(path, others):
    return any(f"{path}/".startswith(f"{other}/") or f"{other}/".startswith(f"{path}/") for other in others)


@pytest.mark.parametrize("in_turns", [False, True], ids=["one after another", "in turns"])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_way_back_can_be_trusted(site, seed, in_turns):
    secret, names, chance = f"hunter2-{seed}-marker", ["r0", "r1", "r2"], random.Random(seed)
    (site.notes / "skills").mkdir()
    (site.notes / "lessons.md").write_text("- reviewed\n")
    random_work.work(site.notes, f"{seed} owner", 40, secret)
    start = snapshot(site.notes)

    runs = {name: site.agent(name) for name in names}
    for run in runs.values():
        run.py(WORK)
    turns = [*names, *chance.choices([*names, "owner"], k=12)] if in_turns else names
    owners = set()
    for turn, name in enumerate(turns):
        before = snapshot(site.notes)
        if name == "owner":
            random_work.work(site.notes, f"{seed} {turn}", 3, secret)
            owners |= differences(before, snapshot(site.notes))
        else:
            runs[name].py(f"work('/slots/notes', '{seed} {turn}', {8 if in_turns else 40}, {secret!r})")
            assert protected(snapshot(site.notes)) == protected(before)
    for run in runs.values():
        run.end()
    guarded = protected(snapshot(site.notes))

    # Redact comes first, so that undo and restore have to work on what it leaves.
    def clean(data):
        return data.replace(secret.encode(), b"[REDACTED]") if isinstance(data, bytes) else data

    def cleaned(tree):
        return {path: (clean(data), mode) for path, (data, mode) in tree.items()}

    tree, versions, log = snapshot(site.notes), all_contents(site.notes), site.json("log", "--all")
    site.slotfs("redact", "--text", "-", "--yes", input=secret)
    assert files_holding(site.store, secret.encode()) == []
    assert snapshot(site.notes) == cleaned(tree)
    assert all_contents(site.notes) == set(map(clean, versions))
    assert [row | {"size": 0} for row in site.json("log", "--all")[-len(log) :]] == [
        row | {"size": 0} for row in log
    ]

    named = {}
    for name in sorted(names, key=turns[::-1].index):
        report = site.json("undo", "--run", name, "--yes", status=None)
        named |= {
            path.removeprefix("shared/notes/"): why
            for path, why in (report["refused"] | report["remarks"]).items()
        }
        assert protected(snapshot(site.notes)) == cleaned(guarded)
    assert in_turns or not named, named
    unlike = differences(cleaned(start), snapshot(site.notes))
    assert [path for path in unlike if not related(path, {*named, *owners})] == []

    tree = snapshot(site.notes)
    for path in site.notes.iterdir():
        site.run("slotfs remember meanwhile") if path.name == "d" else None
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    site.slotfs("restore", "shared/notes", status=None)
    assert {path: state for path, state in snapshot(site.notes).items() if path in tree} == tree
