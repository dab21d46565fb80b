"""What each launch executed, in the instructions of the real machine.

The emulator counts runs of PTX lines. ptxas records the line that each machine instruction came
from, so a block of machine code can be given the count of its lines.
"""

import functools
import re
import subprocess
from collections import Counter
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from support import emulator
from support.emulator import ptx

_PARTS = re.compile(
    r'ptx_txt", line (?P<line>\d+)|^(?P<label>\.L_x_\d+):|^(?P<routine>\$.*):'
    r"|^\s+/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?(?P<opcode>[A-Z][\w.]*)",
    re.MULTILINE,
)


class Executed(NamedTuple):
    """One launch. Instructions are a warp's."""

    opcodes: Counter
    matrix_flops: int
    bytes_moved: int


@functools.cache
def _blocks(cubin):
    """Straight runs of (opcode, PTX line), without the routines for slow cases of division."""
    from triton import knobs

    command = [knobs.nvidia.nvdisasm.path, "-c", "-gp", cubin]
    listing = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    blocks, line = [[]], 0
    for part in _PARTS.finditer(listing):
        if part["routine"]:
            break
        line = int(part["line"] or line)
        if part["opcode"] not in (None, "NOP"):
            blocks[-1].append((part["opcode"], line))
        if part["label"] or re.match("BR[AX]|EXIT", part["opcode"] or ""):
            blocks.append([])
    return blocks


@functools.cache
def _opcodes(source):
    return {step.line: step.form.opcode for step in ptx.parse(Path(source).read_text()).steps}


def _is_anchor(opcode, source):
    """Whether it stands for one PTX instruction, and stays in that one's branch."""
    if opcode in ("DADD", "DMUL"):
        return source in ("add.rn.f64", "sub.rn.f64", "mul.rn.f64")
    return source is not None and re.match(r"LD[GS]|ST[GS]|ATOM|RED|SHFL|[HI]G?MMA", opcode)


def _executed(machine, function):
    source, cubin = machine.files[function]
    steps, blocks = _opcodes(source), _blocks(cubin)
    runs = {line: int(machine.runs[line]) for line in steps}
    anchors = [[at for op, at in block if _is_anchor(op, steps.get(at))] for block in blocks]
    copies = Counter(line for own in anchors for line in own)  # those of an unrolled loop share
    opcodes = Counter()
    for block, own in zip(blocks, anchors, strict=True):
        counts = [runs[line] / copies[line] for line in own]
        times = median_low(counts or [runs[line] for _, line in block if line in runs] or [0])
        for opcode, _ in block:
            opcodes[opcode] += times
    flops = 0
    for line, opcode in steps.items():
        if shape := re.search(r"mma.*\.m\d+n(\d+)k(\d+)", opcode):  # a warp has 16 of the rows
            flops += runs[line] * 2 * 16 * int(shape[1]) * int(shape[2])
    return Executed(opcodes, flops, machine.library.bytes_moved())


def install(arch):
    """As `emulator.install`. Each launch adds its `Executed` to the list that this returns."""
    machine, launches = emulator.install(arch), []
    machine.after_launch = lambda function: launches.append(_executed(machine, function))
    return launches
