"""Each instruction of a formula as text for Numba and for Triton, and as a torch function.

Text that is compiled comes only from this table and from numbers, never from a stored string.
"""

from __future__ import annotations

import hashlib
import linecache
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uniaug_gpu.kernels.formulas.expressions import Formula

WHOLE = 1.5 * 2.0**23  # added to a whole number, it leaves that in the low bits
# The odd factors of `random`. The last two are from Wellons's search for hashes of low bias.
KEY_FACTOR, FIRST_FACTOR, SECOND_FACTOR = 0x2C1B3C6D, 0x297A2D39, 0x7FEB352D
MIXER, LAST_MIXER = 0x21F0AAAD, 0x735A2D97
_LOW = 0xFFFFFFFF


class Spelling(NamedTuple):
    numba: str
    triton: str
    torch: Callable[..., Tensor]


def _bits(value: Tensor) -> Tensor:
    return value.detach().view(torch.int32)


def _random(key: Tensor, first: Tensor, second: Tensor) -> Tensor:
    parts = (key, KEY_FACTOR), (first + WHOLE, FIRST_FACTOR), (second + WHOLE, SECOND_FACTOR)
    bits: Any = sum(_bits(part).long() * factor & _LOW for part, factor in parts) & _LOW
    bits = (bits ^ bits >> 16) * MIXER & _LOW
    bits = (bits ^ bits >> 15) * LAST_MIXER & _LOW
    return ((bits ^ bits >> 15) >> 9 | 0x3F800000).int().view(torch.float32) - 1


def _square_root(value: Tensor) -> Tensor:
    """On a CPU, torch's float32 root is not always the nearest."""
    return value.double().sqrt().float() if value.is_cpu else value.sqrt()


def _infix(sign: str, function: Callable[..., Tensor]) -> Spelling:
    return Spelling(f"{{0}} {sign} {{1}}", f"{{0}} {sign} {{1}}", function)


def _own(call: str, function: Callable[..., Tensor]) -> Spelling:
    """Each family of kernels has a function of this name in its `formulas.py`."""
    return Spelling(call, call, function)


SPELLINGS = {
    "add": _infix("+", torch.add),
    "subtract": _infix("-", torch.sub),
    "multiply": _infix("*", torch.mul),
    "divide": Spelling("{0} / {1}", "tl.div_rn({0}, {1})", torch.div),
    "less": _infix("<", torch.lt),
    "at_most": _infix("<=", torch.le),
    "equal": _infix("==", torch.eq),
    # Triton's interpreter has no & or | between one shared flag and a block of them.
    "both": Spelling("{0} & {1}", "tl.where({0}, {1}, {0})", torch.logical_and),
    "either": Spelling("{0} | {1}", "tl.where({0}, {0}, {1})", torch.logical_or),
    "opposite": Spelling("not {0}", "{0} == 0", torch.logical_not),
    "where": Spelling("where({0}, {1}, {2})", "tl.where({0}, {1}, {2})", torch.where),
    "absolute": Spelling("abs({0})", "tl.abs({0})", torch.abs),
    "floor": Spelling("np.floor({0})", "tl.floor({0})", torch.floor),
    "no_gradient": Spelling("{0}", "{0}", torch.detach),
    "square_root": Spelling("np.sqrt({0})", "tl.sqrt_rn({0})", _square_root),
    # Of a whole number from -126 to 127, and its inverse, rounded down, for a positive number.
    "power_of_two": _own(
        "power_of_two({0})", lambda n: (_bits(n + (WHOLE + 127)) << 23).view(n.dtype)
    ),
    "exponent": _own("exponent({0})", lambda x: ((_bits(x) >> 23) - 127).float()),
    "random": _own("random({0}, {1}, {2})", _random),
}
_CONSTANTS = {"numba": "float32({})", "triton": "tl.full([], {}, tl.float32)"}


def _literal(value: float) -> str:
    return (
        repr(value)
        if math.isfinite(value)
        else {"nan": "NAN", "inf": "INF"}.get(str(value), "-INF")
    )


def as_text(
    formula: Formula, backend: str, read: Callable[[int], str]
) -> tuple[list[str], list[str]]:
    """Its lines, and the names of its outputs. `read` gives the text of an input."""
    lines: list[str] = []

    def line(expression: str) -> str:
        lines.append(f"v{len(lines)} = {expression}")
        return f"v{len(lines) - 1}"

    def spelt(pattern: str) -> Callable[..., str]:
        return lambda *operands: line(pattern.format(*operands))

    operations = {name: spelt(getattr(spelling, backend)) for name, spelling in SPELLINGS.items()}
    operations["constant"] = lambda value: line(_CONSTANTS[backend].format(_literal(value)))
    operations["input"] = lambda number: line(read(number))
    return lines, formula.run(operations)


def defined(lines: list[str], names: Mapping[str, Any]) -> Any:
    """The function `formula` that the lines define. Its name ends in a digest of them, so that it
    has its own place in the caches on disk."""
    text = "\n".join(lines) + "\n"
    name = f"formula_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    text, file = text.replace("def formula(", f"def {name}(", 1), f"<{name}>"
    linecache.cache[file] = len(text), None, text.splitlines(True), file  # Triton reads its source
    scope = dict(names)
    exec(compile(text, file, "exec"), scope)
    return scope[name]


def evaluated(formula: Formula, inputs: Mapping[int, Tensor]) -> list[Tensor]:
    """With torch, on float32 tensors that broadcast. Gradients reach the inputs."""
    like = next(iter(inputs.values()))
    operations = {name: spelling.torch for name, spelling in SPELLINGS.items()}
    # As tensors, since CUDA divides by a Python number through its reciprocal.
    operations["constant"] = lambda value: like.new_full((), value)
    operations["input"] = inputs.__getitem__
    return formula.run(operations)
