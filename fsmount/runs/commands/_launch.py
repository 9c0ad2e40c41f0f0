"""A program in a run, from its start to the closing words."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from backends.anchor import closing
from backends.store import Store
from fsmount.cli.client import NoDaemon
from fsmount.cli.options import flag, option
from fsmount.conversations.following import following
from fsmount.programs.homes import ProjectHome
from fsmount.projects.requests import FindProject
from fsmount.runs.caches import Caches
from fsmount.runs.links import RunLinks
from fsmount.runs.requests import EndRun, PlanRun, StartRun
from fsmount.sandbox import bubblewrap
from fsmount.sandbox.caches import cache_binds
from fsmount.sandbox.plan import Sandbox, absolute_path, existing_path, inherited_environment
from fsmount.sandbox.pnpm import pnpm_binds
from fsmount.sandbox.started_run import StartedRun
from fsmount.sandbox.supervise import supervise
from policy.callers import Run
from policy.errors import SlotfsError, UsageError
from policy.names import SANDBOX_SLOTS
from policy.runs.sandbox import HiddenPaths, SandboxSettings

READS = option("--read", "PATH", "Let it read this, though it is a key or a login. Repeatable.")
HIDDEN = option("--hide", "PATH", "Keep this out of its sight. Repeatable.")
DEVICES = option("--device", "PATH", "Let it use this device. Repeatable.")
NO_SANDBOX = flag("--no-sandbox", "Run on the host. The rules then prevent accidents only.")
DIRECT_SCRATCH = flag("--direct-scratch", "Bind the scratchpad from the disk: faster, with no quota.")


class RunOptions(NamedTuple):
    mission: str | None
    name: str | None
    settings: SandboxSettings
    """From the command line."""
    sandbox: bool
    requires_memory: bool = False
    is_read_only: bool = False
    removes_scratchpad: bool = False

    def refuse_unfit(self) -> None:
        """Before anything is mounted or made."""
        asked = self.settings
        if self.sandbox:
            bubblewrap.find_bubblewrap()
        elif not asked.has_network or asked.direct_scratch or asked.hide:
            raise UsageError(
                "--no-network, --hide and --direct-scratch need the sandbox. Drop them, or drop --no-sandbox."
            )
        for path in asked.write:
            existing_path(path)
        for path in asked.read:
            if not os.path.exists(absolute_path(path)):
                raise UsageError(f"There is no {path} to read. Check the path, or take it out of --read.")


class Launch(NamedTuple):
    command: Sequence[str]
    variables: Mapping[str, str] = {}
    only_writable: str | None = None
    """If set, the run may write no other path of the host's: not even its working folder."""


class Program(NamedTuple):
    name: str
    launch: Callable[[StartedRun, str], Launch]
    """Called once the run has started, with the folder that will hold its slots."""
    defaults: SandboxSettings = SandboxSettings()
    """The config and the command line refine these."""
    readable: Sequence[str] = ()
    is_agent: bool = False
    """If so, it holds a conversation, and may write all of the git work tree that it starts in."""

    @classmethod
    def plain(cls, command: Sequence[str]) -> "Program":
        return cls(command[0], lambda run, slots: Launch(command))


def project_home(store: str, mission: str, program: Program, settings: SandboxSettings) -> ProjectHome:
    def caches() -> str:
        return os.path.join(os.path.dirname(Caches(Store(store)).use(mission)[0]), "home")

    def mission_of(folder: str, time: float) -> str | None:
        return FindProject(os.path.realpath(folder), time).ask()[0]

    return ProjectHome(store, mission, program.name, settings.write, caches, mission_of)


