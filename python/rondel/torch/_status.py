"""Whether a group has failed, in PyTorch's terms."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

from torch._C._distributed_c10d import ErrorType

from rondel import Error, ErrorKind

_TYPES = {
    ErrorKind.TimedOut: ErrorType.TIMEOUT,
    ErrorKind.PeerFailed: ErrorType.REMOTE_ERROR,
    ErrorKind.Revoked: ErrorType.REMOTE_ERROR,
}


class Status:
    """A group's first error. Its abort hooks run when that comes, on the thread that finds it."""

    def __init__(self, hooks: dict[int, Callable[[], None]]) -> None:
        self.error = ErrorType.SUCCESS
        self.hooks = hooks
        self._is_ending = False
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def ending(self) -> Iterator[None]:
        """For a block that replaces the job. Errors run no hooks, unless the block raises."""
        with self._lock:
            self._is_ending, before = True, self.error
        try:
            yield
        except BaseException:
            with self._lock:
                self._is_ending, after = False, self.error
            if after != before:
                self._run_hooks()
            raise

    def note(self, error: Error) -> None:
        self.fail(_TYPES.get(error.kind, ErrorType.COMM_ERROR))

    def fail(self, error: ErrorType) -> None:
        with self._lock:
            if self.error != ErrorType.SUCCESS:
                return
            self.error = error
            if self._is_ending:
                return
        self._run_hooks()

    def _run_hooks(self) -> None:
        for hook in list(self.hooks.values()):
            try:
                hook()
            except Exception:
                logging.getLogger("rondel").exception("an abort hook has raised")
