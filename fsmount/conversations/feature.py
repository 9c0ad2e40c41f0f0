"""What conversations add to the daemon."""

from functools import partial

import trio

from fsmount.conversations import upkeep
from fsmount.conversations.live import Conversations
from fsmount.conversations.requests import GetLifetime, ListConversations
from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.daemon.router import handles
from fsmount.host import clock
from fsmount.programs.known import CONVERSATION_VARIABLES
from fsmount.runs.live import Runs
from fsmount.runs.sweep import Sweeper, SweepReport
from policy.addresses import CONVERSATIONS, Address


def register(core: Core) -> None:
    async def expire(report: SweepReport) -> None:
        now, rules_of = clock.now().earliest, core.slots.config.conversation_rules
        report.conversations = await trio.to_thread.run_sync(
            lambda: upkeep.expire_pages(
                core.store, lambda mission: now - rules_of(mission).conversations_keep, dry_run=report.dry_run
            )
        )

    conversations = core.provide(Conversations(core.store, core[Runs], core.tree))
    core.preparations.append(conversations.resume_imports)
    core.attribute = conversations.attribute
    core.identifier.conversation_variables = CONVERSATION_VARIABLES
    core.resources.redactors.insert(0, partial(upkeep.redact, core.store))  # The indexes read the pages.
    core[Sweeper].also.append(expire)


@handles
async def _get_lifetime(call: Call, request: GetLifetime) -> float | None:
    spec = (await call.core.config.refresh()).conversations.get(Address.of(CONVERSATIONS, request.mission))
    return spec.rules.conversations_keep if spec and spec.rules.conversations else None


@handles
async def _list_conversations(call: Call, request: ListConversations) -> list[str]:
    return list(call.core[Runs].records.get(call.caller.run).conversations) if call.caller.run else []
