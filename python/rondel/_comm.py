"""Joining a job, and the calls that move Python's objects."""

import contextlib
import itertools
import pickle
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import TracebackType
from typing import Any, Self, TypeVar

from rondel import _native
from rondel._errors import Error
from rondel._native import Blocks

T = TypeVar("T")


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
            self._abort()

    def bcast_object(self, value: T | None = None, root: int = 0) -> T:
        """Returns a copy of the `value` of `root` on every rank."""
        with self._before("bcast"):
            [own] = self._pickles("bcast", [value]) if self.rank == root else [b""]
            [size] = self.bcast(_sizes([own]), root)
            data = own or bytearray(size)
        copy: T = pickle.loads(self.bcast(data, root))
        return copy

    def gather_object(self, value: T, root: int = 0) -> list[T] | None:
        """Returns the values of all ranks on `root`, and `None` on the others."""
        with self._before("gatherv"):
            [own] = self._pickles("allgather", [value])
            # All ranks get the sizes, so that all hear of one that cannot pickle its value.
            sizes = self.allgather(_sizes([own]), self._room_for_sizes())
            room = _room(sizes) if self.rank == root else None
        self.gatherv(own, room, root)
        return None if room is None else _unpickled(room)

    def allgather_object(self, value: T) -> list[T]:
        """Returns the values of all ranks."""
        with self._before("allgatherv"):
            [own] = self._pickles("allgather", [value])
            room = _room(self.allgather(_sizes([own]), self._room_for_sizes()))
        return _unpickled(self.allgatherv(own, room))

    def scatter_object(self, values: Sequence[T] | None = None, root: int = 0) -> T:
        """Returns `values[rank]` of `root`."""
        with self._before("scatterv"):
            parts = self._pickles_for_each("scatter", values) if self.rank == root else []
            room = bytearray(self.scatter(_sizes(parts), array("q", [0]), root)[0])
        copy: T = pickle.loads(self.scatterv(parts, room, root))
        return copy

    def alltoall_object(self, values: Sequence[T]) -> list[T]:
        """Sends `values[r]` to rank r, and returns what each rank has sent here."""
        with self._before("alltoallv"):
            parts = self._pickles_for_each("alltoall", values)
            room = _room(self.alltoall(_sizes(parts)))
        return _unpickled(self.alltoallv(parts, room))

    def send_object(self, value: object, peer: int, tag: int = 0) -> None:
        """Sends `value` to the `recv_object` of `peer`, or nothing if it cannot be pickled."""
        own = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        size, data = self.isend(_sizes([own]), peer, tag), self.isend(own, peer, tag)
        size.wait()
        data.wait()

    def recv_object(self, peer: int, tag: int = 0) -> Any:
        """Returns what `peer` sends with `send_object`."""
        size = self.irecv(array("q", [0]), peer, tag)
        try:
            room = bytearray(size.wait()[0])
        except BaseException:
            # A recv that is refused takes the data's turn, so that later ones still match.
            with contextlib.suppress(Error):
                self.irecv(b"", peer, tag)
            raise
        return pickle.loads(self.recv(room, peer, tag))

    @contextlib.contextmanager
    def _before(self, collective: str) -> Iterator[None]:
        """If the block fails, so does the `collective` after it, and later calls still match."""
        try:
            yield
        except BaseException as cause:
            self._refuse(collective, f"the sizes were not exchanged: {cause!r}")
            raise

    def _room_for_sizes(self) -> "array[int]":
        return array("q", [0]) * self.ranks

    def _pickles(self, collective: str, values: Iterable[object]) -> list[bytes]:
        """If that fails, so does the `collective` that the other ranks make next."""
        try:
            return [pickle.dumps(value, pickle.HIGHEST_PROTOCOL) for value in values]
        except BaseException as cause:
            error = self._refuse(collective, f"cannot pickle the value: {cause!r}")
            if isinstance(cause, Exception):
                raise error from cause
            raise

    def _pickles_for_each(self, collective: str, values: Sequence[object] | None) -> list[bytes]:
        if values is None or len(values) != self.ranks:
            given = "None" if values is None else len(values)
            raise self._refuse(collective, f"it needs {self.ranks} values, and has {given}")
        return self._pickles(collective, values)


def _sizes(parts: Iterable[bytes]) -> "array[int]":
    return array("q", map(len, parts))


def _room(sizes: Sequence[int]) -> Blocks[bytearray]:
    return Blocks(bytearray(sum(sizes)), sizes)


def _unpickled(blocks: Blocks[bytearray]) -> list[Any]:
    ends = itertools.accumulate(blocks.counts, initial=0)
    data = memoryview(blocks.array)
    return [pickle.loads(data[start:end]) for start, end in itertools.pairwise(ends)]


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
