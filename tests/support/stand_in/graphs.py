"""A CUDA graph: a list of operators and launches, with the memory that each read and wrote."""

import torch
from torch.utils._pytree import tree_map_only

from support.stand_in.tensors import is_pinned, on_gpu, tensors_in, thread, unwatched


def _as_captured(tensor):
    """A graph keeps a GPU tensor's address, and a CPU scalar's value."""
    with unwatched():
        kept = tensor.detach() if on_gpu(tensor) or is_pinned(tensor) else tensor.clone()
    vars(kept).update(vars(tensor))
    return kept


class Graph:
    """A real capture runs nothing. This one runs the work to learn its shapes, and undoes it."""

    def __init__(self, card):
        self._card, self._steps = card, []

    def capture_begin(self, capture_error_mode="global"):
        assert capture_error_mode in ("global", "thread_local", "relaxed")
        assert thread.graph is None
        assert thread.stream is not None, "the default stream cannot be captured"
        self._before = {}  # each storage and its contents, which are None if the capture made it
        self._generator_state = self._card.generator.get_state()
        thread.graph = self

    def add(self, work, args, kwargs):
        for tensor in filter(on_gpu, tensors_in((args, kwargs))):
            if id(storage := tensor.untyped_storage()) not in self._before:
                self._before[id(storage)] = storage, storage.clone()
        inputs = tree_map_only(torch.Tensor, _as_captured, (args, kwargs))
        result = work(*args, **kwargs)
        with unwatched():
            outputs = [tensor.detach() for tensor in tensors_in(result)]
        for storage in (tensor.untyped_storage() for tensor in outputs):
            self._before.setdefault(id(storage), (storage, None))
        self._steps.append((work, *inputs, outputs))
        return result

    def capture_end(self):
        thread.graph = None
        with unwatched():
            self._card.generator.set_state(self._generator_state)
            for storage, contents in self._before.values():
                if contents is None:
                    storage.fill_(255)  # NaN, to whoever reads it before a replay
                else:
                    storage.copy_(contents)
        del self._before

    def replay(self):
        with unwatched(), torch.no_grad(), torch.autocast("cpu", enabled=False):
            for work, args, kwargs, outputs in self._steps:
                for output, new in zip(outputs, tensors_in(work(*args, **kwargs)), strict=True):
                    if output.data_ptr() != new.data_ptr():
                        output.copy_(new)
