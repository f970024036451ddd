"""The backend: each method that PyTorch calls, as calls on a communicator."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Backend as TorchBackend
from torch._C._distributed_c10d import _DistributedBackendOptions
from torch.distributed import Store
from torch.utils.dlpack import to_dlpack

import rondel
from rondel import Blocks, Comm, Operator, Request
from rondel.torch import _reductions
from rondel.torch._completer import Completer, Cores
from rondel.torch._reductions import Start, Unsupported
from rondel.torch._store import StoreExchange
from rondel.torch._unfinished import Unfinished
from rondel.torch._work import Finish, Transfer, Work

NAME = "rondel"

Tensors = Sequence[Tensor]

# Under TORCH_DISTRIBUTED_DEBUG=DETAIL, PyTorch keeps only the C++ part of a backend.
_open: set["Backend"] = set()


def create(options: _DistributedBackendOptions, _: object) -> "Backend":
    """Makes the backend of a new group. Only the group's members call it."""
    members, timeout = options.global_ranks_in_group, options.timeout
    if members and (default := _of_default_group()) is not None:
        return default.among(members, options.group_id, timeout)
    rank, ranks, seconds = options.group_rank, options.group_size, _seconds(timeout)
    comm = rondel.join(rank, ranks, StoreExchange(options.store, rank, ranks, seconds), seconds)
    return Backend(comm, timeout, Cores(comm), owns_job=True)


def _of_default_group() -> "Backend | None":
    """Where it is this backend, subgroups are communicators of its job."""
    group, cpu = dist.group.WORLD, torch.device("cpu")
    backend = group._get_backend(cpu) if group is not None and cpu in group._device_types else None
    backend = getattr(backend, "wrapped_pg", backend)
    return backend if isinstance(backend, Backend) else None


def _lend(tensor: Tensor) -> Any:
    """A capsule is quicker to make than `__dlpack__`'s. That of an alias keeps the memory even if
    the program sets the tensor's `data`.
    """
    return to_dlpack(tensor.detach())


def _seconds(timeout: timedelta) -> float:
    """To PyTorch, a timeout of zero is none."""
    return timeout.total_seconds() if timeout > timedelta(0) else math.inf


