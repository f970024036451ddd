"""The backend: each method that PyTorch calls, as calls on a communicator.

Tensors are lent as DLPack capsules. Those are quicker to make than `__dlpack__`'s, and exist for
parameters too.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C._distributed_c10d import Backend as TorchBackend
from torch._C._distributed_c10d import _DistributedBackendOptions
from torch.distributed import Store
from torch.utils.dlpack import to_dlpack as _lend

import rondel
from rondel import Blocks, Comm, Operator, Request
from rondel.torch import _reductions
from rondel.torch._completer import Completer, Cores
from rondel.torch._reductions import Start, Unsupported
from rondel.torch._store import StoreExchange
from rondel.torch._work import Finish, Unfinished, Work

NAME = "rondel"

Tensors = Sequence[Tensor]

# The default group's backend, if it is this one. Subgroups are communicators of its job.
_default: "Backend | None" = None

# Under TORCH_DISTRIBUTED_DEBUG=DETAIL, PyTorch keeps only the C++ part of a backend.
_open: set["Backend"] = set()


def create(options: _DistributedBackendOptions, _: object) -> "Backend":
    """Makes the backend of a new group. Only the group's members call it."""
    global _default
    members, timeout = options.global_ranks_in_group, options.timeout
    if members and _default is not None:
        return _default.among(members, options.group_id, timeout)
    rank, ranks, seconds = options.group_rank, options.group_size, _seconds(timeout)
    exchange = StoreExchange(options.store, rank, ranks, seconds)
    comm = rondel.join(rank, ranks, exchange, seconds)
    backend = Backend(comm, timeout, Cores(comm), owns_job=True)
    if not members:
        _default = backend
    return backend


def _seconds(timeout: timedelta) -> float:
    """To PyTorch, a timeout of zero is none."""
    return timeout.total_seconds() if timeout > timedelta(0) else float("inf")


def _lend_all(tensors: Tensors) -> Any:
    return _lend(tensors[0]) if len(tensors) == 1 else [_lend(it) for it in tensors]


