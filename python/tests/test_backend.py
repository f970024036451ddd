"""The calls of `torch.distributed`, and what happens when they go wrong."""

import contextlib
import functools
import gc
import os
import signal
import threading
import time
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from groups import in_group, place, store
from jobs import fails, on_ranks, run_script, until
from torch.distributed import ReduceOp
from torch.distributed import _functional_collectives as functional

import rondel

CPU = torch.device("cpu")


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def signal_to(peer):
    dist.send(torch.empty(0), peer, tag=99)


def await_signal(peer):
    dist.recv(torch.empty(0), peer, tag=99)


def average(values):
    if values.is_floating_point():
        return (values.double().sum(0) / len(values)).to(values.dtype)
    return values.sum(0).div(len(values), rounding_mode="trunc").to(values.dtype)


@pytest.mark.parametrize("is_async", [False, True])
@in_group(1, 2, 3)
def test_every_reduction_is_right_for_every_op_and_type(rank, is_async):
    ranks = dist.get_world_size()
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    whole = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
    every = [*floats, *whole, torch.bool]

    def folding(function):
        return functools.partial(functools.reduce, function)

    def call(function, *arguments):
        work = function(*arguments, async_op=is_async)
        assert work.wait() if is_async else work is None

    for op, combine, dtypes in [
        (ReduceOp.SUM, folding(torch.add), every),
        (ReduceOp.PRODUCT, folding(torch.mul), every),
        (ReduceOp.MIN, folding(torch.minimum), every),
        (ReduceOp.MAX, folding(torch.maximum), every),
        (ReduceOp.BAND, folding(torch.bitwise_and), [*whole, torch.bool]),
        (ReduceOp.BOR, folding(torch.bitwise_or), [*whole, torch.bool]),
        (ReduceOp.BXOR, folding(torch.bitwise_xor), [*whole, torch.bool]),
        (ReduceOp.AVG, average, floats + whole),
        (dist._make_nccl_premul_sum(0.5), lambda values: values.sum(0) / 2, floats),
        (dist._make_nccl_premul_sum(torch.tensor([2.0])), lambda values: values.sum(0) * 2, floats),
    ]:
        for dtype in dtypes:
            torch.manual_seed(1)
            values = torch.randint(-3, 4, (ranks, ranks, 6, 5)).to(dtype)
            expected, own = combine(values), values[rank].clone()
            call(dist.all_reduce, (result := own.clone()).transpose(1, 2), op)
            same(result, expected)
            call(dist.reduce, result := own.clone(), ranks - 1, op)
            same(result, expected if rank == ranks - 1 else own)
            call(dist.reduce_scatter, result := torch.empty_like(own[0]), list(own), op)
            same(result, expected[rank])
            call(dist.reduce_scatter_single, result.zero_(), own, op)
            same(result, expected[rank])
            same(own, values[rank])


@in_group(2)
def test_an_average_is_right_where_the_sum_would_overflow_and_in_any_grad_mode(_):
    for value, dtype in (60_000, torch.float16), (200, torch.uint8), (2**32 - 1, torch.uint32):
        dist.all_reduce(tensor := torch.full((3,), value, dtype=dtype), ReduceOp.AVG)
        assert tensor.tolist() == [value] * 3
    with torch.inference_mode():
        inferred = torch.ones(3)
    for tensor in torch.nn.Parameter(torch.ones(3)), inferred:
        dist.all_reduce(tensor, ReduceOp.AVG, async_op=True).get_future().wait()
        assert tensor.tolist() == [1] * 3