def _cut(tensor: Tensor, rows: list[int], ranks: int) -> Blocks[Any]:
    return Blocks(_lend(tensor), rows or [len(tensor) // ranks] * ranks)


class Backend(TorchBackend):
    """A collective is over when its method returns, unless its options say `asyncOp`."""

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
        self._collectives = 0
        self._unlimited = comm.with_timeout(math.inf)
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
        self._comm = self._unlimited.with_timeout(_seconds(timeout))

    def shutdown(self) -> None:
        """A subgroup's pending calls go on. Whoever owns the job finishes them all."""
        if isinstance(sys.exception(), KeyboardInterrupt):
            return self.abort()
        self._close(self._comm._leave if self._owns_job else lambda: None)

    def abort(self) -> None:
        self._close(self._comm._abort if self._owns_job else self._comm._revoke)

    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        tensor = self._one("bcast", tensors)
        return self._work(opts, [self._on(opts).ibcast(_lend(tensor), opts.rootRank)], tensors)

    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        self._one("allreduce", tensors)
        return self.allreduce_coalesced(tensors, opts)

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work:
        comm = self._on(opts)

        def start(inputs: Tensors, output: Tensor, operator: Operator) -> Request[object]:
            out = None if inputs[0] is output else _lend(output)
            return comm.iallreduce(_lend(inputs[0]), operator, out=out)

        dense = [it for it in tensors if it.layout is torch.strided]
        for tensor in tensors:
            if tensor.layout is not torch.strided:
                try:
                    _reductions.sum_sparse(comm, tensor, opts.reduceOp)
                except Unsupported as cause:
                    raise comm._refuse("allgather", str(cause)) from None
        if not _reductions.may_overlap(dense):
            return self._reduce("allreduce", start, [((it,), it) for it in dense], opts, tensors)
        # The calls run side by side, so tied weights are reduced in copies.
        copies = [it.detach().clone() for it in dense]

        def copy_back() -> None:
            with torch.inference_mode():
                for tensor, copy in zip(dense, copies, strict=True):
                    tensor.data.copy_(copy)

        pairs = [((it,), it) for it in copies]
        return self._reduce("allreduce", start, pairs, opts, tensors, then=[copy_back])

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        comm, root, tensor = self._on(opts), opts.rootRank, self._one("reduce", tensors)

        def start(inputs: Tensors, output: Tensor, operator: Operator) -> Request[object]:
            out = None if inputs[0] is output else _lend(output)
            return comm.ireduce(_lend(inputs[0]), operator, root, out=out)

        return self._reduce("reduce", start, [(tensors, tensor)], opts, tensors, comm.rank == root)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Work:
        comm, output = self._on(opts), self._one("reduce_scatter", outputs)

        def start(blocks: Tensors, output: Tensor, operator: Operator) -> Request[object]:
            return comm.ireduce_scatter([_lend(it) for it in blocks], _lend(output), operator)

        return self._reduce("reduce_scatter", start, [(inputs[0], output)], opts, outputs)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        comm = self._on(opts)

        def start(inputs: Tensors, output: Tensor, operator: Operator) -> Request[object]:
            return comm.ireduce_scatter_block(_lend(inputs[0]), _lend(output), operator)

        pairs = [((input,), output) for input, output in zip(inputs, outputs, strict=True)]
        return self._reduce("reduce_scatter_block", start, pairs, opts, outputs)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work:
        own, blocks = self._one("allgatherv", inputs), [_lend(it) for it in outputs[0]]
        return self._work(opts, [self._on(opts).iallgatherv(_lend(own), blocks)], outputs[0])

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work:
        comm = self._on(opts)
        if any(len(of_rank) != len(inputs) for of_rank in outputs):
            raise comm._refuse("allgatherv", "each rank's list needs a tensor for each input")
        requests: list[Request[object]] = [
            comm.iallgatherv(_lend(own), [_lend(of_rank[index]) for of_rank in outputs])
            for index, own in enumerate(inputs)
        ]
        return self._work(opts, requests, [it for of_rank in outputs for it in of_rank])

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        comm, pairs = self._on(opts), list(zip(inputs, outputs, strict=True))
        return self._work(opts, [comm.iallgather(_lend(i), _lend(o)) for i, o in pairs], outputs)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work:
        own, blocks = self._one("gatherv", inputs), outputs[0] if outputs else []
        request = self._on(opts).igatherv(_lend(own), [_lend(it) for it in blocks], opts.rootRank)
        return self._work(opts, [request], blocks)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Work:
        own, blocks = self._one("scatterv", outputs), inputs[0] if inputs else []
        request = self._on(opts).iscatterv([_lend(it) for it in blocks], _lend(own), opts.rootRank)
        return self._work(opts, [request], outputs)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        sent, received = [_lend(it) for it in inputs], [_lend(it) for it in outputs]
        return self._work(opts, [self._on(opts).ialltoallv(sent, received)], outputs)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], rows: list[int], opts: Any
    ) -> Work:
        # Other ranks may give sizes where this one gives none, so all make the same call.
        comm = self._on(opts)
        if min(input.dim(), output.dim()) == 0:
            raise comm._refuse("alltoallv", "a tensor has no dimension to split")
        sent, received = _cut(input, rows, comm.ranks), _cut(output, output_rows, comm.ranks)
        return self._work(opts, [comm.ialltoallv(sent, received)], [output])

    def barrier(self, opts: Any) -> Work:
        """As with Gloo, it also waits for the group's earlier collectives."""
        return self._work(opts, [self._on(opts).ibarrier()], [], self._unfinished.waiter())

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        """Every call's timeout names all ranks that have not entered it."""
        self._on(opts).barrier()

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        request = self._unlimited.isend([_lend(it) for it in tensors], peer, tag % 2**32)
        return Transfer(request, tensors, peer, self._timeout)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        request = self._unlimited.irecv([_lend(it) for it in tensors], peer, tag % 2**32)
        return Transfer(request, tensors, peer, self._timeout)

    def recv_anysource(self, tensors: Tensors, tag: int) -> NoReturn:
        raise NotImplementedError("rondel cannot receive from any source; pass src")

    def _get_sequence_number_for_group(self) -> int:
        return self._collectives

    def _close(self, end: Callable[[], None]) -> None:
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
        then: Sequence[Finish] = (),
    ) -> Work:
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
        finishes += then
        finish_all = (lambda: [it() for it in finishes]) if finishes else None
        return self._work(opts, requests, outputs, finish_all)

    def _work(
        self,
        opts: Any,
        requests: list[Request[object]],
        outputs: Tensors,
        finish: Finish | None = None,
    ) -> Work:
        self._collectives += 1
        if opts.asyncOp:
            work = Work(requests, outputs, finish, self._completer)
            self._unfinished.add(requests, work)
            return work
        for request in requests:
            request.wait()
        if finish is not None:
            finish()
        return Work([], outputs, None, self._completer)
