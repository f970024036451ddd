"""What a call takes as a buffer, and what it refuses."""

import array
import ctypes
import mmap
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from jobs import fails, on_ranks
from numpy.testing import assert_array_equal

import rondel
from rondel import Blocks


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self):
        return self.array.__dlpack__()


@on_ranks(2)
def test_anything_with_the_buffer_protocol_is_a_buffer(comm):
    assert comm.allreduce(array.array("h", [1, 2])).tolist() == [2, 4]
    assert comm.allreduce(bytearray(b"\x01\x02")) == b"\x02\x04"
    assert comm.allgather(b"ab", bytearray(4)) == b"abab"
    assert comm.allreduce(memoryview(bytearray(b"\x01" * 4))[::2]).obj == b"\x02\x01\x02\x01"
    assert comm.allreduce((ctypes.c_float * 2 * 2)((1, 2), (3, 4)))[1][:] == [6, 8]
    assert comm.allreduce(ctypes.c_long(4)).value == 8
    assert comm.allreduce(np.float64(1.5), out=np.zeros(())) == 3
    assert_array_equal(comm.allreduce(np.broadcast_to(1, (2, 3)), out=np.zeros(6, int)), 2)
    unaligned = np.frombuffer(bytearray(8001), "f8", offset=1)
    unaligned[:] = 1
    assert_array_equal(comm.allreduce(unaligned), 2)
    with mmap.mmap(-1, 4) as mapped:
        mapped[0] = 3
        assert comm.iallreduce(mapped).wait()[0] == 6


@on_ranks(2)
def test_so_is_anything_with_dlpack(comm):
    for kind in OnlyDLPack, OldDLPack:
        whole = np.ones((4, 6), "f4")
        alive = weakref.ref(whole)
        comm.allreduce(kind(whole[::-2, 1::2].T))
        assert (whole.sum(), whole[1, 1]) == (30, 2)
        del whole
        assert alive() is None
    for dtype in torch.bfloat16, torch.float16, torch.complex64, torch.int8:
        assert comm.allreduce(torch.ones(3, 4, dtype=dtype).t()[1:]).eq(2).all()
    assert comm.allreduce(torch.tensor([comm.rank == 1, False])).tolist() == [True, False]
    small = torch.full((3,), comm.rank + 1.0).to(torch.float8_e4m3fn)
    assert comm.bcast(small, 1).float().tolist() == [2, 2, 2]


@on_ranks(2)
def test_a_persistent_call_follows_a_tensor_that_moves_its_memory(comm):
    call = comm.allreduce_init(tensor := torch.ones(3))
    for length in 3, 1_000_000, 2:
        tensor.resize_(length).fill_(1)
        call.start()
        assert call.wait().sum() == 2 * length


@on_ranks(2)
def test_records_strings_and_dates_are_moved_and_other_fields_left_alone(comm):
    for dtype in "U3", "S2", "M8[s]", "m8[ms]", "g":
        values = np.arange(12).reshape(2, 6).astype(dtype)
        assert_array_equal(comm.bcast(values[comm.rank, ::2].copy()[::-1], 1), values[1, -2::-2])
    point = np.dtype([("flag", "u1"), ("x", "f8")], align=True)
    records = np.zeros(3, [("id", "i4"), ("kept", "i2"), ("points", point, 2), ("last", "f4")])
    for field in records["id"], records["kept"], records["points"]["x"], records["last"]:
        field[...] = comm.rank + 1
    comm.bcast(records[["id", "points"]], 1)
    assert_array_equal(np.column_stack([records["id"], records["points"]["x"]]), 2)
    assert_array_equal([records["kept"], records["last"]], comm.rank + 1)


@on_ranks(2)
def test_a_strided_array_is_not_copied(comm):
    def peak_kib():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    whole = np.ones((4096, 4096))
    comm.allreduce(whole[:64, :2048], out=whole[:64, 2048:])
    before = peak_kib()
    comm.bcast(whole[:, :2048])
    comm.alltoall(whole[:, :2048], whole[:, 2048:])
    assert peak_kib() - before < 16 * 1024


