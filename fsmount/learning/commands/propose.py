"""`slotfs propose`."""

from fsmount.cli.options import AS_JSON, MEMORY, MISSION, Command, argument, option
from fsmount.daemon.call import Call
from fsmount.learning.propose import propose_for
from fsmount.notes.facts import LARGEST_TEXT
from policy.errors import UsageError
from policy.notes.encoding import first_bad_line
from policy.text import decode


@Command("For agents", for_agents=True)
async def propose(
    call: Call,
    words: list[str] = argument("TEXT", "The lesson. `-` reads standard input."),
    skill: str | None = option("--skill", "NAME", "TEXT is an edit of this skill instead."),
    summary: str | None = option("--summary", "TEXT", "Why, for the reviewer."),
    slot: str | None = MEMORY,
    mission: str | None = MISSION,
    as_json: bool = AS_JSON,
) -> None:
    """Suggest a lesson, or an edit of a skill, for a person to review.

    Example: slotfs propose "Run the migrations before the tests"
    """
    if len(data := call.text_of(words, LARGEST_TEXT)) <= LARGEST_TEXT and first_bad_line(data):
        raise UsageError("The text is not UTF-8, so nothing was proposed. Give it as UTF-8.")
    fields = {"skill_name": skill, "skill_edit": decode(data)} if skill else {"lesson": decode(data)}
    done = await propose_for(call, slot, mission, fields | {"summary": summary})
    if as_json:
        call.out_json(done.submission.to_json() | {"replaced": [earlier.id for earlier in done.replaced]})
    else:
        call.out_lines(str(done))
