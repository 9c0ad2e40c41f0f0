"""What learning adds to the daemon."""

import dataclasses

from fsmount.daemon.call import Call
from fsmount.daemon.core import Core
from fsmount.daemon.router import handles
from fsmount.host import clock
from fsmount.learning import briefing  # noqa: F401  (its handlers)
from fsmount.learning.inbox import Inbox
from fsmount.learning.proposals import Verdict
from fsmount.learning.propose import ProposeFile
from fsmount.learning.requests import GitMemory, ListGitMemories, MarkLearned
from fsmount.learning.review import git_sources
from fsmount.learning.usage import UsageLog, UseRecorder
from fsmount.runs.sweep import Sweeper, SweepReport
from fsmount.vfs.registry import Control
from policy.addresses import Address


def register(core: Core) -> None:
    inbox = core.provide(Inbox(core.resources, core.backlog))
    usage = core.provide(UsageLog(core.store, core.resources.ciphers))

    async def prune(report: SweepReport) -> None:
        if not report.dry_run:
            usage.prune(clock.now().earliest)
            await inbox.prune(clock.now().earliest - core.slots.config.longest_history)

    core.observers.of_features.append(
        lambda root: [UseRecorder(root.slot, usage)] if root.slot.traits.history else []
    )
    core.slots.controls["propose"] = Control(lambda root: ProposeFile(root.slot, inbox))
    core.tree.pending = inbox.pending
    core[Sweeper].also.append(prune)


@handles
async def _list_git_memories(call: Call, request: ListGitMemories) -> dict[Address, GitMemory]:
    memories, pending = (await call.core.config.refresh()).memories, await call.core[Inbox].pending()
    return {
        address: GitMemory(
            dataclasses.asdict(source),
            memories[address].rules.scan_secrets,
            [one for one in pending if one.slot == address and not one.edits],
        )
        for address, source in git_sources(call.core).items()
    }


@handles
async def _mark_learned(call: Call, request: MarkLearned) -> None:
    await call.core[Inbox].decide(request.submission, Verdict.LEARNED)
