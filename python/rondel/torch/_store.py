"""The exchange through which ranks form a job, over PyTorch's key-value store.

Rank 0 collects the entries of each round and publishes them together, so the other ranks make a
few requests whatever their number.

A store may still hold the keys of an earlier job, as torchrun's does after a restart. So all keys
begin with a random name that rank 0 draws, and every entry has a random mark. A rank that has read
an old name does not find its mark there, and tries again when the name changes.
"""

import json
import secrets
import time
from collections.abc import Callable, Iterator

from torch.distributed import Store

_NAME = "rondel/name"
_FIRST_PAUSE = 0.0002
_LONGEST_PAUSE = 0.05


class StoreExchange:
    def __init__(
        self, store: Store, rank: int, ranks: int, timeout: float, check: Callable[[], None]
    ) -> None:
        self._store = store
        self._rank = rank
        self._ranks = ranks
        self._timeout = timeout
        self._check = check
        self._mark = secrets.token_hex(16)
        self._name: str | None = None
        self._round = 0

    def __call__(self, entry: bytes) -> list[bytes]:
        own = self._mark + entry.hex()
        entries = self._collect(own) if self._rank == 0 else self._take_part(own)
        self._round += 1
        return [bytes.fromhex(it[len(self._mark) :]) for it in entries]

    def _key(self, part: int | str) -> str:
        return f"rondel/{self._name}/{self._round}/{part}"

    def _collect(self, own: str) -> list[str]:
        if self._round == 0:
            self._name = self._mark
            self._store.set(_NAME, self._name)
        keys = [self._key(rank) for rank in range(self._ranks)]
        self._store.set(keys[0], own)
        for _ in self._tries():
            if self._store.check(keys):
                entries = [it.decode() for it in self._store.multi_get(keys)]
                self._store.set(self._key("all"), json.dumps(entries))
                return entries
        raise self._timed_out()

    def _take_part(self, own: str) -> list[str]:
        given = None
        for _ in self._tries():
            if self._round == 0:
                if not self._store.check([_NAME]):
                    continue
                self._name = self._store.get(_NAME).decode()
            if given != self._name:
                self._store.set(self._key(self._rank), own)
                given = self._name
            if self._store.check([self._key("all")]):
                entries: list[str] = json.loads(self._store.get(self._key("all")))
                if entries[self._rank : self._rank + 1] == [own]:
                    return entries
        raise self._timed_out()

    def _tries(self) -> Iterator[None]:
        """Polls, since a store's own wait does not answer Ctrl-C or see the name change."""
        deadline, pause = time.monotonic() + self._timeout, _FIRST_PAUSE
        yield
        while time.monotonic() < deadline:
            time.sleep(pause)
            self._check()
            pause = min(pause * 1.5, _LONGEST_PAUSE)
            yield

    def _timed_out(self) -> TimeoutError:
        # Entries that are all there, but not this rank's, belong to an earlier job.
        is_late = self._name is None or self._store.check([self._key("all")])
        absent = [it for it in range(self._ranks) if not self._store.check([self._key(it)])]
        missing = ", ".join(f"rank {rank}" for rank in ([] if is_late else absent) or [0])
        return TimeoutError(f"{missing} did not come to the store within {self._timeout:g} s")
