"""Times an allreduce of NumPy's doubles beside mpi4py's, in the same processes and in turn.

mpiexec -n 2 python python/benches/against_mpi4py.py
"""

import statistics
import timeit

import numpy as np
from mpi4py import MPI

import rondel

ROUNDS = 21

# Each is written as its own library's quickest usual form.
CALLS = {
    "in place": ("mpi.Allreduce(IN_PLACE, a)", "comm.allreduce(a)"),
    "apart": ("mpi.Allreduce(a, b)", "comm.allreduce(a, out=b)"),
    "nonblocking": ("mpi.Iallreduce(a, b).Wait()", "comm.iallreduce(a, out=b).wait()"),
}


def main() -> None:
    mpi = MPI.COMM_WORLD
    with rondel.join(mpi.rank, mpi.size, mpi.allgather) as comm:
        if comm.rank == 0:
            print(MPI.get_vendor()[0])
            print(f"{'':<12}{'bytes':>8}{'mpi4py µs':>11}{'rondel µs':>11}{'speed-up':>10}")
        for count, number in ((1, 10_000), (128, 10_000), (32_768, 200)):
            names = {"mpi": mpi, "comm": comm, "IN_PLACE": MPI.IN_PLACE}
            names |= {"a": np.zeros(count), "b": np.zeros(count)}
            for form, statements in CALLS.items():
                timers = [timeit.Timer(it, globals=names) for it in statements]
                seconds = np.array([[it.timeit(number) for it in timers] for _ in range(ROUNDS)])
                theirs, ours = comm.allreduce(seconds, rondel.Max).T * 1e6 / number
                medians = "".join(f"{statistics.median(it):>11.2f}" for it in (theirs, ours))
                if comm.rank == 0:
                    print(f"{form:<12}{count * 8:>8}{medians}{np.median(theirs / ours):>10.2f}")


if __name__ == "__main__":
    main()
