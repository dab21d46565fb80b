"""Parses the PTX of one kernel into steps whose operands are numbered slots."""

import re
from typing import NamedTuple

# machine.c fills these first slots, and then one with the address of each parameter.
SPECIAL = ["%tid.x", "%laneid", *(f"%{n}.{axis}" for n in ("ctaid", "nctaid") for axis in "xyz")]
HEADER_WORDS = 6  # of a Step in machine.h
_POISON = 0xFFF5_5A5A_FFDA_FF5A  # a NaN in every float type
_STATEMENT = re.compile(
    r"[\s{}]*(?P<labels>(?:[$\w]+:\s[\s{}]*)*)(?:@(?P<negated>!?)(?P<guard>\S+)\s+)?"
    r"(?P<opcode>[.\w:]+)(?P<operands>[^;]*);"
)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")


class Form(NamedTuple):
    """An opcode, and how many slots each operand takes. An address is a base and an offset."""

    opcode: str
    widths: tuple[int, ...]


class Step(NamedTuple):
    form: Form
    guard: int
    negated: bool
    line: int
    operands: list[int]


class Program(NamedTuple):
    steps: list[Step]
    slots: list[int]  # what each holds at the start
    parameters: int


def _parts(operand):
    if operand.startswith("["):
        base, _, offset = operand[1:-1].partition("+")
        return [base.strip(), offset.strip() or "0"]
    return re.findall(r"[^{},|\s]+", operand)


def _literal(name):
    if re.fullmatch(r"0[fd][0-9A-F]+", name):
        return int(name[2:], 16)
    if name == "global_smem":
        return 0
    return int(name.rstrip("U"), 0) % 2**64 if name[0] in "-0123456789" else _POISON


def parse(text):
    text = re.sub(r"//.*|^[ \t]*\.(loc|file)\b.*", "", text, flags=re.MULTILINE)
    # LLVM may declare a stack that it ends up not using. Any use names it again.
    text = re.sub(r"^\s*\.local .*__local_depot\d+\[\d+\];", "", text, flags=re.MULTILINE)
    assert not re.search(r"\.(func|local)\b|__local_depot", text), "calls or local memory"
    start = text.index("{", text.index(".entry"))
    parameters = re.findall(r"\w+_param_\d+", text[:start])
    found = list(_STATEMENT.finditer(text.partition(".section")[0], start))
    tables = {
        match["labels"].split()[-1][:-1]: _parts(match["operands"])
        for match in found
        if match["opcode"] == ".branchtargets"
    }
    numbers = {name: number for number, name in enumerate([*SPECIAL, *parameters])}
    steps, places, place, line, counted = [], {}, 0, 1, 0

    def slot(name):
        return numbers.setdefault(name, len(numbers))

    for match in found:
        places |= dict.fromkeys(re.findall(r"([$\w]+):", match["labels"]), place)
        if match["opcode"].startswith("."):
            continue
        groups = [tables.get(own) or _parts(own) for own in _OPERAND.findall(match["operands"])]
        line, counted = line + text.count("\n", counted, match.end()), match.end()
        operands = [slot(name) for group in groups for name in group]
        form = Form(match["opcode"], tuple(map(len, groups)))
        steps.append(
            Step(form, slot(match["guard"] or "1"), bool(match["negated"]), line, operands)
        )
        place += HEADER_WORDS + len(operands)
    unknown = [n for n in numbers if n not in SPECIAL and re.fullmatch(r"%[a-z_]+(\.\w)?", n)]
    assert not unknown, f"the emulator lacks {unknown}"
    return Program(steps, [places.get(name, _literal(name)) for name in numbers], len(parameters))
