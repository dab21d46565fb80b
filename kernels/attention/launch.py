"""Allocate the results and launch the attention kernels on the current device.

Inputs are already validated: (batch, heads, tokens, head size), with one dtype. `mask` comes from
`layout.pack_mask`, or is None.

All that follows from shapes and strides is worked out once, and kept in a `Launch`.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import knobs

from uniaug_gpu.kernels.attention import layout, tiled, turing, whole
from uniaug_gpu.kernels.attention.settings import Features, Settings, Tiles, default_settings
from uniaug_gpu.kernels.attention.table import choose_settings
from uniaug_gpu.kernels.common.devices import current_arch
from uniaug_gpu.kernels.common.launching import Launch

Strides = tuple[int, ...]

_INTERPRETED = knobs.runtime.interpret


class Terms(NamedTuple):
    bias: Tensor | None = None  # of four dimensions
    dropout_p: float = 0.0
    seed: Tensor | None = None  # one int64, where there is dropout


NO_TERMS = Terms()


class _Form(NamedTuple):
    """All that decides a launch's binary and its fixed arguments."""

    binary: tuple[Any, ...]  # the device, dtypes and optional tensors, which change no argument
    shape: torch.Size
    keys: int
    names: tuple[str, ...]
    strides: tuple[Strides, ...]
    mask_strides: Strides | None
    bias_strides: Strides | None
    arch: int | None


def _aligned(*tensors: Tensor | None) -> bool:
    addresses = 0
    for x in tensors:
        if x is not None:
            addresses |= x.data_ptr()
    return addresses % 16 == 0


def _on_turing(inputs: list[Tensor], allowed: Tensor) -> list[Tensor]:
    q, k, v, grad = inputs
    _, _, tokens, dim = q.shape
    settings = default_settings(75, q.dtype, tokens, dim, turing=True)
    with torch.cuda.device(q.get_device()):
        mask = layout.pack_mask(allowed, tokens)
        out, lse, _ = forward(q, k, v, mask, dim**-0.5, settings)
        return [out, *backward(grad, q, k, v, out, lse, mask, dim**-0.5, settings)[0].chunk(3, 1)]


def turing_refusal(device: torch.device) -> str | None:
    """Why float16 gets no tensor cores on this sm_75 device, or None if it does."""
    return turing.refusal(_on_turing, device)


def _settings(q: Tensor, keys: int, mask: Tensor | None, terms: Terms) -> Settings:
    if _INTERPRETED and q.dtype == torch.bfloat16:
        raise TypeError("q is bfloat16, which Triton's interpreter computes wrongly; use a GPU")
    arch = 80 if _INTERPRETED else current_arch()
    _, _, tokens, dim = q.shape
    cores = arch == 75 and q.dtype == torch.float16 and turing_refusal(q.device) is None
    features = Features(tokens != keys, terms.bias is not None or terms.seed is not None)
    return choose_settings(arch, q.dtype, tokens, dim, mask is not None, cores, features)


def _dense_rows(x: Tensor) -> Tensor:
    return x if x.stride(3) == 1 else x.contiguous()


