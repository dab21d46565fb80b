"""A stand-in for torch's scaled_dot_product_attention."""

from __future__ import annotations

import functools

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from uniaug_gpu.attention import choice, on_torch, on_triton
from uniaug_gpu.attention.call import autocast
from uniaug_gpu.kernels.attention.layout import WHOLE_TOKENS, pack_mask
from uniaug_gpu.torch_internals import base_of, in_functorch, is_watched, raw_stream, version_of

_MOST_VIEWS = 8  # of one tensor, whose packed forms are kept
_packed = WeakIdKeyDictionary()  # a mask's base: (its version, {view: packed form})


def _four_dimensional(x: Tensor, leading: tuple[int, ...]) -> Tensor:
    """All of the leading dimensions but the last become one. A size of 1 stays where it can."""
    x = x[(None,) * (len(leading) + 2 - x.dim())]
    if x.dim() > 4 and x.shape[:-3].numel() > 1:
        x = x.expand(*leading[:-1], -1, -1, -1)
    return x.flatten(0, -4)


def _may_keep(device: torch.device) -> bool:
    """A graph must pack for itself, since its replays may see other contents."""
    return not (
        is_watched() or (device.type == "cuda" and torch.cuda.is_current_stream_capturing())
    )


def _stream(device: torch.device) -> int:
    return raw_stream(device) if device.type == "cuda" else 0


def _pack(allowed: Tensor, leading: tuple[int, ...], lengths: tuple[int, int]) -> Tensor:
    if not _may_keep(allowed.device) or allowed.is_inference():  # those count no writes
        return pack_mask(_four_dimensional(allowed, leading), *lengths)
    base, version = base_of(allowed), version_of(allowed)
    seen, views = _packed.get(base, (None, {}))
    view = allowed.data_ptr(), allowed.shape, allowed.stride(), _stream(allowed.device)
    key = view, leading[:-1] if len(leading) > 2 else (), lengths
    if seen != version or (key not in views and len(views) >= _MOST_VIEWS):
        views = {}
    if key not in views:
        views[key] = pack_mask(_four_dimensional(allowed, leading), *lengths)
        _packed[base] = version, views
    return views[key]


def _causal(lengths: tuple[int, int], device: torch.device, stream: int = 0) -> Tensor:
    return pack_mask(torch.ones(1, 1, *lengths, dtype=torch.bool, device=device).tril(), *lengths)


_kept_causal = functools.lru_cache(maxsize=256)(_causal)


def _leading(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, enable_gqa: bool
) -> tuple[int, ...] | None:
    """The output's leading sizes, if the kernels cover the call. torch names any fault in it."""
    tensors = [q, k, v] if mask is None else [q, k, v, mask]
    if any(x.is_nested or x.layout != torch.strided or x.device != q.device for x in tensors):
        return None
    if min(q.dim(), k.dim(), v.dim()) < 2 + enable_gqa or min(q.numel(), k.numel(), v.numel()) == 0:
        return None
    if not (q.dtype == k.dtype == v.dtype and choice.covers(q)):
        return None
    if not (q.shape[-1] == k.shape[-1] and k.shape[-2:] == v.shape[-2:]):
        return None
    shapes = [tuple(x.shape[:-2]) for x in (q, k, v)]
    if enable_gqa:
        if q.shape[-3] % k.shape[-3] or q.shape[-3] % v.shape[-3]:
            return None
        shapes = [(*shape[:-1], q.shape[-3]) for shape in shapes]
    rank = max(len(shape) for shape in shapes)
    sizes = list(zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes], strict=True))
    if any(size != 1 and size != max(own) for own in sizes for size in own):
        return None
    if mask is not None:
        # As in torch, the mask is added to the scores before v's sizes have any say.
        scores = *[max(own[:2]) for own in sizes], q.shape[-2], k.shape[-2]
        pairs = zip(mask.shape[::-1], scores[::-1], strict=False)
        if not 2 <= mask.dim() <= len(scores) or any(m != 1 and m != full for m, full in pairs):
            return None
        if mask.dtype not in (torch.bool, torch.float32, q.dtype):
            return None
    return tuple(max(own) for own in sizes)


