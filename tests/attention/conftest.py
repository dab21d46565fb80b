import pytest
import torch

from uniaug_gpu.kernels.attention import layout, table
from uniaug_gpu.kernels.common import tuning


@pytest.fixture(autouse=True)
def user_table(tmp_path, monkeypatch):
    """Where the user's table would be. Keeps a real one out of the tests."""
    with monkeypatch.context() as patch:
        path = tmp_path / "attention.json"
        patch.setattr(tuning, "user_folder", lambda: tmp_path)
        table.TABLE.reload()
        yield path
    table.TABLE.reload()


@pytest.fixture(autouse=True)
def _poisoned_outputs(monkeypatch):
    """Fills what the kernels are about to write with NaN, to expose elements that they miss."""
    allocate = layout._token_major

    def poisoned(*shape):
        empty = allocate(*shape)
        return empty.fill_(torch.nan) if type(empty) is torch.Tensor else empty

    monkeypatch.setattr(layout, "_token_major", poisoned)
