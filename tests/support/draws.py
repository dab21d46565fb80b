"""Statistical assertions, each at a level of one in 100,000."""

import collections

import torch
from scipy import stats

LEVEL = 1e-5


def blank(count, size=(32, 32)):
    """A batch to draw for, which takes no memory."""
    return torch.zeros((), dtype=torch.uint8).expand(count, 3, *size)


def uniform(values, low, high):
    assert low - 1e-6 <= min(values) <= max(values) <= high + 1e-6
    assert stats.kstest(values, "uniform", (low, high - low)).pvalue > LEVEL


def follows(drawn, chances):
    """`drawn` has the distribution of `chances`, which maps each outcome to a weight."""
    counts, total = collections.Counter(drawn), sum(chances.values())
    assert set(counts) <= {outcome for outcome, chance in chances.items() if chance > 0}
    outcomes = [outcome for outcome, chance in chances.items() if chance > 0]
    expected = [chances[outcome] / total * counts.total() for outcome in outcomes]
    assert stats.chisquare([counts[outcome] for outcome in outcomes], expected).pvalue > LEVEL


def even(drawn, outcomes):
    """Each place in `outcomes` is as likely as another."""
    follows(drawn, collections.Counter(outcomes))


def alike(first, second):
    assert stats.ks_2samp(first, second, method="asymp").pvalue > LEVEL
