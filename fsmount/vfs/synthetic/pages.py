"""The text of the tree's `README.md` and of `.slot/status`."""

from collections.abc import Iterable, Sequence
from itertools import starmap

from policy.access.refusals import Refused
from policy.config.model import Config
from policy.runs.expiry import Record, shown_expiry
from policy.slots import SlotSpec
from policy.text import one_line, printable
from policy.units import show_size

_GUIDE = """\
# Agent memory

This folder is served by slotfs. Each slot below is an ordinary folder: use any program on it.
The levels above the slots follow the config, and are read-only.
"""
_HINTS = """\
- `activity/<mission>.md` shows what its agents learned in the last week.
- `context/<mission>.md` is the text that an agent of that mission starts with.
- `conversations/<mission>/` has what was said to its agents, once `slotfs import` or a hook has kept any.
- `history/` leads to earlier versions of memory files, deleted ones included.
- Each slot has an unlisted `.slot/status`, which gives its sizes and says why a change was refused.
- Reading a memory's `.slot/recall/some words` searches its notes.
- Text written to a memory's `.slot/remember` becomes a dated line of its `memory.md`.
- Text written to its `.slot/propose` waits for a person to make it a lesson.
- `mkdir scratchpads/<mission>/<name>` starts a scratchpad, which is deleted seven days later.
  Move what should last into a memory.
"""


def guide(
    config: Config,
    warnings: Sequence[str],
    pending: Sequence[object],
    refusals: Sequence[Refused],
) -> str:
    slots = [
        f"`{printable(address)}/`: {one_line(spec.description)}" for address, spec in config.readable.items()
    ]
    slots += [
        f"`scratchpads/{printable(name)}/`: one scratchpad for each run"
        for name in sorted(config.missions)
        if config.has_scratchpads(name)
    ]
    return (
        _GUIDE
        + _section("Warnings", warnings)
        + _section("Proposals that wait for `slotfs inbox`", pending)
        + _section("Slots", slots)
        + f"\n## Using it\n\n{_HINTS}"
        + _section("Latest refusals above the slots", refusals)
    )


def status(
    spec: SlotSpec, limits: str, notes: Sequence[str], warnings: Sequence[str], refusals: Sequence[Refused]
) -> str:
    text = f"# {printable(spec.address)}\n\nDescription: {one_line(spec.description)}\n"
    if not spec.traits.writable:
        text += "Read-only\n" if spec.traits.imported else "A packet, which is read-only\n"
    elif spec.rules.read_only:
        text += "Read-only for agents\n"
    if spec.rules.protected:
        text += f"Protected from agents: {printable(', '.join(spec.rules.protected))}\n"
    sections = {"Notes": notes, "Warnings": warnings, "Latest refusals": refusals}
    return text + limits + "".join(starmap(_section, sections.items()))


def scratch_limits(used: int, quota: int, record: Record | None) -> str:
    expiry = (shown_expiry(record) or "never") if record else "never, since it has no readable record"
    return (
        f"Quota: {show_size(used)} used of {show_size(quota)} ({used} of {quota} bytes)\nExpires: {expiry}\n"
    )


def _section(title: str, items: Iterable[object]) -> str:
    bullets = "".join(f"- {item}\n" for item in items)
    return f"\n## {title}\n\n{bullets}" if bullets else ""
