"""Going on after a rank has been killed."""

import asyncio
import contextlib
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
from jobs import (
    TRANSPORTS,
    await_signal,
    die,
    fails,
    interrupted,
    on_ranks,
    resources,
    run_script,
    signal_to,
    until,
)
from numpy.testing import assert_array_equal

import rondel

MANUAL = (Path(__file__).parents[2] / "docs/python.md").read_text()


def through_files(name, rank, ranks):
    """A job whose exchange is a folder."""
    rounds = iter(range(100))

    def exchange(entry):
        stem = f"{os.environ['JOB_FOLDER']}/{name}.{next(rounds)}"
        paths = [Path(f"{stem}.{it}") for it in range(ranks)]
        (draft := Path(f"{paths[rank]}.draft")).write_bytes(entry)
        draft.rename(paths[rank])
        until(lambda: all(it.exists() for it in paths))
        return [it.read_bytes() for it in paths]

    return rondel.join(rank, ranks, exchange)


def reduce_until_it_fails(comm):
    with pytest.raises(rondel.Error) as caught:
        while True:
            assert_array_equal(comm.allreduce(np.ones(30_000)), comm.ranks)
    assert caught.value.kind in ("PeerLeft", "Revoked"), caught.value


@on_ranks(4, killed=[0], transports=TRANSPORTS)
def test_the_survivors_agree_and_shrink(comm):
    assert (comm.failed(), comm.is_revoked) == ([], False)
    comm.agree()
    if comm.rank == 0:
        die(after=0.02)
    reduce_until_it_fails(comm)
    comm.revoke()
    assert comm.is_revoked
    assert comm.agree(comm.rank != 2) is False
    assert comm.agree(np.True_) is True
    assert comm.agree(~(1 << 20 * comm.rank)) == ~(1 << 20 | 1 << 40 | 1 << 60)
    shrunk = comm.shrink()
    assert (comm.failed(), shrunk.failed(), shrunk.is_revoked) == ([0], [], False)
    assert shrunk.allgather_object(comm.rank) == [1, 2, 3]


@on_ranks(3, transports=TRANSPORTS)
def test_revoking_fails_the_pending_and_later_calls_of_all_ranks(comm):
    copy = comm.dup()
    request = copy.irecv(np.ones(1), (comm.rank + 1) % 3)
    comm.barrier()
    if comm.rank == 1:
        copy.revoke()
    for call in request.wait, copy.barrier:
        with fails("Revoked"):
            call()
    assert (copy.is_revoked, comm.is_revoked) == (True, False)
    assert copy.shrink().allgather_object(comm.rank) == [0, 1, 2]


@pytest.mark.parametrize("seed", range(3))
@on_ranks(5, killed=[0, 1, 3], transports=TRANSPORTS)
def test_ranks_die_at_any_moment_of_recovery(world, seed):
    comm, members = world, None
    world.agree()
    if world.rank in (0, 1, 3):
        die(after=random.Random(seed * 5 + world.rank).uniform(0.001, 0.05))
    while members != [2, 4]:
        comm = comm.shrink()
        try:
            members = comm.allgather_object(world.rank)
        except rondel.Error:
            members = None
            comm.revoke()
        if not comm.agree(members is not None):
            members = None


@on_ranks(3, killed=[1], transports=TRANSPORTS)
def test_recovery_is_polled_and_awaited_like_other_calls(comm):
    async def recover():
        agreement = comm.iagree(6 + comm.rank)
        if comm.rank == 0:
            assert not agreement.test()
            with pytest.raises(TimeoutError):
                agreement.wait(0.01)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(agreement, 0.05)
            signal_to(comm, 1)
        assert await asyncio.gather(agreement, agreement) == [6 & 8] * 2
        request = comm.ishrink()
        assert isinstance(request, rondel.Request)
        assert await request is request.wait()
        assert request.test()
        return request.wait()

    if comm.rank == 1:
        await_signal(comm, 0)
        die()
    assert asyncio.run(recover()).allgather_object(comm.rank) == [0, 2]


@on_ranks(2)
def test_an_agreement_goes_on_if_it_is_interrupted_or_dropped(comm):
    if comm.rank == 0:
        with interrupted():
            comm.agree(5)
        with interrupted():
            comm.shrink()
        comm.iagree(3)
        signal_to(comm, 1)
    else:
        await_signal(comm, 0)
        assert (comm.agree(7), comm.shrink().ranks, comm.agree(6)) == (5, 2, 2)
    assert comm.shrink().allgather_object(comm.rank) == [0, 1]


@on_ranks(2)
def test_bad_flags_and_ranks_are_refused(comm):
    for flags in 2**63, 0.5, None:
        with fails("PeerFailed" if comm.rank else "Argument", "flags are a boolean"):
            comm.agree(1 if comm.rank else flags)
    for ranks in [], [1 - comm.rank], [0, 1, 1], [0, 1, 2], [0, -1]:
        with fails("Argument"):
            comm.among(ranks)


@on_ranks(4, killed=[1], transports=TRANSPORTS)
def test_some_ranks_make_a_communicator_alone(comm):
    comm.agree()
    if comm.rank == 1:
        die()
    if comm.rank != 2:
        first, second = comm.among([3, 0]), comm.among([3, 0])
        order = [first, second] if comm.rank == 0 else [second, first]
        requests = {it: it.iallgather_object((it is first, comm.rank)) for it in order}
        assert requests[first].wait() == [(True, 3), (True, 0)]
        assert requests[second].wait() == [(False, 3), (False, 0)]
    assert comm.shrink().ranks == 3


@on_ranks(6, enter=contextlib.nullcontext, killed=range(4), transports=TRANSPORTS)
def test_a_job_grows_back_again_and_again_and_leaks_nothing(_):
    """Processes 4 and 5 stay, and each of the others joins them once and is killed."""
    own, counts = int(os.environ["RONDEL_RANK"]), []
    for guest in range(4) if own >= 4 else [own]:
        members = [4, guest, 5]
        comm = through_files(guest, members.index(own), 3)
        assert comm.allgather_object(own) == members
        comm.agree()
        if own == guest:
            die(after=0.01)
        reduce_until_it_fails(comm)
        if guest % 2 == 0:
            comm.abandon()
        else:
            comm.shrink().finalize()
        del comm
        counts.append(resources())
    until(lambda: all(now <= then for now, then in zip(resources(), counts[0], strict=True)))


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("ending", ["", "comm.finalize()", "world.abandon()"])
def test_the_manuals_loop_survives_a_death_and_exits_quietly(transport, ending):
    [loop] = re.findall("```python\n(def sum_over_survivors.*?)```", MANUAL, re.DOTALL)
    source = f"""
import os, numpy as np, rondel
{loop}
comm = world = rondel.init()
for step in range(9):
    if (step, world.rank) == (4, 0):
        os.kill(os.getpid(), 9)
    comm, total = sum_over_survivors(comm, np.ones(100_000))
print(total[-1])
comm.agree()
{ending}
"""
    assert run_script(source, 3, transport) == [(-9, "", ""), (0, "2.0\n", ""), (0, "2.0\n", "")]
