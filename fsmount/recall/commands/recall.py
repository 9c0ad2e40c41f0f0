"""`slotfs recall`."""

from fsmount.cli.options import AS_JSON, MISSION, ONLY_SLOT, SINCE, Command, argument, flag, option
from fsmount.daemon.call import Call
from fsmount.recall.hits import SMALLEST_BUDGET
from fsmount.recall.operations import recall_for
from fsmount.recall.periods import period_between
from policy.errors import UsageError
from policy.units import parse_budget


@Command("For agents", for_agents=True)
async def recall(
    call: Call,
    words: list[str] | None = argument("[QUERY]", "Plain words, or a file's path."),
    since: str | None = SINCE,
    until: str | None = option("--until", "WHEN", "Likewise. The day itself counts."),
    mission: str | None = MISSION,
    slot: str | None = ONLY_SLOT,
    everything: bool = flag("--all", "Every mission's memories. For the owner."),
    limit: int = option("--limit -n", "N", "At most N passages.", 30),
    budget: str = option("--budget", "SIZE", "The most that the reply may take.", "4000"),
    as_json: bool = AS_JSON,
) -> None:
    """Find the passages in memory that best answer some words.

    Example: slotfs recall "staging database VPN"
    """
    if not (words or since or until):
        raise UsageError("There is nothing to search for. Give a QUERY, or a time such as --since 2d.")
    size, period = parse_budget(budget, SMALLEST_BUDGET), period_between(since, until, call.zone)
    found = await recall_for(
        call,
        " ".join(words or ()),
        limit,
        size,
        slot=slot,
        mission=mission,
        everything=everything,
        period=period,
    )
    if as_json:
        hits = [
            {key: value for key, value in hit._asdict().items() if value is not None} for hit in found.hits
        ]
        call.out_json({"hits": hits, "complete": found.is_complete})
    elif found.hits:
        call.write(found.render())
    if found.notice and (as_json or not found.hits):
        call.err(" ".join(found.notice.splitlines()))
