"""`slotfs undo`."""

from fsmount.cli.options import AS_JSON, YES, Command, flag, option
from fsmount.daemon.call import Call
from fsmount.history import reverting
from fsmount.history.authors import find_author
from fsmount.history.commands._printing import print_outcome, print_plan
from policy.text import count


@Command("History")
async def undo(
    call: Call,
    run: str = option("--run", "RUN", "The run, or an earlier undo or restore.", ...),
    dry_run: bool = flag("--dry-run", "Only show what would be taken back."),
    yes: bool = YES,
    as_json: bool = AS_JSON,
) -> None:
    """Show, then take back, all that one run did to memory. What others added since stays.

    Example: slotfs undo --run last
    """
    # Others may write while the question stands, so the answer holds for that run and those paths alone.
    run, agreed = call.state(tuple[str, set[str] | None]) or (run, None)
    author = await find_author(call, run)
    subject = call.core, call.as_operation("undo-"), author
    if dry_run or not (call.is_confirmed or (yes and as_json)):
        plan = await reverting.undo(*subject, None, dry_run=True)
        if dry_run or not as_json:
            await call.render(print_plan, call, plan, as_json)
        if dry_run:
            return
        agreed = None if yes else {change.path for change in plan.changes}
        if agreed:
            call.confirm(f"Make {count(len(plan.changes), 'change')}?", (author.name, agreed))
    await call.render(print_outcome, call, await reverting.undo(*subject, agreed, dry_run=False), as_json)
