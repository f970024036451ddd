"""What a barrier waits for."""

import threading
import weakref
from collections import deque

from rondel import Error, Request
from rondel.torch._work import Finish, Work, have_ended


class Unfinished:
    """The collectives of a group that its next barrier waits for."""

    def __init__(self) -> None:
        self._calls: deque[tuple[list[Request[object]], weakref.ref[Work]]] = deque()
        # The first of the forgotten ones to have failed with nobody hearing of it.
        self._failed: list[Request[object]] = []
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

    def error(self) -> Error | None:
        """That of the first one that has failed, though nobody may have waited for it."""
        with self._lock:
            requests = self._failed + [it for requests, _ in self._calls for it in requests]
        try:
            for request in requests:
                request.test()
        except Error as error:
            return error
        return None

    def _forget_finished(self) -> None:
        with self._lock:
            while self._calls and self._is_over(*self._calls[0]):
                requests, _ = self._calls.popleft()
                self._failed = self._failed or [it for it in requests if it._has_unraised_error()]

    @staticmethod
    def _is_over(requests: list[Request[object]], reference: weakref.ref[Work]) -> bool:
        # A completer keeps any work that has more to do.
        work = reference()
        return have_ended(requests) and not (work is not None and work.has_more_to_do())