@on_ranks(2)
def test_a_bad_argument_fails_the_call_on_every_rank_and_later_calls_work(comm):
    good, frozen = np.ones(4), np.ones(4)
    frozen.flags.writeable = False
    repeated = np.lib.stride_tricks.as_strided(good, (4,), (0,))
    for why, arguments, options in [
        ("list has neither", ([[1.0]],), {}),
        ("float has neither the buffer protocol nor DLPack", (1.0,), {}),
        ("is None on this rank", (None,), {}),
        ("read-only", (frozen,), {}),
        ("read-only", (OnlyDLPack(frozen),), {}),
        ("share memory", (repeated,), {}),
        ("share memory", ([good, good],), {}),
        ("holds pointers", (np.array([1, None]),), {}),
        ("holds pointers", (np.zeros(2, [("a", "O")]),), {}),
        ("byte order", (np.ones(4, good.dtype.newbyteorder()),), {}),
        ("there is no bit_or of f64", (good, rondel.BitOr), {}),
        ("there is no sum of <U1", (np.array(["a"]),), {}),
        ("the input holds f64, but the output i64", (good,), {"out": np.ones(4, "i8")}),
        ("the input has 4 elements, but the output has 3", (good,), {"out": np.ones(3)}),
        ("must have one type", ([good, np.ones(2, "f4")],), {}),
        ("it has 4 rows, but its counts add up to 3", (Blocks(good, [1, 2]),), {}),
        ("it has the count -1", (Blocks(good, [5, -1]),), {}),
        ("read-only", (np.longdouble(1),), {}),
        ("negated view", (torch.ones(4, dtype=torch.complex64).conj().imag,), {}),
        ("no memory of its own", (torch._efficientzerotensor(4),), {}),
        ("no axis to cut", (Blocks(np.ones(()), [1]),), {}),
        ("require gradient", (torch.ones(4, requires_grad=True),), {}),
    ]:
        with fails(["PeerFailed", "Argument"][comm.rank], why, ranks=(1,)):
            comm.allreduce(*arguments, **options) if comm.rank else comm.allreduce(np.ones(4))
        assert_array_equal(comm.allreduce(np.ones(2)), 2)
    for root in -1, 2:
        with fails("Argument", f"there is no root {root}"):
            comm.bcast(good, root)
        with fails("Argument", f"there is no rank {root} among 2"):
            comm.isend(good, root)
    with fails("Argument", "no topology"):
        comm.neighbor_allgather(good, good)
    assert_array_equal(good, 1)


@on_ranks(2)
def test_a_value_that_cannot_be_pickled_fails_the_call_on_every_rank(comm):
    value = (lambda: 0) if comm.rank else 0
    for call in [
        lambda: comm.bcast_object(value, 1),
        lambda: comm.gather_object(value, 0),
        lambda: comm.allgather_object(value),
        lambda: comm.scatter_object([value] * 2, 1),
        lambda: comm.alltoall_object([value] * 2),
    ]:
        with fails(["PeerFailed", "Argument"][comm.rank], "cannot pickle", ranks=(1,)):
            call()
    with fails("Argument", "it needs 2 parts, but has 1"):
        comm.alltoall_object([0])
    assert comm.allgather_object(comm.rank) == [0, 1]


@on_ranks(2)
def test_calls_keep_nothing(comm):
    def calls():
        for _ in range(2000):
            comm.allreduce(np.ones(100)[::2])
            comm.iallgatherv(OnlyDLPack(np.ones(1)), [np.ones(1), np.ones(1)]).wait()
            comm.iallreduce(np.ones(100))
        comm.barrier()

    tracemalloc.start()
    calls()
    before = tracemalloc.get_traced_memory()[0]
    calls()
    assert tracemalloc.get_traced_memory()[0] - before < 20_000


def test_an_error_keeps_its_kind_and_ranks_through_pickling():
    error = pickle.loads(pickle.dumps(rondel.Error("why", "PeerLeft", [3])))
    assert (str(error), error.kind, error.ranks) == ("why", rondel.ErrorKind.PeerLeft, (3,))


def test_a_schedule_shows_as_a_picture_with_no_job():
    scan = rondel.schedule("scan", ranks=4, algorithm="doubling")
    assert repr(scan) == "<scan by doubling on 4 ranks>"
    assert scan._repr_svg_().lstrip().startswith("<svg")
    assert "rank 3" in str(scan)
    assert "digraph" in scan.render("dot")
    assert rondel.schedule("bcast", 65)._repr_svg_() is None
    with fails("Argument", "1 to 256 ranks"):
        rondel.schedule("alltoall", 10**9)
    with fails("Argument", "scam"):
        rondel.schedule("scam", 4)
    with pytest.raises(rondel.Error, match="nonesuch"):
        rondel.schedule("scan", 4, algorithm="nonesuch")
