"""`Mean` and `ExactSum`."""

import math

import numpy as np
import pytest
from jobs import fails, on_ranks
from numpy.testing import assert_array_equal
from test_collectives import awaited, blocking, persistent

import rondel
from rondel import ExactSum, Mean


@on_ranks(1, 4)
def test_a_mean_is_right_in_every_form_even_where_the_sum_would_overflow(comm):
    me, ranks = comm.rank, comm.ranks
    for call in blocking, awaited, persistent:
        for dtype in np.float16, np.float32, np.float64, np.complex64:
            own, mean = np.full((ranks, 50), 32768 + 64 * me, dtype), 32768 + 32 * (ranks - 1)
            assert_array_equal(call(comm, "allreduce", own, Mean, out=np.empty_like(own)), mean)
            assert_array_equal(call(comm, "reduce_scatter_block", own, own[0] * 0, Mean), mean)
            assert_array_equal(call(comm, "scan", own[:, ::2], Mean), 32768 + 32 * me)
            assert_array_equal(own[:, 1::2], 32768 + 64 * me)
    for dtype in int, bool:
        with fails("Argument", "there is no mean of"):
            comm.allreduce(np.ones(1, dtype), Mean)


@on_ranks(1, 3)
def test_an_exact_sum_is_the_correctly_rounded_one(comm):
    rng = np.random.default_rng(1)
    terms = rng.normal(size=3000) * 10.0 ** rng.integers(-30, 30, 3000)
    own = terms[comm.rank :: comm.ranks]
    assert comm.allreduce(ExactSum(own)).value() == math.fsum(terms)
    sums = comm.iallreduce([ExactSum(-it for it in own), ExactSum(0.5)]).wait()
    assert [*map(float, sums)] == [-math.fsum(terms), 0.5 * comm.ranks]
    with fails("Argument", "there is no max of exact_sum"):
        comm.allreduce(ExactSum(), rondel.Max)


def test_an_exact_sum_takes_numbers_arrays_and_sums_and_nothing_else():
    total = ExactSum()
    for terms in 1e100, np.ones((2, 3), np.float32).T, range(4), [], ExactSum([-1e100, 0.25]):
        total.add(terms)
    assert total.value() == 12.25
    for bad in "12", [None], np.ones(2, complex):
        with pytest.raises(TypeError):
            total.add(bad)
