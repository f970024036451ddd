"""Every call, in every form, against NumPy."""

import asyncio
import functools

import numpy as np
import pytest
from jobs import on_ranks
from numpy.testing import assert_array_equal

import rondel
from rondel import Blocks


def blocking(comm, name, *arguments, **options):
    return getattr(comm, name)(*arguments, **options)


def waited(comm, name, *arguments, **options):
    return getattr(comm, "i" + name)(*arguments, **options).wait()


def polled(comm, name, *arguments, **options):
    request = getattr(comm, "i" + name)(*arguments, **options)
    while not request.test():
        pass
    return request.wait(0)


def awaited(comm, name, *arguments, **options):
    async def call():
        return await getattr(comm, "i" + name)(*arguments, **options)

    return asyncio.run(call())


def persistent(comm, name, *arguments, **options):
    call = getattr(comm, name + "_init")(*arguments, **options)
    call.start()
    return call.wait()


def laid(values, rng):
    """An equal array, with axes that are permuted, spaced or reversed at random."""
    if rng.random() < 0.3:
        return values.copy()
    order, steps = rng.permutation(values.ndim), rng.choice([1, 1, 2, -1, -3], values.ndim)
    room = np.zeros([values.shape[axis] * abs(steps[axis]) for axis in order], values.dtype)
    view = room.transpose(np.argsort(order))[tuple(slice(None, None, it) for it in steps)]
    view[...] = values
    return view


def check_every_call(comm, call, width, rng):
    me, ranks = comm.rank, comm.ranks
    root, everyone = ranks // 2, range(ranks)

    def of(rank, rows):
        return np.arange(rows * width).reshape(rows, width) * 10 + rank + 1

    def own(rows):
        return laid(of(me, rows), rng)

    def room(rows):
        return laid(np.full((rows, width), -1), rng)

    def total(upto, rows):
        return sum(of(rank, rows) for rank in range(upto))

    def cut(array, counts):
        """As a list or as `Blocks`, whatever the other ranks do."""
        parts = np.split(array, np.cumsum(counts)[:-1])
        return Blocks(array, counts) if rng.random() < 0.5 else parts

    assert call("barrier") is None
    assert_array_equal(call("bcast", own(3), root), of(root, 3))
    for apart in False, True:
        for name, upto in ("allreduce", ranks), ("scan", me + 1), ("exscan", me):
            result = call(name, own(3), out=room(3) if apart else None)
            assert_array_equal(result, total(upto, 3) if upto else -1 if apart else of(me, 3))
        result = call("reduce", own(3), rondel.Sum, root, out=room(3) if apart else None)
        assert_array_equal(result, total(ranks, 3) if me == root else -1 if apart else of(me, 3))
        result = call("alltoall", own(2 * ranks), room(2 * ranks) if apart else None)
        assert_array_equal(result, np.vstack([of(r, 2 * ranks)[2 * me :][:2] for r in everyone]))

    everything = np.vstack([of(rank, 2) for rank in everyone])
    assert_array_equal(call("allgather", own(2), room(2 * ranks)), everything)
    result = call("gather", own(2), room(2 * ranks) if me == root else None, root)
    assert_array_equal(result, everything if me == root else None)
    sent = laid(everything, rng) if me == root else None
    assert_array_equal(call("scatter", sent, room(2), root), of(me, 2))
    result = call("reduce_scatter_block", own(2 * ranks), room(2))
    assert_array_equal(result, total(ranks, 2 * ranks)[2 * me :][:2])

    counts = [(rank + 2) % 3 for rank in everyone]
    rows, everything = sum(counts), np.vstack([of(r, counts[r]) for r in everyone])
    call("allgatherv", own(counts[me]), cut(out := room(rows), counts))
    assert_array_equal(out, everything)
    call("gatherv", own(counts[me]), cut(out := room(rows), counts), root)
    assert_array_equal(out, everything if me == root else -1)
    result = call("scatterv", cut(laid(everything, rng), counts), room(counts[me]), root)
    assert_array_equal(result, of(me, counts[me]))
    result = call("reduce_scatter", cut(own(rows), counts), room(counts[me]))
    assert_array_equal(result, total(ranks, rows)[sum(counts[:me]) :][: counts[me]])
    for name in "alltoallv", "alltoallw":
        out = room(counts[me] * ranks)
        call(name, cut(own(rows), counts), cut(out, [counts[me]] * ranks))
        parts = [of(rank, rows)[sum(counts[:me]) :][: counts[me]] for rank in everyone]
        assert_array_equal(out, np.vstack(parts))

    below, above = comm.sources
    for name, as_blocks in ("neighbor_allgather", False), ("neighbor_allgatherv", True):
        out = room(4)
        call(name, own(2), cut(out, [2, 2]) if as_blocks else out)
        assert_array_equal(out, np.vstack([of(below, 2), of(above, 2)]))
    result = call("neighbor_alltoall", own(4), room(4))
    assert_array_equal(result, np.vstack([of(below, 4)[2:], of(above, 4)[:2]]))
    for name in "neighbor_alltoallv", "neighbor_alltoallw":
        call(name, cut(own(4), [1, 3]), cut(out := room(4), [3, 1]))
        assert_array_equal(out, np.vstack([of(below, 4)[1:], of(above, 4)[:1]]))

    request = comm.irecv(room(3), below, tag=7)
    call("send", own(3), above, 7)
    assert_array_equal(request.wait(), of(below, 3))
    request = comm.isend(own(3), below)
    assert_array_equal(call("recv", room(3), above), of(above, 3))
    request.wait()


