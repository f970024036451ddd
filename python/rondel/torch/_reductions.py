"""PyTorch's reductions in terms of rondel's operators."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp
from torch.utils.dlpack import to_dlpack

import rondel
from rondel import Blocks, Comm, Operator, Request
from rondel.torch._work import Finish

_AVG = ReduceOp.AVG.value
_OPERATORS = {
    ReduceOp.SUM.value: rondel.Sum,
    ReduceOp.PRODUCT.value: rondel.Product,
    ReduceOp.MIN.value: rondel.Min,
    ReduceOp.MAX.value: rondel.Max,
    ReduceOp.BAND.value: rondel.BitAnd,
    ReduceOp.BOR.value: rondel.BitOr,
    ReduceOp.BXOR.value: rondel.BitXor,
}

# The sums of these integers overflow where their averages do not.
_WIDER = {
    torch.int8: torch.int32,
    torch.uint8: torch.int32,
    torch.int16: torch.int32,
    torch.uint16: torch.int64,
    torch.int32: torch.int64,
    torch.uint32: torch.int64,
}

Start = Callable[[Sequence[Tensor], Tensor, Operator], Request[object]]


class Unsupported(Exception):
    """What is wrong with a call that has not been started."""


def reduce(
    start: Start, op: Any, inputs: Sequence[Tensor], output: Tensor, ranks: int, keeps: bool
) -> tuple[Request[object], Finish | None]:
    """Starts a reduction, and returns what is left to do after it. The rank `keeps` a result."""
    code = op.op.value
    if code in _OPERATORS:
        return start(inputs, output, _OPERATORS[code]), None
    if code != _AVG:
        return start([_scaled(it, op.factor) for it in inputs], output, rondel.Sum), None
    if output.is_floating_point() or output.is_complex():
        return start(inputs, output, rondel.Mean), None
    if output.dtype in (torch.bool, torch.uint64):
        raise Unsupported(f"there is no average of {output.dtype}")
    wide = _WIDER.get(output.dtype)
    total = output if wide is None else torch.empty_like(output, dtype=wide)
    request = start([it.detach().to(wide) for it in inputs] if wide else inputs, total, rondel.Sum)
    return request, (lambda: _divide(total, ranks, output)) if keeps else None


def _scaled(tensor: Tensor, factor: float | Tensor) -> Tensor:
    if not (tensor.is_floating_point() or tensor.is_complex()):
        raise Unsupported(f"PREMUL_SUM needs floating-point tensors, not {tensor.dtype}")
    scalar = factor.item() if isinstance(factor, Tensor) else factor
    return tensor.detach() * scalar


def _divide(total: Tensor, ranks: int, output: Tensor) -> None:
    with torch.inference_mode():
        total.data.div_(ranks, rounding_mode="trunc")
        if total is not output:
            output.data.copy_(total)


def may_overlap(tensors: Sequence[Tensor]) -> bool:
    """Whether the addresses from the first to the last element of any two meet."""
    if len(tensors) < 2:
        return False

    def span(tensor: Tensor) -> tuple[int, int]:
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()

    spans = sorted(span(it) for it in tensors if it.numel() > 0)
    return any(later[0] < earlier[1] for earlier, later in itertools.pairwise(spans))


def sum_sparse(comm: Comm, tensor: Tensor, op: Any) -> None:
    """Gives every rank the entries of all, and adds those with one index. It blocks."""
    if tensor.layout != torch.sparse_coo or op.op != ReduceOp.SUM:
        raise Unsupported("a sparse allreduce takes only SUM, on tensors in the COO layout")
    own = tensor.detach().coalesce()
    form = (tuple(own.shape), own.sparse_dim())
    forms, counts = zip(*comm.allgather_object((form, own._nnz())), strict=True)
    for rank, other in enumerate(forms):
        if other != forms[0]:
            message = f"ranks disagree on a sparse tensor: rank 0 has {forms[0]}, but rank {rank}"
            raise rondel.Error(f"{message} has {other}", rondel.ErrorKind.Disagreement, [0, rank])

    def gathered(rows: Tensor) -> Tensor:
        whole = rows.new_empty((sum(counts), *rows.shape[1:]))
        comm.allgatherv(to_dlpack(rows), Blocks(to_dlpack(whole), counts))
        return whole

    indices, values = gathered(own.indices().t()).t(), gathered(own.values())
    total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False)
    with torch.no_grad():
        tensor.copy_(total.coalesce())
