"""CPU tensors that say they are on a GPU, and that keep CUDA's rules.

A mark on its storage puts a tensor on the GPU. `Placing` sees Python's calls: it answers questions
about devices, and turns "cuda" into "cpu". `Running` sees the operators that result: it marks what
they allocate, refuses what CUDA refuses, and tells a graph that is being captured.
"""

import contextlib
import functools
import threading
import weakref

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

aten = torch.ops.aten
_KEYS = torch._C.DispatchKey
CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
_ANSWERS = {
    Tensor.device.__get__: GPU,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READS_VALUES = {
    aten._local_scalar_dense,
    aten.equal,
    aten.nonzero,
    aten.masked_select,
    aten.bincount,
    aten._unique2,
    aten.unique_dim,
    aten.unique_consecutive,
    aten._linalg_check_errors,
}
_FROM_PYTHON = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}


class _Thread(threading.local):
    allocates_on = None  # the device that the call in hand names, or that its tensors are on
    is_moving = False  # the call names a device, as `to` does
    graph = None  # that is being captured
    stream = None  # None for the default one


thread = _Thread()


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [tensor for part in value for tensor in tensors_in(part)]
    return []


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():  # a lazy module's parameter would refuse
        return hasattr(tensor.untyped_storage(), "is_on_gpu")


def is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "is_page_locked")


@contextlib.contextmanager
def unwatched():
    """In the block, every tensor is the CPU tensor that it really is."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


@contextlib.contextmanager
def _allocating_on(device, is_moving=False):
    before = thread.allocates_on, thread.is_moving
    thread.allocates_on, thread.is_moving = device, is_moving
    try:
        yield
    finally:
        thread.allocates_on, thread.is_moving = before


@contextlib.contextmanager
def _pushed(mode):
    """`with mode` would also set flags that all threads share."""
    _push_mode(mode)
    try:
        yield
    finally:
        _pop_mode()


@contextlib.contextmanager
def watching(card):
    """In the block, this thread has the card."""
    with _pushed(Running(card)), Placing(card):
        yield


def _pinned(tensor):
    if on_gpu(tensor):
        raise RuntimeError("only dense CPU tensors can be pinned")
    tensor.untyped_storage().is_page_locked = True
    return tensor


@functools.cache
def _is_composite(operator):
    """Whether it only calls other operators. Below autograd, it arrives before it has done so."""
    has_kernel = operator.has_kernel_for_dispatch_key
    return has_kernel(_KEYS.CompositeImplicitAutograd) and not has_kernel(_KEYS.CPU)


class Card:
    """The GPU's memory and generator, and whether the host may wait for it."""

    def __init__(self):
        self.generator = torch.Generator().manual_seed(0)
        self.allocated = self.peak = 0
        self.may_wait = True

    def own(self, tensor):
        storage = tensor.untyped_storage()
        if not hasattr(storage, "is_on_gpu"):
            storage.is_on_gpu = True
            self._count(storage.nbytes())
            weakref.finalize(storage, self._count, -storage.nbytes())

    def _count(self, nbytes):
        self.allocated += nbytes
        self.peak = max(self.peak, self.allocated)

    def wait(self, cause):
        if thread.graph is not None:
            raise RuntimeError(f"{cause} is not permitted when a stream is capturing")
        if not self.may_wait:
            raise RuntimeError(f"called a synchronizing CUDA operation: {cause}")

    def transfer(self, host, non_blocking):
        """Check a copy to or from the CPU tensor `host`, which is None if it is still to come."""
        if not non_blocking:
            self.wait("a blocking copy between devices")
        elif thread.graph is not None and (host is None or not is_pinned(host)):
            raise RuntimeError("a graph cannot capture a copy with memory that is not pinned")

    def drawing(self, operator):
        """The operator, with this GPU's generator in place of the CPU's."""

        def draw(*args, **kwargs):
            before = torch.default_generator.get_state()
            torch.default_generator.set_state(self.generator.get_state())
            try:
                return operator(*args, **kwargs)
            finally:
                self.generator.set_state(torch.default_generator.get_state())
                torch.default_generator.set_state(before)

        return draw

    def run(self, work, args, kwargs):
        """Do some work on the GPU, or add it to the graph that is being captured."""
        if thread.graph is None:
            result = work(*args, **kwargs)
        else:
            result = thread.graph.add(work, args, kwargs)
        given = {id(tensor.untyped_storage()) for tensor in tensors_in((args, kwargs))}
        for tensor in tensors_in(result):
            if id(tensor.untyped_storage()) not in given:
                self.own(tensor)
        return result


