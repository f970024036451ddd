"""Aborting, shrinking and reconfiguring a group of PyTorch's."""

import contextlib
import copy
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from groups import in_group, place, store
from jobs import TRANSPORTS, die, fails, interrupted, on_ranks, resources, run_script, until
from torch._C._distributed_c10d import ErrorType
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.distributed_c10d import SHRINK_ABORT, SHRINK_DEFAULT
from torch.nn.parallel import DistributedDataParallel

BRIEF = timedelta(seconds=0.3)


def backend(group=None):
    return dist.get_backend_impl(group or dist.group.WORLD, torch.device("cpu"))


def everyone(value, group=None):
    dist.all_gather_object(values := [None] * dist.get_world_size(group), value, group)
    return values


def meet(name, ranks):
    """The handles of those ranks, as the processes were first numbered."""
    board = dist.PrefixStore(name, store())
    board.set(str(place()["rank"]), dist._get_reconfigure_handle())
    return [board.get(str(it)).decode() for it in ranks]


def reconfigure(uuid, ranks):
    dist._reconfigure(uuid, meet(f"handles {uuid}", ranks)).wait()


def check_step(model):
    """Trains for a step, whose gradient must be the mean of those of the group's present ranks."""
    alone = copy.deepcopy(model.module)
    inputs = torch.arange(1.0, 1 + dist.get_world_size()).outer(torch.ones(3))
    for module, rows in (alone, inputs), (model, inputs[dist.get_rank()]):
        module.zero_grad()
        module(rows).square().mean().backward()
    torch.testing.assert_close(model.module.weight.grad, alone.weight.grad)
    torch.optim.SGD(model.parameters(), lr=0.01).step()


def train_until_a_death(model, is_victim):
    for _ in range(3):
        check_step(model)
    dist.barrier()
    if is_victim:
        die(after=0.03)
    with pytest.raises(RuntimeError):
        while True:
            check_step(model)


@in_group(4, transports=TRANSPORTS)
def test_an_abort_from_another_thread_fails_pending_and_later_calls_on_all_ranks(rank):
    group, heard = dist.new_group(), []
    group.register_abort_hook(1, lambda: heard.append(1))
    group.register_abort_hook(2, lambda: heard.append(2))
    group.unregister_abort_hook(2)
    assert backend(group).get_error() == ErrorType.SUCCESS
    dist.barrier()
    if rank == 0:
        threading.Timer(0.1, group.abort).start()
    if rank == 2:
        until(lambda: backend(group).get_error() != ErrorType.SUCCESS)
    if rank == 3:
        time.sleep(0.3)
    for _ in range(2):
        with fails("Revoked"):
            dist.all_reduce(torch.ones(500_000), group=group)
    expected = ErrorType.COMM_ERROR if rank == 0 else ErrorType.REMOTE_ERROR
    assert heard == [1]
    assert backend(group).get_error() == expected
    assert everyone(rank) == [0, 1, 2, 3]


@in_group(2, killed=[1], transports=TRANSPORTS)
def test_an_abort_does_not_wait_for_a_rank_that_hangs(rank):
    dist.new_group()
    pid = everyone(os.getpid())[1]
    if rank == 1:
        os.kill(pid, signal.SIGSTOP)
    until(lambda: "(stopped)" in Path(f"/proc/{pid}/status").read_text())
    works = [
        dist.all_reduce(torch.ones(5_000_000), async_op=True),
        dist.isend(torch.ones(1 << 22), 1),
    ]
    began = time.monotonic()
    dist.distributed_c10d._abort_process_group()
    for work in works:
        with pytest.raises(RuntimeError):
            work.get_future().wait()
    assert time.monotonic() - began < 2
    os.kill(pid, signal.SIGKILL)


@in_group(2)
def test_a_timeout_that_nobody_waits_for_is_reported(rank):
    watched, polled = (dist.new_group(timeout=BRIEF) for _ in range(2))
    if rank == 0:
        watched.register_abort_hook(0, (heard := threading.Event()).set)
        for group in watched, polled:
            dist.all_reduce(torch.ones(1), group=group, async_op=True)
        assert heard.wait(30)
        assert backend(watched).get_error() == ErrorType.TIMEOUT
        until(lambda: backend(polled).get_error() == ErrorType.TIMEOUT)
    dist.barrier()
    assert backend().get_error() == ErrorType.SUCCESS


@in_group(2)
def test_an_error_that_nobody_waits_for_outlasts_later_calls(rank):
    group = dist.new_group()
    dist.all_reduce(torch.ones(1 + rank), group=group, async_op=True)
    dist.all_reduce(torch.ones(1), group=group)
    dist.all_reduce(torch.ones(1), group=group, async_op=True).wait()
    assert backend(group).get_error() == ErrorType.COMM_ERROR
    dist.barrier()
    group.abort()


