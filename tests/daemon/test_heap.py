"""The daemon gives back the memory that it has freed."""

import subprocess
import sys

# Every twentieth block stays, so that free ones lie in the middle of the heap. The rest is cyclic garbage.
SCRIPT = """
import gc, psutil, trio, trio.testing
from fsmount.daemon import heap

def work():
    blocks = [[b"x" * 100_000] for _ in range(600)]
    for block in blocks:
        block.append(block)
    return blocks[::20]

def resident():
    return psutil.Process().memory_info().rss // 10**6

async def main():
    start = resident()
    kept = await trio.to_thread.run_sync(work)
    print(resident() - start)
    with trio.move_on_after(15):
        await heap.keep_trimming()
    print(resident() - start)

gc.disable()
heap.share_one_heap()
trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
"""


def test_what_worker_threads_have_left_goes_back_to_the_system():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], timeout=60)
    before, after = map(int, output.split())
    assert (before > 50, after < 15) == (True, True)