def run_program(
    home_as_named: str, options: RunOptions, program: Program, notify: Callable[[str], None]
) -> int:
    """Returns its exit status."""
    plan = PlanRun(options.mission, options.name, options.requires_memory).ask()
    hidden, sandbox = plan.hidden, None
    settings = program.defaults.refined(plan.settings).refined(options.settings)
    for notice in plan.notices:
        notify(notice)
    if options.sandbox:
        home = project_home(hidden.home, plan.mission, program, settings)
        sandbox = Sandbox(
            hidden, settings, home_as_named, home, readable=program.readable, whole_work_tree=program.is_agent
        )
        for path in settings.hide:
            if not os.path.exists(absolute_path(path)):
                notify(f"There is no {path} to hide.")
    elif plan.settings.hide or not plan.settings.has_network:
        notify("Without the sandbox, the config's `hide` and `network` do not apply.")
    given = sandbox.view.given if sandbox else []
    start = StartRun(plan.mission, options.name, program.name, given, program.is_agent, options.is_read_only)
    run = start.ask()
    with following(hidden.home, run, program.name, notify, is_sandboxed=options.sandbox):
        if sandbox:
            status = _run_in_sandbox(sandbox, hidden, settings, run, program, notify)
        else:
            status = _run_on_host(hidden, settings, run, program, notify)
    for line in _closing_words(run, status, options.removes_scratchpad and status == 0):
        notify(line)
    return status


def _run_in_sandbox(
    sandbox: Sandbox,
    hidden: HiddenPaths,
    settings: SandboxSettings,
    run: StartedRun,
    program: Program,
    notify: Callable[[str], None],
) -> int:
    environment = inherited_environment(hidden) | run.variables(SANDBOX_SLOTS)
    if settings.tmpdir == "private":
        environment["TMPDIR"] = "/tmp"
    elif not run.has_scratchpad:
        environment.pop("TMPDIR", None)
    stored_caches = Caches(Store(hidden.home))
    cache, is_new = stored_caches.use(run.mission)
    binds = bubblewrap.slot_arguments(run, hidden.home if settings.direct_scratch else None)
    binds += cache_binds(sandbox.view, cache, environment, is_new=is_new, offline=not settings.has_network)
    binds += bubblewrap.door_arguments(run)
    binds += pnpm_binds(sandbox.view, os.path.dirname(cache), environment)
    if settings.key_agents:
        from fsmount.sandbox.key_agents import key_agent_binds

        binds += key_agent_binds(sandbox.view, environment)
    launch = program.launch(run, SANDBOX_SLOTS)
    if launch.only_writable:
        sandbox.view.freeze(but=launch.only_writable)
    try:
        return sandbox.run(binds, launch.command, environment | dict(launch.variables), notify=notify)
    finally:
        stored_caches.touch(run.mission)


def _run_on_host(
    hidden: HiddenPaths,
    settings: SandboxSettings,
    run: StartedRun,
    program: Program,
    notify: Callable[[str], None],
) -> int:
    own = run.variables(run.links)
    if settings.tmpdir == "private":
        own.pop("TMPDIR", None)
    RunLinks(Store(hidden.home)).make(Run(run.mission, run.id), {b.name: b.source for b in run.binds()})
    command, variables, _ = program.launch(run, run.links)
    # By this descriptor, a `slotfs` that has lost its environment finds the run.
    with closing(os.open(run.links, os.O_PATH)):
        try:
            return supervise(command, inherited_environment(hidden) | own | dict(variables))
        except OSError as error:
            notify(f"Cannot run {command[0]}: {error.strerror}.")
            return 127 if isinstance(error, FileNotFoundError) else 126


def _closing_words(run: StartedRun, status: int, removes_scratchpad: bool) -> list[str]:
    ended = f"Run {run.id} of mission {run.mission} has ended."
    fate = f" Its scratchpad expires at {run.expires}." if run.expires else " Its scratchpad never expires."
    fate = fate if run.has_scratchpad else ""
    try:
        remembered, warnings, is_gone = EndRun(status, removes_scratchpad).ask()
    except NoDaemon:
        lost = f"The daemon stopped during the run, which lost its slots. Resume with --id {run.id}."
        return [ended + fate, lost]
    except SlotfsError:  # A newer daemon has taken over. It sees the run end all the same.
        return [ended + fate]
    ended += " Its scratchpad is deleted." if is_gone else fate
    return [*remembered, ended, *(f"Warning: {warning}" for warning in warnings)]
