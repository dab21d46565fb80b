import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uniaug_gpu.experiments.data import DataSet, Split
from uniaug_gpu.experiments.data.subsets import divide, shuffled
from uniaug_gpu.experiments.training.feeds import epoch_rows
from uniaug_gpu.experiments.training.ranks import Ranks

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def numbered(counts):
    """Each "image" is its own row number."""
    return Split(np.arange(sum(counts)), np.repeat(np.arange(len(counts)), counts))


def parts(counts, samples=None, val=None, test=None, seed=0):
    data = DataSet((), {"train": numbered(counts)}, "")
    return divide(data, samples=samples, val=val, test=test, seed=seed)


@quick
@given(st.lists(st.integers(2, 40), min_size=2, max_size=8), st.integers(0, 2**63 - 1), st.data())
def test_subsets_are_nested_balanced_and_apart_from_what_is_held_out(counts, seed, draws):
    whole = parts(counts, seed=seed)
    samples = draws.draw(st.integers(2, len(whole.train)))
    few = parts(counts, samples, seed=seed)
    assert few.train.images.tolist() == whole.train.images[:samples].tolist()
    rows = [row for split in (whole.train, whole.val, whole.test) for row in split.images]
    assert sorted(rows) == list(range(sum(counts)))
    taken, there = (np.bincount(p.train.labels, minlength=len(counts)) for p in (few, whole))
    assert ((taken >= taken.max() - 1) | (taken == there)).all()


def test_the_seed_changes_the_subset_and_not_what_is_scored():
    one, again, other = (parts([100] * 10, 50, seed=seed) for seed in (1, 1, 2))
    assert one.train.images.tolist() == again.train.images.tolist() != other.train.images.tolist()
    assert one.val.images.tolist() == other.val.images.tolist()
    assert one.test.images.tolist() == other.test.images.tolist()
    assert one.train.images.max() % 100 > 5  # not the first files of each class


def test_holding_out_keeps_proportions_and_rare_classes():
    found = parts([900, 99, 1])
    assert np.bincount(found.val.labels).tolist() == [90, 10]
    assert np.bincount(found.train.labels).tolist() == [720, 79, 1]


def test_a_set_keeps_its_own_splits_and_zero_trains_on_all():
    test = numbered([1000] * 10)
    held, none = (parts([6000] * 10, val=val, test=200) for val in (None, 0))
    assert (len(held.val), len(none.val), len(none.train)) == (5000, 0, 59_800)
    data = DataSet((), {"train": numbered([5000] * 10), "test": test}, "")
    found = divide(data, samples=50_000, val=0, test=200, seed=0)
    assert (np.bincount(found.test.labels).tolist(), found.held_out) == ([20] * 10, ())
    with pytest.raises(ValueError, match="5,000 are held out; val_samples=0 would free"):
        divide(data, samples=50_000, val=None, test=None, seed=0)
    with pytest.raises(ValueError, match="test_samples=10001, and that split has 10,000"):
        divide(data, samples=None, val=None, test=10_001, seed=0)


@quick
@given(st.integers(32, 200), st.integers(1, 8), st.integers(1, 4))
def test_processes_together_take_the_batches_of_one(count, batch, processes):
    alone = epoch_rows(count, 3, 1, batch * processes, Ranks())
    shares = [epoch_rows(count, 3, 1, batch, Ranks(rank, processes)) for rank in range(processes)]
    assert np.array_equal(np.hstack(shares), alone)
    assert len(np.unique(alone)) == alone.size > count - batch * processes
    assert not np.array_equal(alone, epoch_rows(count, 3, 2, batch * processes, Ranks()))


def test_orders_stay_the_same_between_releases():
    assert shuffled(8, (1, 0)).tolist() == [2, 4, 7, 5, 0, 6, 3, 1]
