"""Threads that complete futures while nobody waits for them."""

import atexit
import contextlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Sized

import torch

from rondel import Comm, Request
from rondel._native import current_cpu

_PATIENCE_AT_EXIT = 5.0

_this_thread = threading.local()
_undone: set[Callable[[], None]] = set()
# A thread that is inside PyTorch while the interpreter ends aborts the process.
_inside_torch: set[int] = set()
_is_exiting = False


def is_in_task() -> bool:
    return hasattr(_this_thread, "level")


class Cores:
    """The cores that this rank may run on, and how many ranks of its node share them."""

    def __init__(self, comm: Comm) -> None:
        """All ranks of `comm` make one."""
        own = os.sched_getaffinity(0)
        sharers = sum(1 for it in comm.split_by_node().allgather_object(own) if it & own)
        self._for_each_rank = len(own) / sharers
        self._comm = comm
        self.has_spare()

    def has_spare(self) -> bool:
        """It tells the engine too, since a program may change its threads at any time."""
        has_one = self._for_each_rank >= torch.get_num_threads() + 1
        self._comm._set_spare_core(has_one)
        return has_one


class Completer:
    """Runs tasks in their order, each once its requests have ended.

    A future's callbacks run in its task, and may start a call and wait for that future in turn.
    So tasks that come from a completer's thread go to the thread of the next level.
    """

    def __init__(self, cores: Cores | None = None, is_closed: bool = False) -> None:
        self._cores = cores
        self._is_closed = is_closed
        self._levels: dict[int, _Thread] = {}
        self._lock = threading.Lock()

    def submit(self, requests: list[Request[object]], task: Callable[[], None]) -> None:
        if _is_exiting:
            return task()
        level = getattr(_this_thread, "level", 0)
        # With no core idle, the kernel may wake the thread beside the rank that it is to exchange
        # data with, and the two then take turns. The caller's own core is soon free if it waits.
        cpu = None if self._cores is None or self._cores.has_spare() else current_cpu()
        with self._lock:
            if level not in self._levels:
                self._levels[level] = _Thread(level + 1)
            self._levels[level].submit(requests, task, cpu)
            if self._is_closed:
                self._levels.pop(level).close()

    def close(self) -> None:
        """Its threads end once they have done their tasks. A later task has its own thread."""
        with self._lock:
            self._is_closed = True
            while self._levels:
                self._levels.popitem()[1].close()


class _Thread:
    def __init__(self, level: int) -> None:
        self._tasks: queue.SimpleQueue[
            tuple[list[Request[object]], Callable[[], None], int | None] | None
        ] = queue.SimpleQueue()
        self._cpus = os.sched_getaffinity(0)
        self._is_idle = True
        self._thread = threading.Thread(None, self._serve, "rondel-futures", [level], daemon=True)
        self._thread.start()

    def submit(
        self, requests: list[Request[object]], task: Callable[[], None], cpu: int | None
    ) -> None:
        """It waits for the requests on `cpu`, if that is given."""
        if cpu is not None and self._is_idle:
            self._move_to({cpu})
        _undone.add(task)
        self._tasks.put((requests, task, cpu))

    def close(self) -> None:
        self._tasks.put(None)

    def _move_to(self, cpus: set[int]) -> None:
        # It is only a matter of speed, and a container may forbid it.
        with contextlib.suppress(OSError):
            os.sched_setaffinity(self._thread.native_id or 0, cpus)

    def _serve(self, level: int) -> None:
        _this_thread.level = level
        while (entry := self._tasks.get()) is not None:
            self._is_idle = False
            self._wait_for(entry[0], entry[2])
            _inside_torch.add(threading.get_ident())
            if _is_exiting:
                _inside_torch.discard(threading.get_ident())
                threading.Event().wait()
            entry[1]()
            _undone.discard(entry[1])
            del entry
            _inside_torch.discard(threading.get_ident())
            self._is_idle = True

    def _wait_for(self, requests: list[Request[object]], cpu: int | None) -> None:
        if cpu is not None:
            self._move_to({cpu})
        for request in requests:
            request._wait_for_end()
        if cpu is not None:
            # Callbacks may start threads, which would inherit the one core.
            self._move_to(self._cpus)


os.register_at_fork(after_in_child=_undone.clear)
os.register_at_fork(after_in_child=_inside_torch.clear)


@atexit.register
def _stop_all() -> None:
    global _is_exiting
    # A later handler may wait for a future, unless the program has failed.
    if not hasattr(sys, "last_value"):
        _wait_until_empty(_undone)
    _is_exiting = True
    _wait_until_empty(_inside_torch)


def _wait_until_empty(items: Sized) -> None:
    deadline = time.monotonic() + _PATIENCE_AT_EXIT
    while items and time.monotonic() < deadline:
        time.sleep(0.001)
