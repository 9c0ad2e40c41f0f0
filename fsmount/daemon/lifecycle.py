"""From nothing to a served mount, and back."""

import contextlib
import gc
import json
import logging
import logging.handlers
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable

import trio

from backends.store import Store
from fsmount.daemon import control
from fsmount.daemon.assembly import Assembly
from fsmount.daemon.config_files import ConfigFiles
from fsmount.daemon.config_watch import Admission, ConfigWatch
from fsmount.host import mountpoints
from fsmount.host.checks import refuse_unfit_host
from fsmount.host.places import LAST_MOUNT, Places, refuse_overlap
from policy.units import MIB

log = logging.getLogger(__name__)

# How long a worker thread may keep the interpreter from a request.
_THREAD_TURN_SECONDS = 0.0002

Announce = Callable[[str | None], None]
"""Called once the tree is mounted, with the starter config's path if one was written."""


def run_daemon(places: Places, announce: Announce, *, allow_other: bool, by_owner: bool) -> None:
    """`by_owner`: the owner asked for this mount, and so admits the config files that were waiting."""
    refuse_overlap(places)
    store = Store(places.home)
    with contextlib.ExitStack() as stack:
        stack.enter_context(store.without_daemon())
        _start_log(store)
        files, admission = ConfigFiles(places), Admission(store)
        starter = files.write_starter()
        if by_owner:
            admission.admit_all(files.find())
        config = ConfigWatch(files, admission)
        refuse_unfit_host(allow_other=allow_other)
        mountpoints.clear_dead(store.home)
        mountpoint = mountpoints.prepare(places.mountpoint_or_default)

        os.chdir("/")
        os.umask(0)  # The kernel has already applied each caller's own.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

        daemon = Assembly(store, config, mountpoint, allow_other)
        stack.callback(daemon.history.close)
        listener = stack.enter_context(control.listening(store))
        stack.enter_context(daemon.session.mounted(mountpoint, allow_other=allow_other))
        with contextlib.suppress(OSError):  # A full disk is no reason to keep anyone from their files.
            store.save(LAST_MOUNT, json.dumps([files.root, mountpoint, allow_other]))
        log.info("serving %r at %r", store.home, mountpoint)
        # What is loaded by now lasts, and nodes are freed by hand: collections would only stall requests.
        gc.freeze()
        gc.set_threshold(20_000, 50, 100)
        gc.enable()
        sys.setswitchinterval(_THREAD_TURN_SECONDS)
        trio.run(_serve, daemon, listener, lambda: announce(starter))
        (store.state / LAST_MOUNT).unlink(missing_ok=True)
    log.info("unmounted")


async def _serve(daemon: Assembly, listener: socket.socket, announce: Callable[[], None]) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:

        async def stop_on_signal() -> None:
            await anext(signals)
            daemon.stopping.set()

        async def answer_the_kernel() -> None:
            await daemon.session.serve()
            daemon.stopping.set()

        async with trio.open_nursery() as filesystem:
            filesystem.start_soon(answer_the_kernel)
            # These end first: one may be waiting on the kernel, which may be waiting for an answer.
            async with trio.open_nursery() as background:
                daemon.start(background)
                daemon.background.spawn(
                    control.serve, listener, daemon.router, daemon.identifier, daemon.stopping
                )
                background.start_soon(stop_on_signal)
                announce()
                await daemon.stopping.wait()
                background.cancel_scope.cancel()
            await daemon.save_usage()
            daemon.session.stop()


def _start_log(store: Store) -> None:
    file = logging.handlers.RotatingFileHandler(
        store.state / "daemon.log", maxBytes=MIB, backupCount=3, encoding="utf-8", errors="backslashreplace"
    )
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.raiseExceptions = False  # A full disk must not make more noise than it has to.
    logging.root.addHandler(file)
    logging.root.setLevel(logging.INFO)
    logging.captureWarnings(True)
