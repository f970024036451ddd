"""The backend: each method that PyTorch calls, as calls on a communicator."""

import math
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C._distributed_c10d import Backend as TorchBackend
from torch._C._distributed_c10d import ErrorType
from torch.distributed import ProcessGroup, Store
from torch.distributed.distributed_c10d import SHRINK_ABORT
from torch.utils.dlpack import to_dlpack

from rondel import Blocks, Comm, Error, ErrorKind, Operator, Request
from rondel.torch import _reductions
from rondel.torch._completer import Completer
from rondel.torch._job import Job
from rondel.torch._reductions import Start, Unsupported
from rondel.torch._status import Status
from rondel.torch._unfinished import Unfinished
from rondel.torch._work import Finish, Transfer, Work

NAME = "rondel"
_FIXED_MEMBERS = "only a group from init_process_group with enable_reconfigure=True reconfigures"

Tensors = Sequence[Tensor]

# Under TORCH_DISTRIBUTED_DEBUG=DETAIL, PyTorch keeps only the C++ part of a backend.
_open: set["Backend"] = set()


def _lend(tensor: Tensor) -> Any:
    """A capsule is quicker to make than `__dlpack__`'s. That of an alias keeps the memory even if
    the program sets the tensor's `data`.
    """
    return to_dlpack(tensor.detach())


def seconds(timeout: timedelta) -> float:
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
    supports_shrinking = True
    supports_reconfigure = False
    supports_window = False

    def __init__(self, rank: int, ranks: int, timeout: timedelta) -> None:
        """It makes no calls until `attach`."""
        super().__init__(rank, ranks)
        # What each of its ranks is in the default group.
        self.global_ranks: Sequence[int] = range(ranks)
        self._timeout = timeout
        self._job: Job | None = None
        self._status = Status({})
        self._collectives = 0

    @staticmethod
    def of(job: Job, comm: Comm, global_ranks: Sequence[int], timeout: timedelta) -> "Backend":
        backend = Backend(comm.rank, comm.ranks, timeout)
        backend.global_ranks = global_ranks
        backend.attach(job, comm)
        return backend

    def attach(self, job: Job, comm: Comm) -> None:
        """Makes its calls on `comm` from now on."""
        self._unlimited = comm.with_timeout(math.inf)
        self._completer = Completer(job.cores)
        self._unfinished = Unfinished()
        job.open(self._unlimited)
        self._job = job
        self.set_timeout(self._timeout)
        _open.add(self)

    def among(self, members: Sequence[int], timeout: timedelta) -> "Backend":
        """The backend of a subgroup."""
        comm = self._comm.among(members)
        assert self._job is not None
        return Backend.of(self._job, comm, [self.global_ranks[it] for it in members], timeout)

    def serve(self, group: ProcessGroup) -> None:
        """Becomes the one backend of a group that PyTorch has not made."""
        group._register_backend(torch.device("cpu"), group.BackendType.CUSTOM, self)
        group._set_default_backend(group.BackendType.CUSTOM)

    def getBackendName(self) -> str:
        return NAME

    @property
    def options(self) -> TorchBackend.Options:
        return TorchBackend.Options(NAME, self._timeout)

    def split(self, _: Store, ranks: list[int], options: TorchBackend.Options) -> "Backend | None":
        if self._comm.rank not in ranks:
            return None
        return self.among(ranks, options._timeout)

    def shrink(
        self,
        ranks_to_exclude: list[int],
        shrink_flags: int = 0,
        opts_override: TorchBackend.Options | None = None,
    ) -> "Backend":
        """Only the ranks that remain call it. PyTorch then shuts this backend down."""
        if shrink_flags & SHRINK_ABORT or self._comm.failed():
            self._comm.revoke()
        members = sorted(set(range(self._comm.ranks)).difference(ranks_to_exclude))
        timeout = self._timeout if opts_override is None else opts_override._timeout
        shrunk = self.among(members, timeout)
        try:
            # PyTorch aborts the subgroups next, and a slower rank may still be in a call on one.
            # Unlike a barrier, this ends alike on all ranks if another dies meanwhile.
            shrunk._comm.agree()
        except BaseException:
            shrunk.abort()
            raise
        return shrunk

    def get_reconfigure_handle(self) -> str:
        raise Error(_FIXED_MEMBERS, ErrorKind.Argument)

    def reconfigure(self, opts: Any) -> Work:
        raise Error(_FIXED_MEMBERS, ErrorKind.Argument)

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        if self._job is not None:
            self._comm = self._unlimited.with_timeout(seconds(timeout))

    def shutdown(self) -> None:
        self._close(Job.abort if isinstance(sys.exception(), KeyboardInterrupt) else Job.close)

    def abort(self) -> None:
        self._status.fail(ErrorType.COMM_ERROR)
        self._close(Job.abort)

    def get_error(self) -> ErrorType:
        status = self._status
        if self in _open:
            if (error := self._unfinished.error()) is not None:
                status.note(error)
            self._look_for_losses()
        return status.error

    def register_abort_hook(self, hook_id: int, hook: Callable[[], None]) -> None:
        self._status.hooks[hook_id] = hook

    def unregister_abort_hook(self, hook_id: int) -> None:
        self._status.hooks.pop(hook_id, None)

    # The names by which PyTorch's C++ looks for them.
    registerAbortHook = register_abort_hook
    unregisterAbortHook = unregister_abort_hook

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
        Work([self._on(opts).ibarrier()], [], None, self._completer, self._status).wait()

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._transfer(self._unlimited.isend, tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._transfer(self._unlimited.irecv, tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> NoReturn:
        raise NotImplementedError("rondel cannot receive from any source; pass src")

    def _get_sequence_number_for_group(self) -> int:
        return self._collectives

    def _close(self, end: Callable[[Job, Comm], None]) -> None:
        _open.discard(self)
        if self._job is not None:
            end(self._job, self._unlimited)
            self._completer.close()

    def _look_for_losses(self) -> None:
        """A call would fail for these as it starts, and so have no work that reports its error."""
        status = self._status
        if self._comm.is_revoked:
            status.fail(ErrorType.REMOTE_ERROR)
        elif self._comm.failed():
            status.fail(ErrorType.COMM_ERROR)

    def _transfer(
        self, start: Callable[..., Request[object]], tensors: Tensors, peer: int, tag: int
    ) -> Work:
        if self._status.hooks:
            self._look_for_losses()
        request = start([_lend(it) for it in tensors], peer, tag % 2**32)
        return Transfer(request, tensors, peer, self._timeout, self._status)

    def _on(self, opts: Any) -> Comm:
        """The communicator with the call's own timeout, if it has one."""
        if self._status.hooks:
            self._look_for_losses()
        timeout = opts.timeout
        return self._comm if timeout.days < 0 else self._comm.with_timeout(seconds(timeout))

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
        # Another thread may reconfigure the group during the wait.
        status = self._status
        if opts.asyncOp:
            work = Work(requests, outputs, finish, self._completer, status)
            self._unfinished.add(requests, work)
            return work
        try:
            for request in requests:
                request.wait()
        except Error as error:
            status.note(error)
            raise
        if finish is not None:
            finish()
        return Work([], outputs, None, self._completer, status)