@pytest.mark.parametrize("is_async", [False, True])
@in_group(2, enable_reconfigure=True)
def test_the_calls_that_a_reconfigure_ends_leave_no_error_and_run_no_hook(rank, is_async):
    def call():
        with pytest.raises(RuntimeError):
            work = dist.all_reduce(torch.ones(1), async_op=is_async)
            work.wait()

    reconfigure(0, [0, 1])
    dist.group.WORLD.register_abort_hook(0, (heard := threading.Event()).set)
    with ThreadPoolExecutor() as pool:
        for uuid in range(1, 6):
            pending = pool.submit(call) if rank == 0 else None
            time.sleep(0.2)
            reconfigure(uuid, [0, 1])
            if pending is not None:
                pending.result()
            dist.barrier()
    assert not heard.is_set()
    assert backend().get_error() == ErrorType.SUCCESS


@in_group(1, enable_reconfigure=True)
def test_an_abort_ends_a_reconfigure_and_runs_the_hooks(rank):
    reconfigure(0, [0])
    dist.group.WORLD.register_abort_hook(0, (heard := threading.Event()).set)
    absent = f"rondel:{1:010}:{0:032}"
    threading.Timer(0.2, backend().abort).start()
    with pytest.raises(RuntimeError, match="aborted"):
        dist._reconfigure(1, [dist._get_reconfigure_handle(), absent])
    assert heard.wait(30)


@pytest.mark.parametrize("flags", [SHRINK_DEFAULT, SHRINK_ABORT])
@in_group(4, killed=[0, 2], transports=TRANSPORTS)
def test_ddp_trains_on_as_ranks_die_and_the_group_shrinks(rank, flags):
    model = DistributedDataParallel(torch.nn.Linear(3, 2))
    for victim, its_rank in (2, 2), (0, 0):
        train_until_a_death(model, rank == victim)
        assert backend().get_error() != ErrorType.SUCCESS
        dist.shrink_group([its_rank], shrink_flags=flags)
        assert backend().get_error() == ErrorType.SUCCESS
        model = DistributedDataParallel(model.module)
    assert everyone(rank) == everyone(rank, dist.new_group()) == [1, 3]
    assert dist.get_process_group_ranks(dist.group.WORLD) == [0, 1]
    check_step(model)


