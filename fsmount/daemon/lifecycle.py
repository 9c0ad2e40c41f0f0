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
from collections.abc import AsyncIterator, Callable, Mapping

import trio

from backends.anchor import UMASK
from backends.background import logging_errors, spawn
from backends.journal import FORMAT, Journal, new_journal
from backends.store import Store
from fsmount import features
from fsmount.daemon import command_line, control, heap, rpc_file
from fsmount.daemon.config_files import ConfigFiles
from fsmount.daemon.config_watch import Admission, ConfigWatch
from fsmount.daemon.core import Core
from fsmount.daemon.handover import KeeperLink, MountDescriptors, fork_keeper, inherit
from fsmount.daemon.keeper import send
from fsmount.fuse.takeover import CannotTakeOver
from fsmount.host import mountpoints
from fsmount.host.checks import lacks_fuse, refuse_unfit_host
from fsmount.host.places import LAST_MOUNT, Places, refuse_overlap
from policy.errors import SlotfsError
from policy.names import SOCKET_NAME
from policy.units import MIB

log = logging.getLogger(__name__)

# How long a worker thread may keep the interpreter from a request.
_THREAD_TURN_SECONDS = 0.0002
_HANDOVER_SECONDS = 10.0

Announce = Callable[[str | None, str | None], None]
"""Called once it serves, with the mount point, and the starter config's path if one was written."""


def run_daemon(
    places: Places, announce: Announce, *, allow_other: bool, by_owner: bool, is_detached: bool
) -> None:
    """`by_owner`: the owner asked for this mount, and so admits the config files that were waiting.

    This process becomes the keeper, and the call goes on in a child.
    """
    refuse_overlap(places)
    load_features()
    store = Store(places.home)
    with store.without_daemon() as lock:
        _start_log(store)
        files, admission = ConfigFiles(places), Admission(store)
        starter = files.write_starter()
        if by_owner:
            admission.admit_all(files.find())
        config = ConfigWatch(files, admission)
        wanted = places.mountpoint_or_default
        has_tree = places.wants_tree and not lacks_fuse()
        refuse_unfit_host(has_tree=has_tree, allow_other=allow_other)
        _upgrade(store, config)
        mountpoints.clear_dead(store.home)
        mountpoint = mountpoints.prepare(wanted) if has_tree else None
        _settle_in()
        listener, journal = control.bind(store), new_journal()
        held = MountDescriptors(
            os.dup(lock),
            mountpoints.mount(store.home, mountpoint, allow_other=allow_other)
            if mountpoint
            else os.open(os.devnull, os.O_RDONLY),
            journal,
            listener,
        )
    served = Places(store.home, files.root, mountpoint or wanted, has_tree)
    link = KeeperLink(fork_keeper(is_detached=is_detached), held, served, allow_other)
    try:
        link.introduce(with_descriptors=True)
        core = _with_features(Core(store, config, Journal(journal), link))
        core.session.begin(held.device)
    except BaseException:
        _unmount(store, link)
        raise
    with contextlib.suppress(OSError):  # A full disk is no reason to keep anyone from their files.
        store.save(LAST_MOUNT, json.dumps([files.root, served.mountpoint, places.wants_tree, allow_other]))
    _run(core, None, lambda: announce(mountpoint, starter))


def _upgrade(store: Store, config: ConfigWatch) -> None:
    """It also shows, before anything is mounted, that the state database opens."""
    try:
        with contextlib.closing(store):
            store.db.fact("")
            for module in features.modules_named("migration"):
                module.migrate(store, config)
    except OSError as error:
        raise SlotfsError(
            f"Cannot open the store's state: {error.strerror}. Free some room, or restore it from a backup."
        ) from None


