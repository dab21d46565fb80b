"""The global random generators, from which the user's own code draws."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch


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
