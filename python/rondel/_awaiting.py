"""Awaiting a request under asyncio."""

import asyncio
import itertools
from typing import TypeVar

from rondel._native import Bell, Request

T = TypeVar("T")


class _Waiters:
    """The tasks of one event loop that await requests. They share one descriptor."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._bell = Bell()
        self._tokens = itertools.count()
        self._events: dict[int, asyncio.Event] = {}
        loop.add_reader(self._bell, self._wake)

    async def wait(self, request: Request[T]) -> None:
        token = next(self._tokens)
        event = self._events[token] = asyncio.Event()
        try:
            while not request._test_or_ring(self._bell, token):
                await event.wait()
                event.clear()
        finally:
            del self._events[token]
            if not self._events:
                del _waiters[self._loop]
                self._loop.remove_reader(self._bell)
                # A traceback may keep this object, and must not keep the descriptor.
                del self._bell

    def _wake(self) -> None:
        for token in self._bell.take():
            if token in self._events:
                self._events[token].set()


_waiters: dict[asyncio.AbstractEventLoop, _Waiters] = {}


async def outcome(request: Request[T]) -> T:
    """Cancelling the task leaves the call running."""
    if not request.test():
        loop = asyncio.get_running_loop()
        if loop not in _waiters:
            _waiters[loop] = _Waiters(loop)
        await _waiters[loop].wait(request)
    return request.wait()
