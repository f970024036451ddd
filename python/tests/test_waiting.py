"""Requests, threads, signals, and ranks that go wrong."""

import asyncio
import contextlib
import os
import signal
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from jobs import await_signal, fails, interrupted, on_ranks, signal_to
from numpy.testing import assert_array_equal

import rondel


@on_ranks(2)
def test_a_dropped_request_keeps_its_arrays_until_its_call_has_ended(comm):
    if comm.rank == 1:
        await_signal(comm, 0)
        assert_array_equal(comm.allreduce(np.ones(1_000_000)), 2)
        return comm.barrier()
    values = np.ones(1_000_000)
    alive = weakref.ref(values)
    comm.iallreduce(values)
    del values
    assert alive() is not None
    signal_to(comm, 1)
    comm.barrier()
    deadline = time.monotonic() + 30
    while alive() is not None:
        assert time.monotonic() < deadline
        comm.irecv(bytearray(), 0), comm.send(b"", 0)


@on_ranks(2)
def test_a_call_runs_while_python_holds_the_gil_elsewhere(comm):
    values = np.ones(1_000_000)
    request, deadline = comm.iallreduce(values), time.monotonic() + 30
    while not (values == 2).all():
        assert time.monotonic() < deadline
    request.wait()


@on_ranks(2)
def test_a_wait_releases_the_gil_and_several_threads_may_share_it(comm):
    if comm.rank == 1:
        await_signal(comm, 0)
        return comm.allreduce(np.ones(3))
    request = comm.iallreduce(np.ones(3))
    with ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(request.wait) for _ in range(3)]
        with pytest.raises(TimeoutError):
            request.wait(timeout=0.2)
        assert not request.test()
        signal_to(comm, 1)
        assert_array_equal([it.result() for it in waits], 2)


@on_ranks(2)
def test_a_second_thread_cannot_start_a_collective_during_a_blocking_one(comm):
    if comm.rank == 1:
        await_signal(comm, 0)
        comm.barrier()
        for _ in range(2):
            with fails("PeerFailed", "another thread"):
                comm.barrier()
        return comm.barrier()
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(comm.barrier) for _ in range(2)]
        while not any(it.done() for it in calls):
            time.sleep(0.01)
        time.sleep(0.3)
        with fails("Argument", "another thread"):
            comm.ibarrier()
        signal_to(comm, 1)
        assert sum(it.exception() is None for it in calls) == 1
    comm.barrier()


@on_ranks(2)
def test_ctrl_c_ends_a_wait_and_the_call_goes_on(comm):
    if comm.rank == 1:
        await_signal(comm, 0)
        for _ in range(2):
            assert_array_equal(comm.allreduce(np.ones(100_000)), 2)
        return comm.split(0)
    with interrupted():
        comm.allreduce(np.ones(100_000))
    request = comm.iallreduce(np.ones(100_000))
    with interrupted():
        request.wait()
    with interrupted():
        comm.split(0)
    signal_to(comm, 1)
    assert_array_equal(request.wait(), 2)


@on_ranks(1, enter=contextlib.nullcontext, variables=lambda _: {"RONDEL_RANKS": "2"})
def test_ctrl_c_ends_the_wait_to_join(_):
    with interrupted():
        rondel.init()


@on_ranks(2, enter=contextlib.nullcontext)
def test_ctrl_c_ends_the_wait_to_leave(_):
    if os.environ["RONDEL_RANK"] == "1":
        comm = rondel.init()
        with fails("PeerLeft", ranks=(0,)):
            while True:
                time.sleep(1)
                comm.dup().barrier()
        return
    comm = rondel.init()
    with interrupted():
        comm.finalize()
    with fails("ShutDown"):
        comm.barrier()


@on_ranks(2)
def test_many_requests_are_awaited_at_once_while_other_tasks_run(comm):
    async def main():
        requests = [comm.iallreduce(np.full(1, it)) for it in range(3000)]
        tasks = asyncio.gather(*requests, asyncio.wait_for(requests[0], None))
        if comm.rank == 0:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(requests[1], 0.1)
            assert not tasks.done()
            signal_to(comm, 1)
        assert_array_equal(np.ravel(await tasks), [*range(0, 6000, 2), 0])

    descriptors = os.listdir("/proc/self/fd")
    if comm.rank == 1:
        await_signal(comm, 0)
    asyncio.run(main())
    assert len(os.listdir("/proc/self/fd")) == len(descriptors)


@on_ranks(1)
def test_an_await_that_is_cancelled_keeps_no_descriptor(comm):
    async def main():
        request, descriptors = comm.irecv(bytearray(1), 0), len(os.listdir("/proc/self/fd"))
        for _ in range(50):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(request, 0.001)
        assert len(os.listdir("/proc/self/fd")) == descriptors
        comm.send(b"x", 0)
        assert await request == b"x"

    asyncio.run(main())


@on_ranks(2)
def test_calls_still_match_after_one_on_objects_is_interrupted(comm):
    if comm.rank == 0:
        with interrupted():
            comm.allgather_object(0)
        with interrupted():
            comm.recv_object(1)
        signal_to(comm, 1)
        assert comm.recv_object(1) == "second"
    else:
        await_signal(comm, 0)
        assert comm.allgather_object(1) == [0, 1]
        comm.send_object("first", 0)
        comm.send_object("second", 0)
    assert comm.allgather_object(comm.rank) == [0, 1]


@on_ranks(2)
def test_persistent_calls_start_again_and_in_any_order(comm):
    arrays = [np.zeros(50_000), np.zeros(3)]
    calls = [comm.allreduce_init(it) for it in arrays]
    for step in range(3):
        for array, call in list(zip(arrays, calls, strict=True))[:: 1 - 2 * comm.rank]:
            array[:] = step
            call.start()
            with fails("Argument", "wait for it first"):
                call.start()
        for call in calls:
            assert_array_equal(call.wait(), 2 * step)


@on_ranks(3)
def test_ranks_that_disagree_are_named(comm):
    pair = comm.split(comm.rank > 0)
    if comm.rank > 0:
        request = pair.iallreduce(np.ones(2, ["f4", "i4"][pair.rank]))
        for _ in range(2):
            with fails("Disagreement", "f32", ranks=(0, 1)):
                request.wait()
        with fails("Disagreement"):
            request.test()
    comm.barrier()


@on_ranks(3)
def test_a_rank_that_stalls_is_named(comm):
    if comm.rank == 2:
        # A rank that had yet to time out could still succeed with this one's data.
        await_signal(comm, 0), await_signal(comm, 1)
    with fails("TimedOut", "rank 2 has not entered it", ranks=(2,)):
        comm.with_timeout(0.3).allreduce(np.ones(1))
    if comm.rank != 2:
        signal_to(comm, 2)


@on_ranks(3, enter=contextlib.nullcontext, killed=[1])
def test_a_rank_that_dies_is_named(_):
    comm = rondel.init()
    if comm.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)

    async def call():
        await comm.iallreduce(np.ones(1))

    with fails("PeerLeft", "rank 1", ranks=(1,)):
        asyncio.run(call())


@on_ranks(2, enter=contextlib.nullcontext)
def test_finalize_finds_a_skipped_call(_):
    with fails("Disagreement", "bcast"), rondel.init() as comm:
        if comm.rank == 0:
            comm.bcast(np.ones(1))
