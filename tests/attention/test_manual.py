"""The examples in the manual."""

import re

import pytest
import torch
from torch.nn import functional as F

from support.process import ROOT
from uniaug_gpu.kernels.attention.table import choose_settings


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M))


def test_the_attention_example():
    exec(blocks("guides/attention.md", "python"), names := {})
    assert names["out"].shape == (16, 4, 65, 32)
    assert names["packed"].grad.isfinite().all()


def test_the_timm_guide(monkeypatch):
    config = pytest.importorskip("timm.layers.config")
    monkeypatch.setattr(config, "_USE_FUSED_ATTN", config._USE_FUSED_ATTN)
    monkeypatch.setattr(F, "scaled_dot_product_attention", F.scaled_dot_product_attention)
    exec(blocks("guides/attention.md", "py"), names := {})
    attention = names["swin"].layers[0].blocks[0].attn
    assert attention.fused_attn
    assert attention.relative_position_bias_table.grad.any()
    assert names["logits"].shape == (2, 1000)


def test_the_vit_examples():
    exec(blocks("reference/vit.md", "python"), names := {})
    shapes = [names[name].shape for name in ("logits", "maps", "seen", "shares")]
    assert shapes == [(8, 10), (2, 6, 4, 65, 65), (8, 8), (2, 8, 8)]


def test_the_example_table_is_read(user_table):
    user_table.write_text(blocks("internals/attention.md", "json"))
    assert choose_settings(90, torch.half, 197, 32, True).backward.step == 16
