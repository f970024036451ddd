"""The handle that PyTorch has on a call in flight."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from rondel import Error, ErrorKind, Request
from rondel.torch._completer import Completer, is_in_task
from rondel.torch._status import Status

Finish = Callable[[], object]

_asking = threading.local()


class Work(dist.Work):
    """Some requests, and what is left to do once they have succeeded."""

    def __init__(
        self,
        requests: list[Request[object]],
        outputs: Sequence[Tensor],
        finish: Finish | None,
        completer: Completer,
        status: Status,
    ) -> None:
        super().__init__()
        self._requests = requests
        self._outputs = list(outputs)
        self._finish = finish
        self._completer = completer
        self._status = status
        self._lock = threading.Lock()
        self._error: Exception | None = None
        # Whether the program has been told of its end, or there is nothing to wait for.
        self._is_known_to_be_over = not requests
        self._future: Future[list[Tensor]] | None = None
        self._is_future_done: threading.Event | None = None
        # An abort hook must hear of an error even if nobody waits.
        if finish is not None or (status.hooks and requests):
            self._in_background(self.settle)

    @staticmethod
    def behind(wrapper: dist.Work) -> "Work | None":
        """The work to which `wrapper` passes on `get_future`, if it is one of these."""
        _asking.work = None
        try:
            with contextlib.suppress(RuntimeError):
                wrapper.get_future()
            work: Work | None = _asking.work
            return work
        finally:
            del _asking.work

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
        if have_ended(self._requests):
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
        if isinstance(self._error, Error):
            self._status.note(self._error)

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
            error = self._timed_out(f"timed out after {seconds:g} s")
            self._status.note(error)
            raise error from None

    def _timed_out(self, text: str) -> Error:
        return Error(f"{text} in wait; the call is still pending", ErrorKind.TimedOut)


class Transfer(Work):
    """A send or a recv. As with Gloo, the group's timeout limits only a wait for it."""

    def __init__(
        self,
        request: Request[object],
        tensors: Sequence[Tensor],
        peer: int,
        timeout: timedelta,
        status: Status,
    ) -> None:
        # It has a thread of its own, since it may stay pending while later calls end.
        super().__init__([request], tensors, None, Completer(is_closed=True), status)
        self._peer = peer
        self._timeout = timeout

    def wait(self, timeout: timedelta | None = None) -> bool:
        return super().wait(timeout or self._timeout)

    def _timed_out(self, text: str) -> Error:
        message = f"{text} waiting for rank {self._peer} to match a send or a recv"
        return Error(message, ErrorKind.TimedOut, [self._peer])


def have_ended(requests: list[Request[object]]) -> bool:
    return all(request._has_ended() for request in requests)
