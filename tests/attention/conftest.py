import os

import pytest
import torch

from uniaug_gpu.kernels.attention import layout, table


@pytest.fixture(autouse=True)
def user_table(tmp_path, monkeypatch):
    """Where the user's table would be. Keeps a real one out of the tests."""
    with monkeypatch.context() as patch:
        path = tmp_path / "attention.json"
        patch.setattr(table, "user_table", lambda: path)
        table.reload_tables()
        yield path
    table.reload_tables()


@pytest.fixture(autouse=True)
def _poisoned_outputs(monkeypatch):
    """Fills what the kernels are about to write with NaN, to expose elements that they miss."""
    allocate = layout._token_major

    def poisoned(like, heads):
        empty = allocate(like, heads)
        return empty.fill_(torch.nan) if type(empty) is torch.Tensor else empty

    monkeypatch.setattr(layout, "_token_major", poisoned)


@pytest.fixture(autouse=True)
def _quicker_interpreter(monkeypatch):
    """The interpreter patches Triton anew at each call of a device function, which is half its
    time. Once for each module in a launch has the same effect."""
    if os.environ.get("TRITON_INTERPRET") != "1":
        return
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(fn):
        if fn.__module__ in patched:
            return None
        patched.add(fn.__module__)
        return patch(fn)

    def launch_afresh(*args, **kwargs):
        patched.clear()
        return launch(*args, **kwargs)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
