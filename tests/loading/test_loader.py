"""A loader's batches, their order, its state and its threads."""

import gc
import io
import itertools
import pickle
import random
import threading

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import uniaug_gpu as ua
from support.files import as_lists, every_kind, loader_threads, numbered, training, upright
from support.process import python
from support.training import put
from uniaug_gpu.loading import epochs, reading
from uniaug_gpu.loading.sharing import Share


@pytest.fixture
def samples(tmp_path):
    return numbered(tmp_path, 22)


@pytest.fixture
def folder(tmp_path):
    for (name, content), where in itertools.product(every_kind().items(), ("b", "a/z", "a", "Ä")):
        put(tmp_path / "data" / where / name, content)
    return tmp_path / "data"


def labels_of(loader):
    return [label for _, labels in loader for label in labels.tolist()]


@pytest.mark.parametrize("kind", ["path", "ImageFolder", "Subset", "decoded"])
def test_batches_equal_image_folders_turned_upright(folder, kind):
    theirs = ImageFolder(folder, target_transform=None if kind == "path" else lambda n: n + 1)
    source = {
        "path": folder,
        "ImageFolder": theirs,
        "Subset": data.Subset(theirs, range(len(theirs))),
        "decoded": ImageFolder(folder, None, theirs.target_transform, loader=upright),
    }[kind]
    loader = ua.Loader(source, None, 5)
    assert (len(loader), loader.classes) == (9, theirs.classes)
    found = [pair for images, labels in loader for pair in zip(images, labels, strict=True)]
    for row, (image, label) in enumerate(found):
        assert image.equal(upright(theirs.samples[row][0]))
        assert label == theirs[row][1]
    assert len(found) == len(theirs)


def test_torchvisions_pipeline_gives_its_own_batches(folder):
    steps = v2.Compose([v2.Resize(20), v2.CenterCrop(16), v2.PILToTensor()])
    theirs = ImageFolder(
        folder, steps, loader=lambda path: v2.functional.to_pil_image(upright(path))
    )
    assert as_lists(ua.Loader(folder, steps, 8)) == as_lists(data.DataLoader(theirs, 8))


def test_a_folder_leaves_out_what_is_no_image_and_keeps_empty_classes(folder):
    for name in (".ipynb_checkpoints/a.png", "b/._a.jpg", "b/notes.txt", "aa/Thumbs.db"):
        put(folder / name)
    for _ in range(2):
        loader = ua.Loader(folder, None, 50, cache=folder / "cache")
        assert loader.classes == ["a", "aa", "b", "Ä"]
        assert labels_of(loader) == [0] * 22 + [2] * 11 + [3] * 11


def test_it_draws_as_calls_of_the_pipeline_would(samples):
    def mixing(**options):
        return ua.Compose([training(), ua.ToTensor(), ua.MixUp(1.0, 22)], **options)

    files, labels = [file for file, _ in samples], torch.arange(22)
    called = mixing(seed=3)
    parts = [slice(first, first + 8) for first in (0, 8, 16)] * 2
    expected = as_lists(called(ua.read_images(files[part]), labels[part]) for part in parts)
    loader = ua.Loader(samples, mixing(), 8, seed=3)
    assert as_lists([*loader, *loader]) == expected
    seeded = mixing(seed=3)
    assert as_lists([*ua.Loader(samples, seeded, 8), *ua.Loader(samples, seeded, 8)]) == expected


def with_user_code():
    def shifted(images):
        return images + torch.randint(9, ()) + random.randrange(9)

    return ua.Compose([training(), shifted])


ORDERS = {
    "in order": lambda samples: {},
    "shuffled": lambda samples: {"shuffle": True, "drop_last": True},
    "weighted": lambda samples: {"sampler": data.WeightedRandomSampler(range(1, 23), 18)},
    "own generator": lambda samples: {
        "sampler": data.RandomSampler(samples, generator=torch.Generator().manual_seed(1))
    },
    "by epoch": lambda samples: {"sampler": data.DistributedSampler(samples, 1, 0)},
}


class Stream(data.IterableDataset):
    def __init__(self, samples):
        self.samples, self.epoch = samples, None

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(self.samples, len(self.samples)))


def loader_for(order, samples, pipeline=training, **options):
    if order == "stream":
        return ua.Loader(Stream(samples), pipeline(), 4, **options)
    return ua.Loader(samples, pipeline(), 4, **ORDERS[order](samples), **options)


