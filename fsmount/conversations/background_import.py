"""The process that imports one conversation for the daemon, after a hook has reported a turn."""

import contextlib
import json
import os
import sys

from backends.store import Store
from fsmount.conversations.importer import import_conversations
from fsmount.conversations.scope import OfRun, Scope
from policy.callers import Run
from policy.errors import SlotfsError

run, program, conversation, lifetime = json.loads(sys.argv[1])
own = OfRun(Run(*run), program, [conversation])
scope = Scope(lambda folder, time: None, lambda mission: lifetime, of_run=own)
with contextlib.suppress(SlotfsError, OSError):  # The next turn tries again, and `import` says what is wrong.
    import_conversations(Store(os.environ["SLOTFS_HOME"]), os.environ, scope)
