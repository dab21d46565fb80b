"""What the kernels compile to on each kind of GPU. Needs no GPU."""

import itertools
import os

import pytest
import torch

import uniaug_gpu as ua
from support.process import compiling
from uniaug_gpu.benchmarks.suites.attention import packed_inputs
from uniaug_gpu.kernels.attention import table

# Architecture, tokens, head size, dtype and whether there is a mask.
SAMPLE = [
    (75, 100, 128, "bfloat16", True),
    (75, 65, 32, "float16", True),
    (75, 197, 64, "float16", True),
    (80, 30, 40, "bfloat16", True),
    (90, 65, 32, "bfloat16", True),
    (86, 197, 64, "float16", True),
    (89, 65, 32, "bfloat16", True),
    (100, 65, 32, "bfloat16", True),
    (120, 197, 64, "bfloat16", True),
]


def every_variant():
    tuned = [
        (e.arch, e.tokens[0] // 64 * 64 + 1, e.head_size, str(e.dtype)[6:], e.masked)
        for e in table.TABLE.read(table.TABLE.shipped)
    ]
    sizes = itertools.product((75, 80, 90), (65, 197), (16, 32, 64, 128), ("float16", "float32"))
    return [*tuned, *((*size, True) for size in sizes)]


def compile_calls(calls):
    from uniaug_gpu.benchmarks.static.offline import capture

    report = []
    for arch, tokens, size, dtype, masked in calls:
        mask = ua.AttentionMask(torch.ones(4, tokens, tokens, dtype=torch.bool)) if masked else None
        with capture(arch) as launches:
            for batch in (1, 16):
                shape, cpu = (batch, 4, tokens, size), torch.device("cpu")
                *qkv, grad = packed_inputs(shape, getattr(torch, dtype), cpu, sets=1)[0]
                qkv = [x.requires_grad_() for x in qkv]
                torch.autograd.grad(ua.masked_attention(*qkv, mask, backend="triton"), qkv, grad)
                if arch < 90:  # disassembly is slow, and one architecture can show a recompilation
                    break
        kernels = {launch.kernel.hash: launch for launch in launches}.values()
        opcodes = [name for kernel in kernels for name in kernel.opcodes()]
        if arch == 100:  # it hands out its tensor memory with atomics on shared memory
            opcodes = [name for name in opcodes if not name.startswith("ATOMS.")]
        report.append(
            {
                "kernels": len(kernels),
                "stack": max(kernel.stack_bytes for kernel in kernels),
                "shared": max(kernel.shared_bytes for kernel in kernels),
                "with tensor cores": sum(bool(k.opcodes("HMMA", "HGMMA")) for k in kernels),
                "wide loads": all(128 in k.widths("LDG", "LDGSTS") for k in kernels),
                "atomics": any(name.startswith(("ATOM", "RED.")) for name in opcodes),
                "bf16": any("BF16" in name for name in opcodes),
            }
        )
    return report


def assert_within_budgets(calls):
    for call, found in zip(calls, compiling(compile_calls, calls), strict=True):
        arch, dtype = call[0], call[3]
        assert found["kernels"] == 2, call
        assert found["stack"] == 0, call
        # sm_86 and sm_89 use the settings of sm_80, and have 99 KiB.
        assert found["shared"] <= {75: 64, 90: 227, 100: 227}.get(arch, 99) * 1024, call
        assert found["with tensor cores"] == (2 if arch > 75 or dtype == "float16" else 0), call
        assert found["wide loads"], call
        assert not found["atomics"], call
        assert not (found["bf16"] and arch == 75), call


def test_budgets():
    assert_within_budgets(SAMPLE)


@pytest.mark.skipif("UNIAUG_EXHAUSTIVE" not in os.environ, reason="slow: set UNIAUG_EXHAUSTIVE=1")
@pytest.mark.parametrize("call", every_variant(), ids=str)
def test_budgets_of_every_variant(call):
    assert_within_budgets([call])
