"""Memory is used again, and never while anything refers to it."""

import pytest
import torch

import uniaug_gpu as ua
from uniaug_gpu import host_memory
from uniaug_gpu.host_memory import MemoryPool

MB = 1 << 20


@pytest.mark.parametrize(
    "holder",
    [lambda x: x[5:], lambda x: x.numpy()[::2].T, lambda x: x.untyped_storage()],
    ids=["view", "array", "storage"],
)
def test_a_block_comes_back_only_after_its_last_holder(holder):
    pool = MemoryPool()
    address = (tensor := pool.empty(MB)).data_ptr()
    held = holder(tensor)
    del tensor
    assert (other := pool.empty(MB)).data_ptr() != address
    del held
    assert pool.empty(MB - 99).data_ptr() == address != other.data_ptr()


def test_idle_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(host_memory, "_SURPLUS", 4 * MB)
    bounded, unbounded = MemoryPool(3 * MB), MemoryPool()
    for size in range(MB, 9 * MB, MB // 3):
        for pool in (bounded, unbounded):
            pool.empty(size)
    assert 0 < sum(bounded._idle_bytes().values()) <= 3 * MB
    assert sum(unbounded._idle_bytes().values()) <= (4 + 9) * MB


def test_a_kept_result_is_never_overwritten():
    images = torch.randint(256, (8, 3, 224, 224), dtype=torch.uint8)
    pipeline = ua.Compose([ua.RandomHorizontalFlip(), ua.ToTensor()], backend="numba")
    row = pipeline(images)[3]
    copy = row.clone()
    addresses = {pipeline(255 - images).data_ptr() for _ in range(3)}
    assert (row.equal(copy), len(addresses)) == (True, 1)