def _in_units(strides: dict[str, Strides]) -> dict[str, Any]:
    """The strides in a unit that divides them all, and that unit."""
    unit = 1 if any(stride % 8 for each in strides.values() for stride in each) else 8
    scaled = {name: tuple(stride // unit for stride in each) for name, each in strides.items()}
    return {"ALIGN": unit, **scaled}


def _broadcast_strides(x: Tensor | None, count: int) -> Strides | None:
    if x is None:
        return None
    shape, strides = x.shape, x.stride()
    return tuple([strides[n] * (shape[n] > 1) for n in range(count)])


@functools.lru_cache(maxsize=1024)
def _bind(is_forward: bool, form: _Form, tiles: Tiles, tensor_cores: bool) -> Launch:
    (batch, heads, tokens, dim), keys = form.shape, form.keys
    lead, programs = layout.lead_tokens(tokens, keys), batch * heads
    options = {"num_warps": tiles.warps, "num_stages": tiles.stages}
    options |= {"maxnreg": tiles.registers or None}  # type: ignore[dict-item]
    named = zip(form.names, form.strides, strict=True)
    strides = {name.replace("_ptr", "_strides"): own[:3] for name, own in named}
    if is_forward:
        strides["out_strides"] = layout.token_major_strides(heads, tokens, dim)[:3]
    else:
        strides["dqkv_strides"] = layout.gradient_strides(heads, tokens, keys, dim)
    fixed = _in_units(strides) | {"tokens": tokens, "heads": heads, "DIM": dim, "ROWS": tiles.rows}
    fixed |= {"mask_strides": form.mask_strides or (0, 0), "TENSOR_CORES": tensor_cores}
    fixed |= {"bias_strides": form.bias_strides or (0, 0, 0, 0)}
    if tiles.step:
        kernel = tiled.tiled_forward_kernel if is_forward else tiled.tiled_backward_kernel
        fixed |= {"lead": lead, "STEP": tiles.step, "EDGE_STEP": tiles.edge_step if lead else 0}
        fixed |= {"key_tokens": keys, "SQUARE": tokens == keys}
        owned = tokens if is_forward else max(tokens, keys)
        programs *= (owned - lead + tiles.rows - 1) // tiles.rows + (lead > 0)
    else:
        kernel = whole.whole_forward_kernel if is_forward else whole.whole_backward_kernel
        fixed |= {"LEAD": lead > 0}
    if tensor_cores and form.arch == 75 and form.binary[1] == torch.float16:
        kernel = turing.twin(kernel)
    return Launch(kernel, (programs,), options, **fixed)


def _launch(
    read: dict[str, Tensor], written: dict[str, Tensor | None], mask: Tensor | None, scale: float,
    terms: Terms, tiles: Tiles, tensor_cores: bool,
) -> Launch:  # fmt: skip
    q, (bias, dropout_p, seed) = read["q_ptr"], terms
    optional = (
        None if bias is None else bias.dtype,
        seed is None,
        written.get("d_scores_ptr") is None,
    )
    form = _Form(
        (q.get_device(), q.dtype, *optional),
        q.shape,
        read["k_ptr"].shape[2],
        tuple(read),
        tuple([x.stride() for x in read.values()]),
        _broadcast_strides(mask, 2),
        _broadcast_strides(bias, 4),
        current_arch(),
    )
    launch = _bind("grad_ptr" not in read, form, tiles, tensor_cores)
    aligned = _aligned(*read.values(), written["lse_ptr"], mask, bias, seed)
    others = {"mask_ptr": mask, "bias_ptr": bias, "seed_ptr": seed}
    launch(aligned, **read, **written, **others, scale=scale, dropout_p=dropout_p)
    return launch


def forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float,
    settings: Settings | None = None, terms: Terms = NO_TERMS,
) -> tuple[Tensor, Tensor, Launch]:  # fmt: skip
    """The output, each query's base-2 log-sum-exp for `backward`, and what was launched."""
    settings = settings or _settings(q, k.shape[2], mask, terms)
    read = {"q_ptr": _dense_rows(q), "k_ptr": _dense_rows(k), "v_ptr": _dense_rows(v)}
    out, lse = layout.empty_forward(q, terms.bias is not None)
    how = settings.forward, settings.tensor_cores
    return out, lse, _launch(read, {"out_ptr": out, "lse_ptr": lse}, mask, scale, terms, *how)


def backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, mask: Tensor | None,
    scale: float, settings: Settings | None = None, terms: Terms = NO_TERMS,
    d_scores: Tensor | None = None,
) -> tuple[Tensor, Launch]:  # fmt: skip
    """dq, dk and dv as `layout.empty_gradients` joins them, and what was launched.

    `d_scores` gets the gradient of each score, but for those that the mask does not list.
    """
    settings = settings or _settings(q, k.shape[2], mask, terms)
    tiles, dqkv = settings.backward, layout.empty_gradients(q, k.shape[2])
    read = {"q_ptr": _dense_rows(q), "k_ptr": _dense_rows(k), "v_ptr": _dense_rows(v)}
    read["grad_ptr"] = _dense_rows(grad)
    if tiles.step:
        read["out_ptr"] = _dense_rows(out)
    written = {"lse_ptr": lse.contiguous(), "dqkv_ptr": dqkv, "d_scores_ptr": d_scores}
    return dqkv, _launch(read, written, mask, scale, terms, tiles, settings.tensor_cores)
