"""Random work on one note, against a model that knows who wrote each line.

Facts are few, so equal lines abound. The model is a list of lines, each with its writer and its remover.
"""

import contextlib
import itertools
import os
import random
from collections import Counter
from dataclasses import dataclass

import pytest

from policy.callers import Run, agent
from policy.errors import SlotfsError

SEEDS = range(int(os.environ.get("UNDO_SEEDS", "60")))
FACTS = ["apple", "berry", "cherry"]


@dataclass(eq=False)
class Line:
    fact: str
    writer: str
    remover: str | None = None


class World:
    def __init__(self, layer, seed, stack):
        self.layer, self.chance, self.stack = layer, random.Random(seed), stack
        self.lines, self.standing, self.handles = [Line("base", "owner")], [], []
        self.undone, self.names, self.log = {}, (f"r{number}" for number in itertools.count()), []

    def new_run(self):
        self.standing.append(name := next(self.names))
        return name, agent(2, Run("default", name), sandboxed=True)

    def found(self):
        return [line.split()[-1] for line in (self.layer.folder / "memory.md").read_text().splitlines()]

    def present(self):
        return [line for line in self.lines if line.remover is None]

    async def remember(self):
        (name, caller), fact = self.new_run(), self.chance.choice(FACTS)
        await self.layer.remember(caller, fact)
        self.lines.append(Line(fact, name))
        return name, fact

    async def forget(self):
        (name, caller), fact = self.new_run(), self.chance.choice(FACTS)
        try:
            await self.layer.remember(caller, None, replaces=fact)
        except SlotfsError:
            self.standing.remove(name)
        for line in self.present():
            line.remover = name if line.fact == fact else None
        return name, fact

    async def append_to_open(self):
        """The owner's handles stay open to the end, so whatever cuts one off loses a line."""
        if len(self.handles) < 2:
            flags = self.chance.choice([os.O_WRONLY, os.O_RDWR]) | os.O_APPEND
            self.handles.append(
                await self.stack.enter_async_context(self.layer.opened(self.layer.owner, "memory.md", flags))
            )
        fact = f"held{len(self.lines)}"
        await self.chance.choice(self.handles).write(7, f"- {fact}\n".encode())  # The kernel's end is old.
        self.lines.append(Line(fact, "owner"))

    async def undo(self):
        if not self.standing:
            return None
        name = self.chance.choice(self.standing)
        # Beside a writer with a position, an undo is refused. It then counts for nothing.
        async with contextlib.AsyncExitStack() as stack:
            if self.chance.random() < 0.2:
                await stack.enter_async_context(self.layer.opened(self.layer.owner, "memory.md", os.O_RDWR))
            outcome = await self.layer.undo(name)
        if outcome.refused:
            assert "open for writing" in outcome.refused["shared/notes/memory.md"]
            return name, "refused"
        self.standing.remove(name)
        self.undone[name] = len(self.lines)
        # A line that comes back is not doubled, if somebody has written it anew.
        anew = Counter(line.fact for line in self.present() if self.is_later(line.writer, name))
        for line in self.lines:
            if line.writer == name and line.remover is None:
                line.remover = "undo"
            elif line.remover == name and line.writer not in self.undone:
                line.remover = "undo" if anew[line.fact] else None
                anew[line.fact] -= bool(anew[line.fact])
        return name

    def is_later(self, writer, run):
        return writer[0] == "r" and int(writer[1:]) > int(run[1:])

    async def undo_and_restore(self):
        """What a restore brings back stays, also where it is an undone run's."""
        name, fact = await self.remember()
        await self.layer.undo(name)
        await self.layer.restore("memory.md")
        self.standing.remove(name)
        return name, fact


@pytest.mark.parametrize("seed", SEEDS)
async def test_an_undo_takes_out_only_what_that_run_wrote(layer, seed):
    (layer.folder / "memory.md").write_text("- base\n")
    async with contextlib.AsyncExitStack() as stack:
        world = World(layer, seed, stack)
        acts = [world.remember] * 4 + [world.undo] * 3 + [world.forget, world.undo_and_restore]
        acts += [world.append_to_open] * (seed % 2)
        for _ in range(25):
            act = world.chance.choice(acts)
            world.log.append((act.__name__, await act()))
            assert Counter(world.found()) == Counter(line.fact for line in world.present()), "\n".join(
                map(str, world.log)
            )
