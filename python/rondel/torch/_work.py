"""The handle that PyTorch has on a call in flight."""

import contextlib
import functools
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from rondel import Error, ErrorKind, Request
from rondel.torch._completer import Completer, is_in_task

Finish = Callable[[], object]

# What the wrapper of a Python work says that it is. Gloo's and NCCL's works say more.
_UNKNOWN_OP = 100

_asking = threading.local()


class Work(dist.Work):
    """Some requests, and what is left to do once they have succeeded."""

    def __init__(
        self,
        requests: list[Request[object]],
        outputs: Sequence[Tensor],
        finish: Finish | None,
        completer: Completer,
    ) -> None:
        super().__init__()
        self._requests = requests
        self._outputs = list(outputs)
        self._finish = finish
        self._completer = completer
        self._lock = threading.Lock()
        self._error: Exception | None = None
        # Whether the program has been told of its end, or there is nothing to wait for.
        self._is_known_to_be_over = not requests
        self._future: Future[list[Tensor]] | None = None
        self._is_future_done: threading.Event | None = None
        if finish is not None:
            self._in_background(self.settle)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._requests:
            if timeout:
                self._wait_within(timeout.total_seconds())
            self.settle()
            self._is_known_to_be_over = True
            self._outcome()
        # A callback must not wait for what its own thread does next.
        if self._is_future_done is not None and not is_in_task():
            self._is_future_done.wait()
        return True

    def get_future(self) -> Future[list[Tensor]]:
        if getattr(_asking, "work", False) is None:
            _asking.work = self
            return Future()
        with self._lock:
            if self._future is not None:
                return self._future
            # Only an error from a callback is one for waiters in C++, such as DDP's reducer.
            trigger: Future[None] = Future()
            self._future = trigger.then(lambda _: self._outcome())
            is_done = self._is_future_done = threading.Event()

        def complete() -> None:
            self.settle()
            trigger.set_result(None)
            is_done.set()

        if self._is_known_to_be_over:
            complete()
        else:
            # Callbacks may start collectives, so only the completer runs them, in its order.
            self._in_background(complete)
        return self._future

    def is_completed(self) -> bool:
        with contextlib.suppress(Error):
            for request in self._requests:
                request.test()
        if _have_ended(self._requests):
            self.settle()
            self._is_known_to_be_over = True
        return self._is_known_to_be_over

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return self._error if self.is_completed() else None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def settle(self) -> None:
        """Waits for the requests, and does the rest once. An error is kept for `wait`."""
        for request in self._requests:
            request._wait_for_end()
        with self._lock:
            finish, self._finish = self._finish, None
            for request in self._requests:
                try:
                    request.wait()
                except Error as error:
                    self._error = self._error or error
            if finish is not None and self._error is None:
                try:
                    finish()
                except Exception as error:
                    self._error = error

    def has_more_to_do(self) -> bool:
        """Whether anything is left once its requests have ended."""
        return self._finish is not None or self._lock.locked()

    def _outcome(self) -> list[Tensor]:
        if self._error is not None:
            raise self._error
        return self._outputs

    def _in_background(self, task: Callable[[], None]) -> None:
        self._completer.submit(self._requests, task)

    def _wait_within(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        try:
            for request in self._requests:
                with contextlib.suppress(Error):
                    request.wait(deadline - time.monotonic())
        except TimeoutError:
            raise self._timed_out(f"timed out after {seconds:g} s") from None

    def _timed_out(self, text: str) -> Error:
        return Error(f"{text} in wait; the call is still pending", ErrorKind.TimedOut)


class Transfer(Work):
    """A send or a recv. As with Gloo, the group's timeout limits only a wait for it."""

    def __init__(
        self, request: Request[object], tensors: Sequence[Tensor], peer: int, timeout: timedelta
    ) -> None:
        super().__init__([request], tensors, None, Completer())
        self._peer = peer
        self._timeout = timeout

    def wait(self, timeout: timedelta | None = None) -> bool:
        return super().wait(timeout or self._timeout)

    def _in_background(self, task: Callable[[], None]) -> None:
        # It has a thread of its own, since it may stay pending while later calls end.
        super()._in_background(task)
        self._completer.close()

    def _timed_out(self, text: str) -> Error:
        message = f"{text} waiting for rank {self._peer} to match a send or a recv"
        return Error(message, ErrorKind.TimedOut, [self._peer])


class Unfinished:
    """The collectives of a group that its next barrier waits for."""

    def __init__(self) -> None:
        self._calls: deque[tuple[list[Request[object]], weakref.ref[Work]]] = deque()
        self._lock = threading.Lock()

    def add(self, requests: list[Request[object]], work: Work) -> None:
        self._forget_finished()
        with self._lock:
            self._calls.append((requests, weakref.ref(work)))

    def waiter(self) -> Finish | None:
        """What waits for those that there are now, if any."""
        self._forget_finished()
        with self._lock:
            calls = list(self._calls)

        def wait() -> None:
            for requests, reference in calls:
                for request in requests:
                    request._wait_for_end()
                if (work := reference()) is not None:
                    work.settle()
            self._forget_finished()

        return wait if calls else None

    def _forget_finished(self) -> None:
        with self._lock:
            while self._calls and self._is_over(*self._calls[0]):
                self._calls.popleft()

    @staticmethod
    def _is_over(requests: list[Request[object]], reference: weakref.ref[Work]) -> bool:
        # A completer keeps any work that has more to do.
        work = reference()
        return _have_ended(requests) and not (work is not None and work.has_more_to_do())


def _have_ended(requests: list[Request[object]]) -> bool:
    return all(request._has_ended() for request in requests)


def _behind(wrapper: dist.Work) -> Work | None:
    """The work of this backend that `wrapper` stands for, if it does."""
    if type(wrapper) is not dist.Work or wrapper._get_op_type() != _UNKNOWN_OP:  # type: ignore[attr-defined]
        return None
    _asking.work = None
    try:
        with contextlib.suppress(RuntimeError):
            wrapper.get_future()
        work: Work | None = _asking.work
        return work
    finally:
        del _asking.work


@functools.cache
def mend_wrappers() -> None:
    """PyTorch hands a program a wrapper that passes on only `wait` and `get_future`. Its
    `is_completed` is never true, and its `is_success` never false. So this makes those methods
    find the work behind the wrapper, by way of `get_future`. Other backends' are as they were.
    """

    def mend(name: str) -> None:
        original = getattr(dist.Work, name)

        @functools.wraps(original)
        def method(wrapper: dist.Work) -> Any:
            work = _behind(wrapper)
            return original(wrapper) if work is None else getattr(work, name)()

        setattr(dist.Work, name, method)

    for name in ("is_completed", "is_success", "exception", "result"):
        mend(name)