def check_at_each_size(comm, form):
    ring = comm.cartesian([comm.ranks], [True])
    rng = np.random.default_rng(comm.rank)
    for width in 0, 1, 5, 40_001:
        check_every_call(ring, functools.partial(form, ring), width, rng)


@pytest.mark.parametrize("form", [blocking, waited, polled, awaited, persistent])
@on_ranks(1, 2, 3, 5)
def test_every_call_agrees_with_numpy_on_arrays_of_any_strides(comm, form):
    check_at_each_size(comm, form)


@pytest.mark.parametrize("form", [blocking, awaited, persistent])
@on_ranks(
    4,
    variables=lambda rank: {
        "RONDEL_NODE": f"node{rank // 2}",
        "RONDEL_PROGRESS": ["auto", "poll"][rank % 2],
        "RONDEL_ALGORITHM": "gatherv=two_level,scatterv=two_level",
    },
)
def test_so_it_does_across_nodes_and_with_no_helper_thread(comm, form):
    assert comm.split_by_node().ranks == 2
    check_at_each_size(comm, form)


@on_ranks(3)
def test_each_operator_agrees_with_numpy_on_each_type(comm):
    whole = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
    real = [*whole, "f2", "f4", "f8"]
    for op, ufunc, types in [
        (rondel.Sum, np.add, [*real, "c8", "c16"]),
        (rondel.Product, np.multiply, [*real, "c8", "c16"]),
        (rondel.Min, np.minimum, real),
        (rondel.Max, np.maximum, real),
        (rondel.BitAnd, np.bitwise_and, whole),
        (rondel.BitOr, np.bitwise_or, whole),
        (rondel.BitXor, np.bitwise_xor, whole),
        (rondel.LogicalAnd, np.logical_and, whole),
        (rondel.LogicalOr, np.logical_or, whole),
        (rondel.LogicalXor, np.logical_xor, whole),
    ]:
        for dtype in types:
            values = np.random.default_rng(1).integers(-3, 4, (comm.ranks, 200)).astype(dtype)
            expected = functools.reduce(ufunc, values).astype(dtype)
            result = comm.allreduce(values[comm.rank].copy(), op)
            assert_array_equal(result, expected, f"{op} of {dtype}")
            assert dtype != "?" or result.view("u1").max() == 1


@on_ranks(3)
def test_minloc_and_maxloc_take_records_of_a_value_and_an_index(comm):
    for value in "i2", "i4", "i8", "f4", "f8":
        dtype = np.dtype([("value", value), ("index", "i4")], align=comm.rank == 1)
        own = np.array([((comm.rank + shift) % 3, comm.rank) for shift in range(3)], dtype)
        assert comm.allreduce(own.copy(), rondel.MinLoc).tolist() == [(0, 0), (0, 2), (0, 1)]
        assert comm.allreduce(own, rondel.MaxLoc).tolist() == [(2, 2), (2, 1), (2, 0)]