@in_group(3)
def test_uneven_and_coalesced_calls(rank):
    sizes = [2, 0, 3]
    dist.all_gather(
        parts := [torch.zeros(n) for n in sizes], torch.full((sizes[rank],), rank + 1.0)
    )
    assert torch.cat(parts).tolist() == [1, 1, 3, 3, 3]
    dist.reduce_scatter(own := torch.zeros(sizes[rank]), parts)
    same(own, 3 * parts[rank])
    sent, received = (
        torch.arange(10).view(5, 2) + 100 * rank,
        torch.zeros(3 * sizes[rank], 2).long(),
    )
    dist.all_to_all_single(received, sent, [sizes[rank]] * 3 if rank else None, sizes)
    same(received, torch.cat([sent.split(sizes)[rank] + 100 * (r - rank) for r in range(3)]))

    def inputs():
        return [torch.full((3,), rank + 1.0), torch.full((3,), rank + 1, dtype=torch.int8)]

    with dist._coalescing_manager():
        for tensor in (tensors := inputs()):
            dist.all_reduce(tensor)
    assert [it.tolist() for it in tensors] == [[6] * 3] * 2
    with dist._coalescing_manager():
        for tensor in (tied := torch.full((100_000,), rank + 1.0)), tied, tied[5:]:
            dist.all_reduce(tensor, ReduceOp.AVG)
    assert tied.eq(2).all()
    with dist._coalescing_manager(async_ops=True) as manager:
        for tensor in (tensors := inputs()):
            dist.all_gather_single(tensor, tensor[rank : rank + 1])
    manager.wait()
    assert [it.tolist() for it in tensors] == [[1, 2, 3]] * 2
    with dist._coalescing_manager():
        for tensor in (tensors := inputs()):
            dist.reduce_scatter_single(tensor[rank : rank + 1], tensor)
    assert [it[rank].item() for it in tensors] == [6, 6]


@in_group(2)
def test_a_future_completes_while_nobody_waits_and_its_callback_may_wait_for_another(rank):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    if rank == 1:
        await_signal(0)
    unmatched = dist.irecv(torch.zeros(1), 1 - rank).get_future()
    work = dist.all_reduce(torch.ones(500_000), async_op=True)
    future = work.get_future().then(again)
    if rank == 0:
        assert not work.is_completed()
        assert not future.done()
        signal_to(1)
    until(future.done)
    assert future.value().eq(4).all()
    assert work.is_completed()
    dist.send(torch.ones(1), 1 - rank)
    assert unmatched.wait()[0].item() == 1


@in_group(2)
def test_a_barrier_waits_for_earlier_calls_and_none_keeps_its_tensors(_):
    for op, expected in (ReduceOp.SUM, 2), (ReduceOp.AVG, 1):
        dist.all_reduce(tensor := torch.ones(4_000_000), op, async_op=True)
        dist.barrier()
        assert tensor[-1] == tensor.min() == tensor.max() == expected
        dist.all_reduce(tensor, op, async_op=True).get_future().wait()
        alive = weakref.ref(tensor.untyped_storage())
        del tensor
        until(lambda: alive() is None)  # noqa: B023


@in_group(2)
def test_a_call_runs_unattended_even_with_no_core_to_spare(_):
    torch.set_num_threads(os.cpu_count())
    dist.barrier(async_op=True).get_future().wait()
    torch.set_num_threads(1)
    for _ in range(3):
        time.sleep(0.02)
        work = dist.all_reduce(tensor := torch.ones(1_000_000), async_op=True)
        until(lambda: tensor.eq(2).all())
        work.wait()


@in_group(2)
def test_callbacks_run_in_order_whatever_the_program_waits_for(rank):
    order = []
    if rank == 1:
        await_signal(0)
    works = [dist.all_reduce(torch.ones(1), async_op=True) for _ in range(2)]
    works[0].get_future().then(lambda _: (time.sleep(0.2), works[1].wait(), order.append(0)))
    (last := works[1].get_future()).then(lambda _: order.append(1))
    if rank == 0:
        signal_to(1)
        works[1].wait()
        assert (order, last.done()) == ([0, 1], True)


@in_group(2)
def test_a_pending_call_keeps_memory_that_its_tensor_has_given_up(rank):
    if rank == 1:
        await_signal(0)
    work = dist.all_reduce(tensor := torch.ones(20_000_000), async_op=True)
    if rank == 0:
        tensor.data = torch.ones(1)
        signal_to(1)
    work.wait()
    assert tensor.eq(1 + rank).all()


