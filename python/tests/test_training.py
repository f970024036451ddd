"""PyTorch's own layers on top of the backend, beside Gloo."""

import copy
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from groups import in_group
from jobs import DEADLINE
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils.data import DataLoader


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Linear(17, 301), nn.Tanh(), nn.Linear(301, 301), nn.Tanh(), nn.Linear(301, 5)
    )


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def trained(model, seed, inputs=lambda: torch.randn(8, 17)):
    """Its weights after some steps on data from `seed`."""
    torch.manual_seed(seed)
    before = [whole(it).clone() for it in model.parameters()]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(6):
        optimizer.zero_grad()
        (model(inputs()) - 1).square().mean().backward()
        optimizer.step()
    after = [whole(it).detach() for it in model.parameters()]
    assert not any(
        torch.allclose(old, new, 0, 1e-4) for old, new in zip(before, after, strict=True)
    )
    return after


def assert_reaches_gloos_weights(train, rounding=1e-6):
    """Two ranks have only one order to add in, so they must reach the same bits."""
    ours, theirs = train(dist.group.WORLD), train(dist.new_group(backend="gloo"))
    assert_close(ours, theirs, rtol=0, atol=0 if dist.get_world_size() == 2 else rounding)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bucket_cap_mb": 0.01, "gradient_as_bucket_view": True},
        {"find_unused_parameters": True},
        {"static_graph": True},
    ],
)
@in_group(2, 3)
def test_ddp_reaches_gloos_weights(rank, options):
    assert_reaches_gloos_weights(
        lambda group: trained(
            DistributedDataParallel(network(rank), process_group=group, **options), rank
        )
    )


@pytest.mark.parametrize("hook", ["fp16", "power_sgd"])
@in_group(2)
def test_so_it_does_with_a_hook(rank, hook):
    def train(group):
        model = DistributedDataParallel(network(), process_group=group)
        if hook == "fp16":
            model.register_comm_hook(group, default_hooks.fp16_compress_hook)
        else:
            state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
            model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        return trained(model, rank)

    assert_reaches_gloos_weights(train)


@in_group(2, 3)
def test_so_it_does_with_sparse_gradients(rank):
    def train(group):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(30, 4, sparse=True), nn.Linear(4, 2))
        parallel = DistributedDataParallel(model, process_group=group)
        return trained(parallel, rank, lambda: torch.randint(30, (5 + rank,)))

    assert_reaches_gloos_weights(train)


@in_group(2, 3)
def test_so_it_does_when_ranks_run_out_of_inputs(rank):
    def train(group):
        model = DistributedDataParallel(network(), process_group=group)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        with model.join(divide_by_initial_world_size=False):
            for _ in range(2 + rank):
                model(torch.randn(8, 17) + rank).square().mean().backward()
                optimizer.step()
        return list(model.parameters())

    assert_reaches_gloos_weights(train)


def sharded(model, mesh, **options):
    for part in *model[::2], model:
        fully_shard(part, mesh=mesh, **options)
    return model


@pytest.mark.parametrize(("dtype", "rounding"), [(None, 1e-6), (torch.bfloat16, 2e-3)])
@in_group(2, 3)
def test_fsdp2_reaches_gloos_weights(rank, dtype, rounding):
    def train(group):
        mesh, policy = DeviceMesh.from_group(group, "cpu"), MixedPrecisionPolicy(dtype)
        return trained(sharded(network(), mesh, mp_policy=policy), rank)

    assert_reaches_gloos_weights(train, rounding)


@in_group(4)
def test_a_mesh_of_two_dimensions_trains_as_one_process_does(_):
    expected = trained(network(), 1)
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    assert mesh.get_group("data")._get_backend(torch.device("cpu")).name() == "rondel"
    assert_close(trained(sharded(network(), mesh), 1), expected)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(17, 64), nn.Tanh(), nn.Linear(64, 6))
    expected = trained(copy.deepcopy(model), 1)
    parallelize_module(model, mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    assert_close(trained(fully_shard(model, mesh=mesh["data"]), 1), expected)


@in_group(2, 3)
def test_a_dtensor_goes_from_any_placement_to_any(_):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    values = torch.arange(35.0).view(5, 7)
    placements = [Replicate(), Shard(0), Shard(1)]
    sources = [distribute_tensor(values, mesh, [it]) for it in placements]
    sources += [DTensor.from_local(values.clone(), mesh, [Partial(it)]) for it in ("avg", "max")]
    for source in sources:
        for placement in placements:
            assert_close(source.redistribute(mesh, [placement]).full_tensor(), values)


@in_group(2)
def test_compiled_code_calls_it(rank):
    def step(x):
        group = dist.group.WORLD
        total = functional.all_reduce(x * 2, "avg", group)
        gathered = functional.all_gather_single(total + rank, 0, group)
        mine = functional.reduce_scatter_single(gathered, "sum", 0, group)
        dist.all_reduce(mine)
        return functional.all_to_all_single(mine + rank, None, None, group) + 1

    assert torch.compile(step, fullgraph=True)(torch.ones(2)).tolist() == [11, 12]
    assert_reaches_gloos_weights(
        lambda group: trained(
            torch.compile(
                DistributedDataParallel(network(), process_group=group), backend="aot_eager"
            ),
            rank,
        )
    )


@in_group(3)
def test_a_distributed_checkpoint_is_saved_and_loaded(_):
    mesh, folder = init_device_mesh("cpu", (3,)), Path(os.environ["JOB_FOLDER"])
    saved = sharded(network(1), mesh).state_dict()
    checkpoint.save(saved, checkpoint_id=folder / "now")
    checkpoint.async_save(saved, checkpoint_id=folder / "later").result()
    for name in "now", "later":
        for state in sharded(network(2), mesh).state_dict(), network(2).state_dict():
            checkpoint.load(state, checkpoint_id=folder / name)
            assert_close({k: whole(v) for k, v in state.items()}, dict(network(1).state_dict()))


@in_group(2)
def test_data_loaders_fork_while_calls_are_pending(rank):
    model = DistributedDataParallel(network())
    loader = DataLoader(torch.randn(8, 17), 2, num_workers=2, multiprocessing_context="fork")
    for _ in range(3):
        work = dist.all_reduce(pending := torch.ones(2_000_000), async_op=True)
        for batch in loader:
            model(batch + rank).sum().backward()
        assert work.wait()
        assert pending.eq(2).all()
    gradient = model.module[0].weight.grad
    dist.broadcast(first := gradient.clone(), 0)
    assert torch.equal(gradient, first)


def test_the_example_learns_under_torchrun_and_again_after_a_restart(tmp_path):
    example = Path(__file__).parents[1] / "examples/train.py"
    (script := tmp_path / "fail_once.py").write_text(
        "import os, runpy, sys\n"
        f"runpy.run_path({str(example)!r}, run_name='__main__')\n"
        "sys.exit(os.environ['TORCHELASTIC_RESTART_COUNT'] == '0')\n"
    )
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    output = subprocess.check_output([*command, "--max-restarts=1", script], timeout=DEADLINE)
    accuracies = [int(it) for it in re.findall(rb"epoch 5: .* (\d+)% right", output)]
    assert len(accuracies) == 2
    assert min(accuracies) >= 90
