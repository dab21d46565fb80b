"""Where a call's randomness comes from: torch's generator, or a module's seed and call count."""

from __future__ import annotations

import os
import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from uniaug_gpu.core import arguments
from uniaug_gpu.torch_internals import in_backward

Result = TypeVar("Result")
_HAS_DISTRIBUTED = torch.distributed.is_available()
_lock = threading.RLock()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # the thread that held it does not exist in the child
    os.register_at_fork(after_in_child=_new_lock)


def worker_and_rank() -> tuple[int, int]:
    """A DataLoader worker's addition to the seed, and this process's rank."""
    worker = torch.utils.data.get_worker_info()
    if _HAS_DISTRIBUTED and torch.distributed.is_initialized():
        rank = torch.distributed.get_rank()
    else:  # a spawned worker has its rank's environment but not its process group
        rank = int(os.environ.get("RANK", 0)) if worker else 0
    # The odd multiplier keeps (seed, worker) from meeting (seed + 1, worker + 1).
    salt = (worker.seed * 0x9E3779B97F4A7C15) % 2**63 if worker else 0
    return salt, rank


def new_state(seed: int) -> Tensor:
    """The seed and a count of calls, as int64."""
    seed = arguments.integer("seed", seed, -(2**63), 2**64 - 1)
    with torch.inference_mode(False):
        return torch.tensor([(seed + 2**63) % 2**64 - 2**63, 0], device="cpu")


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a module's tensor so that it can still be updated outside inference mode."""
    if torch.compiler.is_compiling():
        return tensor.to(device)
    with torch.inference_mode(False):
        return tensor.to(device, non_blocking=device.type == "cuda", copy=True)


def refuse_recomputation() -> None:
    """A seeded call in the backward pass is not the call that it stands for."""
    if not in_backward():
        return
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    if any("checkpoint" in file or "_functorch" in file for file in files):  # not a gradient hook
        raise RuntimeError(
            "a module with a seed was called during the backward pass, as checkpointing does. "
            "It would draw anew, and the gradients would be wrong. Call it outside the "
            "checkpoint, replay a plan inside it, or use seed=None, whose draws are restored"
        )


def with_state(
    module: Any,
    device: torch.device,
    job: Callable[[Tensor | None], Result],
    *,
    only_queues: bool = False,
    counts_call: bool = False,
) -> Result:
    """Give `job` the state of a module's next call, which no other thread gets.

    A job that `only_queues` work on a GPU keeps the other threads out meanwhile, which saves the
    launch of a copy. One that `counts_call` does so in its own kernel. A call that fails is not
    counted.
    """
    if device.type == "meta":
        return job(None)
    if module._buffers["state"] is None:
        return job(torch.randint(2**62, (1,), device=device))
    if torch.compiler.is_compiling():
        return job(_counted(_state_on(module, device)))
    refuse_recomputation()
    this_call = object()
    try:
        with _lock:
            state = _state_on(module, device)
            vars(module)["_last_call"] = None if counts_call else this_call
            if only_queues:
                return job(state if counts_call else _counted(state))
            state = _counted(state).clone()
        return job(state)
    except Exception:
        with _lock:
            if module._last_call is this_call:
                module._buffers["state"][1].sub_(1)
        raise


def _state_on(module: Any, device: torch.device) -> Tensor:
    state = module._buffers["state"]
    if state.device != device:
        state = module._buffers["state"] = to_device(state, device)
    return state


def _counted(state: Tensor) -> Tensor:
    state[1].add_(1)
    return state
