"""From a program's name to that program in a run of its project's mission."""

import contextlib
import os
import shlex
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from fsmount.automemory.requests import OpenAutoMemory
from fsmount.context.requests import GetContext
from fsmount.host.places import find_places
from fsmount.programs.hooks import Moment
from fsmount.programs.known import program_named
from fsmount.programs.program import FILES_DESCRIPTOR, AgentProgram, Handover, Wiring, own_command
from fsmount.programs.transcripts import home_of
from fsmount.runs.commands._launch import Launch, Program
from fsmount.sandbox.checkouts import GIT_PLACE
from fsmount.sandbox.plan import private_folder
from fsmount.sandbox.started_run import StartedRun
from policy.errors import SlotfsError, UsageError
from policy.names import AGENT_VARIABLE, MISSION_SLOT
from policy.notes.auto_memory import folder_for
from policy.runs.sandbox import SandboxSettings

# The command itself sees to the end of a turn, and of the conversation.
_MOMENTS: Collection[Moment] = ("start", "prompt", "compact")


@contextlib.contextmanager
def agent_program(
    name: str,
    arguments: Sequence[str],
    notify: Callable[[str], None],
    *,
    sandboxed: bool,
    read_only: bool = False,
) -> Iterator[Program]:
    """One that is `read_only` has its prompt on standard input, in place of the context."""
    program, found = program_named(name, "Start any other program with `slotfs run`."), shutil.which(name)
    if found is None:
        raise SlotfsError(f"{name} is not on your PATH. Install it: npm install -g {program.package}")
    executable = os.path.join(os.path.realpath(os.path.dirname(found)), name)
    command_line, store = program.command_line, find_places().home
    with contextlib.ExitStack() as stack:
        files = stack.enter_context(private_folder())

        def launch(run: StartedRun, slots_folder: str) -> Launch:
            if command_line.manages(arguments):
                return Launch([executable, *arguments])
            slots = {
                slot: f"{slots_folder}/{slot}" if sandboxed else f"{run.mountpoint}/{address}"
                for slot, address in sorted(run.slots.items())
            }
            moments = () if read_only or program.has_hooks() else _MOMENTS
            wiring = Wiring(program, moments, _mcp_server(run, slots_folder), [slots_folder, *slots.values()])
            for obstacle in () if read_only else program.obstacles(wiring):
                notify(f"{program.title}: {obstacle}")
            own_notes = _own_notes(program, slots, arguments, notify, sandboxed, read_only)
            handover = Handover(
                wiring=wiring,
                settings=dict(program.settings(wiring)),
                context=GetContext().ask() if command_line.takes_context and not read_only else "",
                own_notes=own_notes,
                slots_folder=slots_folder,
                slots=slots,
                writable=[path for slot, path in slots.items() if run.slots[slot] not in run.unwritable],
                sandboxed=sandboxed,
                home=home_of(store, run.mission),
                files=files,
                variables={AGENT_VARIABLE: "1" if command_line.takes_context else "hooks"},
                afterwards=stack,
                notify=notify,
            )
            try:
                words = program.launch(handover, [*(command_line.piped if read_only else ()), *arguments])
            except (TypeError, AttributeError) as error:  # It has added to the user's settings.
                raise UsageError(
                    f"One of {program.title}'s settings has the wrong type ({error}). Mend it."
                ) from None
            # Opened inside the sandbox: a descriptor of a folder outside it would be a way out.
            opening = ["bash", "--posix", "-c", f'exec "$@" {FILES_DESCRIPTOR}<"$0"', files]
            variables = {"BASH_ENV": handover.write("bash-env", _shell_start()), **handover.variables}
            only_writable = files if handover.forbids_writes else None
            return Launch([*opening, executable, *words], variables, only_writable)

        defaults = SandboxSettings(write=[files], tmpdir="private")
        readable = [os.path.dirname(executable), _installation(executable)]
        yield Program(name, launch, defaults, readable, is_agent=True)


def _own_notes(
    program: AgentProgram,
    slots: Mapping[str, str],
    arguments: Sequence[str],
    notify: Callable[[str], None],
    sandboxed: bool,
    read_only: bool,
) -> str | None:
    """The folder in the memory for the program's own notes."""
    if not (own := program.auto_memory) or MISSION_SLOT not in slots:
        return None
    is_loaded = own.is_on(os.getcwd(), os.environ, arguments)
    is_one, notices = (True, []) if read_only else OpenAutoMemory(program.name, sandboxed, is_loaded).ask()
    for notice in notices:
        notify(notice)
    return f"{slots[MISSION_SLOT]}/{folder_for(program.name)}" if is_one else None


def _mcp_server(run: StartedRun, slots_folder: str) -> dict[str, object]:
    variables = {name: value for name, value in run.variables(slots_folder).items() if name != "TMPDIR"}
    return {"command": own_command(), "args": ["mcp"], "env": variables | {AGENT_VARIABLE: "1"}}


def _shell_start() -> str:
    """What bash reads at its start. Debian's login shells set PATH anew, and lose `slotfs` and our git."""
    launcher = shlex.quote(os.path.dirname(own_command()))
    theirs = f". {shlex.quote(file)}\n" if (file := os.environ.get("BASH_ENV")) else ""
    git = f'[ ! -d {GIT_PLACE}/bin ] || [ "${{PATH%%:*}}" = {GIT_PLACE}/bin ] || PATH={GIT_PLACE}/bin:$PATH'
    return f'{theirs}command -v slotfs >/dev/null || PATH="$PATH":{launcher}\n{git}\n'


def _installation(executable: str) -> str:
    top, in_package, _ = os.path.realpath(executable).partition("/node_modules/")
    return top + in_package.rstrip("/")