class Placing(TorchFunctionMode):
    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in _ANSWERS:
            return _ANSWERS[func] if on_gpu(args[0]) else func(*args)
        if func in (torch.device, torch._C._nn._parse_to):
            return func(*args, **kwargs)
        if func in (Tensor.to, Tensor.cuda, Tensor.cpu):
            return self._move(func, args[0], args[1:], kwargs)
        if func is Tensor.is_pinned:
            return is_pinned(args[0])
        if func is Tensor.pin_memory:
            return args[0] if is_pinned(args[0]) else _pinned(args[0].clone())
        if kwargs.get("pin_memory"):
            return _pinned(
                self.__torch_function__(func, types, args, kwargs | {"pin_memory": False})
            )
        if func is Tensor.__deepcopy__ and on_gpu(args[0]):  # it copies the storage, and no mark
            copied = func(*args)
            self.card.own(copied)
            return copied
        device = GPU if any(map(on_gpu, tensors_in((args, kwargs)))) else None
        if device and func in (Tensor.numpy, Tensor.__array__):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if device and func is Tensor.tolist:
            self.card.wait("tolist")
        if names_device := kwargs.get("device") is not None:
            device = torch.device(kwargs["device"])
            if device.type == "cuda":
                device, kwargs = GPU, kwargs | {"device": CPU}
        if device == GPU and func in _FROM_PYTHON:
            return self._move(Tensor.cuda, func(*args, **kwargs), (), {})
        with _allocating_on(device, is_moving=names_device):
            return func(*args, **kwargs)

    def _move(self, func, tensor, args, kwargs):
        options = dict(kwargs)
        copy = options.pop("copy", False)
        if func is not Tensor.to:
            args, options = (), options | {"device": GPU if func is Tensor.cuda else CPU}
        elif args and isinstance(args[0], Tensor):
            args = GPU if on_gpu(args[0]) else args[0].device, args[0].dtype, *args[1:]
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **options)
        source = GPU if on_gpu(tensor) else tensor.device
        target = source if device is None else GPU if device.type == "cuda" else device
        crosses = {source, target} == {CPU, GPU}
        if crosses:
            self.card.transfer(tensor if source == CPU else None, non_blocking)
        real = CPU if target == GPU else target
        layout = layout or torch.preserve_format
        with _allocating_on(target, is_moving=True):
            return tensor.to(real, dtype, copy=copy or crosses, memory_format=layout)


class Running(TorchDispatchMode):
    def __init__(self, card):
        super().__init__()
        self.card = card

    @classmethod
    def _should_skip_dynamo(cls):  # nothing is compiled here, and skipping slows each operator
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace == "uniaug":  # written in Python, which must see the card too
            with watching(self.card):
                return func.redispatch(torch._C.DispatchKeySet(_KEYS.CPU), *args, **kwargs)
        with torch._C.DisableTorchFunction():
            if func.namespace == "aten" and _is_composite(func):
                with _pushed(self):
                    return func._op_dk(_KEYS.CompositeImplicitAutograd, *args, **kwargs)
            tensors = tensors_in((args, kwargs))
            if func.is_view or torch.Tag.inplace_view in func.tags or func.namespace == "profiler":
                return func(*args, **kwargs)
            if thread.is_moving or not tensors:
                is_gpu_work = thread.allocates_on == GPU
            else:
                is_gpu_work = any(map(on_gpu, tensors))
            if not is_gpu_work:
                return func(*args, **kwargs)
            if not thread.is_moving:
                self._check(func, args, kwargs, tensors)
            draws = torch.Tag.nondeterministic_seeded in func.tags
            return self.card.run(self.card.drawing(func) if draws else func, args, kwargs)

    def _check(self, func, args, kwargs, tensors):
        operator, on_host = func.overloadpacket, [x for x in tensors if not on_gpu(x)]
        if operator in _READS_VALUES:
            self.card.wait(func)
        if func is aten.repeat_interleave.Tensor and kwargs.get("output_size") is None:
            self.card.wait(func)
        if operator is aten.copy_:
            if on_host:
                self.card.transfer(on_host[0], non_blocking=args[2:] == (True,))
        elif operator in _INDEXING and on_gpu(args[0]):
            if any(x.dtype == torch.bool or not on_gpu(x) for x in tensors_in(args[1])):
                self.card.wait("indexing by a mask, or by a CPU tensor")
        elif any(x.ndim and x.numel() for x in on_host):
            raise RuntimeError(f"{func} expected all tensors to be on the same device")
