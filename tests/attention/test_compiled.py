"""What the kernels compile to on each kind of GPU. Needs no GPU."""

import pytest
import torch

import uniaug_gpu as ua
from support.process import compiling

SHAPES = {
    75: [(65, 32, "bfloat16"), (197, 64, "float16"), (65, 128, "float32")],
    80: [(65, 32, "bfloat16"), (65, 64, "float16"), (197, 128, "float32")],
    90: [(65, 32, "bfloat16"), (197, 64, "bfloat16"), (100, 40, "float16")],
}


def compile_shapes(arch):
    from support.offline import capture

    report = []
    for tokens, size, dtype in SHAPES[arch]:
        mask = ua.AttentionMask(torch.ones(2, tokens, tokens, dtype=torch.bool))
        with capture(arch) as launches:
            for batch in (1, 16, 3):
                q = torch.empty(batch, 2, tokens, size, dtype=getattr(torch, dtype))
                out = ua.masked_attention(q.requires_grad_(), q, q, mask, backend="triton")
                torch.autograd.grad(out, q, torch.empty_like(out))
        report.append(
            {
                "launches": len(launches) // 3,
                "kernels": len({launch.kernel.hash for launch in launches}),
                "stack": max(launch.stack_bytes for launch in launches),
                "shared": max(launch.shared_bytes for launch in launches),
                "with tensor cores": sum(bool(k.opcodes("HMMA", "HGMMA")) for k in launches) // 3,
                "wide loads": all(128 in launch.widths("LDG", "LDGSTS") for launch in launches),
                "atomics": sum(k.opcodes("ATOM", "ATOMG", "RED").total() for k in launches),
            }
        )
    return report


@pytest.mark.parametrize("arch", SHAPES)
def test_budgets(arch):
    for shape, found in zip(SHAPES[arch], compiling(compile_shapes, arch), strict=True):
        assert found["launches"] == (2 if shape[0] == 65 else 3), shape
        assert found["kernels"] == found["launches"], f"{shape} recompiled for a new batch size"
        assert found["stack"] == 0, shape
        # sm_86 and sm_89 use the settings of sm_80, and have 99 KiB.
        assert found["shared"] <= {75: 64, 80: 99, 90: 227}[arch] * 1024, shape
        assert found["with tensor cores"] == (0 if arch == 75 else 2), shape
        assert found["wide loads"], shape
        assert found["atomics"] == 0, shape
