"""The study's report."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from uniaug_gpu.experiments.inductive_bias import figures
from uniaug_gpu.experiments.inductive_bias.attention import AVERAGED_IMAGES, photographs
from uniaug_gpu.experiments.inductive_bias.claims import claims
from uniaug_gpu.experiments.inductive_bias.extra_data import DRAWS, LEAST_SIZES
from uniaug_gpu.experiments.inductive_bias.findings import (
    FIRST_ARMS,
    LABELS,
    Findings,
    credit_label,
    patches_attended,
)
from uniaug_gpu.experiments.inductive_bias.maps import attention_maps
from uniaug_gpu.experiments.inductive_bias.runs import COPIES, SCALES, Layout, pair_arm
from uniaug_gpu.experiments.reports import Page, Results
from uniaug_gpu.experiments.reports.page import span
from uniaug_gpu.experiments.reports.results import Measure, accuracy, loss
from uniaug_gpu.experiments.studies.design import Setup
from uniaug_gpu.experiments.studies.folder import pictures_path

_CONTROLS = (
    ("equal-steps", "global", "More steps alone"),
    ("trivial", "equal-steps", "Augmentation, at equal steps"),
    ("trivial", "trivial-fixed", "Fresh draws over fixed copies"),
    ("uniform", "trivial", "UniformAugment over TrivialAugment"),
    ("local", "band", "A window with a linked class token over a band"),
)


def _counts(sizes: Sequence[int]) -> list[str]:
    return [f"{size:,} images" for size in sizes]


def _accuracies(page: Page, found: Findings, experiment: int, arms: Sequence[str]) -> None:
    sizes = found.layout.sizes(experiment)
    cells = {arm: [found.cell(experiment, arm, size) for size in sizes] for arm in arms}
    cells = {arm: own for arm, own in cells.items() if found.sizes(experiment, arm)}
    for title, measure, digits in (("Test accuracy, %", accuracy, 1), ("Test loss", loss, 2)):
        lines = []
        for arm, row in cells.items():
            columns = zip(row, zip(*cells.values(), strict=True), strict=True)
            entries = (found.results.text(own, measure, digits, column) for own, column in columns)
            lines.append((LABELS[arm], *entries))
        page.table((title, *_counts(sizes)), lines)


def _first(page: Page, found: Findings) -> None:
    data, sizes = found.layout.data, found.layout.sizes(1)
    page.heading(3, "Experiment 1: one mask in every head")
    _accuracies(page, found, 1, FIRST_ARMS)
    curves = figures.accuracy_curves(found, 1, FIRST_ARMS)
    page.figure(f"{data}-1-accuracy", curves, "The study has the first four arms; we add the rest.")
    page.figure(
        f"{data}-1-time",
        figures.training_times(found),
        "Training time at each run's median epoch speed, with augmentation and without scoring. "
        "Runs on other hardware are left out. A mask on 65 tokens saves next to no work, so equal "
        "times say nothing about sparse attention on long sequences.",
    )

    def difference(arm: str, other: str, size: int) -> str:
        if lead := found.lead(1, arm, other, size):
            return span(lead.value, *lead.interval())
        return "not run" if size in found.sizes(1, arm, other) else ""

    lines = [(label, *(difference(a, b, size) for size in sizes)) for a, b, label in _CONTROLS]
    page.table(("What the study lacked: gain in points (95% interval)", *_counts(sizes)), lines)


def _second(page: Page, found: Findings) -> None:
    data, sizes, text = found.layout.data, found.layout.sizes(2), found.results.text
    page.heading(3, "Experiment 2: local heads in the first layers")
    page.text("Local (h, l) has h local heads of 4 in each of the first l layers of 6.")
    measures: dict[str, tuple[Measure, int]] = {
        "Test accuracy, %": (accuracy, 1),
        "Test loss": (loss, 2),
        "Validation accuracy, %": (lambda row: 100 * row["result"]["val_accuracy"], 1),
        "Patches attended": (patches_attended, 1),
    }
    arms = "global", "trivial", *map(pair_arm, found.layout.scale.grid)
    lines = []
    for size in sizes:
        cells = {arm: found.cell(2, arm, size) for arm in arms if size in found.sizes(2, arm)}
        for arm, cell in cells.items():
            entries = (text(cell, *own, cells.values()) for own in measures.values())
            lines.append((LABELS[arm], f"{size:,}", *entries))
    page.table(("Arm", "Images", *measures), lines)
    page.text(
        "Patches attended is the exponential of the entropy of the class token's attention "
        f"rollout, averaged over up to {AVERAGED_IMAGES} test images. An even spread gives 64."
    )
    page.figure(
        f"{data}-2-grid",
        figures.heat_maps(found),
        "Each cell has its test accuracy, and its lead over the baseline on the seeds that both "
        "have, with a 95% interval.",
    )
    page.figure(
        f"{data}-2-attention",
        attention_maps(found, "photograph_maps", photographs().numpy(), ("whole", "crop", "crop")),
        "Attention rollout of seed 0 over a public-domain portrait of Grace Hopper, which is of "
        "none of the classes.",
    )
    if (path := pictures_path(page.out, data)).exists():
        with np.load(path) as kept:
            drawn = attention_maps(found, "test_maps", kept["images"], kept["names"].tolist())
        page.figure(f"{data}-2-test-images", drawn, "The same over the first test images.")


def _third(page: Page, found: Findings) -> None:
    data, sizes = found.layout.data, found.layout.sizes(3)
    arms = ["global", "trivial", *found.masks]
    page.heading(3, "Experiment 3: effective additional data")
    if not found.chosen:
        page.text("The masks are chosen once all of experiment 2 has finished.")
    _accuracies(page, found, 3, [*arms, "equal-steps"])
    page.figure(
        f"{data}-3-accuracy",
        figures.accuracy_curves(found, 3, [*arms, "equal-steps"]),
        "The augmented arm takes four times the baseline's steps, and so does equal steps.",
    )
    if found.baseline is None:
        page.text(f"Effective additional data needs the baseline at {LEAST_SIZES} sizes or more.")
        return

    def entry(arm: str, size: int) -> str:
        if (extra := found.extra(arm, size)) is None:
            return "not run" if size in found.credited_sizes(3, arm) else ""
        low, high = extra.interval()
        value = math.nan if extra.status == "undefined" else extra.value
        fields = {"extra_images": value, "low": low, "high": high, "status": extra.status}
        page.record("extra-data", data=data, arm=arm, samples=size, **fields)
        return span(value, low, high, 0) + ", extrapolated" * (extra.status == "extrapolated")

    curve = found.baseline.curve
    page.text(
        f"The baseline's accuracy at n images is fitted as {curve.ceiling:.5g} - {curve.scale:.5g} "
        f"n^-{curve.exponent:.4g}. A method's effective additional data is the n at which that "
        "curve reaches the method's accuracy, less its own n. It is extrapolated if that n is "
        "outside the baseline's sizes, and undefined if the curve never gets there. The intervals "
        f"are from {DRAWS:,} refits to means that were moved by their errors. Augmentation is "
        "credited with the baseline's accuracy plus its own gain over equal steps."
    )
    if curve.ceiling > 100:
        page.text(
            "The fitted ceiling is above 100%, since the baseline has not begun to level off at "
            "these sizes. The curve cannot hold beyond them, so an extrapolated gain has no "
            "bounds and decides no claim."
        )
    lines = [(credit_label(arm), *(entry(arm, size) for size in sizes)) for arm in arms[1:]]
    page.table(("Additional images (95% interval)", *_counts(sizes)), lines)
    page.figure(
        f"{data}-3-extra-data",
        figures.extra_data(found),
        "The scale is linear near zero and logarithmic beyond. A bar that meets the edge goes on, "
        "and a point with no bar has no bounds.",
    )


def _settings(page: Page, setup: Setup, results: Results) -> None:
    layout, config = Layout(SCALES[setup.preset], setup.data[0]), results.runs[0].config.resolved()
    ours, fixed = "our choice", "the study"

    def whose(is_published: bool) -> str:
        return fixed if is_published else "ours, in place of the study's"

    sizes = "; ".join(", ".join(f"{n:,}" for n in own) for own in layout.scale.sizes)
    masks = "(2, 2), (1, 2) and (3, 1)" if setup.choose == "published" else "the best by validation"
    seeds = sorted({len(runs) for runs in results.cells.values()})
    lines = [
        ("Data", f"{', '.join(setup.data)}", whose(setup.data == ("cinic10",))),
        (
            "Sizes in experiments 1; 2; 3",
            f"{sizes}. On CIFAR at most 45,000. A table's empty entries are not in the preset",
            whose(setup.preset == "paper"),
        ),
        ("Layers, and heads in experiments 2 and 3", "6 and 4", fixed),
        ("Heads in experiment 1", layout.heads(1), whose(layout.heads(1) == 2)),
        ("Grid", f"{len(layout.scale.grid)} of 16 cells; the study ran an unknown 14", ours),
        ("Masks of experiment 3", masks, whose(setup.choose == "published")),
        ("Model", f"{config.model}: patches of 4, a class token, learned positions", ours),
        ("Local mask", "3x3 patches, and the class token linked to all", ours),
        ("Sparse mask", "every second row and column, and the class token linked to all", ours),
        ("Band mask", "one token to each side, the class token being merely the first", ours),
        (
            "Training",
            f"{config.epochs} epochs in batches of {config.batch_size}; AdamW at {config.lr} with "
            f"decay {config.weight_decay}; one cycle; no crop or flip",
            ours,
        ),
        ("Augmentation", f"TrivialAugment, at {COPIES} times the data", fixed),
        ("Its form", "torchvision's wide space, drawn afresh, with no originals kept", ours),
        (
            "Scoring",
            f"{config.test_samples:,} test images, apart from {config.val_samples:,} for "
            "validation. The study scores on validation images",
            ours,
        ),
        ("Seeds for each config", ", ".join(map(str, seeds)), ours),
        ("The baseline's curve", "a power law with a ceiling (Geiping et al., 2022)", ours),
    ]
    page.heading(2, "Settings")
    page.table(("Setting", "Here", "From"), lines)


def report(setup: Setup, results: Results, page: Page) -> None:
    page.text(
        'After "Structural vs Data Inductive Bias" (Gabriel Gallardo and Tony Jiang, MIT 6.S898, '
        "2023). Its text gives three accuracies: 62.5% global, 42.64% sparse and 13.97% local, on "
        "5,000 CINIC-10 images. They are not targets. All three are whole counts out of 136, which "
        "is what 5,000 leaves in a last batch of 256, so they are probably scores of one batch."
    )
    for data in setup.data:
        layout = Layout(SCALES[setup.preset], data)
        found = Findings(results, layout, layout.chosen(setup, results.rows))
        page.heading(2, found.title)
        page.heading(3, "Claims")
        page.claims(claims(found), data=data)
        for experiment in (_first, _second, _third):
            experiment(page, found)
    _settings(page, setup, results)
