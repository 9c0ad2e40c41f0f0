"""Proposals on a branch: a file for each that waits, and an empty one for each verdict on those."""

import contextlib
import json
import re

from backends.git.mirror import Mirror
from fsmount.learning.inbox import Inbox
from fsmount.learning.proposals import LARGEST_PROPOSAL, Verdict, from_json
from fsmount.sharing.git.links import Link
from fsmount.sharing.git.sending import Files
from policy.addresses import SlotPath
from policy.callers import Author
from policy.edits import Kind, State
from policy.errors import Refusal
from policy.names import CONTROL_FOLDER, name_fault
from policy.notes.withholding import screen

_FOLDER = f"{CONTROL_FOLDER}/proposals"
_NAME = re.compile(rf"{re.escape(_FOLDER)}/([0-9a-f]{{12}})\.(json|accepted|rejected)")


async def unsent(link: Link, mirror: Mirror) -> Files:
    """Verdicts on what is on the branch; and from a machine where nobody reviews, its own proposals."""
    files: Files = {}
    for one in (one for one in await link.core[Inbox].all() if one.slot == link.address and not one.edits):
        tree, stem = await link.tree(mirror), f"{_FOLDER}/{one.id}"
        known = {
            ending for ending in ("json", Verdict.ACCEPTED, Verdict.REJECTED) if f"{stem}.{ending}" in tree
        }
        link.withheld.pop(stem, None)
        if one.verdict is Verdict.PENDING and link.record.sends_proposals and not known:
            text = "\n".join(filter(None, one.proposal)).encode(errors="replace")
            if warning := screen(SlotPath(link.address, stem), text, link.root.slot.spec.rules).warning:
                link.withheld[stem] = warning
            else:
                data = json.dumps({"run": one.author.run, **one.proposal._asdict()}, indent=1).encode()
                files[f"{stem}.json"] = State(Kind.FILE, 0o644, data + b"\n")
        elif one.verdict is not Verdict.PENDING and known and not known & {one.verdict, Verdict.ACCEPTED}:
            files |= {f"{stem}.{ending}": None for ending in known}
            files[f"{stem}.{one.verdict}"] = State(Kind.FILE, 0o644, b"")
    return files


async def receive(link: Link, mirror: Mirror) -> None:
    inbox = link.core[Inbox]
    known = {one.id: one for one in await inbox.all()}
    for path, entry in list((await link.tree(mirror)).items()):
        if not (path.startswith(_FOLDER) and (match := _NAME.fullmatch(path))):
            continue
        name, ending = match.groups()
        if (own := known.get(name)) is None and ending == "json":
            data = await mirror.data_of(entry)
            with contextlib.suppress(Refusal, ValueError, TypeError, AttributeError, RecursionError):
                run = (fields := json.loads(data[: 8 * LARGEST_PROPOSAL])).pop("run", None)
                # Without a mission it replaces no other. Its own machine has seen to that.
                author = Author("agent", None, None if name_fault(run or "") else run)
                if proposal := from_json(json.dumps(fields)):
                    await inbox.add(link.address, author, proposal, name=name)
        elif (
            own
            and own.slot == link.address
            and ending != "json"
            and own.verdict not in (ending, Verdict.ACCEPTED)
        ):
            await inbox.decide(name, Verdict(ending))
