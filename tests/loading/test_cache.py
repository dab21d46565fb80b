"""The cache gives the files' own pixels, whatever happens to it or to them."""

import os
import re
import shutil
import signal
import types

import numpy as np
import pytest

import uniaug_gpu as ua
from support.files import as_lists, every_kind, noise, numbered, saved, training, upright
from support.training import put, start, wait_for
from uniaug_gpu.loading import cache, reading


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that get decoded."""
    names, real = [], reading.decode
    monkeypatch.setattr(
        reading, "decode", lambda name, *rest: names.append(name) or real(name, *rest)
    )
    return names


def entries(folder):
    return sorted(folder.glob("v1/??/*"))


def assert_right(files, folder):
    (images,) = ua.Loader(files, None, len(files), cache=folder)
    assert all(image.equal(upright(file)) for image, file in zip(images, files, strict=True))


def test_it_is_lossless_and_a_later_run_decodes_nothing(tmp_path, decoded):
    kinds = every_kind()
    files = [*kinds.values(), *(put(tmp_path / name, content) for name, content in kinds.items())]
    for _ in range(2):
        assert_right(files, tmp_path / "cache")
        assert len(decoded) == len(files)


@pytest.mark.parametrize("options", [{}, {"max_side": 10}, {"mode": "unchanged"}])
def test_batches_are_the_same_with_it_and_settings_do_not_mix(tmp_path, options):
    mask = saved(np.arange(12 * 14, dtype=np.uint16).reshape(12, 14), "PNG")
    grey = saved(noise(0)[..., 0], "PNG")
    samples = [{"image": grey, "mask": mask, "boxes": [[1, 2, 9, 9]]}] * 3

    def run(**more):
        (batch,) = ua.Loader(samples, training(), 3, seed=0, **more)
        return batch["image"].tolist(), batch["mask"].tolist(), as_lists([batch["boxes"]])

    run(cache=tmp_path, max_side=9)
    assert run(**options) == run(**options, cache=tmp_path) == run(**options, cache=tmp_path)


def test_a_changed_file_replaces_its_entry(tmp_path):
    path = put(tmp_path / "a.bmp", saved(noise(0, (9, 9)), "BMP"))
    assert_right([path], tmp_path / "cache")
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock of a file system is coarse
        path.write_bytes(saved(noise(1, (9, 9)), "BMP"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_right([path], tmp_path / "cache")
    assert len(entries(tmp_path / "cache")) == 1
    path.unlink()
    with pytest.raises(ValueError, match=r"a\.bmp: No such file"):
        assert_right([path], tmp_path / "cache")


def test_a_damaged_entry_is_made_again(tmp_path, decoded):
    files = [saved(noise(number, (70, 70)), "PNG") for number in range(2)]
    assert_right(files, tmp_path)
    entry, other = entries(tmp_path)
    whole, random = entry.read_bytes(), np.random.default_rng(0)
    damaged = [b"", whole[:100], whole[:4096], whole + bytes(4096), other.read_bytes()]
    damaged += [whole[:4096] + bytes(len(whole) - 4096), bytes(len(whole))]
    damaged += [whole[:4096] + whole[8192:12288] + whole[4096:8192] + whole[12288:]]
    for place in [*range(0, 64, 3), *random.integers(len(whole), size=20)]:
        (flipped := bytearray(whole))[place] ^= 1 << int(random.integers(8))
        damaged.append(flipped)
    for content in damaged:
        entry.unlink()
        entry.write_bytes(content)
        assert_right(files, tmp_path)
        assert entry.read_bytes() == whole
    assert len(decoded) == 2 + len(damaged)


def test_a_step_that_writes_in_place_leaves_it_alone(tmp_path):
    files = [saved(noise(0), "PNG")]
    for _ in range(2):
        list(ua.Loader(files, ua.Lambda(lambda image: image.zero_()), 1, cache=tmp_path))
    assert_right(files, tmp_path)


FILLING = """
import pathlib, sys, uniaug_gpu as ua
while True:
    files = sorted(pathlib.Path(sys.argv[1]).glob("*.png"))
    list(ua.Loader(files, None, 4, shuffle=True, cache=sys.argv[2]))
"""


def test_runs_share_it_and_may_be_killed(tmp_path):
    files, folder = [file for file, _ in numbered(tmp_path, 300)], tmp_path / "cache"
    other = start("-c", FILLING, tmp_path, folder)
    try:
        wait_for(lambda: len(entries(folder)) > 10, other)
        assert_right(files[:100], folder)
    finally:
        other.send_signal(signal.SIGKILL)
        other.communicate()
    os.utime(draft := put(folder / "v1" / "drafts" / ".old.draft"), (0, 0))
    assert_right(files, folder)
    assert (len(entries(folder)), draft.exists()) == (300, False)


def test_it_says_what_it_needs_before_it_fills(tmp_path, caplog):
    files = [saved(noise(number, (200, 100 + number)), "BMP") for number in range(150)]
    assert_right(files, tmp_path)
    (needed,) = re.findall(r"needs about ([\d.]+) MB", caplog.text)
    used = sum(entry.stat().st_size for entry in entries(tmp_path))
    assert float(needed) == pytest.approx(used / 1e6, rel=0.02)
    caplog.clear()
    assert_right(files, tmp_path)
    assert not caplog.text


def test_a_small_disk_is_an_error_and_a_full_one_only_costs_time(tmp_path, monkeypatch, caplog):
    files = [saved(noise(number), "PNG") for number in range(9)]
    free = types.SimpleNamespace(free=cache.SPARE_BYTES + 100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: free)
    with pytest.raises(OSError, match="smaller max_side"):
        assert_right(files, tmp_path)
    (images,) = ua.Loader(iter(files), None, 9, cache=tmp_path, threads=1)
    assert images[8].equal(upright(files[8]))
    assert (entries(tmp_path), caplog.text.count("takes no more images")) == ([], 1)


def test_an_entry_of_version_1(tmp_path, decoded):
    file = b"P6 2 1 255 abcdef"
    stored = bytes.fromhex(
        "abf7922f00000000391dc47293e8465b44e18807bb41929fbcb523c18d73466382eb290b7cb05843"
        "7c7531000100000002000000030000000100000002000000616263646566"
    )
    put(tmp_path / "v1/39/1dc47293e8465b44e18807bb41929f", stored.ljust(4096, b"\0"))
    assert_right([file], tmp_path)
    assert not decoded
