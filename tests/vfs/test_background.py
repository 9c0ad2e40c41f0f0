import trio
import trio.testing

from backends.background import Worker


def test_a_worker_waits_for_quiet_but_not_for_ever_and_outlives_a_failure(caplog):
    done = []

    async def work(batch):
        done.append((trio.current_time(), sorted(batch)))
        if "bad" in batch:
            raise ValueError

    async def main():
        worker = Worker(work, quiet=2, longest=5)
        for step in range(4):
            worker.mark([step])
            await trio.sleep(1.5)
        worker.mark(["bad"])
        await worker.flush()
        worker.mark(["good"])
        await trio.sleep(9)

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    assert done == [(5, [0, 1, 2, 3]), (6, ["bad"]), (8, ["good"])]
    assert "failed" in caplog.text
