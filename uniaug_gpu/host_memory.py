"""CPU memory that is used again, since fresh pages take longer to fault in than to fill."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

Allocate = Callable[[int], Tensor]  # gives that many bytes, as a flat uint8 tensor
_HUGE_PAGE = 1 << 21
_MADV_HUGEPAGE = 14
_LEAST_BLOCK = 1 << 17  # malloc keeps smaller ones by itself
_SURPLUS = 256 << 20  # with more idle bytes than this, a new block takes the place of old ones


@functools.cache
def _madvise() -> Callable[[int, int, int], int]:
    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return kind(("madvise", ctypes.CDLL(None)))


def new_block(nbytes: int) -> Tensor:
    """A flat uint8 tensor. Large ones ask for huge pages, as numpy's arrays do."""
    block = torch.empty(nbytes, dtype=torch.uint8, device="cpu")
    if sys.platform == "linux" and nbytes >= 2 * _HUGE_PAGE:
        first, end = -(-block.data_ptr() // _HUGE_PAGE), (block.data_ptr() + nbytes) // _HUGE_PAGE
        _madvise()(first * _HUGE_PAGE, (end - first) * _HUGE_PAGE, _MADV_HUGEPAGE)
    return block


def _block_size(nbytes: int) -> int:
    """Rounded up by at most an eighth, so that images of similar sizes share their blocks."""
    step = 1 << (nbytes.bit_length() - 4)
    return -(-nbytes // step) * step


class MemoryPool:
    """A block comes back once no tensor or array refers to it. Up to `most_idle` bytes are kept.

    That can happen on any thread and inside any call, so there is no lock: each change is one
    operation on a list.
    """

    def __init__(self, most_idle: float = math.inf) -> None:
        self._most_idle = most_idle
        self._idle = defaultdict[int, list[Tensor]](list)  # by their size

    def _idle_bytes(self) -> dict[int, int]:
        return {size: size * len(blocks) for size, blocks in self._idle.copy().items()}

    def _keep(self, block: Tensor) -> None:
        if sum(self._idle_bytes().values()) + len(block) <= self._most_idle:
            self._idle[len(block)].append(block)

    def _make_room(self, nbytes: int) -> None:
        while nbytes > 0 and sum((idle := self._idle_bytes()).values()) > _SURPLUS:
            size = max(idle, key=idle.__getitem__)
            del self._idle[size][:1]
            nbytes -= size

    def _block(self, size: int) -> Tensor:
        with contextlib.suppress(IndexError):
            return self._idle[size].pop()
        self._make_room(size)
        return new_block(size)

    def empty(self, nbytes: int, *, size_recurs: bool = False) -> Tensor:
        """A flat uint8 tensor. Unless its size recurs, its block is a little larger."""
        if nbytes < _LEAST_BLOCK:
            return torch.empty(nbytes, dtype=torch.uint8, device="cpu")
        block = self._block(nbytes if size_recurs else _block_size(nbytes))
        lease = block.numpy()  # the tensor's storage holds it, and so does every view of that
        weakref.finalize(lease, self._keep, block).atexit = False
        return torch.from_numpy(lease[:nbytes])

    def empty_like(self, template: Tensor) -> Tensor:
        """With the shape, dtype and strides of a dense tensor, which may be on the meta device."""
        storage = self.empty(template.nbytes, size_recurs=True).untyped_storage()
        result = torch.empty(0, dtype=template.dtype, device="cpu")
        return result.set_(storage, 0, template.shape, template.stride())

    def clear(self) -> None:
        self._idle.clear()

    def close(self) -> None:
        """Free the idle blocks now, and the others as they come back."""
        self._most_idle = 0
        self.clear()


SHARED_POOL = MemoryPool(most_idle=512 << 20)
