"""The clock for all that expires."""

import time

from policy.runs.clock import Reading

# The time since boot goes on through a suspend, and nobody can set it.
_BOOTED = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def now() -> Reading:
    return Reading(time.time(), _BOOTED + time.clock_gettime(time.CLOCK_BOOTTIME))