@pytest.mark.parametrize("pipeline", [training, with_user_code])
@pytest.mark.parametrize("order", [*ORDERS, "stream"])
def test_one_seed_gives_the_same_batches_on_any_threads_and_epochs_differ(samples, order, pipeline):
    runs = []
    for threads, seed in ((1, 0), (3, 0), (8, 0), (1, 1)):
        torch.manual_seed(threads)
        loader, before = (
            loader_for(order, samples, pipeline, threads=threads, seed=seed),
            torch.get_rng_state(),
        )
        runs.append([as_lists(loader), as_lists(loader)])
        assert torch.get_rng_state().equal(before)
    assert runs[0] == runs[1] == runs[2] != runs[3]
    (images, labels), (next_images, next_labels) = (epoch[0] for epoch in runs[0])
    assert images != next_images
    assert (labels == next_labels) == (order == "in order")


def test_without_a_seed_torchs_generator_decides(samples):
    def run(seed):
        torch.manual_seed(seed)
        return as_lists(loader_for("shuffled", samples))

    assert run(0) == run(0) != run(1)


def endless(loader):
    while True:
        yield from loader


@pytest.mark.parametrize("pipeline", [training, lambda: training(seed=5), with_user_code])
@pytest.mark.parametrize("order", [*ORDERS, "stream"])
def test_a_state_resumes_after_any_batch(samples, order, pipeline):
    loader, states, expected = loader_for(order, samples, pipeline), [], []
    for batch in itertools.islice(endless(loader), 14):
        torch.save(loader.state_dict(), file := io.BytesIO())
        states.append(file.getvalue())
        expected += as_lists([batch])
    for taken, state in enumerate(states[:7], 1):
        resumed = loader_for(order, samples, pipeline)
        resumed.load_state_dict(torch.load(io.BytesIO(state), weights_only=True))
        iter(resumed)  # as Lightning does, to see that it can
        first_loop = as_lists(resumed)
        assert first_loop
        assert (first_loop + as_lists(resumed))[:6] == expected[taken:][:6]


def test_a_state_of_version_1(samples):
    loader = ua.Loader(samples, training(), 4, shuffle=True)
    state = {"version": 1, "epoch": 2, "batches": 4, "sampler_state": None, "order_seed": 7}
    state |= {"seed": 7, "calls": 16, "samples": 22, "whole_batch": 4}
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    assert labels_of(loader) == [17, 9, 19, 13, 2, 16]
    with pytest.raises(ValueError, match="upgrade"):
        loader.load_state_dict(state | {"version": 2})
    with pytest.raises(ValueError, match="'whole_batch': 8"):
        loader.load_state_dict(state | {"whole_batch": 8})


def test_a_samplers_batches_are_shuffled_within(samples):
    repeats = [row // 3 for row in range(24)]
    found = labels_of(ua.Loader(samples, None, 12, sampler=repeats, shuffle=True, seed=0))
    assert sorted(found[:12]) + sorted(found[12:]) == repeats != found


def test_the_callers_set_epoch_counts(samples):
    sampler = data.DistributedSampler(samples, 1, 0)
    loader = ua.Loader(samples, None, 4, sampler=sampler)
    loader.sampler.set_epoch(9)
    expected = list(sampler)
    assert labels_of(loader) == expected
    assert (labels_of(loader) != expected, sampler.epoch) == (True, 10)


@pytest.mark.parametrize("order", ["shuffled", "weighted", "by epoch"])
def test_set_epoch_goes_to_that_epochs_order_and_draws(samples, order):
    loader = loader_for(order, samples, seed=0)
    epochs = [as_lists(loader) for _ in range(3)]
    for epoch in (2, 0, 0, 1):
        loader.set_epoch(epoch)
        assert as_lists([next(iter(loader))]) == epochs[epoch][:1]


def test_a_pipelines_mode_and_a_new_pipeline_count_from_the_next_epoch(samples):
    loader = ua.Loader(samples, training().eval(), 4)
    assert as_lists(loader) == as_lists(loader)
    loader.pipeline.train()
    assert as_lists(loader) != as_lists(loader)
    loader.pipeline = ua.MultiView([ua.Resize((4, 4)), ua.Resize((2, 2))])
    views, _ = next(iter(loader))
    assert [view.shape for view in views] == [(4, 3, 4, 4), (4, 3, 2, 2)]


def test_it_pickles(samples):
    loader = loader_for("shuffled", samples)
    next(iter(loader))
    assert as_lists(pickle.loads(pickle.dumps(loader))) == as_lists(loader)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, 60), st.integers(1, 7), st.integers(1, 4), st.booleans(), st.booleans())
def test_ranks_share_the_samples_in_equally_many_batches(count, size, ranks, drop_last, pads):
    shares = [Share(size, drop_last, pads, rank, ranks) for rank in range(ranks)]
    each = [list(share.batches(range(count))) for share in shares]
    seen = sorted(row for batches in each for batch in batches for row in batch)
    assert [len(batches) for batches in each] == [share.count(count) for share in shares]
    assert all(0 < len(batch) <= size for batches in each for batch in batches)
    if drop_last:
        assert seen == list(range(count - count % (size * ranks)))
    elif pads:
        assert (set(seen), len(seen)) == (set(range(count)), count + -count % ranks)
    else:
        assert seen == list(range(count))
    if drop_last or pads or (size > 1 and count >= ranks):
        assert len({len(batches) for batches in each}) == 1


