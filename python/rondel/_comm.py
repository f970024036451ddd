"""Communicators, and joining a job."""

import functools
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Concatenate, ParamSpec, Self, TypeVar

from rondel import _native
from rondel import _sizing_calls as calls
from rondel._native import Request

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(make: calls.Make[P, T]) -> Callable[Concatenate[_native.Comm, P], T]:
    @functools.wraps(make, assigned=("__name__", "__doc__"))
    def run(comm: _native.Comm, /, *arguments: P.args, **options: P.kwargs) -> T:
        return comm._run(make(comm, *arguments, **options))

    return run


def _nonblocking(make: calls.Make[P, T]) -> Callable[Concatenate[_native.Comm, P], Request[T]]:
    @functools.wraps(make, assigned=())
    def start(comm: _native.Comm, /, *arguments: P.args, **options: P.kwargs) -> Request[T]:
        return comm._start(make(comm, *arguments, **options))

    start.__name__ = f"i{make.__name__}"
    start.__doc__ = f"Starts `{make.__name__}`, and returns its request."
    return start


class Comm(_native.Comm):
    """A group of ranks that make the same collective calls in the same order.

    A `with` block on it ends with `finalize`. If the block raises, the rank leaves the job at
    once instead, so that no other rank waits for it.

    The calls whose names end in `_object` pickle what they send. Unpickling runs code, so use
    them only with ranks that you trust.
    """

    __module__ = "rondel"
    __slots__ = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if not self._is_joined():
            return
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.finalize()
        else:
            self.abandon()

    exchange = _blocking(calls.exchange)
    iexchange = _nonblocking(calls.exchange)
    sparse_exchange = _blocking(calls.sparse_exchange)
    isparse_exchange = _nonblocking(calls.sparse_exchange)
    allgather_vec = _blocking(calls.allgather_vec)
    iallgather_vec = _nonblocking(calls.allgather_vec)
    gather_vec = _blocking(calls.gather_vec)
    igather_vec = _nonblocking(calls.gather_vec)
    bcast_vec = _blocking(calls.bcast_vec)
    ibcast_vec = _nonblocking(calls.bcast_vec)
    scatter_vec = _blocking(calls.scatter_vec)
    iscatter_vec = _nonblocking(calls.scatter_vec)
    alltoall_object = _blocking(calls.alltoall_object)
    ialltoall_object = _nonblocking(calls.alltoall_object)
    sparse_exchange_object = _blocking(calls.sparse_exchange_object)
    isparse_exchange_object = _nonblocking(calls.sparse_exchange_object)
    allgather_object = _blocking(calls.allgather_object)
    iallgather_object = _nonblocking(calls.allgather_object)
    gather_object = _blocking(calls.gather_object)
    igather_object = _nonblocking(calls.gather_object)
    bcast_object = _blocking(calls.bcast_object)
    ibcast_object = _nonblocking(calls.bcast_object)
    scatter_object = _blocking(calls.scatter_object)
    iscatter_object = _nonblocking(calls.scatter_object)
    send_object = _blocking(calls.send_object)
    isend_object = _nonblocking(calls.send_object)
    recv_object = _blocking(calls.recv_object)
    irecv_object = _nonblocking(calls.recv_object)


_world: Comm | None = None


def init() -> Comm:
    """Joins the job that a launcher started this process in, or with none makes a job of one.

    Later calls return the same communicator. The `RONDEL_` variables hold the settings.
    """
    global _world
    if _world is None or not _world._is_joined():
        _world = Comm(_native.init())
    return _world


def join(
    rank: int,
    ranks: int,
    exchange: Callable[[bytes], Sequence[bytes]],
    timeout: float | None = None,
) -> Comm:
    """Forms a job with no launcher. A process may do so any number of times.

    `exchange` gets this rank's entry, and returns the entries of all ranks in rank order. Every
    rank calls it equally often. It should give up on a rank that never comes: `timeout` limits
    only rondel's own waits at start-up, in seconds.
    """
    return Comm(_native.join(rank, ranks, exchange, timeout))
