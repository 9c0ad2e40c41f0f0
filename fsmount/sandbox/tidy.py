"""`slotfs tidy -- COMMAND`: an agent cleans up a private copy of a memory, and that becomes a proposal."""

import sys
import time

from backends.store import Store
from fsmount import protocol
from fsmount.client.connection import Daemon
from fsmount.client.runs import Bind, StartedRun
from fsmount.conversations.following import pages_of
from fsmount.learning.drafts import edits_between, examine, read_folder, write_copy
from fsmount.learning.proposals import Submission
from fsmount.learning.read_only_run import ReadOnlyRun
from fsmount.learning.tidying import render_prompt
from fsmount.sandbox.plan import private_folder
from policy.addresses import Address


def run_tidy(daemon: Daemon, read_only: ReadOnlyRun, mission: str, slot: Address) -> Submission | None:
    before, findings = examine(daemon, slot)  # While this process is still the owner.
    with private_folder() as copy:
        write_copy(copy, before.texts)
        info = daemon.ask(protocol.StartTidy(mission))
        run = StartedRun(info, daemon.mountpoint)
        run.slots[slot.slot_name] = slot
        store, stamp, began = Store(daemon.home), f"tidied/{mission}/{slot}", time.time()
        since = float((store.state / stamp).read_text()) if (store.state / stamp).exists() else 0
        new = [page.name for page, _ in pages_of(daemon, run) if page.stat().st_ctime >= since]
        prompt, writable = render_prompt(slot, findings, new), Bind(slot.slot_name, copy)
        read_only.run(daemon, run, prompt, sys.stderr.fileno(), writable=writable)
        edits = edits_between(before, read_folder(copy, slot))
    submission = daemon.ask(protocol.ProposeEdits(slot, edits)) if edits else None
    store.save(stamp, str(began), durable=True)
    return submission
