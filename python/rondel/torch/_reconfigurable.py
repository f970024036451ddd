"""A group whose members change: each `reconfigure` forms a new job through the store."""

import hashlib
import re
import secrets
import threading
from datetime import timedelta
from typing import Any, NoReturn

import torch.distributed as dist
from torch._C._distributed_c10d import _DistributedBackendOptions
from torch.distributed import PrefixStore, Store
from torch.distributed.distributed_c10d import _world

from rondel import Error, ErrorKind
from rondel.torch._backend import Backend, seconds
from rondel.torch._job import Job
from rondel.torch._status import Status
from rondel.torch._work import Work

# The rank that its process began with, by which a set is ordered, and a random number.
_HANDLE = re.compile("rondel:[0-9]{10}:[0-9a-f]{32}")


class ReconfigurableGroup(dist.ProcessGroup):
    """A plain group reads its rank and size from fields of the backend that Python cannot change.
    PyTorch's C++, such as DDP's reducer, asks this one through `getRank` and `getSize`.
    """

    def __init__(self, options: _DistributedBackendOptions, store: Store) -> None:
        rank, ranks = options.group_rank, options.group_size
        super().__init__(store, rank, ranks)
        self._backend = Reconfigurable(options.store, rank, ranks, options.timeout)
        self._backend.serve(self)

    def getRank(self) -> int:
        return self._backend.rank()

    def getSize(self) -> int:
        return self._backend.size()


class Reconfigurable(Backend):
    """It is in no job until the first `reconfigure`."""

    supports_reconfigure = True

    def __init__(self, store: Store, rank: int, ranks: int, timeout: timedelta) -> None:
        super().__init__(rank, ranks, timeout)
        self._store = store
        self._rank = rank
        self._handle = f"rondel:{rank:010}:{secrets.token_hex(16)}"
        self._uuids: set[int] = set()
        self._is_aborted = threading.Event()

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("_comm", "_unlimited"):
            why = "a group that is made with enable_reconfigure has no members until `_reconfigure`"
            raise Error(why, ErrorKind.Argument)
        raise AttributeError(name)

    def rank(self) -> int:
        return self._rank

    def size(self) -> int:
        return len(self.global_ranks)

    def abort(self) -> None:
        self._is_aborted.set()
        super().abort()

    def get_reconfigure_handle(self) -> str:
        return self._handle

    def reconfigure(self, opts: Any) -> Work:
        """As with Gloo, it is over when it returns. If it fails, the group is as it was."""
        handles = self._in_order(opts.handles)
        if opts.uuid in self._uuids:
            raise Error(f"reconfigure: the uuid {opts.uuid} was already used", ErrorKind.Argument)
        self._uuids.add(opts.uuid)
        self._is_aborted.clear()
        # Ranks that were given different handles must not meet.
        digest = hashlib.sha256(" ".join(handles).encode()).hexdigest()[:16]
        store = PrefixStore(f"reconfigure/{opts.uuid}/{digest}", self._store)
        rank, ranks = handles.index(self._handle), len(handles)
        limit = seconds(self._timeout if opts.timeout is None else opts.timeout)
        # A faster rank ends the old job's calls before this one has the new job.
        with self._status.ending():
            job = Job(store, rank, ranks, limit, self._check_not_aborted)
        # Only now, since until all have come, one of them may still be in its last call.
        self._close(Job.abort)
        self.attach(job, job.world)
        # Last, so that a thread which finds the new status finds the new job too.
        self._status = Status(self._status.hooks)
        self._rank, self.global_ranks = rank, range(ranks)
        self._renumber_default_group()
        if self._is_aborted.is_set():
            self.abort()
        return Work([], [], None, self._completer, self._status)

    def _in_order(self, given: set[str] | list[str]) -> list[str]:
        handles = sorted(given) if isinstance(given, set) else given
        if foreign := [it for it in handles if not _HANDLE.fullmatch(it)]:
            why = f"{foreign[0]!r} is not a handle of a rondel group"
        elif len(set(handles)) < len(handles):
            why = "a handle is given twice"
        elif self._handle not in handles:
            why = "this rank's own handle is not among the handles"
        else:
            return handles
        raise Error(f"reconfigure: {why}", ErrorKind.Argument)

    def _check_not_aborted(self) -> None:
        if self._is_aborted.is_set():
            raise RuntimeError("the group was aborted")

    def _renumber_default_group(self) -> None:
        """PyTorch keeps the ranks that it began with, and would build device meshes of those."""
        group = dist.group.WORLD
        if isinstance(group, ReconfigurableGroup) and group._backend is self:
            _world.pg_group_ranks[group] = {rank: rank for rank in self.global_ranks}
