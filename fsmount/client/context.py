"""The context with a caller's own options."""

import os
import stat
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from fsmount.client.slots import Slots
from fsmount.context.rendering import BUDGET, render_context, with_passages
from fsmount.context.slot_context import Note
from fsmount.recall.hits import DEFAULT_BUDGET, DEFAULT_LIMIT
from policy.errors import UsageError
from policy.names import behind_socket
from policy.notes.encoding import legible, whole_characters

# Claude Code shows only a preview of more than 10,000 characters, and no character is less than a byte.
HOOK_BUDGET = 10_000


class ContextResult(NamedTuple):
    mission: str
    text: str
    slots: list[dict[str, object]]
    skills: list[dict[str, object]]
    warnings: list[str]
    left_out: list[str]


def context_of(
    slots: Slots,
    *,
    includes: Sequence[str] = (),
    budget: int = BUDGET,
    paths_only: bool = False,
    with_mountpoint: bool = False,
    omit: Collection[str] = (),
    task: str = "",
) -> ContextResult:
    """`omit` has notes that reach the prompt by another way, as `SLOT/PATH`."""
    included = [_included(path, budget) for path in includes]
    contexts = sorted(
        context._replace(
            notes=tuple(note for note in context.notes if f"{context.name}/{note.path}" not in omit)
        )
        for context in slots.contexts(as_read=not paths_only)
    )
    served = next(filter(behind_socket, slots.folders.values()), None)
    mountpoint = served or (slots.mountpoint if with_mountpoint else None)
    render = partial(
        render_context,
        slots.mission,
        contexts,
        includes=included,
        paths_only=paths_only,
        mountpoint=mountpoint,
    )
    text, left_out = render(budget=budget)
    if task.strip():
        room = min(DEFAULT_BUDGET, budget // 4)
        # More than there is room for, since the context quotes some of them already.
        hits = slots.recall(task, DEFAULT_LIMIT, 2 * DEFAULT_BUDGET).hits
        hits = [hit for hit in hits if f"{hit.slot.slot_name}/{hit.path}" not in omit]
        if hits and len(text.encode()) > budget - room:
            text, left_out = render(budget=budget - room)
        text = with_passages(text, hits, room)
    return ContextResult(
        slots.mission,
        text,
        [
            {field: getattr(context, field) for field in ("name", "kind", "description", "read_only")}
            for context in contexts
        ],
        [{"slot": context.name, **skill._asdict()} for context in contexts for skill in context.skills],
        [line for context in contexts for line in context.warning_lines],
        left_out,
    )


def _included(path: str, budget: int) -> Note:
    """Only the two ends of a large file are read."""
    try:
        with open(path, "rb") as file:
            st = os.fstat(file.fileno())
            if not stat.S_ISREG(st.st_mode) or st.st_size <= 2 * budget:
                data = file.read(2 * budget + 1)
                start = legible(whole_characters(data[: 2 * budget], 0, len(data)))
                return Note(path, len(start), start)
            start, end = (
                legible(whole_characters(os.pread(file.fileno(), budget, offset), offset, st.st_size))
                for offset in (0, st.st_size - budget)
            )
            return Note(path, st.st_size, start, end)
    except OSError as error:
        raise UsageError(f"Cannot include {path}: {error.strerror}. Name a readable file.") from None
