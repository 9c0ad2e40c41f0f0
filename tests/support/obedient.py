"""The program behind `Agent`: one piece of Python a line in, and its errno and value out."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path


def sh(script):
    done = subprocess.run(["bash", "-euc", script], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


slots = Path(os.environ.get("SLOTFS_SLOTS", ""))
scope = {"os": os, "sh": sh, "Path": Path} | {
    name: slots / name for name in ("notes", "memory", "scratchpad")
}
for line in sys.stdin:
    try:
        code = compile(json.loads(line), "<test>", "eval")
    except SyntaxError:
        code = compile(json.loads(line), "<test>", "exec")
    try:
        reply = None, eval(code, scope)
    except OSError as error:
        reply = errno.errorcode[error.errno], str(error)
    print(json.dumps(reply, default=str))
