"""Whether two sets of augmented images come from one distribution."""

import torch
from scipy import stats


def features(images):
    x = images.float()
    steps = [x.diff(dim=axis).abs().mean((1, 2, 3)).nan_to_num() for axis in (1, 2, 3)]
    halves = [x.tensor_split(2, axis)[0].mean((1, 2, 3)) - x.mean((1, 2, 3)) for axis in (2, 3)]
    return torch.stack([*x.mean((2, 3)).T, x.std((1, 2, 3)), *steps, *halves])


def distance(found, expected):
    """The largest gap between the two distributions of any feature, over what chance would give
    once in 50,000 times. Features are smeared a little, since float rounding moves their atoms."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    ours, theirs = features(found), features(expected)
    blur = 0.02 * theirs.std(1, keepdim=True) + 1e-5
    pair = (own + blur * torch.randn_like(own) for own in (ours, theirs))
    return stats.ks_2samp(*pair, axis=1).statistic.max() / (2.4 * (2 / len(found)) ** 0.5)
