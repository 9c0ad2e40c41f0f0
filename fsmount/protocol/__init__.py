"""Every request that a command makes of the daemon, and its reply.

A message is one line of JSON. A request is `[name, fields]`, and a reply is `{"result": ...}` or
`{"error": ..., "exit_code": ...}`. That frame never changes, so any two versions can tell each other apart.
The owner asks on the socket. Anyone who can reach a slot asks about it at `.slot/rpc`.

`owner` and `team` are imported only by the few commands that need them.
"""

# ruff: noqa: F403
from fsmount.protocol.base import *
from fsmount.protocol.history import *
from fsmount.protocol.learning import *
from fsmount.protocol.mount import *
from fsmount.protocol.runs import *
from fsmount.protocol.slots import *
