"""Who is asking."""

from typing import NamedTuple

from policy.addresses import SCRATCHPADS, Address


class Run(NamedTuple):
    mission: str
    id: str

    def __str__(self) -> str:
        return f"{self.mission}/{self.id}"

    @property
    def scratch_address(self) -> Address:
        return Address.of(SCRATCHPADS, *self)


class Author(NamedTuple):
    """Who made a change, as history and refusals name them."""

    role: str
    """`owner`, `agent`, or `retro` for one that only reads, in a retro or a clean-up. For a change that did
    not pass this mount, `unknown` if it was made in the store and `elsewhere` if on another machine."""
    mission: str | None = None
    run: str | None = None
    """A run's id. An owner has one only during `undo` and `restore`, so that those can be undone."""
    reverts: str | None = None
    """Of an undo: the `name` of the run or operation that it takes back."""

    @property
    def name(self) -> str:
        """`MISSION/RUN`, or the id of an owner's operation. Empty for anybody else."""
        return "/".join(filter(None, (self.mission, self.run)))

    @property
    def revives(self) -> bool:
        """Whether this is an undo or a restore, which writes only what history has."""
        return self.role == "owner" and (self.run or "").startswith(("undo-", "restore-"))

    @property
    def as_run(self) -> Run | None:
        return Run(self.mission, self.run) if self.mission and self.run else None

    def __str__(self) -> str:
        if self.role == "unknown":
            return "nobody known"
        if self.role == "elsewhere":
            return "another machine"
        if self.role == "owner":
            return f"the owner ({self.run})" if self.run else "the owner"
        return f"run {self.run}" if self.run else "an agent outside any run"

    def at(self, origin: str | None) -> str:
        return f"{self} as {origin}" if origin else str(self)


def origin_json(origin: str | None) -> dict[str, str]:
    """Nothing for a local memory, which has no `user@host`."""
    person, _, machine = (origin or "").rpartition("@")
    return {"person": person, "machine": machine} if origin else {}


OWNER = Author("owner")
NOBODY = Author("unknown")
ELSEWHERE = Author("elsewhere")


class Caller(NamedTuple):
    thread: int
    author: Author
    run: Run | None = None
    sandboxed: bool = False
    only_reads_memories: bool = False
    """Whether its run was started with --read-only."""

    @property
    def is_owner(self) -> bool:
        return self.author.role == "owner"

    @property
    def is_other_user(self) -> bool:
        """Under --allow-other, and in no sandbox that the owner would have made for them."""
        return not (self.is_owner or self.run or self.sandboxed)

    @property
    def is_retro(self) -> bool:
        return self.author.role == "retro"

    @property
    def reads_for(self) -> Run | None:
        """The run that has seen what this caller reads."""
        return None if self.is_retro else self.run


def agent(thread: int, run: Run | None, *, sandboxed: bool) -> Caller:
    return Caller(thread, Author("agent", *(run or ())), run, sandboxed)
