"""A process beside a run, which watches while it lasts, and tidies up even if `slotfs` is killed."""

import contextlib
import os
import select
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from backends import syscalls
from backends.anchor import closing

_PATROL_SECONDS = 0.1

Task = Callable[[], Iterable[str]]
"""It yields notices for the user."""


@contextlib.contextmanager
def warded(patrols: Sequence[Task], finish: Task, notify: Callable[[str], None]) -> Iterator[None]:
    """Call the `patrols` often during the block, and `finish` after it. Enter this before `supervise`."""
    reading, writing = os.pipe()
    with closing(syscalls.memfd_create("notices")) as notices, closing(writing), closing(reading):
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            try:
                os.setsid()
                if not os.fork():  # As an orphan, it is not ended with the run's processes.
                    _ward(reading, notices, patrols, finish)
            finally:
                os._exit(0)
        try:
            yield
        finally:
            finished = list(finish())
            os.write(writing, b".")
            patrolled = os.fsdecode(os.pread(notices, 1 << 16, 0)).split("\0")[:-1]
            for notice in dict.fromkeys([*patrolled, *finished]):
                notify(notice)


def _ward(pipe: int, notices: int, patrols: Sequence[Task], finish: Task) -> None:
    # Whoever reads our output would otherwise wait for this process.
    with closing(os.open(os.devnull, os.O_RDWR)) as nothing:
        for fd in {*map(int, os.listdir("/proc/self/fd"))} - {pipe, notices, nothing}:
            os.dup2(nothing, fd)
    said = set[str]()
    while not select.select([pipe], [], [], _PATROL_SECONDS)[0]:
        new = [notice for patrol in patrols for notice in patrol() if notice not in said]
        said.update(new)
        os.write(notices, os.fsencode("".join(f"{notice}\0" for notice in new)))
    if not os.read(pipe, 1):
        time.sleep(_PATROL_SECONDS)  # The sandbox dies with its parent, but not at the same instant.
        list(finish())
