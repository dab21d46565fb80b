"""The tables of launch settings."""

import json

import pytest
import torch

import uniaug_gpu as ua
from support.attention import assert_accurate, random_inputs, results
from uniaug_gpu.attention import choice
from uniaug_gpu.kernels.attention.settings import Tiles
from uniaug_gpu.kernels.attention.table import TABLE, choose_settings

SHAPE = {"arch": 80, "dtype": "float16", "head_size": 32, "tokens": [60, 70], "masked": True}
TILES = {"forward": {"rows": 16, "step": 64}, "backward": {"rows": 32, "step": 16, "edge_step": 32}}


def write(path, *entries):
    path.write_text(json.dumps({"version": 1, "entries": entries}))
    TABLE.reload()


def test_an_entry_applies_to_its_own_shapes_and_overrides_the_shipped_table(user_table):
    others = [(80, torch.half, 65, 32, True), (90, torch.float, 65, 32, True)]
    others += [(90, torch.half, 71, 32, True), (90, torch.half, 65, 64, True)]
    others += [(90, torch.half, 65, 32, False)]
    before = [choose_settings(*shape) for shape in others]
    write(user_table, SHAPE | TILES | {"arch": 90})
    for tokens in (60, 65, 70):
        assert choose_settings(90, torch.half, tokens, 32, True).forward == Tiles(16, 64)
    assert [choose_settings(*shape) for shape in others] == before


def test_the_kernels_run_with_the_users_tiles(user_table, traffic):
    write(user_table, SHAPE | TILES)
    inputs, allowed = random_inputs((1, 1, 65, 32), torch.half, "cpu"), torch.rand(65, 65) < 0.5
    ua.masked_attention(*inputs[:3], allowed, backend="triton")
    assert traffic["dot_flops"] == 2 * 2 * 80 * 128 * 32
    found = results(lambda *qkv: ua.masked_attention(*qkv, allowed, backend="triton"), inputs)
    assert_accurate(found, inputs, allowed)


def test_only_auto_is_sent_to_sdpa(user_table, monkeypatch):
    monkeypatch.setattr(choice, "uses_triton", lambda *_: True)
    monkeypatch.setattr(choice, "_arch", lambda _: 80)
    write(user_table, SHAPE | TILES | {"tokens": [61, 61]}, SHAPE | TILES | {"sdpa": True})

    def takes(tokens, backend, masked=True):
        q = torch.empty(1, 1, tokens, 32, dtype=torch.half)
        return choice.takes(q, masked, backend)

    assert [takes(tokens, "auto") for tokens in (59, 60, 61, 70, 71)] == [1, 0, 1, 0, 1]
    assert takes(65, "triton")
    assert takes(65, "auto", masked=False)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("{", "Expecting property name"),
        ("[]", "list indices"),
        ('{"version": 2, "entries": []}', "its version is 2"),
        (SHAPE, "'forward' is missing"),
        (SHAPE | TILES | {"tokens": [60, "70"]}, "must be whole numbers"),
        (SHAPE | TILES | {"sdpa": "no"}, "must be true or false"),
        (SHAPE | TILES | {"spda": True}, "unexpected keyword argument 'spda'"),
        (SHAPE | TILES | {"dtype": "int8"}, "dtype must be"),
        (SHAPE | TILES | {"forward": {"rows": 48, "step": 16}}, "rows must be one of"),
        (SHAPE | TILES | {"forward": {"rows": 32, "step": 0}}, "cannot hold 70 tokens"),
    ],
)
def test_a_bad_table_is_named(user_table, table, message):
    if isinstance(table, str):
        user_table.write_text(table)
    else:
        write(user_table, table)
    with pytest.raises(ValueError, match=f"attention.json is not an attention table: .*{message}"):
        choose_settings(80, torch.half, 65, 32, True)
