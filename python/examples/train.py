"""Trains a small classifier on several processes, with PyTorch's DDP over rondel.

    torchrun --nproc-per-node 2 python/examples/train.py

Only the name of the backend differs from the same program for Gloo.
"""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

FEATURES = 32
CLASSES = 10


def clusters(samples: int) -> TensorDataset:
    """Points that are scattered around a centre for each class. Every rank makes the same."""
    torch.manual_seed(0)
    centres, labels = torch.randn(CLASSES, FEATURES), torch.randint(CLASSES, (samples,))
    return TensorDataset(centres[labels] + torch.randn(samples, FEATURES), labels)


def main() -> None:
    dist.init_process_group("rondel")
    data = clusters(8192)
    sampler: DistributedSampler[int] = DistributedSampler(data)
    loader = DataLoader(data, batch_size=64, sampler=sampler)
    model = DistributedDataParallel(
        nn.Sequential(nn.Linear(FEATURES, 512), nn.ReLU(), nn.Linear(512, CLASSES))
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005)

    for epoch in range(1, 6):
        sampler.set_epoch(epoch)
        began, right = time.perf_counter(), torch.tensor(0)
        for points, labels in loader:
            optimizer.zero_grad()
            scores = model(points)
            torch.autograd.backward(nn.functional.cross_entropy(scores, labels))
            optimizer.step()
            right += (scores.argmax(1) == labels).sum()
        dist.all_reduce(right)
        if dist.get_rank() == 0:
            seconds = time.perf_counter() - began
            print(f"epoch {epoch}: {seconds:.2f} s, {right / len(data):.0%} right", flush=True)

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