def _is_plain(*tensors: object) -> bool:
    """Whether nothing else has a claim on the call: a subclass, `vmap`, or a choice of kernel."""
    if not all(isinstance(x, Tensor) for x in tensors):
        return False
    if torch.compiler.is_compiling():
        return not torch.overrides.has_torch_function(tensors)
    if any(type(x) is not Tensor and type(x) is not torch.nn.Parameter for x in tensors):
        return False
    fused = (
        torch.backends.cuda.flash_sdp_enabled() and torch.backends.cuda.mem_efficient_sdp_enabled()
    )
    return fused and not in_functorch()


def _on_kernels(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout_p: float, is_causal: bool,
    scale: float | None, enable_gqa: bool, backend: str,
) -> Tensor | None:  # fmt: skip
    if not (_is_plain(q, k, v, q if mask is None else mask) and 0 <= dropout_p <= 1):
        return None
    q, k, v, mask = autocast(q, k, v, mask)
    leading = _leading(q, k, v, mask, enable_gqa)
    if leading is None or (is_causal and mask is not None):
        return None
    lengths, padded = (q.shape[-2], k.shape[-2]), (1,) * (2 - len(leading)) + leading
    is_short = lengths[0] == lengths[1] <= WHOLE_TOKENS
    # Each of SDPA's fused kernels skips what a causal mask hides, and needs no tensor for it.
    if backend == "auto" and is_causal and not is_short:
        return None
    flash = backend == "auto" and mask is None and choice.has_flash(q.device, q.dtype)

    def prepared(x: Tensor) -> Tensor:
        if enable_gqa and x.shape[-3] not in (1, padded[-1]):
            x = x.repeat_interleave(padded[-1] // x.shape[-3], -3)
        return (
            x
            if x.dim() == 4 and x.shape[:2] == padded
            else x.expand(*padded, -1, -1).flatten(0, -4)
        )

    q, masked = prepared(q), mask is not None or is_causal
    if not choice.takes(q, masked, backend, lengths[1], is_short or not flash):
        return None
    packed = bias = None
    if is_causal and _may_keep(q.device):
        packed = _kept_causal(lengths, q.device, _stream(q.device))
    elif is_causal:
        packed = _causal(lengths, q.device)
    elif mask is not None and mask.dtype == torch.bool:
        packed = _pack(mask, padded, lengths)
    elif mask is not None:
        bias = _four_dimensional(mask, padded)
    out = on_triton.attend(q, prepared(k), prepared(v), packed, scale, bias, dropout_p)
    return out if len(leading) == 2 else out.view(*leading, *out.shape[2:])


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    backend: str = "auto",
) -> Tensor:
    """torch's function of this name, on our kernels where they apply. It may be assigned over it.

    Calls that the kernels do not cover go to torch's own. With `backend="auto"`, so do those where
    we have no advantage, such as long ones with no mask; "triton" keeps these on the kernels.
    """
    choice.check_backend(backend)
    given = query, key, value, attn_mask, dropout_p, is_causal
    if isinstance(query, Tensor) and choice.uses_triton(backend, query.device.type):
        out = _on_kernels(*given, scale, enable_gqa, backend)
        if out is not None:  # torch's follows the query's layout, and callers `view` it
            return out.contiguous() if query.is_contiguous() else out
    options = {"scale": scale, "enable_gqa": enable_gqa}
    if type(attn_mask).__module__ == "torch.nn.attention.bias":
        # A CausalBias answers only to whichever function now has torch's name.
        named = torch.nn.functional.scaled_dot_product_attention
        return attn_mask.__torch_function__(named, (type(attn_mask),), given, options)  # type: ignore[union-attr]
    return on_torch.scaled_dot_product_attention(*given, scale=scale, enable_gqa=enable_gqa)


def _scripted(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """What `torch.jit.script` compiles in its place, since TorchScript cannot run our kernels."""
    return torch.ops.aten.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


scaled_dot_product_attention.__prepare_scriptable__ = lambda: _scripted  # type: ignore[attr-defined]
