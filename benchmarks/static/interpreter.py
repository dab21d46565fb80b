"""Bounds checks and byte counts for Triton's interpreter, plus two fixes to it.

    with checked() as traffic:      # TRITON_INTERPRET=1 must be set before importing triton
        ua.apply(images, plan, backend="triton")
    assert traffic["loaded"] <= 2 * images.nbytes

An access is legal if it lies in the span of some tensor argument of that launch, so straying
into another sample of the same batch (or a gap in a strided view) is not caught.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter

from uniaug_gpu.kernels.common.interpreting import mend_interpreter


def _spans(value: Any) -> Iterator[tuple[int, int]]:
    if isinstance(value, (tuple, list)):
        for item in value:
            yield from _spans(item)
    elif isinstance(value, torch.Tensor) and value.numel():
        last = sum(
            (size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True)
        )
        yield value.data_ptr(), value.data_ptr() + (last + 1) * value.element_size()


@contextmanager
def checked() -> Iterator[Counter[str]]:
    """Yield counts, complete once the block ends.

    "launches"; bytes "loaded", "stored" and updated by "atomic"; "dot_flops"; and "distinct",
    the bytes each launch reads plus those it writes with repeats counted once, as a cache would.
    """
    mend_interpreter()
    traffic: Counter[str] = Counter()
    spans: list[tuple[int, int]] = []
    touched: dict[tuple[str, int], list[np.ndarray]] = {}
    builder, executor = interpreter.InterpreterBuilder, interpreter.GridExecutor
    to_host = executor._init_args_hst
    patch_language, patched = interpreter._patch_lang, set[frozenset[int]]()
    convert, real_dot = interpreter._implicit_cvt, builder.create_dot

    def settle() -> None:
        for (_, size), addresses in touched.items():
            ordered = np.sort(np.concatenate(addresses))
            if ordered.size:
                traffic["distinct"] += (1 + int(np.count_nonzero(np.diff(ordered)))) * size
        touched.clear()

    def dot(self: Any, a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
        traffic["dot_flops"] += 2 * a.data.size * b.data.shape[-1]
        return real_dot(self, a, b, *args, **kwargs)

    def start(self: Any, args: Any, kwargs: Any) -> Any:
        settle()
        patched.clear()
        listed = [getattr(value, "points_to", ()) for value in kwargs.values()]
        args, kwargs = to_host(self, args, kwargs)
        spans[:] = _spans([*args, *kwargs.values(), *listed])
        traffic["launches"] += 1
        return args, kwargs

    def guard(name: str, kind: str, pointer_at: int, mask_at: int | None) -> Any:
        real = getattr(builder, name)

        def access(self: Any, *args: Any, **kwargs: Any) -> Any:
            pointers = args[pointer_at]
            size = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
            mask = np.asarray(True if mask_at is None else args[mask_at].data, dtype=bool)
            live = pointers.data[np.broadcast_to(mask, pointers.data.shape)]
            legal = np.zeros(live.shape, dtype=bool)
            for low, high in spans:
                legal |= (live >= low) & (live <= high - size)
            if not legal.all():
                raise IndexError(f"{(~legal).sum()} {kind} out of bounds, program {self.grid_idx}")
            traffic[kind] += live.size * size
            touched.setdefault((kind, size), []).append(live)
            return real(self, *args, **kwargs)

        return mock.patch.object(builder, name, access)

    def patch_once(function: Any) -> Any:
        # Each call of a device function would patch the whole language again, which is slow.
        modules = frozenset(id(v) for v in function.__globals__.values() if v is tl or v is tl.core)
        if modules not in patched:
            patched.add(modules)
            return patch_language(function)

    def skip(*_: Any) -> None:
        pass

    def narrow_floats(arg: Any) -> Any:
        if not isinstance(arg, float):
            return convert(arg)
        # A compiled kernel gets a float argument as fp32; the interpreter keeps Python's double.
        handle = interpreter.TensorHandle(np.array([arg], dtype=np.float32), tl.float32)
        return tl.tensor(handle, tl.float32)

    with ExitStack() as stack:
        for patch in (
            mock.patch.object(executor, "_init_args_hst", start),
            mock.patch.object(interpreter, "_implicit_cvt", narrow_floats),
            mock.patch.object(interpreter, "_patch_lang", patch_once),
            # It would do each integer operation again in 64 bits, for an assertion that is off.
            mock.patch.object(TritonSemantic, "binary_op_sanitize_overflow_impl", skip),
            mock.patch.object(builder, "create_dot", dot),
            guard("create_masked_load", "loaded", 0, 1),
            guard("create_masked_store", "stored", 0, 2),
            guard("create_atomic_rmw", "atomic", 1, 3),
            guard("create_atomic_cas", "atomic", 0, None),
        ):
            stack.enter_context(patch)
        yield traffic
        settle()
