import pytest
import trio

from backends.concurrency import concurrently
from policy.errors import SlotfsError


async def test_results_keep_their_order_though_the_first_waits_for_the_second():
    is_done = trio.Event()

    async def task(name):
        await is_done.wait() if name == "first" else is_done.set()
        return name

    assert await concurrently(task, ["first", "second"]) == ["first", "second"]


async def test_an_error_comes_as_it_is_and_not_in_a_group_that_would_pass_for_a_bug():
    async def task(fails):
        if fails:
            raise SlotfsError("Mend that.")
        await trio.sleep_forever()

    with pytest.raises(SlotfsError, match="Mend that"):
        await concurrently(task, [False, True, True])
