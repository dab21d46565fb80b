"""Seeds, and the global random generators from which the user's own code draws."""

import contextlib
import random
from collections.abc import Iterator, Sequence

import numpy as np
import torch


def derived_seed(*numbers: int) -> int:
    return int(np.random.PCG64(numbers).random_raw()) >> 1


def shuffled(count: int, seed: Sequence[int]) -> np.ndarray:
    """A permutation. It sorts raw bits, the one output that NumPy promises never to change."""
    return np.argsort(np.random.PCG64(list(seed)).random_raw(count), kind="stable")


@contextlib.contextmanager
def generators_kept(device: torch.device | None = None) -> Iterator[None]:
    """Put Python's, NumPy's and torch's generators back afterwards, and that of a CUDA `device`."""
    states = random.getstate(), np.random.get_state()
    is_cuda = device is not None and device.type == "cuda"
    try:
        with torch.random.fork_rng([device] if is_cuda else []):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def seed_generators(seed: int, device: torch.device | None = None) -> None:
    """The same four. Unlike `torch.manual_seed`, this leaves other GPUs alone."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextlib.contextmanager
def generators_seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """What the block draws depends only on the seed, and no later draw depends on the block."""
    with generators_kept(device):
        seed_generators(seed, device)
        yield
