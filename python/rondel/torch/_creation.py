"""Chooses how the backend of a new group comes about."""

from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _DistributedBackendOptions

from rondel.torch._backend import Backend, seconds
from rondel.torch._job import Job
from rondel.torch._reconfigurable import ReconfigurableGroup


def create(options: _DistributedBackendOptions, _: object) -> Backend | ReconfigurableGroup:
    """Only the group's members call it. A group that it returns replaces PyTorch's own."""
    members, timeout = options.global_ranks_in_group, options.timeout
    group: Any = options.process_group
    if options.enable_reconfigure and _has_no_other_backend(group):
        return ReconfigurableGroup(options, group.get_group_store())
    if members and (default := _of_default_group()) is not None:
        return default.among(members, timeout)
    job = Job(options.store, options.group_rank, options.group_size, seconds(timeout))
    return Backend.of(job, job.world, members or range(options.group_size), timeout)


def _has_no_other_backend(group: Any) -> bool:
    """PyTorch reconfigures no group that has two. Another device's would be the default one."""
    return group.name() == "custom" and not group._device_types


def _of_default_group() -> Backend | None:
    """Where it is this backend, subgroups are communicators of its job."""
    group, cpu = dist.group.WORLD, torch.device("cpu")
    backend = group._get_backend(cpu) if group is not None and cpu in group._device_types else None
    backend = getattr(backend, "wrapped_pg", backend)
    return backend if isinstance(backend, Backend) else None