@pytest.mark.parametrize("damage", [b"", b"<html>", every_kind()["baseline.jpg"][:-90], None])
def test_an_unreadable_file_is_named_or_skipped(samples, tmp_path, damage):
    bad = {4, 5, 6, 7, 9}
    for number in bad:
        path = tmp_path / f"{number}.png"
        path.unlink() if damage is None else path.write_bytes(damage)
    with pytest.raises(ValueError, match=r"cannot read the image .*4\.png"):
        list(ua.Loader(samples, training(), 4))
    assert not loader_threads()
    loader = ua.Loader(samples, training(), 4, skip_unreadable=True)
    with pytest.warns(UserWarning, match="skipped") as notes:
        assert labels_of(loader) == labels_of(loader) == sorted(set(range(22)) - bad)
    assert list(loader.unreadable) == [samples[number][0] for number in sorted(bad)]
    assert len(notes) == len(bad)


def test_no_thread_is_left_behind(samples):
    def failing():
        yield from samples
        raise KeyError("the source's own")

    large = ua.Resize((400, 400))  # enough work for the kernels to want more threads
    large(ua.read_images([samples[0][0]]))
    before = set(threading.enumerate())
    for _ in ua.Loader(samples, large, 4, threads=3):
        assert 0 < len(loader_threads()) <= 4
        break
    with pytest.raises(KeyError, match="source's own"):
        list(ua.Loader(failing(), large, 4, threads=3))
    with pytest.raises(ValueError, match="channels"):
        list(ua.Loader(samples, ua.Normalize([0.5] * 2, 1), 4))
    next(held := iter(ua.Loader(samples, large, 4)))
    (cycle := [held]).append(cycle)
    gc.disable()  # one of its own threads might collect it, and that cannot wait for itself
    del held, cycle
    gc.collect()
    gc.enable()
    assert set(threading.enumerate()) <= before


INTERRUPTED = """
import os, signal, sys, threading, time, uniaug_gpu as ua
from PIL import Image

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

def decode(file):
    if file == "30":
        os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.01)
    return Image.new("RGB", (4, 4))

try:
    list(ua.Loader(list(map(str, range(10**5))), None, 1000, decode=decode, threads=2))
except KeyboardInterrupt:
    print(threading.active_count())
next(left_open := iter(ua.Loader(["0"] * 100, None, 2, decode=decode)))
"""


def test_ctrl_c_leaves_no_thread_and_an_open_loop_lets_python_exit():
    done = python("-c", INTERRUPTED)
    assert (done.stdout, done.stderr) == ("1\n", "")


@pytest.mark.parametrize(("budget", "ahead"), [(1 << 30, 3), (1, 1)])
def test_reading_stays_just_ahead(samples, monkeypatch, budget, ahead):
    read, real = [], reading.decode
    monkeypatch.setattr(reading, "decode", lambda *given: read.append(1) or real(*given))
    monkeypatch.setattr(epochs, "_BYTES_AHEAD", budget)
    for taken, _ in enumerate(ua.Loader(samples * 3, None, 2), 1):
        threading.Event().wait(0.003)
        assert len(read) <= 2 * (taken + ahead)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "absent"}, "not a folder"),
        ({"source": []}, "no samples"),
        ({"source": 3}, "source must be"),
        ({"source": [(3, 4)]}, "sample 0 must be an image file"),
        ({"source": iter([]), "shuffle": True}, "shuffle itself"),
        ({"sampler": itertools.count()}, "must have a length"),
        ({"pipeline": 32}, "pipeline must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"threads": 0}, "threads must be"),
        ({"max_side": 0.5}, "max_side must be"),
        ({"cache": "cache", "decode": upright}, "only one"),
    ],
)
def test_bad_arguments(samples, options, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        list(ua.Loader(**{"source": samples, "pipeline": None, "batch_size": 2} | options))


def test_folders_that_are_no_class_folders(samples, tmp_path):
    with pytest.raises(ValueError, match="no class folders"):
        ua.Loader(tmp_path, None, 2)
    for split in ("train", "val"):
        numbered(tmp_path / split / "cat", 1)
    with pytest.raises(ValueError, match="holds splits"):
        ua.Loader(tmp_path, None, 2)


def test_a_generator_serves_one_epoch(samples):
    loader = ua.Loader((sample for sample in samples), None, 4)
    assert labels_of(loader) == list(range(22))
    with pytest.raises(ValueError, match="used up"):
        list(loader)
