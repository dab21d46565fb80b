"""Two gloo ranks, seeded alike, augment inside a DDP model and record what they drew."""

import json
import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn

import uniaug_gpu as ua
from support.images import mixed


class Model(nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.augment, self.scale = ua.UniformAugment(seed=seed), nn.Parameter(torch.ones(()))

    def forward(self, images):
        return self.augment(images).sum((1, 2, 3)) * self.scale


def rank(number, folder):
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=number, world_size=2)
    torch.manual_seed(0)
    drawn = {}
    for name, seed in (("seeded", 0), ("unseeded", None)):
        model, drawn[name] = nn.parallel.DistributedDataParallel(Model(seed)), []
        for _ in range(3):  # each forward pass starts by broadcasting rank 0's buffers
            sums = model(mixed(1).expand(64, -1, -1, -1))
            sums.sum().backward()
            drawn[name].append(sums.int().tolist())
    Path(folder, f"{number}.json").write_text(json.dumps(drawn))
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    torch.multiprocessing.start_processes(rank, (sys.argv[1],), 2, start_method="fork")