@in_group(4)
def test_subgroups_are_made_by_their_members_alone(rank):
    for _ in range(2):
        members = [rank % 2, rank % 2 + 2]
        group = dist.new_group(members, use_local_synchronization=True)
        dist.all_reduce(tensor := torch.tensor(rank), group=group)
        assert tensor == sum(members)
        dist.destroy_process_group(group)
    backwards = dist.new_group([3, 2, 1], sort_ranks=False)
    if rank > 0:
        dist.all_gather_object(everyone := [None] * 3, rank, backwards)
        assert everyone == [3, 2, 1]
    # What `split_group` calls, which it does only beside an accelerator.
    half = dist.group.WORLD.split_group([rank // 2 * 2, rank // 2 * 2 + 1], group_name="half")
    half.allreduce([tensor := torch.tensor(rank)]).wait()
    assert tensor == [1, 5][rank // 2]


@in_group(3, backend="gloo")
def test_a_subgroup_may_be_the_only_one_on_rondel(rank):
    group = dist.new_group([0, 2], backend="rondel")
    if rank != 1:
        dist.all_reduce(tensor := torch.tensor(rank + 1), ReduceOp.AVG, group)
        assert tensor == 2
    work = dist.barrier(async_op=True)
    until(work.is_completed)


@in_group(2, backend="cpu:rondel,cuda:gloo")
def test_another_backend_may_serve_another_device(_):
    for group in dist.group.WORLD, dist.new_group():
        assert group._get_backend(CPU).name() == "rondel"
        assert group._get_backend(torch.device("cuda")).name() == "gloo"
        work = dist.all_reduce(tensor := torch.ones(3), group=group, async_op=True)
        until(work.is_completed)
        assert tensor.tolist() == [2] * 3
        dist.barrier(group)


@on_ranks(3, enter=contextlib.nullcontext)
def test_groups_form_again_and_again_in_one_store(_):
    shared, rank = store(), place()["rank"]
    for attempt, ranks in enumerate([3, 3, 2, 3, 3]):
        if rank < ranks:
            time.sleep(0.1 * (rank == attempt % 3))
            dist.init_process_group("rondel", store=shared, rank=rank, world_size=ranks)
            dist.all_reduce(tensor := torch.ones(1), async_op=True).get_future().wait()
            assert tensor == ranks
            dist.destroy_process_group()
    until(lambda: threading.active_count() == 1)


@on_ranks(2, enter=contextlib.nullcontext)
def test_a_rank_that_never_comes_to_the_store_is_named(_):
    options = place() | {"world_size": 3, "timeout": timedelta(seconds=2)}
    with fails("Startup", "rank 2 did not come to the store within 2 s"):
        dist.init_process_group("rondel", store=store(), **options)


@in_group(2)
def test_what_it_lacks_or_cannot_take_is_a_clear_error(rank):
    with pytest.raises(NotImplementedError, match="any source"):
        dist.recv(torch.ones(1))
    for why, tensor, op in [
        ("no average of torch.bool", torch.ones(2).bool(), ReduceOp.AVG),
        ("no bit_or of f32", torch.ones(2), ReduceOp.BOR),
        ("PREMUL_SUM needs floating", torch.ones(2).int(), dist._make_nccl_premul_sum(2.0)),
        ("there is no sum of", torch.ones(2).to(torch.float8_e5m2), ReduceOp.SUM),
        ("takes only SUM", torch.ones(2).to_sparse(), ReduceOp.MAX),
    ]:
        with fails("Argument", why):
            dist.all_reduce(tensor, op)
    with fails("Argument", "it has 3 rows"):
        dist.all_to_all_single(torch.ones(3), torch.ones(3))
    with fails("Disagreement", "sparse tensor", ranks=(0, 1)):
        dist.all_reduce(torch.ones(2 + rank).to_sparse())
    dist.barrier()


@on_ranks(2, enter=contextlib.nullcontext)
def test_it_works_inside_pytorchs_checks_of_detail(_):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    dist.init_process_group("rondel", store=store(), **place())
    for group in dist.group.WORLD, dist.new_group():
        gc.collect()
        dist.all_reduce(tensor := torch.ones(1), group=group)
        assert tensor == 2
    dist.destroy_process_group()


@in_group(2)
def test_a_blocking_call_has_a_work_too(_):
    with functional.allow_inflight_collective_as_graph_input_ctx():
        dist.all_reduce(tensor := torch.ones(1))
        assert functional.wait_tensor(tensor) == 2


@in_group(1)
def test_pytorch_can_ask_about_each_of_its_abilities(_):
    backend = dist.group.WORLD._get_backend(CPU)
    base = type(backend).__base__
    abilities = [name for name in dir(base) if name.startswith("supports_")]
    properties = [name for name in abilities if isinstance(getattr(base, name), property)]
    assert [it for it in properties if getattr(base, it).fget(backend)] == [
        "supports_shrinking",
        "supports_splitting",
    ]


@in_group(2)
def test_a_disagreement_reaches_waits_and_futures(rank):
    work = dist.all_reduce(torch.ones(2 + rank), async_op=True)
    with pytest.raises(RuntimeError, match=r"disagree on the size.* rank 1 has 12 bytes"):
        work.get_future().wait()
    with fails("Disagreement", ranks=(0, 1)):
        work.wait()
    assert isinstance(work.exception(), rondel.Error)
    assert not work.is_success()


@in_group(3)
def test_each_kind_of_timeout_names_the_late_rank(rank):
    brief = timedelta(seconds=0.2)
    own, changed = dist.new_group(timeout=brief), dist.new_group()
    dist.set_timeout(brief, changed)
    if rank == 2:
        await_signal(0)
    for call in [
        lambda: dist.all_reduce(torch.ones(1), group=own),
        lambda: dist.all_reduce(torch.ones(1), group=changed),
        lambda: dist.barrier(timeout=brief),
        lambda: dist.monitored_barrier(timeout=brief),
    ]:
        with fails("TimedOut", "rank 2", ranks=(2,)):
            call()
    work = dist.all_reduce(torch.ones(1), async_op=True)
    if rank == 2:
        dist.send(torch.ones(1), 0, own)
    if rank == 0:
        early = dist.irecv(torch.ones(1), 2, own)
        for _ in range(4):
            with fails("TimedOut", "rank 2", ranks=(2,)):
                early.wait()
        with fails("TimedOut", "still pending"):
            work.wait(brief)
        signal_to(2)
        early.wait(timedelta(seconds=30))
    work.wait()


@in_group(3, killed=[1])
def test_a_death_during_backward_names_the_rank(rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 3))
    loss = model(torch.ones(3)).sum()
    if rank == 1:
        for peer in 0, 2:
            await_signal(peer)
        os.kill(os.getpid(), signal.SIGKILL)
    signal_to(1)
    with pytest.raises(RuntimeError, match="rank 1 has left the job"):
        loss.backward()


@in_group(2)
def test_aborting_ends_the_waits_of_both_ranks(rank):
    if rank == 0:
        work = dist.irecv(torch.ones(1), 1)
        await_signal(1)
        dist.distributed_c10d._abort_process_group()
        with fails("ShutDown"):
            work.wait()
    else:
        signal_to(0)
        with fails("PeerLeft", ranks=(0,)):
            dist.barrier()


@in_group(2)
def test_aborting_a_subgroup_leaves_the_default_group_working(rank):
    group = dist.new_group()
    if rank == 0:
        work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
        dist.distributed_c10d._abort_process_group(group)
        with fails("Revoked"):
            work.wait()
    dist.all_reduce(tensor := torch.ones(1))
    assert tensor == 2


@in_group(2)
def test_destroying_the_group_after_ctrl_c_does_not_wait_for_pending_calls(rank):
    destroyed = os.path.join(os.environ["JOB_FOLDER"], "destroyed")
    if rank == 1:
        return until(lambda: os.path.exists(destroyed))
    dist.irecv(torch.ones(1), 1)
    with pytest.raises(KeyboardInterrupt):
        try:
            raise KeyboardInterrupt
        finally:
            dist.destroy_process_group()
    os.mkdir(destroyed)


@in_group(2)
def test_subgroups_come_from_the_default_group_beside_another_job(rank):
    beside = dist.PrefixStore("beside", store())
    dist.distributed_c10d._new_process_group_helper(
        2, 1 - rank, [], "rondel", beside, "beside", timeout=timedelta(seconds=60)
    )
    dist.all_gather_object(everyone := [None] * 2, rank, dist.new_group([0, 1]))
    assert everyone == [0, 1]


def test_an_exit_with_futures_pending_is_clean_and_needs_no_import(tmp_path):
    source = f"""
        import atexit, os, time, torch, torch.distributed as dist
        rank = int(os.environ["RONDEL_RANK"])
        if rank == 1:
            atexit.register(lambda: print(futures[-1].wait().item()))
        dist.init_process_group("rondel", "file://{tmp_path}/store", world_size=2, rank=rank)
        time.sleep(0.3 * rank)
        tensors = [torch.ones(100_000) for _ in range(300)]
        works = [dist.all_reduce(it, async_op=True) for it in tensors]
        futures = [it.get_future().then(lambda it: it.value()[0].mean()) for it in works]
    """
    assert run_script(source, 2) == [(0, "", ""), (0, "2.0\n", "")]
