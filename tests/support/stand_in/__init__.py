"""A stand-in for one CUDA GPU, so that the Python which only a GPU reaches runs on a CPU.

It raises where CUDA would: at tensors on two devices, and at a wait for the GPU during a capture
or under `set_sync_debug_mode("error")`. Its graphs replay without running the captured Python.

The arithmetic and autocast's rules are the CPU's, and all work is done at once. So it shows neither
a race between streams, nor what cuDNN, cuBLAS or nvJPEG would do.
"""

import contextlib
import functools
import threading
from types import SimpleNamespace

import torch

from support.stand_in.graphs import Graph
from support.stand_in.streams import Event, Stream, on_stream, record_stream
from support.stand_in.tensors import Card, Placing, on_gpu, tensors_in, thread, unwatched, watching
from uniaug_gpu import torch_internals
from uniaug_gpu.attention import choice
from uniaug_gpu.backends import resident, select
from uniaug_gpu.kernels.common import devices


def _check_device(device=None):
    """As `torch.cuda` does with a device argument."""
    assert torch.cuda._utils._get_device_index(device, optional=True) in (0, -1)


def _taking_a_device(function):
    def call(device=None):
        _check_device(device)
        return function()

    return call


_Generator = torch.Generator


class _AnyGenerator(type):
    """Takes the place of `torch.Generator`, and makes the CPU's for any device."""

    def __call__(cls, device="cpu"):
        return _Generator()

    def __instancecheck__(cls, instance):
        return isinstance(instance, _Generator)


def forget_choices():
    """Empty the caches that hold what the library found out about a GPU."""
    for cached in (select.resolve, select.exact, select.recorder, select._warn_once):
        cached.cache_clear()
    for cached in (choice._arch, choice._warn_once):
        cached.cache_clear()


