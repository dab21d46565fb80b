"""The meaning of PTX instructions, as C that runs one for the active lanes of a warp.

`R(n)` is the lane's value of the instruction's nth slot. See machine.h.
"""

import itertools
import re

_TYPE = re.compile(r"[sub](8|16|32|64)|(b?f|[su])16(x2)?|t?f32|f64|pred")
_COLLECTIVE = {"bar", "barrier", "shfl", "vote", "redux", "ldmatrix", "stmatrix", "mma", "wgmma"}
_ROUNDING = {"rzi": "trunc", "rmi": "floor", "rpi": "ceil", "rni": "nearbyint"}
_ORDER = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ANY = {
    "mov": "a",
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "neg": "-a",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "not": "~(u64)a",
    "selp": "R(3) & 1 ? a : b",
}
_FLOAT = _ANY | {
    "div": "a / b",
    "rcp": "1 / a",
    "abs": "fabs(a)",
    "min": "fmin(a, b)",
    "max": "fmax(a, b)",
    "fma": "sizeof a == 8 ? fma(a, b, c) : fmaf(a, b, c)",
    "sqrt": "sqrt(a)",
    "ex2": "exp2(a)",
    "lg2": "log2(a)",
    "copysign": "copysign(b, a)",
}
_WHOLE = _ANY | {
    "mad": "a * b + c",
    "div": "b ? (wide)a / b : -1",
    "rem": "b ? (wide)a % b : -1",
    "abs": "a < 0 ? -a : a",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "shl": "(u32)R(2) < BITS ? (u64)a << (u32)R(2) : 0",
    "shr": "(wide)a >> ((u32)R(2) < BITS ? (u32)R(2) : BITS)",
    "popc": "__builtin_popcountll(a)",
    "clz": "a ? __builtin_clzll(a) - 64 + BITS : BITS",
    "bfe": "bit_field(a, R(2) & 255, R(3) & 255, (TYPE)-1 < 0)",
    "bfi": "bit_insert(a, b, R(3) & 255, R(4) & 255)",
    "exch": "b",
    "prmt": "permute((u64)b << 32 | a, c)",
}
_KNOWN_MODIFIERS = {"rn", "ftz", "approx", "full", "lo", "hi", "wide"}


def is_collective(form):
    """Whether a warp's lanes must all arrive first."""
    return form.opcode.partition(".")[0] in _COLLECTIVE


def _bits(kind):
    return 1 if kind == "pred" else int(re.search(r"\d+", kind)[0])


def _reads(kind, count, shift=0):
    inputs = enumerate("abc"[: count - 1], 1)
    return "".join(f"__auto_type {x} = get_{kind}(R({n}) >> {shift}); " for n, x in inputs)


def _paired(name, kind, count):
    value = (_FLOAT if "f" in kind else _WHOLE)[name]
    low, high = (f"({{ {_reads(kind, count, at)}(u16)put_{kind}({value}); }})" for at in (0, 16))
    return f"R(0) = {low} | (u64){high} << 16;"


def _arithmetic(name, modifiers, kind, count):
    reads = _reads(kind, count)
    if name == "setp":
        test = modifiers[0]
        test = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(test, test)
        if test in ("nan", "num"):
            return f"{reads}R(0) = (a != a || b != b) == {int(test == 'nan')};"
        unordered = int(test.endswith("u"))
        return f"{reads}R(0) = a != a || b != b ? {unordered} : a {_ORDER[test[:2]]} b;"
    if name == "shf":
        amount = "(c & 31)" if modifiers[1] == "wrap" else "(c < 32 ? c : 32)"
        shift = f"<< {amount} >> 32" if modifiers[0] == "l" else f">> {amount}"
        return f"{reads}R(0) = (u32)(((u64)b << 32 | a) {shift});"
    if set(modifiers) - _KNOWN_MODIFIERS:
        raise KeyError(modifiers)
    if kind.endswith("x2"):
        return _paired(name, kind[:-2], count)
    if "wide" in modifiers:
        return f"{reads}R(0) = (u64)a * (u64)b{' + R(3)' * (name == 'mad')};"
    value = (_FLOAT if "f" in kind else _WHOLE)[name]
    if "hi" in modifiers:
        value = f"((wide)a * b >> BITS){' + c' * (name == 'mad')}"
    value = value.replace("BITS", str(_bits(kind))).replace("TYPE", kind)
    return f"{reads}R(0) = put_{kind}({value});"


def _convert(modifiers, target, source):
    if set(modifiers) - {"rn", "rna", "ftz", *_ROUNDING}:
        raise KeyError(modifiers)
    if target.endswith("x2"):
        return f"R(0) = put_{target[:-2]}(get_f32(R(1))) << 16 | put_{target[:-2]}(get_f32(R(2)));"
    if target == "tf32":
        return "R(0) = (R(1) + 0x1000) & 0xFFFFE000;"
    value = f"get_{source}(R(1))"
    for modifier in _ROUNDING.keys() & modifiers:
        value = f"{_ROUNDING[modifier]}({value})"
    if "f" in source and "f" not in target:
        value = f"saturate({value}, {_bits(target)}, {int(target[0] == 's')})"
    return f"R(0) = put_{target}({value});"


def _move(kind, targets, sources):
    bits = _bits(kind) // max(targets, sources)
    if sources > 1:
        parts = (f"(u64)(u{bits})R({n + 1}) << {n * bits}" for n in range(sources))
        return f"R(0) = {' | '.join(parts)};"
    parts = (f"R({n}) = (u{bits})(whole >> {n * bits});" for n in range(targets))
    return f"u64 whole = R({targets}); {' '.join(parts)}"


