"""Effective additional data, on curves with known answers."""

import math

import numpy as np
import pytest
from scipy.optimize import curve_fit

from uniaug_gpu.experiments.inductive_bias import extra_data
from uniaug_gpu.experiments.inductive_bias.extra_data import Baseline, Curve
from uniaug_gpu.experiments.reports import Estimate

SIZES = np.array([1000, 5000, 10_000, 20_000, 50_000])


def law(n):
    return 80 - 400 * n**-0.3


def measured(value, error=0.2):
    return Estimate(value, error, 20)


@pytest.fixture(scope="module")
def baseline():
    return Baseline({n: measured(law(n)) for n in SIZES})


@pytest.mark.parametrize(
    ("size", "tie", "status"),
    [
        (5000, 20_000, "interpolated"),
        (5000, 5000, "interpolated"),
        (20_000, 12_000, "interpolated"),
        (20_000, 200_000, "extrapolated"),
        (1000, 400, "extrapolated"),
    ],
)
def test_a_method_that_ties_with_a_known_size(baseline, size, tie, status):
    extra = baseline.extra(size, measured(law(tie)))
    assert extra.value == pytest.approx(tie - size, abs=tie * 1e-3)
    assert extra.status == status
    low, high = extra.interval()
    assert tie / 2 < low + size < tie < high + size < tie * 2


def test_above_the_ceiling_it_is_undefined_but_has_a_lower_bound(baseline):
    extra = baseline.extra(5000, measured(81))
    low, high = extra.interval()
    assert (extra.status, extra.value, high) == ("undefined", math.inf, math.inf)
    assert low > 50_000


def test_a_baseline_that_does_not_rise_gives_nothing():
    extra = Baseline({n: measured(100 - law(n)) for n in SIZES}).extra(5000, measured(50))
    assert extra.status == "undefined"
    assert extra.interval() == (-math.inf, math.inf)


def test_single_seeds_give_a_value_and_no_interval():
    extra = Baseline({n: Estimate(law(n)) for n in SIZES}).extra(1000, Estimate(law(3000)))
    assert extra.value == pytest.approx(2000, rel=1e-3)
    assert extra.interval() == (-math.inf, math.inf)


def test_three_sizes_are_too_few():
    with pytest.raises(ValueError, match="4 sizes or more, got 3"):
        Baseline({n: measured(law(n)) for n in SIZES[:3]})


def test_a_straight_line_in_log_size_is_followed():
    line = Baseline({n: measured(8 * math.log(n) - 25) for n in SIZES})
    extra = line.extra(5000, measured(8 * math.log(15_000) - 25))
    assert extra.value == pytest.approx(10_000, rel=0.01)


def test_a_curve_with_an_impossible_ceiling_bounds_nothing_beyond_its_sizes():
    line = Baseline({n: measured(8 * math.log(n) - 25) for n in SIZES})
    inside, edge, beyond = (
        line.extra(5000, measured(8 * math.log(tie) - 25)).interval()
        for tie in (15_000, 49_000, 90_000)
    )
    assert line.curve.ceiling > 100
    assert 8000 < inside[0] < inside[1] < 12_000
    assert (edge[0] > 30_000, edge[1], beyond) == (True, math.inf, (-math.inf, math.inf))


def test_a_bad_fit_widens_the_interval(baseline):
    bent = Baseline({n: measured(law(n) + 2 * (n == 10_000)) for n in SIZES})
    widths = [np.ptp(own.extra(5000, measured(law(8000))).interval()) for own in (baseline, bent)]
    assert widths[1] > 2 * widths[0]


def test_any_power_law_is_recovered_and_inverted():
    generator = np.random.default_rng(0)
    ceiling, gap, exponent = generator.uniform((50, 10, 0.05), (100, 45, 1.5), (200, 3)).T
    scale, ties = gap * 1000**exponent, generator.uniform(1000, 50_000, 200)
    curve = Curve.fit(SIZES, (ceiling - scale * SIZES[:, None] ** -exponent).T)
    np.testing.assert_allclose(curve.exponent, exponent, rtol=1e-4)
    np.testing.assert_allclose(curve.size(ceiling - scale * ties**-exponent), ties, rtol=5e-3)


@pytest.mark.parametrize("seed", range(5))
def test_a_noisy_fit_equals_scipys(seed):
    generator = np.random.default_rng(seed)
    errors = generator.uniform(0.2, 1, len(SIZES))
    noisy = generator.normal(law(SIZES), errors)
    best, _ = curve_fit(lambda n, b, a, c: b - a * n**-c, SIZES, noisy, (80, 400, 0.3), errors)
    expected = Curve(*best).accuracy(SIZES)
    np.testing.assert_allclose(Curve.fit(SIZES, noisy, errors**-2).accuracy(SIZES), expected, 1e-4)


def test_intervals_cover_the_truth(monkeypatch):
    monkeypatch.setattr(extra_data, "DRAWS", 200)
    generator, covered = np.random.default_rng(0), 0
    for _ in range(100):
        points = {n: measured(generator.normal(law(n), 0.5), 0.5) for n in SIZES}
        method = measured(generator.normal(law(12_000), 0.5), 0.5)
        low, high = Baseline(points).extra(5000, method).interval()
        covered += low < 7000 < high
    assert covered >= 90  # a true 95% falls short of this once in a hundred seeds
