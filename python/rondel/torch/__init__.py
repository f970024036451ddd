"""A backend of `torch.distributed` for CPU tensors.

PyTorch finds it by name, so a program needs only `dist.init_process_group("rondel")`.
"""

import torch
import torch.distributed as dist

if torch.__version__ < "2.14":
    raise ImportError(f"rondel's backend needs PyTorch 2.14 or later, not {torch.__version__}")

from rondel.torch import _backend, _creation, _shrunk, _wrappers


def register() -> None:
    """Makes the backend known to PyTorch, which calls this when a program first names it."""
    _wrappers.mend()
    _shrunk.mend()
    dist.Backend.register_backend(
        _backend.NAME, _creation.create, extended_api=True, devices=["cpu"]
    )
