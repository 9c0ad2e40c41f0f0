"""What the daemon has a process of its own do for a hook, since it is slow, or is the owner's to ask for."""

import json
import os
import sys

from policy.errors import SlotfsError


def _import(run: list[str], program: str, conversation: str, lifetime: float) -> None:
    from backends.store import Store
    from fsmount.conversations.attribution import Span
    from fsmount.conversations.importer import import_conversations
    from fsmount.conversations.scope import Scope
    from policy.callers import Run

    scope = Scope(lambda folder: None, {run[0]: lifetime}.get, span=Span(Run(*run), program, ""))
    import_conversations(
        Store(os.environ["SLOTFS_HOME"]), os.environ, scope._replace(conversation=conversation)
    )


def _init(folder: str) -> None:
    from fsmount.client.connection import Daemon
    from fsmount.client.projects import init_if_needed

    os.chdir(folder)
    if project := init_if_needed(Daemon(os.environ["SLOTFS_HOME"])):
        print(*project.report(), sep=". ")


try:
    (_init if sys.argv[1] == "init" else _import)(*json.loads(sys.argv[2]))
except (SlotfsError, OSError) as error:
    print(error)
