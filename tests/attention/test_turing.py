"""Tensor cores on sm_75: their results, their check, and what "auto" does without them."""

import json
import warnings

import pytest
import torch

import uniaug_gpu as ua
from support.attention import assert_accurate, kept_by_dropout, random_inputs, results
from support.process import compiling
from uniaug_gpu.attention import choice
from uniaug_gpu.kernels.attention.settings import Tiles
from uniaug_gpu.kernels.attention.table import TABLE, choose_settings

turing = pytest.importorskip("uniaug_gpu.kernels.attention.turing")
CUDA = torch.device("cuda", 0)


def emulated():
    from support.emulator import counting

    launches = counting.install(75)
    import triton
    import triton.language as tl

    from uniaug_gpu.kernels.attention import launch

    @triton.jit
    def product(x, out):
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
        tl.store(out + at, tl.dot(tl.load(x + at), tl.load(x + at)))

    cpu = torch.device("cpu")
    fault = turing.fault(launch._on_turing, cpu)
    inputs = [*random_inputs((1, 2, 70, 32), torch.half, cpu, 90), torch.randn(70, 90).half()]
    kept = kept_by_dropout((1, 2, 70, 90), 0.5, 0, cpu)
    torch.manual_seed(0)
    found = results(
        lambda *x: ua.masked_attention(*x[:3], None, x[3], 0.5, backend="triton"), inputs
    )
    assert_accurate(found, inputs, gains=2.0 * kept)
    product[(1,)](torch.ones(32, 32).half(), torch.zeros(32, 32))
    cores = [any(name.startswith("HMMA") for name in own.opcodes) for own in launches]
    return fault, all(cores[:-1]), cores[-1], triton.knobs.runtime.add_stages_inspection_hook


@pytest.mark.skipif(torch.cuda.is_available(), reason="the emulator needs a machine with no GPU")
def test_our_kernels_get_tensor_cores_and_no_others_do():
    assert compiling(emulated) == [None, True, False, None]


def right(inputs, allowed):
    return results(lambda *qkv: ua.masked_attention(*qkv, allowed, backend="torch"), inputs)


def test_the_check_notices_a_wrong_result_or_an_error():
    def wrong(inputs, allowed):
        *others, dv = right(inputs, allowed)
        return [*others, dv.roll(1, 2)]

    cpu = torch.device("cpu")
    assert turing.fault(right, cpu) is None
    assert "failed their check" in turing.fault(wrong, cpu)
    assert "ZeroDivisionError" in turing.fault(lambda *_: 1 / 0, cpu)


def test_the_check_runs_once_outside_captures_and_only_on_known_versions(monkeypatch):
    seen, capturing = [], [True]
    monkeypatch.setattr(turing, "_verdicts", {})
    monkeypatch.setattr(turing, "TESTED", (turing.triton.__version__,))
    monkeypatch.setattr(turing, "fault", lambda *_: seen.append(torch.is_grad_enabled()))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: capturing[0])
    assert "graph capture" in turing.refusal(right, CUDA)
    for capturing[0] in (False, True, False):
        with torch.no_grad():
            assert turing.refusal(right, CUDA) is None
    assert seen == [True]
    monkeypatch.setattr(turing, "TESTED", ("2.1.", "2.3."))
    assert "need Triton 2.1 or 2.3" in turing.refusal(right, torch.device("cuda", 1))


@pytest.fixture
def on_a_t4(monkeypatch):
    """Gives whether "auto" takes the kernels, and the warnings, for each of two calls."""
    monkeypatch.setattr(choice, "uses_triton", lambda *_: True)
    monkeypatch.setattr(choice, "_arch", lambda _: 75)
    choice._warn_once.cache_clear()

    def route(dtype, refusal=None):
        monkeypatch.setattr(turing, "refusal", lambda *_: refusal)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            q = torch.empty(1, 1, 65, 32, dtype=dtype)
            (taken,) = {choice.takes(q, True, "auto") for _ in range(2)}
        assert choice.takes(q, True, "triton")
        return taken, [str(warning.message).partition(": ")[2] for warning in caught]

    return route


def test_without_tensor_cores_auto_uses_sdpa_and_says_why_once(on_a_t4):
    assert on_a_t4(torch.half) == on_a_t4(torch.bfloat16) == (True, [])
    assert on_a_t4(torch.half, "it failed") == (False, ["it failed"])
    assert on_a_t4(torch.float) == (False, ["float32 gets no tensor cores on this GPU"])


def test_a_tuned_table_has_the_last_word(on_a_t4, user_table):
    tiles = {"forward": {"rows": 16, "step": 64}, "backward": {"rows": 16, "step": 64}}
    entry = {"arch": 75, "head_size": 32, "tokens": [60, 70], "masked": True} | tiles
    entries = [
        entry | {"dtype": "float32"},
        entry | {"dtype": "float16", "turing": True, "sdpa": True},
    ]
    user_table.write_text(json.dumps({"version": 1, "entries": entries}))
    TABLE.reload()
    assert (on_a_t4(torch.float), on_a_t4(torch.half)) == ((True, []), (False, []))
    assert choose_settings(75, torch.half, 65, 32, True, True).forward == Tiles(16, 64)
    assert choose_settings(75, torch.half, 65, 32, True, False).forward != Tiles(16, 64)
