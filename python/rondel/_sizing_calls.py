"""The calls that find their own sizes. `Comm` has a blocking and a nonblocking form of each."""

import functools
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from rondel._native import Comm
from rondel._sizing import Addressed, Array, Call, arrays, gather, objects, sparse, to_list, to_one

P = ParamSpec("P")
T = TypeVar("T")

Make: TypeAlias = Callable[Concatenate[Comm, P], Call[T]]


def _collective(name: str) -> Callable[[Make[P, T]], Make[P, T]]:
    """If a rank cannot make the call, it fails on the others too, and later calls still match."""

    def decorate(make: Make[P, T]) -> Make[P, T]:
        @functools.wraps(make)
        def made(comm: Comm, /, *arguments: P.args, **options: P.kwargs) -> Call[T]:
            try:
                return make(comm, *arguments, **options)
            except BaseException as cause:
                error = comm._refuse(name, str(cause) or repr(cause))
                if isinstance(cause, Exception):
                    raise error from cause
                raise

        return made

    return decorate


def _at(comm: Comm, root: int, parts: Iterable[T] | None) -> Iterable[T]:
    """Those that this rank sends, in a call in which only `root` does."""
    return parts if comm.rank == root and parts is not None else []


@_collective("alltoall")
def exchange(comm: Comm, parts: Sequence[Any]) -> Call[list[Array]]:
    """Sends `parts[r]` to rank r, and returns what each rank has sent here."""
    return to_list("alltoall", arrays(parts))


@_collective("alltoall")
def sparse_exchange(
    comm: Comm, parts: Addressed[Any], like: Any = None
) -> Call[list[tuple[int, Array]]]:
    """Sends arrays to a few ranks, and returns those that were sent here, with their senders."""
    return sparse(parts, lambda it: arrays(it, like))


@_collective("allgather")
def allgather_vec(comm: Comm, array: Any) -> Call[list[Array]]:
    """Returns the arrays of all ranks, which may have any lengths."""
    return to_list("allgather", arrays([array]))


@_collective("gather")
def gather_vec(comm: Comm, array: Any, root: int = 0) -> Call[list[Array] | None]:
    """Returns the arrays of all ranks on `root`, and `None` on the others."""
    return gather(arrays([array]), root)


@_collective("bcast")
def bcast_vec(comm: Comm, array: Any, root: int = 0) -> Call[Array]:
    """Returns a copy of the array of `root`. Those of the others only give its type."""
    return to_one("bcast", arrays(_at(comm, root, [array]), array), root)


@_collective("scatter")
def scatter_vec(
    comm: Comm, parts: Sequence[Any] | None = None, root: int = 0, like: Any = None
) -> Call[Array]:
    """Returns `parts[rank]` of `root`. The other ranks give an array of its type as `like`."""
    return to_one("scatter", arrays(_at(comm, root, parts), like), root)


@_collective("alltoall")
def alltoall_object(comm: Comm, values: Sequence[T]) -> Call[list[T]]:
    """Sends `values[r]` to rank r, and returns what each rank has sent here."""
    return to_list("alltoall", objects(values))


@_collective("alltoall")
def sparse_exchange_object(comm: Comm, values: Addressed[T]) -> Call[list[tuple[int, T]]]:
    """Sends values to a few ranks, and returns those that were sent here, with their senders."""
    return sparse(values, objects)


@_collective("allgather")
def allgather_object(comm: Comm, value: T) -> Call[list[T]]:
    """Returns the values of all ranks."""
    return to_list("allgather", objects([value]))


@_collective("gather")
def gather_object(comm: Comm, value: T, root: int = 0) -> Call[list[T] | None]:
    """Returns the values of all ranks on `root`, and `None` on the others."""
    return gather(objects([value]), root)


@_collective("bcast")
def bcast_object(comm: Comm, value: T | None = None, root: int = 0) -> Call[T]:
    """Returns a copy of the `value` of `root` on every rank."""
    return to_one("bcast", objects(_at(comm, root, [value])), root)


@_collective("scatter")
def scatter_object(comm: Comm, values: Sequence[T] | None = None, root: int = 0) -> Call[T]:
    """Returns `values[rank]` of `root`."""
    return to_one("scatter", objects(_at(comm, root, values)), root)


def send_object(comm: Comm, value: object, peer: int, tag: int = 0) -> Call[None]:
    """Sends `value` to the `recv_object` of `peer`, or nothing if it cannot be pickled."""
    pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return Call("send", [peer, tag], [pickled], None, lambda _: None)


def recv_object(comm: Comm, peer: int, tag: int = 0) -> Call[Any]:
    """Returns what `peer` sends with `send_object`."""
    return to_one("recv", objects([]), peer, tag)
