"""What the commands that start a run ask of the daemon."""

from collections.abc import Sequence

from msgspec import Struct

from fsmount.cli.requests import Count, Request, Text
from fsmount.sandbox.started_run import StartedRun
from policy.runs.sandbox import HiddenPaths, SandboxSettings


class RunPlan(Struct):
    mission: str
    settings: SandboxSettings
    hidden: HiddenPaths
    notices: list[str]


class PlanRun(Request[RunPlan]):
    """The mission is the one that is named, else that of the run to be resumed, else the project's."""

    mission: Text | None
    name: Text | None = None
    requires_memory: bool = False


class StartRun(Request[StartedRun]):
    """The sender and its descendants are the run, until the sender exits."""

    mission: Text
    name: Text | None
    program: Text | None
    writable: Sequence[Text] = ()
    """What its sandbox can change."""
    is_conversation: bool = False
    is_read_only: bool = False


class JoinRun(Request[None]):
    """For an MCP server. If it is in no run, it becomes one."""

    for_agents = True
    mission: Text | None
    name: Text | None
    follows_hooks: bool = False
    """If so, it is a run of its own only until a hook reports its program's conversation."""


class EndRun(Request[tuple[list[str], list[str], bool]]):
    """The reply has what it did to memory, the warnings in its slots, and whether its scratchpad is gone."""

    exit_status: Count
    removes_scratchpad: bool = False


class FindResumable(Request[tuple[str | None, str]]):
    """The run to go on with when `program` resumes a conversation, and what to tell the user of that."""

    mission: Text | None
    program: Text
    conversation: Text | None
