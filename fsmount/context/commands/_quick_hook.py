"""`slotfs hook` as a script for `python -IS`, which starts sooner. An agent waits for it at many calls."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(__file__.rsplit("/", 4)[0])
    from fsmount.context.commands.hook import hook

    hook.function(*sys.argv[2:])
    sys.stdout.flush()
    os._exit(0)
