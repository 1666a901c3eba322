"""Train a small network with DistributedDataParallel, and resume from a checkpoint after a failure.

mpirun -np 4 --torch --max-restarts 3 examples/ddp.py [CHECKPOINT [EPOCHS]]

It is an ordinary PyTorch program, which torchrun would run too. All hosts must see CHECKPOINT.
"""

import os
import socket
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

checkpoint = Path(sys.argv[1] if sys.argv[1:] else "ddp.pt")
epochs = int(sys.argv[2]) if sys.argv[2:] else 20

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
points = torch.rand(1024, 2) * 2 - 1
data = TensorDataset(points, points.prod(dim=1, keepdim=True))  # learn to multiply
sampler = DistributedSampler(data)
network = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1))
model = nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

done = 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    network.load_state_dict(saved["network"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["done"]
    if rank == 0:
        restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
        print(f"restart {restart}: resuming after epoch {done}")

for epoch in range(done, epochs):
    sampler.set_epoch(epoch)
    for inputs, targets in DataLoader(data, batch_size=32, sampler=sampler):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    if rank == 0:  # by way of another name, so that a failure cannot leave half a file
        state = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save({**state, "done": epoch + 1}, partial := checkpoint.with_suffix(".partial"))
        partial.replace(checkpoint)

loss = nn.functional.mse_loss(network(points), data.tensors[1]).item()
results = [None] * size
dist.all_gather_object(results, (socket.gethostname(), loss))
if rank == 0:
    hosts, losses = (sorted(set(column)) for column in zip(*results, strict=True))
    print(f"{size} ranks on {', '.join(hosts)} have a loss of", *(f"{x:.5f}" for x in losses))
dist.barrier()  # gloo aborts if its threads still hold tensors when Python exits
dist.destroy_process_group()
