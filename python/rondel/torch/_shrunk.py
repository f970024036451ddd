"""Mends the group that `shrink_group` puts around a shrunk backend."""

import functools
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from rondel.torch._backend import Backend


@functools.cache
def mend() -> None:
    """PyTorch labels any shrunk CPU backend as Gloo's, and DDP then reads it as one and crashes.
    It also connects to the store again, whose host may be the rank that has died. So this makes
    the group for this backend. Other backends' are made as they were.
    """
    original = getattr(distributed_c10d, "_create_shrunk_process_group", None)
    if original is None:
        return

    @functools.wraps(original)
    def create(backend: Any, remaining_ranks: list[int], metadata: Any, is_default: bool) -> Any:
        if not isinstance(backend, Backend):
            return original(backend, remaining_ranks, metadata, is_default)
        if is_default:
            backend.global_ranks = range(backend.size())
        # PyTorch numbers the group by this list next, in which it has mixed two numberings.
        remaining_ranks[:] = backend.global_ranks
        name, parent = metadata["new_group_name"], metadata["original_group_name"]
        store = dist.PrefixStore(f"{name}/", metadata["store"])
        group = dist.ProcessGroup(store, backend.rank(), backend.size())
        backend.serve(group)
        group._set_group_name(name)
        group._set_group_desc("default:shrunken" if is_default else f"{parent}:shrunk")
        return group

    vars(distributed_c10d)[original.__name__] = create
