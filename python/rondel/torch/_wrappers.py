"""Mends the wrapper that PyTorch puts around each work of a backend in Python."""

import functools
from typing import Any

import torch.distributed as dist

from rondel.torch._work import Work

# What the wrapper of a Python work says that it is. Gloo's and NCCL's works say more.
_UNKNOWN_OP = 100


def _behind(wrapper: dist.Work) -> Work | None:
    """The work of this backend that `wrapper` stands for, if it does."""
    if type(wrapper) is not dist.Work or wrapper._get_op_type() != _UNKNOWN_OP:  # type: ignore[attr-defined]
        return None
    return Work.behind(wrapper)


@functools.cache
def mend() -> None:
    """PyTorch hands a program a wrapper that passes on only `wait` and `get_future`. Its
    `is_completed` is never true, and its `is_success` never false. So this makes those methods
    find the work behind the wrapper, by way of `get_future`. Other backends' are as they were.
    """

    def replace(name: str) -> None:
        original = getattr(dist.Work, name)

        @functools.wraps(original)
        def method(wrapper: dist.Work) -> Any:
            work = _behind(wrapper)
            return original(wrapper) if work is None else getattr(work, name)()

        setattr(dist.Work, name, method)

    for name in ("is_completed", "is_success", "exception", "result"):
        replace(name)