@on_ranks(3)
def test_an_input_may_share_memory_with_the_output(comm):
    me = comm.rank
    for n in 2, 100_000:
        rows = np.arange(9 * n).reshape(3, 3, n)
        out = rows[me].copy()
        assert_array_equal(comm.allgather(out[me], out), [rows[r, r] for r in range(3)])
        out = rows[me].copy()
        assert_array_equal(comm.allgather(out[0], out), rows[:, 0])
        own = rows[me].copy()
        assert_array_equal(comm.reduce_scatter_block(own, own[me]), rows.sum(0)[me])
        own = rows[me].copy()
        assert_array_equal(comm.alltoall(own[...], own), rows[:, me])
        own = rows[me].copy()
        comm.alltoallv(Blocks(own, [1, 1, 1]), list(own[::-1]))
        assert_array_equal(own[::-1], rows[:, me])
        own = rows[me].ravel().copy()
        shifted = comm.allreduce_init(own[:-1], out=own[1:])
        for scale in 1, 2:
            own[:] = rows[me].ravel() * scale
            shifted.start()
            assert_array_equal(shifted.wait(), rows.sum(0).ravel()[:-1] * scale)


@on_ranks(2)
def test_a_list_is_reduced_as_one_buffer(comm):
    parts = [np.ones(3), np.ones(0), np.ones((300, 300))[::2], np.ones(())]
    assert comm.allreduce(parts) is parts
    assert all((part == 2).all() for part in parts)


@on_ranks(2)
def test_alltoallw_takes_a_type_for_each_block(comm):
    types = ["f8", "i2"]
    out = [np.zeros(2, types[comm.rank]) for _ in range(2)]
    comm.alltoallw([np.full(2, comm.rank + 1, it) for it in types], out)
    assert_array_equal(out, [[1, 1], [2, 2]])


@on_ranks(4)
def test_communicators_have_their_own_ranks_and_calls(comm):
    me = comm.rank
    half = comm.split(me % 2 - 1, key=-me)
    assert isinstance(half, rondel.Comm)
    assert half.allgather_object(me) == [me % 2 + 2, me % 2]
    copy = comm.dup()
    order = [comm, copy] if me % 2 else [copy, comm]
    requests = {it: it.iallreduce(np.array([1 if it is comm else 10])) for it in order}
    assert (requests[comm].wait(), requests[copy].wait()) == (4, 40)
    grid = comm.cartesian([2, 2], [False, False])
    assert (grid.coordinates, comm.coordinates) == ([me // 2, me % 2], None)
    assert grid.subgrid([True, False]).allgather_object(me) == [me % 2, me % 2 + 2]
    chain = comm.graph([me - 1][:me], [me + 1][: 3 - me])
    assert chain.neighbor_allgather(np.array([me]), np.zeros(min(me, 1), int)).tolist() == (
        chain.sources
    )
    assert comm.using("allreduce=ring").schedule("allreduce").algorithm == "ring"


@on_ranks(1, 3)
def test_objects_of_any_size_travel(comm):
    me, everyone, root = comm.rank, range(comm.ranks), comm.ranks - 1

    def of(rank):
        return {"rank": rank, "text": "é" * (300_000 * rank)}

    assert comm.bcast_object(of(me) if me == root else None, root) == of(root)
    assert comm.allgather_object(of(me)) == [of(r) for r in everyone]
    assert comm.gather_object(of(me), root) == ([of(r) for r in everyone] if me == root else None)
    assert comm.scatter_object([of(r) for r in everyone] if me == root else None, root) == of(me)
    assert comm.alltoall_object([(me, of(r)) for r in everyone]) == [(r, of(me)) for r in everyone]
    if me == 1:
        comm.send_object(of(me), 2, tag=3)
    if me == 2:
        assert comm.recv_object(1, tag=3) == of(1)