def _cut(tensor: Tensor, rows: list[int], ranks: int) -> Blocks[Any]:
    return Blocks(_lend(tensor), rows or [len(tensor) // ranks] * ranks)


class Backend(TorchBackend):
    """A method returns `None` once the call is over, unless its options say `asyncOp`."""

    # PyTorch recurses until it crashes on any of these that a subclass leaves to it.
    supports_splitting = True
    supports_coalescing = False
    supports_time_estimate = False
    supports_shrinking = False
    supports_reconfigure = False
    supports_window = False

    def __init__(self, comm: Comm, timeout: timedelta, cores: Cores, owns_job: bool) -> None:
        super().__init__(comm.rank, comm.ranks)
        self._owns_job = owns_job
        self._cores = cores
        self._completer = Completer(cores)
        self._unfinished = Unfinished()
        self._names: Counter[tuple[str, ...]] = Counter()
        self._comm = comm
        self.set_timeout(timeout)
        _open.add(self)

    def among(self, members: Sequence[int], name: str, timeout: timedelta) -> "Backend":
        """The backend of a subgroup. PyTorch may use a group's name again."""
        key = (name, *map(str, members))
        self._names[key] += 1
        comm = self._comm._among(members, f"{self._names[key]} {name}")
        return Backend(comm, timeout, self._cores, owns_job=False)

    def getBackendName(self) -> str:
        return NAME

    @property
    def options(self) -> TorchBackend.Options:
        return TorchBackend.Options(NAME, self._timeout)

    def split(self, _: Store, ranks: list[int], options: TorchBackend.Options) -> "Backend | None":
        if self._comm.rank not in ranks:
            return None
        return self.among(ranks, "split", options._timeout)

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        self._comm = self._comm.with_timeout(_seconds(timeout))

    def shutdown(self) -> None:
        """A subgroup's pending calls go on. Whoever owns the job finishes them all."""
        self._close(self._comm._leave if self._owns_job else lambda: None)

    def abort(self) -> None:
        self._close(self._comm._abort if self._owns_job else self._comm._revoke)

    def broadcast(self, tensors: Tensors, opts: Any) -> Work | None:
        tensor = self._one("bcast", tensors)
        return self._work(opts, [self._on(opts).ibcast(_lend(tensor), opts.rootRank)], tensors)

    def allreduce(self, tensors: Tensors, opts: Any) -> Work | None:
        self._one("allreduce", tensors)
        return self.allreduce_coalesced(tensors, opts)

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work | None:
        comm = self._on(opts)

        def start(inputs: Tensors, output: Tensor, operator: Operator) -> Request[object]:
            out = None if inputs[0] is output else _lend(output)
            return comm.iallreduce(_lend(inputs[0]), operator, out=out)

        dense = []
        for tensor in tensors:
            if tensor.layout is torch.strided:
                dense.append(((tensor,), tensor))
                continue
            try:
                _reductions.sum_sparse(comm, tensor, opts.reduceOp)
            except Unsupported as cause:
                raise comm._refuse("allgather", str(cause)) from None
        return self._reduce("allreduce", start, dense, opts, tensors)

    def reduce(self, tensors: Tensors, opts: Any) -> Work | None:
        comm, root, tensor = self._on(opts), opts.rootRank, self._one("reduce", tensors)

        def start(inputs: Tensors, output: Tensor, operator: Operator) -> Request[object]:
            out = None if inputs[0] is output else _lend(output)
            return comm.ireduce(_lend(inputs[0]), operator, root, out=out)

        return self._reduce("reduce", start, [(tensors, tensor)], opts, tensors, comm.rank == root)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Work | None:
        comm, output = self._on(opts), self._one("reduce_scatter", outputs)

        def start(blocks: Tensors, output: Tensor, operator: Operator) -> Request[object]:
            return comm.ireduce_scatter([_lend(it) for it in blocks], _lend(output), operator)

        return self._reduce("reduce_scatter", start, [(inputs[0], output)], opts, outputs)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> Work | None:
        comm = self._on(opts)

        def start(inputs: Tensors, output: Tensor, operator: Operator) -> Request[object]:
            return comm.ireduce_scatter_block(_lend(inputs[0]), _lend(output), operator)

        pairs = [((input,), output) for input, output in zip(inputs, outputs, strict=True)]
        return self._reduce("reduce_scatter_block", start, pairs, opts, outputs)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        own, blocks = self._one("allgatherv", inputs), [_lend(it) for it in outputs[0]]
        return self._work(opts, [self._on(opts).iallgatherv(_lend(own), blocks)], outputs[0])

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any
    ) -> Work | None:
        comm = self._on(opts)
        if any(len(of_rank) != len(inputs) for of_rank in outputs):
            raise comm._refuse("allgatherv", "each rank's list needs a tensor for each input")
        requests: list[Request[object]] = [
            comm.iallgatherv(_lend(own), [_lend(of_rank[index]) for of_rank in outputs])
            for index, own in enumerate(inputs)
        ]
        return self._work(opts, requests, [it for of_rank in outputs for it in of_rank])

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> Work | None:
        comm, pairs = self._on(opts), list(zip(inputs, outputs, strict=True))
        return self._work(opts, [comm.iallgather(_lend(i), _lend(o)) for i, o in pairs], outputs)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        own, blocks = self._one("gatherv", inputs), outputs[0] if outputs else []
        request = self._on(opts).igatherv(_lend(own), [_lend(it) for it in blocks], opts.rootRank)
        return self._work(opts, [request], blocks)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Work | None:
        own, blocks = self._one("scatterv", outputs), inputs[0] if inputs else []
        request = self._on(opts).iscatterv([_lend(it) for it in blocks], _lend(own), opts.rootRank)
        return self._work(opts, [request], outputs)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work | None:
        sent, received = [_lend(it) for it in inputs], [_lend(it) for it in outputs]
        return self._work(opts, [self._on(opts).ialltoallv(sent, received)], outputs)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], rows: list[int], opts: Any
    ) -> Work | None:
        # Other ranks may give sizes where this one gives none, so all make the same call.
        comm = self._on(opts)
        if min(input.dim(), output.dim()) == 0 or min(rows + output_rows, default=0) < 0:
            raise comm._refuse("alltoallv", "a tensor has no dimension, or a size is negative")
        sent, received = _cut(input, rows, comm.ranks), _cut(output, output_rows, comm.ranks)
        return self._work(opts, [comm.ialltoallv(sent, received)], [output])

    def barrier(self, opts: Any) -> Work | None:
        """As with Gloo, it also waits for the group's earlier collectives."""
        return self._work(opts, [self._on(opts).ibarrier()], [], self._unfinished.waiter())

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        """Every call's timeout names all ranks that have not entered it."""
        self._on(opts).barrier()

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return Work([self._comm.isend(_lend_all(tensors), peer, tag % 2**32)], tensors, None, None)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return Work([self._comm.irecv(_lend_all(tensors), peer, tag % 2**32)], tensors, None, None)

    def recv_anysource(self, tensors: Tensors, tag: int) -> NoReturn:
        raise NotImplementedError("rondel cannot receive from any source; pass src")

    def _close(self, end: Callable[[], None]) -> None:
        global _default
        if _default is self:
            _default = None
        _open.discard(self)
        end()
        self._completer.close()

    def _on(self, opts: Any) -> Comm:
        """The communicator with the call's own timeout, if it has one."""
        timeout = opts.timeout
        return self._comm if timeout.days < 0 else self._comm.with_timeout(_seconds(timeout))

    def _one(self, collective: str, tensors: Tensors) -> Tensor:
        if len(tensors) != 1:
            raise self._comm._refuse(collective, f"it takes one tensor, not {len(tensors)}")
        return tensors[0]

    def _reduce(
        self,
        collective: str,
        start: Start,
        pairs: Sequence[tuple[Tensors, Tensor]],
        opts: Any,
        outputs: Tensors,
        keeps: bool = True,
    ) -> Work | None:
        op, requests, finishes = opts.reduceOp, [], []
        for inputs, output in pairs:
            try:
                request, finish = _reductions.reduce(
                    start, op, inputs, output, self._comm.ranks, keeps
                )
            except Unsupported as cause:
                raise self._comm._refuse(collective, str(cause)) from None
            requests.append(request)
            if finish is not None:
                finishes.append(finish)
        finish_all = (lambda: [it() for it in finishes]) if finishes else None
        return self._work(opts, requests, outputs, finish_all)

    def _work(
        self,
        opts: Any,
        requests: list[Request[object]],
        outputs: Tensors,
        finish: Finish | None = None,
    ) -> Work | None:
        if opts.asyncOp:
            work = Work(requests, outputs, finish, self._completer)
            self._unfinished.add(requests, work)
            return work
        for request in requests:
            request.wait()
        if finish is not None:
            finish()
        return None