@in_group(3, transports=TRANSPORTS)
def test_a_rank_that_is_alive_is_excluded_while_calls_are_pending(rank):
    subgroup = dist.new_group([0, 2])
    work = dist.all_reduce(tensor := torch.ones(500_000), async_op=True)
    if rank != 1:
        dist.all_reduce(torch.ones(500_000), group=subgroup)
        options = type(backend().options)("rondel", timedelta(seconds=77))
        shrunk = dist.shrink_group([1], pg_options=options)
        assert (shrunk.rank(), shrunk.size()) == (rank // 2, 2)
        assert backend().options._timeout.seconds == 77
        assert everyone(rank) == [0, 2]
    work.wait()
    assert (tensor == 3).all()


@in_group(4)
def test_shrinking_a_subgroup_with_abort_fails_its_calls_and_spares_the_default_group(rank):
    group = dist.new_group([1, 2, 3])
    work = dist.all_reduce(torch.ones(1), group=group, async_op=True) if rank >= 2 else None
    dist.barrier()
    if rank >= 2:
        shrunk = dist.shrink_group([0], group, SHRINK_ABORT)
        assert (dist.get_rank(shrunk), everyone(rank, shrunk)) == (rank - 2, [2, 3])
        assert dist.get_process_group_ranks(shrunk) == [2, 3]
        with fails("Revoked"):
            work.wait()
    assert everyone(rank) == [0, 1, 2, 3]


@on_ranks(3, enter=contextlib.nullcontext, killed=[0])
def test_a_group_shrinks_though_its_store_has_died_with_rank_0(_):
    rank = place()["rank"]
    if rank == 0:
        hosted = dist.TCPStore("127.0.0.1", 0, is_master=True)
        store().set("port", str(hosted.port))
    else:
        hosted = dist.TCPStore("127.0.0.1", int(store().get("port")))
    dist.init_process_group("rondel", store=hosted, **place())
    model = DistributedDataParallel(torch.nn.Linear(3, 2))
    train_until_a_death(model, rank == 0)
    model._update_process_group(dist.shrink_group([0]))
    check_step(model)
    assert everyone(rank, dist.new_group()) == [1, 2]
    dist.destroy_process_group()


@in_group(5, killed=[0], transports=TRANSPORTS, enable_reconfigure=True)
def test_ddp_trains_on_as_reconfiguring_drops_a_dead_rank_and_takes_in_new_ones(rank):
    module = torch.nn.Linear(3, 2)
    if rank < 3:
        reconfigure(1, [0, 1, 2])
        model = DistributedDataParallel(module)
        dist.new_group()
        train_until_a_death(model, rank == 0)
        reconfigure(2, [1, 2])
        check_step(DistributedDataParallel(module))
    reconfigure(3, order := [2, 4, 1, 3])
    assert (dist.get_rank(), dist.get_world_size()) == (order.index(rank), 4)
    assert backend().get_error() == ErrorType.SUCCESS
    check_step(DistributedDataParallel(module))
    assert dist.get_process_group_ranks(dist.group.WORLD) == [0, 1, 2, 3]
    row = init_device_mesh("cpu", (2, 2)).get_group(1)
    assert everyone(rank, row) == ([2, 4] if rank % 2 == 0 else [1, 3])


@in_group(3, transports=TRANSPORTS, enable_reconfigure=True)
def test_groups_part_and_merge_after_aborts_and_leak_nothing(rank):
    def cycle(uuid):
        reconfigure(uuid, [0, 2] if rank != 1 else [1])
        dist._reconfigure(uuid + 1, set(meet(f"all {uuid}", range(3)))).wait()
        work = dist.all_reduce(tensor := torch.tensor([rank + 10 * dist.get_rank()]), async_op=True)
        work.get_future().wait()
        assert (dist.get_rank(), tensor) == (rank, 33)
        pending = dist.irecv(torch.ones(1), (rank + 1) % 3).get_future()
        meet(f"done {uuid}", range(3))
        backend().abort()
        assert backend().get_error() != ErrorType.SUCCESS
        with pytest.raises(RuntimeError):
            pending.wait()
        until(lambda: threading.active_count() == 1)

    cycle(0)
    before = resources()
    for uuid in range(2, 12, 2):
        cycle(uuid)
    until(lambda: all(now <= then for now, then in zip(resources(), before, strict=True)))


@in_group(2, enable_reconfigure=True)
def test_a_reconfigure_that_fails_says_why_and_leaves_the_group_as_it_was(rank):
    assert dist._supports_reconfigure()
    with fails("Argument", "no members until"):
        dist.barrier()
    handles = meet("handles", [0, 1])
    dist._reconfigure(1, handles).wait()
    own, other = handles[rank], handles[1 - rank]
    for uuid, given, why in [
        (1, handles, "already used"),
        (2, [own, "gloo:0:0:0:"], "not a handle"),
        (2, [own, own], "given twice"),
        (2, [other], "own handle"),
    ]:
        with fails("Argument", why):
            dist._reconfigure(uuid, given)
    with fails("Startup", "rank 1 did not come"):
        dist._reconfigure(2, [own, other], timeout=BRIEF)
    with interrupted():
        dist._reconfigure(3, [own, other])
    assert everyone(rank) == [0, 1]
    meet("checked", [0, 1])
    threading.Timer(0.2, dist.group.WORLD.abort).start()
    with fails("Startup", "aborted"):
        dist._reconfigure(4, [own, other])


@on_ranks(1, enter=contextlib.nullcontext)
def test_a_group_that_cannot_be_reconfigured_says_so(_):
    dist.init_process_group("rondel", store=store(), **place())
    assert not dist._supports_reconfigure()
    with fails("Argument", "enable_reconfigure=True"):
        dist._get_reconfigure_handle()
    dist.destroy_process_group()
    dist.init_process_group(
        "cpu:rondel,cuda:gloo", store=store(), **place(), enable_reconfigure=True
    )
    assert len(dist.group.WORLD._device_types) == 2
    dist.all_reduce(torch.ones(1))
    with pytest.raises(RuntimeError, match="multiple backends"):
        dist._supports_reconfigure()


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_survivors_of_a_shrink_exit_quietly(transport, tmp_path):
    source = f"""
        import os, torch, torch.distributed as dist
        rank = int(os.environ["RONDEL_RANK"])
        dist.init_process_group("rondel", "file://{tmp_path}/store", world_size=3, rank=rank)
        try:
            while True:
                dist.all_reduce(torch.ones(100_000))
                if rank == 0:
                    os.kill(os.getpid(), 9)
        except RuntimeError:
            dist.shrink_group([0])
        dist.all_reduce(total := torch.tensor(rank))
        print(total.item())
        if rank == 1:
            dist.destroy_process_group()
    """
    assert run_script(source, 3, transport) == [(-9, "", ""), (0, "3\n", ""), (0, "3\n", "")]
