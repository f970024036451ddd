"""The calls that find their own sizes, on arrays and on objects."""

import array
import gc
import pickle
import resource
import weakref

import numpy as np
import pytest
import torch
from jobs import fails, on_ranks
from numpy.testing import assert_equal
from test_collectives import awaited, blocking, polled, waited

FORMS = [blocking, waited, polled, awaited]


def rows(source, destination, scale):
    count = (source + 2 * destination) % 4 * scale
    return np.arange(count * 3.0).reshape(count, 3) + 10 * source + destination


@on_ranks(1, 3)
def test_arrays_of_any_lengths_arrive_in_every_form(comm):
    me, everyone, root = comm.rank, range(comm.ranks), comm.ranks // 2
    for call, scale in zip(FORMS, [1, 0, 5, 20_000], strict=True):
        sent, got = [rows(me, r, scale) for r in everyone], [rows(r, me, scale) for r in everyone]
        firsts = [rows(r, 0, scale) for r in everyone]
        assert_equal(call(comm, "exchange", sent), got)
        assert_equal(call(comm, "allgather_vec", sent[0]), firsts)
        assert_equal(call(comm, "gather_vec", sent[0], root), firsts if me == root else None)
        assert_equal(call(comm, "bcast_vec", sent[0], root), firsts[root])
        parts = sent if me == root else None
        assert_equal(call(comm, "scatter_vec", parts, root, like=sent[0]), got[root])
        parts = {} if me == 1 else {root: sent[root]}
        expected = [(r, got[r]) for r in everyone if r != 1 and me == root]
        assert_equal(call(comm, "sparse_exchange", parts, like=sent[0]), expected)


@on_ranks(2)
def test_any_array_goes_in_and_a_new_numpy_array_comes_out(comm):
    records = np.array([(1, 2.5, 3)] * 99, np.dtype("u1,f8,i2", align=True))
    for given, expected in [
        (b"bytes" * 99, np.frombuffer(b"bytes" * 99, np.uint8)),
        (array.array("h", [1, 2]), np.array([1, 2], np.int16)),
        (torch.arange(6.0).reshape(2, 3).T, np.arange(6, dtype=np.float32).reshape(2, 3).T),
        (np.arange(400)[::-2], np.arange(400)[::-2]),
        (np.float32(2), np.array([2], np.float32)),
        (np.array(["2027-01-04"], "datetime64[D]"),) * 2,
        (records[["f0", "f2"]],) * 2,
    ]:
        for result in comm.allgather_vec(given):
            np.testing.assert_array_equal(result, expected, strict=True)
            assert result.flags.writeable and result.flags.aligned
            assert not np.shares_memory(result, expected)


@on_ranks(2)
def test_arrays_that_differ_or_are_bad_fail_the_call_on_both_ranks(comm):
    me, good = comm.rank, np.ones((2, 3))
    with fails("Disagreement", "rows of 3 f32"):
        comm.exchange([good.astype([np.float32, np.float64][me])] * 2)
    with fails("Disagreement", "rows of 2 f64"):
        comm.allgather_vec([good, good.T][me])
    with fails("Disagreement", "encoded values"):
        [comm.allgather_vec, comm.allgather_object][me](good)
    for name, bad, text in [
        ("exchange", [good], "it needs 2 parts, but has 1"),
        ("exchange", [good, good.T], "may differ only in their first axis"),
        ("exchange", [np.array([None])] * 2, "holds pointers"),
        ("exchange", [np.ones((2, 0))] * 2, "its rows are empty"),
        ("exchange", [1, 2], "bytes-like"),
        ("sparse_exchange", {}, "`like`"),
        ("sparse_exchange", {2: good}, "no rank 2 among 2"),
        ("sparse_exchange", {-1: good}, "no rank -1"),
        ("sparse_exchange", {1 << 70: good}, "no rank"),
    ]:
        parts = bad if me else {"exchange": [good] * 2, "sparse_exchange": {0: good}}[name]
        with fails(["PeerFailed", "Argument"][me], text, ranks=(1,)):
            getattr(comm, name)(parts)
    assert comm.allgather_object(me) == [0, 1]


@on_ranks(2)
def test_a_size_that_cannot_be_allocated_is_an_error_on_both_ranks(comm):
    # Pages that are never touched take no memory.
    parts = [np.zeros(comm.rank << 32, np.uint8), np.zeros(0, np.uint8)]
    if comm.rank == 0:
        with open("/proc/self/statm") as sizes:
            most = int(sizes.read().split()[0]) * resource.getpagesize() + (1 << 30)
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
    with fails(["OutOfMemory", "PeerFailed"][comm.rank], f"{1 << 32} bytes", ranks=(0,)):
        comm.exchange(parts)
    assert comm.allgather_object(comm.rank) == [0, 1]


@on_ranks(3)
def test_calls_on_objects_overlap_and_keep_their_results(comm):
    me, ahead, behind = comm.rank, (comm.rank + 1) % 3, (comm.rank + 2) % 3
    calls = [
        (comm.irecv_object(behind, 7), "x" * 999 * behind),
        (comm.ialltoall_object([(me, r) for r in range(3)]), [(r, me) for r in range(3)]),
        (comm.isparse_exchange_object([(ahead, None), (me, 0)]), sorted([(behind, None), (me, 0)])),
        (comm.iallgather_object(me), [0, 1, 2]),
        (comm.igather_object(None, 1), [None] * 3 if me == 1 else None),
        (comm.ibcast_object({me}, 2), {2}),
        (comm.iscatter_object("abc"), "abc"[me]),
        (comm.isend_object("x" * 999 * me, ahead, 7), None),
    ]
    for request, expected in reversed(calls):
        assert request.wait() == expected
        assert request.wait() is request.wait()


class Unreadable:
    def __reduce__(self):
        return pickle.loads, (b"nonsense",)


@on_ranks(2)
def test_a_value_that_cannot_be_unpickled_raises_from_each_wait(comm):
    request = comm.ibcast_object(Unreadable())
    for _ in range(2):
        with pytest.raises(pickle.UnpicklingError):
            request.wait()


@on_ranks(2)
def test_a_dropped_request_keeps_its_arrays_until_it_has_ended(comm):
    part = np.full(300_000, comm.rank)
    if comm.rank == 1:
        comm.recv_object(0)
        assert_equal(comm.exchange([part] * 2), [part - 1, part])
        comm.send_object("done", 0)
        return
    comm.iexchange([part] * 2)
    alive = weakref.ref(part)
    del part
    gc.collect()
    assert alive() is not None
    comm.send_object("go", 1)
    comm.recv_object(1)
    while comm.progress():
        pass
    # A later call releases them.
    comm.isend_object(None, 0), comm.recv_object(0)
    assert alive() is None