class StandIn:
    """Install it with `with`. `patch` is pytest's `monkeypatch`, or another such object."""

    is_real = False

    def __init__(self, patch):
        self.card, self._patch = Card(), patch
        self.capability = 9, 0
        self.runs_kernels = True  # a test of the host's side alone may save the interpreter's time

    def __enter__(self):
        self._replace_torch_cuda()
        self._replace_the_rest_of_torch()
        self._replace_launches()
        self._patch.setattr(devices, "_cuda_refusal", lambda: None)
        self._patch.setattr(resident, "_tables", {})
        self._patch.setattr(resident, "_captured", {})
        self._patch.setattr(torch_internals, "_raw_stream", None)
        # `Running` is no watcher that the library must take its operators for.
        count = torch_internals._dispatch_modes
        self._patch.setattr(torch_internals, "_dispatch_modes", lambda: max(count() - 1, 0))
        run = threading.Thread.run

        def run_watched(new_thread):
            with watching(self.card):
                run(new_thread)

        self._patch.setattr(threading.Thread, "run", run_watched)
        self._exits = contextlib.ExitStack()
        self._exits.enter_context(watching(self.card))
        return self

    def __exit__(self, *_):
        self._exits.close()

    def _replace_torch_cuda(self):
        card, default_stream = self.card, Stream(self.card)

        @contextlib.contextmanager
        def graph(cuda_graph, stream=None, capture_error_mode="global"):
            with on_stream(stream or Stream(card)):
                cuda_graph.capture_begin(capture_error_mode)
                try:
                    yield
                finally:
                    cuda_graph.capture_end()

        def set_sync_debug_mode(mode):
            card.may_wait = {"default": True, "error": False}[mode]

        of_a_device = {
            "set_device": lambda: None,
            "get_device_name": lambda: "stand-in",
            "get_device_capability": lambda: self.capability,
            "synchronize": lambda: card.wait("synchronize"),
            "Stream": lambda: Stream(card),
            "current_stream": lambda: thread.stream or default_stream,
            "default_stream": lambda: default_stream,
            "memory_allocated": lambda: card.allocated,
            "max_memory_allocated": lambda: card.peak,
            "reset_peak_memory_stats": lambda: setattr(card, "peak", card.allocated),
            "get_rng_state": card.generator.get_state,
        }
        others = {
            "is_available": lambda: True,
            "_exchange_device": lambda index: index,
            "_maybe_exchange_device": lambda index: index,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "default_generators": (card.generator,),
            "manual_seed_all": card.generator.manual_seed,
            "set_rng_state": lambda state, device: card.generator.set_state(state),
            "stream": on_stream,
            "Event": functools.partial(Event, card),
            "CUDAGraph": lambda: Graph(card),
            "graph": graph,
            "is_current_stream_capturing": default_stream.is_capturing,
            "set_sync_debug_mode": set_sync_debug_mode,
            "_sleep": lambda cycles: None,
        }
        for name, function in of_a_device.items():
            self._patch.setattr(torch.cuda, name, _taking_a_device(function))
        for name, value in others.items():
            self._patch.setattr(torch.cuda, name, value)

    def _replace_the_rest_of_torch(self):
        patch = self._patch.setattr
        patch(torch, "Generator", _AnyGenerator("Generator", (), {}))
        patch(torch.Tensor, "record_stream", record_stream)
        patch(torch.accelerator, "is_available", lambda: True)
        patch(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
        patch(torch.accelerator, "current_device_index", lambda: 0)
        patch(torch.accelerator, "set_device_index", _check_device)
        patch(torch.accelerator, "current_stream", torch.cuda.current_stream)

        def for_cpu(function, place):
            def call(*args, **kwargs):
                if args[place : place + 1] == ("cuda",):
                    args = *args[:place], "cpu", *args[place + 1 :]
                return function(*args, **kwargs)

            return call

        patch(torch.autocast, "__init__", for_cpu(torch.autocast.__init__, 1))
        patch(torch, "is_autocast_enabled", for_cpu(torch.is_autocast_enabled, 0))
        patch(torch, "get_autocast_dtype", for_cpu(torch.get_autocast_dtype, 0))
        derivative = torch.autograd.function.BackwardCFunction.apply

        def placed_derivative(*args):  # `backward` is one of the calls that `Placing` is inside
            with Placing(self.card):
                return derivative(*args)

        patch(torch.autograd.function.BackwardCFunction, "apply", placed_derivative)
        group = torch._C._group_tensors_by_device_and_dtype

        def grouped(*args):  # as the optimisers do, in C++
            groups = group(*args).items()
            return {(lists[0][0].device, dtype): (lists, at) for (_, dtype), (lists, at) in groups}

        patch(torch._C, "_group_tensors_by_device_and_dtype", grouped)

    def _as_kernel(self, function):
        """A function that is given CPU tensors, and is one step of a graph."""

        @functools.wraps(function)
        def launch(*args, **kwargs):
            with torch._C.DisableTorchFunction():
                placed = {on_gpu(x) for x in tensors_in((args, kwargs)) if x.numel()}
            if True not in placed:
                return function(*args, **kwargs)
            if False in placed:
                raise ValueError("a kernel was given a pointer to the CPU's memory")
            with unwatched():
                return self.card.run(function, args, kwargs) if self.runs_kernels else None

        return launch

    def _replace_launches(self):
        from triton.runtime.interpreter import InterpretedFunction

        self._patch.setattr(InterpretedFunction, "run", self._as_kernel(InterpretedFunction.run))

    def use_quick_kernels(self):
        """Let Numba's kernels pass for Triton's in training, and give attention to SDPA. The
        interpreter would take a second for each step."""
        from uniaug_gpu.backends import on_numba, on_triton
        from uniaug_gpu.backends.on_numba import passes
        from uniaug_gpu.experiments.training import session

        patch, refusal = self._patch.setattr, select.refusal
        self._patch.setitem(select._FASTEST, "cuda", "numba")
        patch(select, "refusal", lambda name, _: refusal(name, "cpu"))
        patch(session, "resolve", lambda *_: "triton")
        patch(on_numba, "draw", self._as_kernel(on_numba.draw))
        patch(on_numba, "place", on_triton.place)
        patch(passes._Run, "__call__", self._as_kernel(passes._Run.__call__))
        patch(choice, "_routes", lambda *_: (tuple(_ALL_TO_SDPA), None))

    def decode_jpegs(self):
        """Let torchvision's decoder for the CPU pass for nvJPEG."""
        import torchvision.io  # noqa: F401, since it loads the operators

        def decode(files, mode, device):
            _check_device(device)
            return [torch.ops.image.decode_jpeg(x, mode, False).contiguous().cuda() for x in files]

        self._patch.setattr(torch.ops.image, "decode_jpegs_cuda", decode, raising=False)


_ALL_TO_SDPA = [(head_size, 1, 1 << 20, True) for head_size in (16, 32, 64, 128)]
REAL = SimpleNamespace(is_real=True)
