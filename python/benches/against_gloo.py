"""Times rondel's backend beside Gloo, in the same processes and in turn.

    torchrun --standalone --nproc-per-node 2 python/benches/against_gloo.py

A time is the slowest rank's, and the median of the rounds. A ratio is the median of the rounds'.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable, Mapping
from typing import cast

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

BATCH_SECONDS = 0.1

Action = Callable[[], object]


def seconds_per_call(action: Action, calls: int) -> float:
    dist.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        action()
    slowest = torch.tensor((time.perf_counter() - began) / calls, dtype=torch.float64)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return slowest.item()


def race(actions: Mapping[str, Action], rounds: int) -> dict[str, list[float]]:
    calls = {}
    for name, action in actions.items():
        seconds_per_call(action, 3)
        calls[name] = max(5, round(BATCH_SECONDS / seconds_per_call(action, 5)))
    times: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(rounds):
        for name, action in actions.items():
            times[name].append(seconds_per_call(action, calls[name]))
    return times


def report(title: str, gloo: list[float], rondel: list[float]) -> None:
    share = statistics.median(ours / theirs for theirs, ours in zip(gloo, rondel, strict=True))
    gloo_us, rondel_us = (1e6 * statistics.median(it) for it in (gloo, rondel))
    if dist.get_rank() == 0:
        print(f"{title:<44}{gloo_us:>10.1f}{rondel_us:>11.1f}{1 / share:>10.1f}", flush=True)


def all_reduce(group: dist.ProcessGroup, nbytes: int) -> Action:
    tensor = torch.zeros(nbytes // 4)
    return lambda: dist.all_reduce(tensor, group=group)


def training_step(model: nn.Module, batch: int) -> Action:
    inputs, optimizer = torch.randn(batch, 1000), torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    return step


def race_ddp(groups: Mapping[str, dist.ProcessGroup], batch: int, rounds: int) -> None:
    """Each rank also makes the same step alone, while the others do."""
    model = nn.Sequential(*(it for _ in range(8) for it in (nn.Linear(1000, 1000), nn.Tanh())))
    steps = {"alone": training_step(model, batch)}
    for name, group in {**groups, "own": dist.new_subgroups(1)[0]}.items():
        for title, are_views in (("", False), (", with bucket views", True)):
            parallel = DistributedDataParallel(
                copy.deepcopy(model), process_group=group, gradient_as_bucket_view=are_views
            )
            steps[name + title] = training_step(parallel, batch)
    times = race(steps, rounds)
    report("A step of 8 million parameters, alone", times["alone"], times["alone"])
    for title in ("", ", with bucket views"):
        gloo, rondel, own = (
            [it - alone for it, alone in zip(times[name + title], times["alone"], strict=True)]
            for name in ("gloo", "rondel", "own")
        )
        report(f"What DDP adds to it{title}", gloo, rondel)
        report("  of which DDP's own, in a group of one", own, own)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--batch", type=int, default=32, help="samples in a rank's step")
    arguments = parser.parse_args()
    dist.init_process_group("rondel")
    groups = {
        name: cast(dist.ProcessGroup, dist.new_group(backend=name)) for name in ("gloo", "rondel")
    }
    if dist.get_rank() == 0:
        print(f"{'':<44}{'Gloo µs':>10}{'rondel µs':>11}{'speed-up':>10}")
    for kib in (1, 64, 4096, 32768):
        actions = {name: all_reduce(group, kib * 1024) for name, group in groups.items()}
        report(f"all_reduce of {kib} KiB", **race(actions, arguments.rounds))
    race_ddp(groups, arguments.batch, arguments.rounds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