def take_over(
    channel: socket.socket, places: Places, allow_other: bool, is_planned: bool, journal_format: int
) -> None:
    """Go on with another daemon's mount. If that `is_planned`, it serves until this one is sure to start."""
    if journal_format != FORMAT:
        raise SlotfsError(
            "This version cannot take over from that one. Once its runs have ended, unmount and mount."
        )
    # Until it serves, this process must not touch the mount.
    store, files = Store(places.home), ConfigFiles(places, is_mounted=True)
    _start_log(store)
    _settle_in()
    load_features()
    config = ConfigWatch(files, Admission(store)) if is_planned else None
    if is_planned:
        send(channel, "ready")
    inheritance = inherit(channel)
    journal = Journal(inheritance.held.journal)
    link = KeeperLink(channel, inheritance.held, places, allow_other)
    if inheritance.crash:
        journal.set("crash", tuple(inheritance.crash))
        log.info("process %d has crashed; taking over", inheritance.crash[1])
    config = config or ConfigWatch(files, Admission(store), last_good=journal.get("config"))
    config.admission = Admission(store)  # The old daemon may have changed it since.
    core = _with_features(Core(store, config, journal, link))
    try:
        _run(core, inheritance.files, lambda: link.introduce(with_descriptors=False))
    except* CannotTakeOver as errors:
        log.error("cannot take over: %s", errors.exceptions)
        link.give_up()


def load_features() -> None:
    """All of them, and now: later, an upgrade may have replaced their files."""
    features.modules_named("feature")
    command_line.commands()


def _with_features(core: Core) -> Core:
    for module in (rpc_file, *features.modules_named("feature")):
        if hasattr(module, "register"):
            module.register(core)
    return core


def _settle_in() -> None:
    heap.share_one_heap()
    os.chdir("/")
    os.umask(UMASK)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def _run(core: Core, kept: Mapping[int, int] | None, announce: Callable[[], None]) -> None:
    """`kept` is None on a new mount. An exception is a crash: the keeper starts another daemon."""

    async def serve() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            await _serve(core, kept, announce, signals)

    store = core.store
    log.info("serving %r at %r", store.home, core.mountpoint)
    sys.setswitchinterval(_THREAD_TURN_SECONDS)
    trio.run(serve)
    core.closing.close()
    with contextlib.suppress(OSError):
        store.close()
    (store.state / LAST_MOUNT).unlink(missing_ok=True)
    _unmount(store, core.link)
    log.info("unmounted")


def _unmount(store: Store, link: KeeperLink) -> None:
    link.let_go()
    (store.state / SOCKET_NAME).unlink(missing_ok=True)
    os.close(link.held.device)
    if link.mountpoint:
        mountpoints.unmount(store.home, link.mountpoint)
    os.close(link.held.lock)


async def _serve(
    core: Core, kept: Mapping[int, int] | None, announce: Callable[[], None], signals: AsyncIterator[int]
) -> None:
    link, held = core.link, core.link.held

    async def stop_on_signal() -> None:
        await anext(signals)
        core.stopping.set()

    async def answer_the_kernel() -> None:
        await core.session.serve()
        core.stopping.set()

    async with trio.open_nursery() as filesystem:
        # These end first: one may be waiting on the kernel, which may be waiting for an answer.
        async with trio.open_nursery() as background:
            listener = control.listen(held.listener)
            await core.prepare()
            if kept is not None:
                await core.session.take_over(held.device, kept)
            # What is loaded by now lasts, and nodes are freed by hand: collections would only stall requests.
            gc.freeze()
            gc.set_threshold(20_000, 50, 100)
            gc.enable()
            filesystem.start_soon(answer_the_kernel)
            core.start(background)
            background.start_soon(logging_errors, control.serve, listener, core)
            background.start_soon(stop_on_signal)
            announce()
            await core.stopping.wait()
            if link.has_successor:
                spawn(_leave_in_time)
            background.cancel_scope.cancel()
        core.session.stop()
    await (core.session.hand_over() if link.has_successor else core.session.end())
    for flush in core.flushes:
        with contextlib.suppress(OSError):  # A full disk must not keep it from ending.
            await flush()
    if link.has_successor:
        log.info("handing over")
        os._exit(0)  # Every moment is part of the pause.


async def _leave_in_time() -> None:
    """The successor has the kernel repeat whatever is still under way, as after a crash."""
    await trio.sleep(_HANDOVER_SECONDS)
    os._exit(0)


def _start_log(store: Store) -> None:
    file = logging.handlers.RotatingFileHandler(
        store.state / "daemon.log", maxBytes=MIB, backupCount=3, encoding="utf-8", errors="backslashreplace"
    )
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.raiseExceptions = False  # A full disk must not make more noise than it has to.
    logging.root.addHandler(file)
    logging.root.setLevel(logging.INFO)
    logging.captureWarnings(True)