def _memory(name, modifiers, kind, widths):
    space = next(m.partition(":")[0] for m in modifiers if re.match("global|shared|param", m))
    kind = kind if kind[0] == "s" else f"u{_bits(kind)}"
    if name == "ld":
        count = widths[0]
        at = f"load(w, lane, {space.upper()}, R({count}) + R({count + 1}), {count} * sizeof *at)"
        return f"{kind} *at = {at}; for (int n = 0; n < {count}; n++) R(n) = at[n];"
    values = ", ".join(f"R({2 + n})" for n in range(widths[1]))
    at = f"w, lane, {space.upper()}, R(0) + R(1)"
    return f"{kind} new[] = {{{values}}}; store({at}, new, sizeof new);"


def _atomic(name, modifiers, kind):
    first, space = int(name == "atom"), "GLOBAL" if "global" in modifiers else "SHARED"
    value = _WHOLE[next(m for m in modifiers if m in _WHOLE)]
    return (
        f"{kind} *at = update(w, lane, {space}, R({first}) + R({first + 1}), sizeof *at); "
        f"{kind} a = *at, b = R({first + 2}); *at = {value}; {'R(0) = a;' * first}"
    )


def _matrices(name, modifiers, kinds, widths):
    if name in ("ldmatrix", "stmatrix"):
        return f"{name}(w, slots, {widths[name == 'stmatrix']}, {int('trans' in modifiers)});"
    if "mma_async" not in modifiers and name == "wgmma":
        return ""
    shape = next(m for m in modifiers if re.fullmatch(r"m\d+n\d+k\d+", m))
    _, columns, depth = re.findall(r"\d+", shape)
    if kinds[0] != "f32":
        raise KeyError(kinds)
    if name == "mma":
        return f"mma(w, slots, {kinds[1].upper()}, {depth});"
    return f"wgmma(w, slots, {kinds[1].upper()}, {columns}, {int(widths[1] > 1)});"


def _whole_warp(name, modifiers, kinds, widths):
    if name in ("bar", "barrier"):
        return "warp_barrier(w);" if "warp" in modifiers else "w->at_barrier = w->jumped = 1;"
    if name == "shfl" and widths[0] == 1:
        return f"shuffle(w, slots, {modifiers[1].upper()});"
    if name == "vote":
        result = {"ballot": "set", "any": "set != 0", "all": "set == w->active"}[modifiers[1]]
        return f"u32 set = 0; EACH set |= (R(1) & 1) << lane; EACH R(0) = {result};"
    if name == "redux":
        return (
            f"u64 out[32]; EACH {{ {kinds[0]} a = R(1); for (int n = 0; n < 32; n++) "
            f"if (n != lane && R(2) >> n & 1) {{ {kinds[0]} b = w->slots[slots[1]][n]; "
            f"a = {_WHOLE[modifiers[1]]}; }} out[lane] = a; }} EACH R(0) = out[lane];"
        )
    return _matrices(name, modifiers, kinds, widths)


def _lane(name, modifiers, kinds, widths):
    if name in ("fence", "membar") or {"commit_group", "wait_group"} & set(modifiers):
        return ""
    if name == "ret":
        return "w->live &= ~(1u << lane); w->jumped = 1;"
    if name in ("bra", "brx"):
        return f"jump(w, lane, {'R(0)' if name == 'bra' else 'R(1 + (u32)R(0))'});"
    if name == "cp":
        return f"copy_in(w, lane, R(0) + R(1), R(2) + R(3), R(4), R({sum(widths) - 1}));"
    if name in ("ld", "st"):
        return _memory(name, modifiers, kinds[0], widths)
    if name in ("atom", "red") and "f" not in kinds[0]:
        return _atomic(name, modifiers, kinds[0])
    if name == "cvt" and modifiers == ["pack", "sat"] and kinds == ["u8", "s32", "u32"]:
        high, low = (f"saturate((s32)R({n}), 8, 0)" for n in (1, 2))
        return f"R(0) = (u32)(R(3) << 16 | {high} << 8 | {low});"
    if name == "cvt":
        return _convert(modifiers, *kinds)
    if name == "setp" and kinds[0].endswith("x2"):
        half = _arithmetic(name, modifiers, kinds[0][:-2], 3).partition("R(0) = ")[2]
        reads = "float a = get_{0}(R(2) >> 16 * n), b = get_{0}(R(3) >> 16 * n);"
        return f"for (int n = 0; n < 2; n++) {{ {reads.format(kinds[0][:-2])} R(n) = {half} }}"
    if name != "mov" and widths[0] > 1:
        raise KeyError(widths)
    if name == "mov" and max(widths) > 1:
        return _move(kinds[0], *widths)
    return _arithmetic(name, modifiers, kinds[0], len(widths))


def _body(form):
    name, *words = form.opcode.split(".")
    kinds = [re.sub(r"^b(?=\d)", "u", word) for word in words if _TYPE.fullmatch(word)]
    parts = name, list(itertools.filterfalse(_TYPE.fullmatch, words)), kinds, form.widths
    try:
        return _whole_warp(*parts) if is_collective(form) else f"EACH {{ {_lane(*parts)} }}"
    except (KeyError, IndexError, StopIteration):
        raise NotImplementedError(f"the emulator lacks {form.opcode}") from None


def source(forms):
    """A C file with a function for each of {name: form}."""
    lines = (f"void {name}(Warp *w, s64 *slots) {{ {_body(f)} }}" for name, f in forms.items())
    return "\n".join(['#include "machine.h"', *lines])
