"""The job that the backends of a group and of its subgroups share."""

import threading
from collections.abc import Callable

from torch.distributed import Store

import rondel
from rondel import Comm
from rondel.torch._completer import Cores
from rondel.torch._store import StoreExchange


class Job:
    """A rank stays in it until its last group is closed, so a group may outlive its parent."""

    def __init__(
        self,
        store: Store,
        rank: int,
        ranks: int,
        seconds: float,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """Joins it. `check` runs while other ranks are awaited, and raises to give up."""
        exchange = StoreExchange(store, rank, ranks, seconds, check)
        self.world = rondel.join(rank, ranks, exchange, seconds)
        try:
            self.cores = Cores(self.world.with_timeout(seconds))
        except BaseException:
            self.world.abandon()
            raise
        self._groups: set[Comm] = set()
        self._lock = threading.Lock()

    def open(self, group: Comm) -> None:
        with self._lock:
            self._groups.add(group)

    def close(self, group: Comm) -> None:
        """The group's pending calls go on. Closing the last group finishes them all."""
        if self._forget(group):
            self.world._leave()

    def abort(self, group: Comm) -> None:
        """Fails the group's calls on all of its ranks, and waits for none of them."""
        if self._forget(group):
            self.world.abandon()
        else:
            group.revoke()

    def _forget(self, group: Comm) -> bool:
        """Says whether no other group is open."""
        with self._lock:
            self._groups.discard(group)
            return not self._groups
