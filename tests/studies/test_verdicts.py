"""Intervals against SciPy's, and verdicts on results that were made to have known ones."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from uniaug_gpu.experiments.inductive_bias import claims as vit_claims
from uniaug_gpu.experiments.inductive_bias.attention import patches_attended, photographs
from uniaug_gpu.experiments.inductive_bias.findings import Findings
from uniaug_gpu.experiments.inductive_bias.runs import ARMS, PUBLISHED_PAIRS, SCALES, Layout
from uniaug_gpu.experiments.reports import Check, Claim, Estimate, Results
from uniaug_gpu.experiments.studies.design import Cell, Setup, seeded
from uniaug_gpu.experiments.uniform_augment import published
from uniaug_gpu.experiments.uniform_augment.claims import claims as policy_claims
from uniaug_gpu.models import LocalHeads, ViT

A, B, C = (Cell("cifar10", "vit-64", arm, 100) for arm in "abc")


def scored(scores):
    runs = [run for cell, own in scores.items() for run in seeded(cell, len(own), False)]
    accuracies = {run.name: scores[run.cell][run.config.seed] / 100 for run in runs}
    return Results(runs, {name: {"result": {"test_accuracy": a}} for name, a in accuracies.items()})


@pytest.mark.parametrize("seeds", [2, 3, 5, 8])
def test_a_lead_has_the_paired_t_interval(seeds):
    a, b = np.random.default_rng(seeds).normal(50, 2, (2, seeds))
    expected = stats.ttest_rel(a, b).confidence_interval()
    assert scored({A: a, B: b}).lead(A, B).interval() == pytest.approx(tuple(expected))


def test_five_seeds_have_their_own_variance_and_fewer_borrow_it():
    a = [40, 42, 44, 46, 48]
    results = scored({A: a, B: [50]})
    expected = stats.ttest_1samp(a, 0).confidence_interval()
    assert results.mean(A).interval() == pytest.approx(tuple(expected))
    assert results.mean(B).reach() == pytest.approx(stats.t.ppf(0.975, 4) * math.sqrt(10))
    assert results.lead(B, A).value == pytest.approx(10)  # seed 0 is the one that both have


@pytest.mark.parametrize("scores", [{A: [50], B: [40]}, {A: [50, 50], B: [40, 40]}])
def test_with_no_spread_to_go_by_nothing_is_decided(scores):
    assert Claim("", "", "", [Check("", scored(scores).lead(A, B))]).verdict == "undecided"


def test_pooled_intervals_cover_as_often_as_they_say():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(400):
        a, b, c = generator.normal(50, 1, (3, 3)) + generator.normal(0, 5, 3)  # a seed's luck
        low, high = scored({A: a, B: b, C: c[:1] + 2}).lead(C, A).interval()
        covered += low < 2 < high
    assert 368 <= covered <= 392  # 380, within 2.75 deviations


@pytest.mark.parametrize(
    ("values", "options", "verdict"),
    [
        ([5, 5], {}, "supported"),
        ([5, 1], {}, "undecided"),
        ([5, None], {}, "undecided"),
        ([5, -5, None], {}, "contradicted"),
        ([], {}, "undecided"),
        ([2.1], {}, "supported"),
        ([2.1, 2.1], {}, "undecided"),  # two intervals are each wider than one
        ([5, -5, None], {"somewhere": True}, "supported"),
        ([-5, -5], {"somewhere": True}, "contradicted"),
        ([-5, None], {"somewhere": True}, "undecided"),
        ([-5, -5], {"somewhere": True, "whole": False}, "undecided"),
    ],
)
def test_the_rule(values, options, verdict):
    checks = [Check("", value and Estimate(value, 1, 1000)) for value in values]
    assert Claim("", "", "", checks, **options).verdict == verdict


def as_the_study_says(cell):
    """Each arm is worth some multiple of its images to the baseline."""
    n, arm = cell.samples, ARMS[cell.arm]
    worth = {"local": 0.2, "sparse": 0.5}.get(cell.arm, 1)
    if cell.arm == "trivial":
        worth = {1000: 12, 2000: 6, 5000: 1.2, 10_000: 1.2}.get(n, 0.5)
    elif heads := arm.get("local_heads"):
        worth = (1.5 if n <= 10_000 else 0.8) / (2 if min(heads, arm["local_layers"]) > 2 else 1)
    return 80 - 400 * (n * worth) ** -0.3


def vit_verdicts(invented, preset, accuracy, **options):
    runs, rows = invented(Setup("inductive-bias", preset, ("cinic10",)), accuracy, **options)
    found = Findings(Results(runs, rows), Layout(SCALES[preset], "cinic10"), PUBLISHED_PAIRS)
    return {claim.number: claim.verdict for claim in vit_claims.claims(found)}


def test_results_like_the_studys_support_all_its_claims(invented):
    verdicts = vit_verdicts(invented, "paper", as_the_study_says)
    assert len(verdicts) == 14
    assert set(verdicts.values()) == {"supported"}


def test_their_mirror_image_contradicts_them(invented):
    def mirrored(cell):
        return 2 * as_the_study_says(cell._replace(arm="global")) - as_the_study_says(cell)

    verdicts = vit_verdicts(invented, "paper", mirrored)
    # Times and maps are not mirrored. Masks now win in the corner, and both methods at large sizes.
    others = {number for number, verdict in verdicts.items() if verdict != "contradicted"}
    assert others == {"1c", "4a", "6a", "6b", "7"}


def test_augmentation_that_does_nothing_lacks_the_highest_peak(invented):
    def accuracy(cell):
        return as_the_study_says(cell._replace(arm="global") if cell.arm == "trivial" else cell)

    assert vit_verdicts(invented, "paper", accuracy, noise=0.01)["6a"] == "contradicted"


def test_a_preset_says_nothing_of_sizes_that_it_does_not_run(invented):
    verdicts = vit_verdicts(invented, "cpu", as_the_study_says)
    assert {n for n, verdict in verdicts.items() if verdict != "supported"} == {"4b", "5c", "6c"}


@pytest.mark.parametrize(("sign", "verdict"), [(1, "supported"), (-1, "contradicted")])
def test_the_published_errors_support_the_papers_claims(invented, sign, verdict):
    def accuracy(cell):
        ours = published.ERRORS[cell.data, cell.model, "uniform"]
        return 100 - ours - sign * (published.ERRORS.get(cell[:3], ours + 1) - ours)

    setup = Setup("uniform-augment", "paper", ("cifar10", "cifar100", "imagenet"))
    found = policy_claims(setup, Results(*invented(setup, accuracy, noise=0.001)))
    verdicts = {claim.number: claim.verdict for claim in found}
    assert {verdicts[number] for number in ("1", "2", "4", "6a", "6b", "7a", "7b")} == {verdict}
    assert (verdicts["3"], verdicts["7c"]) == (verdict, verdict)
    assert (verdicts["5"], verdicts["8"]) == ("supported", "undecided")


def test_patches_attended_counts_an_even_spread():
    shares = torch.zeros(3, 64)
    shares[0], shares[1, :4], shares[2, 7] = 1 / 64, 1 / 4, 1
    assert patches_attended(shares).tolist() == pytest.approx([64, 4, 1])


def test_masks_alone_do_not_pass_for_finer_attention():
    def attended(masks):
        torch.manual_seed(0)
        shares = ViT.preset("vit-64", masks=masks).attention_rollout(photographs() / 255).flatten(1)
        return patches_attended(shares / shares.sum(1, keepdim=True)).mean()

    assert 0 < attended("global") - attended(LocalHeads(4, 4)) < vit_claims._FEWER_PATCHES
