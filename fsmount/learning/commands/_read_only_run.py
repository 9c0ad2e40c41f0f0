"""An agent that is given one prompt, and a sandbox in which all is read-only: for `retro` and `tidy`."""

import copy
import time
from collections.abc import Callable
from typing import NamedTuple

from backends import syscalls
from fsmount.cli.launch import mounted
from fsmount.cli.output import notify
from fsmount.host.places import find_places
from fsmount.runs.commands._launch import Program, RunOptions, project_home
from fsmount.runs.requests import PlanRun
from fsmount.sandbox import bubblewrap
from fsmount.sandbox.plan import Sandbox, inherited_environment
from fsmount.sandbox.started_run import Bind, StartedRun
from fsmount.sandbox.supervise import Exchange
from policy.errors import SlotfsError, UsageError
from policy.names import SANDBOX_SLOTS
from policy.runs.sandbox import SandboxSettings
from policy.units import parse_duration


class ReadOnlyRun(NamedTuple):
    program: Program
    settings: SandboxSettings
    """From the command line."""
    seconds: float
    home_as_named: str

    def run(
        self,
        run: StartedRun,
        prompt: str,
        output: int,
        *,
        attend: Callable[[], None] = lambda: None,
        writable: Bind | None = None,
    ) -> None:
        """Raises SlotfsError unless the program succeeds in time. `attend` is called often meanwhile."""
        info, program = PlanRun(run.mission).ask(), self.program
        settings = program.defaults.refined(info.settings._replace(write=())).refined(self.settings)
        home = project_home(info.hidden.home, run.mission, program, settings)
        sandbox = Sandbox(
            info.hidden,
            settings,
            self.home_as_named,
            home,
            readable=program.readable,
            writes_in_workdir=False,
        )
        binds = {bind.name: bind._replace(read_only=True) for bind in run.binds()}
        binds |= {writable.name: writable} if writable else {}
        environment = inherited_environment(info.hidden) | run.variables(SANDBOX_SLOTS)
        environment.pop("TMPDIR", None)
        # A program's own sandbox fails on a folder that it wrongly takes for writable.
        opened = copy.copy(run)
        opened.slots = {name: address for name, address in run.slots.items() if not binds[name].read_only}
        command, variables, _ = program.launch(opened, SANDBOX_SLOTS)
        deadline = time.monotonic() + self.seconds

        def attend_in_time() -> None:
            attend()
            if time.monotonic() > deadline:
                raise SlotfsError(
                    f"The command timed out after {self.seconds:g} s, so nothing was proposed."
                    " Allow more with --timeout."
                )

        with open(syscalls.memfd_create("prompt"), "w+b") as question:
            question.write(prompt.encode())
            question.seek(0)
            arguments = bubblewrap.bind_arguments(list(binds.values())) + bubblewrap.door_arguments(run)
            exchange = Exchange(question.fileno(), output, attend_in_time)
            status = sandbox.run(arguments, command, environment | dict(variables), exchange, notify)
        if status:
            raise SlotfsError(
                f"The command exited with {status}, so nothing was proposed. Mend it and try again."
            )


def read_only_run(program: Program, timeout: str, writes: list[str] | None, no_network: bool) -> ReadOnlyRun:
    try:
        seconds = parse_duration(timeout + "s" if timeout[-1:].isdigit() else timeout)
    except ValueError as expected:
        raise UsageError(f"--timeout cannot be `{timeout}`. Write {expected}.") from None
    settings = SandboxSettings(writes or (), network=False if no_network else None)
    RunOptions(None, None, settings, sandbox=True).refuse_unfit()
    mounted()
    return ReadOnlyRun(program, settings, seconds, find_places().home)
