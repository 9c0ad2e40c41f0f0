"""Starts daemons and commands by forking, since importing is most of what they cost a test.

Each request on its standard input has a channel for the exit status, and the three standard descriptors.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import time
import traceback

from fsmount.cli import main

# A daemon's memory and open files are tested, so it gets no more than it would load itself.
if sys.argv[1].endswith("daemon"):
    for module in (
        ("backends.postgres.backend", "fsmount.sharing.mirror") if sys.argv[1] == "remote daemon" else ()
    ):
        importlib.import_module(module)
    importlib.import_module("fsmount.daemon.lifecycle").load_features()
    importlib.import_module("policy.config.syntax").parse("", "")  # Loads the parser's tables.
else:
    importlib.import_module("fsmount.daemon.command_line").commands()


def become(arguments, environment, folder, descriptors):
    os.setsid()
    for number, fd in enumerate(descriptors):
        os.dup2(fd, number)
    os.closerange(3, 256)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    kind, sys.argv = sys.argv[1], arguments
    try:
        if kind.endswith("daemon"):
            runpy.run_module("fsmount.daemon")
            return 0
        with open("/proc/self/comm", "w") as name:
            name.write("slotfs")
        main.main()
    except SystemExit as end:
        return end.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()


requests = socket.socket(fileno=os.dup(0))
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
gc.freeze()  # A child's first collection would copy every page.
while (request := socket.recv_fds(requests, 1 << 20, 4))[0]:
    message, (channel, *standard), _, _ = request
    if not os.fork():
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if not (child := os.fork()):
            os._exit(become(*json.loads(message), standard))
        os.write(channel, b"%d\n" % child)
        os.write(channel, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os._exit(0)
    for fd in (channel, *standard):
        os.close(fd)
