"""Whether a group has failed, in PyTorch's terms."""

import logging
import threading
from collections.abc import Callable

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
        self._lock = threading.Lock()

    def successor(self) -> "Status":
        """That of the group's next job. It takes the hooks, so no older error runs them."""
        hooks, self.hooks = self.hooks, {}
        return Status(hooks)

    def note(self, error: Error) -> None:
        self.fail(_TYPES.get(error.kind, ErrorType.COMM_ERROR))

    def fail(self, error: ErrorType) -> None:
        with self._lock:
            if self.error != ErrorType.SUCCESS:
                return
            self.error = error
        for hook in list(self.hooks.values()):
            try:
                hook()
            except Exception:
                logging.getLogger("rondel").exception("an abort hook has raised")
