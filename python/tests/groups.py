"""Runs a test's body in a process group of PyTorch's."""

import contextlib
import functools
import os

import jobs
import torch.distributed as dist


def place():
    return {"rank": int(os.environ["RONDEL_RANK"]), "world_size": int(os.environ["RONDEL_RANKS"])}


def store():
    return dist.FileStore(os.path.join(os.environ["JOB_FOLDER"], "store"), -1)


@contextlib.contextmanager
def _group(backend, **options):
    dist.init_process_group(backend, store=store(), **place(), **options)
    yield dist.get_rank()
    if dist.is_initialized():
        dist.destroy_process_group()


def in_group(*sizes, backend="rondel", killed=(), transports=(None,), **options):
    """The test gets its rank."""
    enter = functools.partial(_group, backend, **options)
    return jobs.on_ranks(*sizes, enter=enter, killed=killed, transports=transports)
