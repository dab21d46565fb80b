"""Intervals against SciPy's, and verdicts on results that were made to have known ones."""

import collections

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
from uniaug_gpu.experiments.uniform_augment.runs import plan
from uniaug_gpu.models import LocalHeads, ViT

A, B, C = (Cell("cifar10", "vit-64", arm, 100) for arm in "abc")


def scored(scores):
    runs = [run for cell, own in scores.items() for run in seeded(cell, len(own), False)]
    found = {run.name: scores[run.cell][run.config.seed] for run in runs}
    accuracies = {name: score / 100 for name, score in found.items() if score is not None}
    return Results(runs, {name: {"result": {"test_accuracy": a}} for name, a in accuracies.items()})


@pytest.mark.parametrize("seeds", [3, 5, 8])
def test_a_lead_has_the_paired_t_interval(seeds):
    a, b = np.random.default_rng(seeds).normal(50, 2, (2, seeds))
    expected = stats.ttest_rel(a, b).confidence_interval()
    assert scored({A: a, B: b}).lead(A, B).interval() == pytest.approx(tuple(expected))


def test_an_arm_that_varies_more_has_the_wider_interval():
    steady, wild = [50, 50.1, 49.9], [40, 44, 48]
    results = scored({A: steady, B: wild, C: [50, 50.2, 49.7]})
    assert results.mean(B).interval() == pytest.approx(
        tuple(stats.ttest_1samp(wild, 0).confidence_interval())
    )
    assert results.lead(A, B).reach() > 20 * results.lead(A, C).reach()


@pytest.mark.parametrize("b", [[40], [40, 40.9], [40, 41, 42]])
def test_few_seeds_or_no_spread_decide_nothing_whatever_other_arms_show(b):
    results = scored({A: [50, 51, 52], B: b, C: [50.1, 51, 51.9]})
    assert results.lead(A, B).value == pytest.approx(10, abs=0.1)
    assert Claim("", "", "", [Check("", results.lead(A, B))]).verdict == "undecided"


def test_a_tables_entries_subtract_to_the_lead():
    results = scored({A: [50, 54, 61], B: [41, 43], C: [30]})
    entries = [results.text(cell, among=(A, B, C)) for cell in (A, B, C)]
    assert entries == ["55.0 ± 13.8 (3); 52.0 (2); 50.0 (1)", "42.0 (2); 41.0 (1)", "30.0 (1)"]
    assert [results.lead(A, own).value for own in (B, C)] == pytest.approx([52 - 42, 50 - 30])


def test_a_table_names_the_seeds_that_finished_out_of_turn():
    results = scored({A: [50, 54, 62], B: [41, 43, None], C: [30, None, 32]})
    entries = [results.text(cell, among=(A, B, C)) for cell in (A, C)]
    assert entries[0].endswith("(3); 52.0 (2); 56.0 (seeds 0, 2)")
    assert entries[1] == "31.0 (seeds 0, 2); 30.0 (1)"
    assert results.lead(A, C).value == pytest.approx(56 - 31)


def test_intervals_cover_as_often_as_they_say_when_arms_vary_differently():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(400):
        luck = generator.normal(0, 5, 3)  # of a seed
        a, b, c = generator.normal(50, [[0.2], [0.2], [3]], (3, 3)) + luck
        low, high = scored({A: a, B: b, C: c + 2}).lead(C, A).interval()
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
        ([2.1, 2.1], {}, "supported"),
        ([-2.1], {}, "contradicted"),
        ([-2.1, 5], {}, "undecided"),  # either could contradict it, so each is wider
        ([2.1, -5], {"somewhere": True}, "undecided"),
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


def test_a_claim_with_a_case_of_too_few_seeds_is_undecided(invented):
    assert set(vit_verdicts(invented, "cpu", as_the_study_says).values()) == {"undecided"}


def test_the_small_preset_can_decide_all_but_the_claims_of_large_sizes(invented):
    verdicts = vit_verdicts(invented, "small", as_the_study_says)
    others = {number for number, verdict in verdicts.items() if verdict != "supported"}
    assert others == {"4a", "4b", "5c", "6c"}


