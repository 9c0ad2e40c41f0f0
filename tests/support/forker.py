"""Starts daemons by forking, since importing is most of what a mount costs a test.

It reads one line of JSON for each, with its environment and its argument, and answers with its report.
"""

import json
import os
import runpy
import sys

import fsmount.daemon.lifecycle  # noqa: F401
from policy.config.syntax import parse

parse("", "")  # Loads the parser's tables.
for line in sys.stdin:
    environment, argument = json.loads(line)
    outlet, inlet = os.pipe()
    if not (child := os.fork()):
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(inlet, 1)
        os.closerange(3, 256)
        os.environ.clear()
        os.environ.update(environment)
        sys.argv[1:] = [json.dumps(argument)]
        runpy.run_module("fsmount.daemon")
        os._exit(0)
    os.close(inlet)
    with open(outlet) as report:
        print(report.read(), flush=True)
    os.waitpid(child, 0)
