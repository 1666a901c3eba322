"""Data-parallel training in PyTorch, with the gradients summed by MPI on the GPUs.

    mpirun -np 4 --gpus-per-rank 1 examples/gpu_gradients.py cuda|cpu [STEPS]

Nothing here synchronises or copies to the host. But for rounding, the loss is the same on either
device and on any number of ranks.
"""

import sys

import torch
from mpi4py import MPI
from torch import nn

device = sys.argv[1] if len(sys.argv) > 1 else "cuda"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 200
comm = MPI.COMM_WORLD

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
everyones = torch.rand(1024, 2) * 2 - 1
points = everyones[comm.rank :: comm.size].to(device)
products = points.prod(dim=1, keepdim=True)  # learn to multiply

network = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
network.load_state_dict(comm.bcast(network.state_dict()))  # onto each rank's own device
optimizer = torch.optim.Adam(network.parameters(), lr=0.02)

for _ in range(steps):
    optimizer.zero_grad()
    loss = (network(points) - products).square().sum() / len(everyones)
    loss.backward()
    sums = [comm.Iallreduce(MPI.IN_PLACE, weights.grad) for weights in network.parameters()]
    MPI.Request.Waitall(sums)
    optimizer.step()

total = torch.zeros(1)
comm.Reduce(loss.detach(), total)
if comm.rank == 0:
    print(f"{comm.size} ranks have a loss of {total.item():.9f}")