def test_more_steps_are_not_credited_to_augmentation(invented):
    def accuracy(cell):
        return as_the_study_says(cell._replace(arm=cell.arm.replace("equal-steps", "trivial")))

    verdicts = vit_verdicts(invented, "paper", accuracy, noise=0.01)
    assert (verdicts["2"], verdicts["6a"], verdicts["6c"]) == (
        "undecided",
        "contradicted",
        "undecided",
    )


@pytest.mark.parametrize(("lead", "verdict"), [(0, "supported"), (0.8, "contradicted")])
def test_masks_that_tie_do_not_beat_the_baseline(invented, lead, verdict):
    verdicts = vit_verdicts(invented, "paper", lambda c: 60 + lead * (c.arm == "heads1-layers1"))
    assert verdicts["4b"] == verdict


@pytest.mark.parametrize(("sign", "verdict"), [(1, "supported"), (-1, "contradicted")])
def test_the_published_errors_support_the_papers_claims(invented, sign, verdict):
    def accuracy(cell):
        own = ours(cell)
        return 100 - own - sign * (published.ERRORS.get(cell[:3], own + 1) - own)

    setup = Setup("uniform-augment", "paper", ("cifar10", "cifar100", "imagenet"))
    found = policy_claims(setup, Results(*invented(setup, accuracy, noise=0.001)))
    verdicts = {claim.number: claim.verdict for claim in found}
    assert {verdicts[number] for number in ("1", "2", "4", "6a", "6b", "7a", "7b")} == {verdict}
    assert [verdicts[n] for n in ("3", "5", "7c", "8")] == [
        *["supported"] * 2,
        verdict,
        "undecided",
    ]


def simulated(error, repeats=100):
    """How often each claim gets each verdict in the paper preset, given the true errors."""
    policies = {f"cifar{n}/{method}": "" for n in (10, 100) for method in ("faa", "pba")}
    setup = Setup("uniform-augment", "paper", tuple(published.MODELS), policies=policies)
    runs, generator = plan(setup, {}), np.random.default_rng(0)
    counts = collections.Counter()
    errors = np.array([error(run.cell) for run in runs])
    # Between seeds, as is usual for these models
    noise = [{"cifar10": 0.12, "cifar100": 0.3, "imagenet": 0.15}[run.cell.data] for run in runs]
    for _ in range(repeats):
        scores = zip(runs, 1 - generator.normal(errors, noise) / 100, strict=True)
        rows = {run.name: {"result": {"test_accuracy": float(own)}} for run, own in scores}
        counts.update((c.number, c.verdict) for c in policy_claims(setup, Results(runs, rows)))
    return counts


def ours(cell):
    return published.ERRORS[cell.data, cell.model, "uniform"]


def test_the_paper_preset_has_the_power_to_find_what_the_paper_did():
    counts = simulated(lambda cell: published.ERRORS.get(cell[:3], ours(cell)))
    assert min(counts["1", "supported"], counts["3", "supported"]) >= 90
    assert min(counts["2", "supported"], counts["5", "supported"]) >= 80
    assert max(counts[number, "contradicted"] for number in "12345") <= 5


def test_misses_that_cancel_do_not_pass_for_the_published_errors():
    misses = {"wrn-40-2": 1.5, "wrn-28-10": -1.5}
    counts = simulated(lambda cell: ours(cell) + misses.get(cell.model, 0), 10)
    assert counts["5", "contradicted"] == 10


@pytest.mark.parametrize(
    ("lead", "claims"), [(0, ["1", "2", "4", "6a", "7a"]), (-0.75, ["3", "7c"])]
)
def test_claims_at_the_edge_of_truth_are_seldom_decided(lead, claims):
    counts = simulated(lambda cell: ours(cell) + lead * (cell.arm != "uniform"))
    assert min(counts[number, "undecided"] for number in claims) >= 90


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
