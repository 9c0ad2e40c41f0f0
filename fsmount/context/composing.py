"""The context with a caller's own options."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from fsmount.context.gathering import mission_contexts, note_given
from fsmount.context.own_notes import without_loaded
from fsmount.context.rendering import BUDGET, render_context, with_passages
from fsmount.context.requests import GetContext, GetInstructions
from fsmount.context.slot_context import Note
from fsmount.daemon.call import Call
from fsmount.daemon.router import handles
from fsmount.recall.hits import DEFAULT_BUDGET, DEFAULT_LIMIT
from fsmount.recall.operations import recall_for
from fsmount.runs.live import Runs
from policy.text import clip, count, printable

_OPENING_LENGTH = 2048  # Some clients cut an MCP server's instructions here.


class ContextResult(NamedTuple):
    mission: str
    text: str
    slots: list[dict[str, object]]
    skills: list[dict[str, object]]
    warnings: list[str]
    left_out: list[str]


async def compose(
    call: Call,
    mission: str | None = None,
    *,
    includes: Sequence[Note] = (),
    budget: int = BUDGET,
    paths_only: bool = False,
    with_mountpoint: bool = False,
    is_for_program: bool = False,
    task: str = "",
) -> ContextResult:
    """If it `is_for_program`, it lacks the notes that the caller's program loads by itself."""
    core, mission = call.core, await call.mission(mission)
    reader = None if paths_only and not call.caller.is_other_user else call.caller
    contexts = await mission_contexts(core, mission, reader, among=call.slots(mission))
    if is_for_program and call.caller.run:
        contexts = without_loaded(core, call.caller.run, contexts)
    render = partial(
        render_context,
        mission,
        contexts,
        includes=includes,
        paths_only=paths_only,
        mountpoint=core.mountpoint if with_mountpoint and not call.origin.slots else None,
        has_tree=bool(core.mountpoint),
    )
    text, left_out = await call.render(partial(render, budget=budget))
    if task.strip():
        room = min(DEFAULT_BUDGET, budget // 4)
        # More than there is room for, since the context quotes some of them already.
        hits = (await recall_for(call, task, DEFAULT_LIMIT, 2 * DEFAULT_BUDGET, mission=mission)).hits
        if hits and len(text.encode()) > budget - room:
            text, left_out = await call.render(partial(render, budget=budget - room))
        text = with_passages(text, hits, room)
    if not paths_only:
        await note_given(core.slots, call.caller, contexts, text)
    return ContextResult(
        mission,
        text,
        [
            {field: getattr(context, field) for field in ("name", "kind", "description", "read_only")}
            for context in contexts
        ],
        [{"slot": context.name, **skill._asdict()} for context in contexts for skill in context.skills],
        [line for context in contexts for line in context.warning_lines],
        left_out,
    )


@handles
async def _context(call: Call, request: GetContext) -> str:
    return (await compose(call, is_for_program=True)).text


@handles
async def _instructions(call: Call, request: GetInstructions) -> str:
    """An opening that stands alone, and then the context. The user seldom sees a server's standard error."""
    tools, notice = request.tools, request.notice
    with_context = not (request.has_context or call.core[Runs].is_conversation(call.caller.run))
    context = await compose(call, paths_only=not with_context)
    names = ", ".join(sorted(address.slot_name for address in call.slots(context.mission)))
    lines = [f"Tell the user: {notice}"] if notice else []
    if tools:
        lines.append(f"This server is memory that lasts between runs. Its tools: {', '.join(tools)}.")
        lines.append(f"They take paths relative to a slot, and its name: {clip(names, 300)}.")
    if "recall" in tools:
        keeping = ", and `remember` to keep a fact" if "remember" in tools else ""
        lines.append(f"Use `recall` before you work something out anew{keeping}.")
    if with_context and "context" in tools:
        lines.append(
            "The notes to start with follow. Your client may cut them: the tool `context` gives them whole."
        )
    for shown, warning in enumerate(context.warnings):
        if len("\n".join(lines)) + len(warning) > _OPENING_LENGTH - 100:
            lines.append(f"And {count(len(context.warnings) - shown, 'more warning')}, which `context` has.")
            break
        lines.append(f"Warning: {warning}")
    return "".join(f"{printable(line)}\n" for line in lines) + (f"\n{context.text}" if with_context else "")
