"""Which run an id means, and whether it may start."""

import random
from collections.abc import Collection, Sequence

from policy.callers import Run
from policy.errors import SlotfsError, UsageError
from policy.names import name_fault
from policy.runs.expiry import Record
from policy.units import show_time


def new_id(seed: str) -> str:
    """As Squadron makes them. The same `seed` gives the same id."""
    return "".join(random.Random(seed).choices("abcdefghijklmnopqrstuvwxyz0123456789", k=12))


def split_run_name(name: str, mission: str | None = None) -> tuple[str | None, str]:
    """`RUN` or `MISSION/RUN`, as mission and id."""
    prefix, slash, run_id = name.partition("/")
    if not slash:
        prefix, run_id = mission or "", name
    if fault := name_fault(run_id) or (slash and name_fault(prefix)):
        raise UsageError(f"The run id `{name[:60]}` {fault}. Choose one of letters, digits, `-` and `_`.")
    if mission and prefix != mission:
        raise UsageError(f"`{name}` names mission `{prefix}`, but --mission names `{mission}`. Drop one.")
    return prefix or None, run_id


def choose_run(known: Sequence[Run], mission: str | None) -> Run | None:
    """Of the `known` runs that share an id, the one that is meant. None if there is none."""
    matching = [run for run in known if mission in (None, run.mission)]
    if len(matching) > 1:
        names = ", ".join(map(str, matching))
        raise UsageError(f"Several runs have the id {known[0].id}. Write MISSION/RUN, one of: {names}.")
    if known and not matching:
        raise SlotfsError(
            f"The id {known[0].id} belongs to a run of mission `{known[0].mission}`. Choose another id."
        )
    return matching[0] if matching else None


def full_name(given: str, names: Collection[str], last: str | None) -> str:
    """The one of `names` that `given` is, or starts. `last` is what that word means. Else `given` itself."""
    ids = {name: name if "/" in given else name.rpartition("/")[2] for name in names}
    if given in ids.values() or not given:
        return given
    matching = sorted(name for name, own in ids.items() if own.startswith(given))
    if given == "last":
        return last or given
    if len(matching) > 1:
        raise UsageError(f"Several runs start with `{given}`. Give more of the id.", matching[:10])
    return matching[0] if matching else given


def refuse_expired(run: Run, record: Record, now: float) -> None:
    if record.expires is not None and record.has_expired(now):
        raise SlotfsError(
            f"Run {run.id} expired at {show_time(record.expires)} and cannot be resumed."
            " Start one with a new id."
        )


def id_is_free(record: Record, last_live: float, history_keep: float, now: float) -> bool:
    """By then history no longer names the run."""
    return record.has_expired(now - history_keep) and last_live < now - history_keep
