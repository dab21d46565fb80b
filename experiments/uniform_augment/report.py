"""The study's report."""

from __future__ import annotations

from collections.abc import Mapping

from uniaug_gpu.experiments.reports import Page, Results
from uniaug_gpu.experiments.reports.results import error_rate, loss
from uniaug_gpu.experiments.studies.design import SCHEDULE, Cell, Setup
from uniaug_gpu.experiments.studies.sources import title
from uniaug_gpu.experiments.training.folder import Record
from uniaug_gpu.experiments.training.recipes import WRN_NORM_MOMENTUM
from uniaug_gpu.experiments.uniform_augment import figures, published
from uniaug_gpu.experiments.uniform_augment.claims import claims
from uniaug_gpu.experiments.uniform_augment.runs import (
    LABELS,
    POLICY_METHODS,
    SCALES,
    ops_arm,
    swept_rows,
    table_rows,
)


def _training_error(row: Record) -> float:
    return 100 - 100 * row["result"]["train_accuracy"]


def _table(page: Page, setup: Setup, results: Results, cells: Mapping[str, Cell]) -> None:
    """One model's errors. A reduced model has the published ones of WRN-28-10 beside it."""
    data, model, _, _ = next(iter(cells.values()))
    beside = model if setup.preset == "paper" else published.SWEPT[1]
    lines, digits = [], 2 if setup.preset == "paper" else 1
    for label, cell in cells.items():
        theirs, mean = (
            published.ERRORS.get((data, beside, cell.arm)),
            results.mean(cell, error_rate),
        )
        if cell not in results.cells and theirs is None:
            continue
        absent = "no policy file" if cell.arm in POLICY_METHODS else "not in this preset"
        measures = (error_rate, digits), (loss, digits + 1), (_training_error, 1)
        ours, *more = (results.text(cell, *own, cells.values()) for own in measures)
        lines.append((label, ours or absent, *more, theirs or ""))
        low, high = mean.interval() if mean and mean.freedom else (None, None)
        page.record(
            "errors",
            **cell._asdict(),
            **{"case": label, "error_percent": mean and mean.value, "low": low, "high": high},
            **{"published_model": theirs and beside, "published_error_percent": theirs},
        )
    header = f"Ours: {model}, error %", "Ours: test loss", "Ours: training error %"
    page.table(("", *header, f"Published: {beside}, error %"), lines)


def _methods(page: Page, setup: Setup, results: Results) -> None:
    rows, samples = table_rows(setup), SCALES[setup.preset].samples
    page.heading(2, "Tables 2 to 4: methods")
    page.text("Training error is that of the last epoch's augmented batches.")
    if samples:
        page.text(
            "The published errors are of a far larger model on all the training images. Compare "
            "the order of the methods, and not the numbers."
        )
    for data, model in rows:
        page.heading(3, f"{title(data)}, {model}")
        cells = {LABELS[arm]: Cell(data, model, arm, samples) for arm in published.METHODS}
        _table(page, setup, results, cells)
        planned = {label: cell for label, cell in cells.items() if cell in results.cells}
        if drawn := figures.errors(results, planned, "Method"):
            page.figure(f"{data}-{model}-methods", drawn, "Lower is better.")
    if samples:
        page.heading(3, "The published models, which this preset does not run")
        lines = [
            (
                f"Table {published.TABLE_NUMBERS[data]}: {title(data)}, {model}",
                *(published.ERRORS.get((data, model, arm), "") for arm in published.METHODS),
            )
            for data, models in published.MODELS.items()
            for model in models
        ]
        page.table(("Published error, %", *map(LABELS.get, published.METHODS)), lines)


def _sweeps(page: Page, setup: Setup, results: Results) -> None:
    if not (scale := SCALES[setup.preset]).sweep_seeds:
        return
    ranges = {"Narrow": "narrow", "Default": "uniform", "Wide": "wide"}
    ops = {str(count): ops_arm(count) for count in scale.ops}
    for heading, name, arms, x_label, caption in (
        ("Table 6: ranges", "ranges", ranges, "Ranges of magnitudes", "Lower is better."),
        (
            "Figure 1: number of ops",
            "ops",
            ops,
            "Ops drawn for each image",
            "Each op that is drawn applies half the time. The paper gives this curve only as a "
            "picture, so it has no published numbers but that of two ops.",
        ),
    ):
        page.heading(2, heading)
        for data, model in swept_rows(setup):
            page.heading(3, f"{title(data)}, {model}")
            cells = {label: Cell(data, model, arm, scale.samples) for label, arm in arms.items()}
            _table(page, setup, results, cells)
            drawn = figures.errors(results, cells, x_label, numeric=arms is ops)
            page.figure(f"{data}-{model}-{name}", drawn, caption)


def _settings(page: Page, setup: Setup, results: Results) -> None:
    scale, ours, fixed = SCALES[setup.preset], "our choice", "the paper"
    if scale.model:
        config, reduced = results.runs[0].config, "ours, in place of the paper's"
        lines = [
            ("Model", f"{scale.model}, with WRN-28-10's optimiser and schedule", reduced),
            (
                "Training",
                f"{scale.samples:,} images, {config.epochs} epochs, batches of {config.batch_size}",
                reduced,
            ),
            ("Scoring", f"{config.test_samples:,} test images", reduced),
            ("Seeds", " or ".join(map(str, sorted({*map(len, results.cells.values())}))), reduced),
        ]
    else:
        lines = [
            ("Models, data sets and seeds", f"all of Tables 2 to 4, {scale.seeds} times", fixed),
            ("Training", "Fast AutoAugment's settings, on all the training images", fixed),
            ("Which of those", "its later ones, at a batch of 128, or 64 for ResNet-200", ours),
            ("Scoring", "CIFAR's test images, and ImageNet's validation images", ours),
            ("Order on ImageNet", "the resized crop, then the policy", ours)
            if setup.crop_first
            else ("Order on ImageNet", "the policy, then the resized crop", "the paper's code"),
        ]
    lines += [
        ("UniformAugment", "2 of 15 ops, with the ranges of Table 5", fixed),
        ("Sampling and fill", "nearest, and black", ours),
        ("Order on CIFAR", "policy, crop, flip, and cutout of 16, which the baseline lacks", ours),
        ("The score of a run", "its last epoch's, not its best", ours),
        ("AutoAugment", "torchvision's CIFAR-10 policy, or for ResNets its ImageNet one", ours),
        ("RandAugment", "torchvision's 2 ops at magnitude 9, untuned; its authors tune both", ours),
        ("Fast AutoAugment", "the sub-policies of a file, if given", ours),
        ("PBA", "the schedule of a file, if given, stretched from 200 epochs to the run's", ours),
        *(
            (f"PBA for {key}", "sub-policies in torchvision's bins, unlike the published", ours)
            for key, digest in setup.policies.items()
            if key.endswith("/pba") and not digest.startswith(SCHEDULE)
        ),
        (
            "Wide ResNets' batch norm",
            f"a momentum of {WRN_NORM_MOMENTUM} in torch's sense, so scoring normalises mostly by "
            "the last batch",
            "Fast AutoAugment's code",
        ),
        ("Numbers of ops", ", ".join(map(str, scale.ops)) or "only 2", ours),
    ]
    page.heading(2, "Settings")
    page.table(("Setting", "Here", "From"), lines)


def report(setup: Setup, results: Results, page: Page) -> None:
    page.text(
        'After "UniformAugment: A Search-free Probabilistic Data Augmentation Approach" (LingChen '
        "et al., 2020, arXiv:2003.14348), from which every column marked as published comes."
    )
    page.heading(2, "Claims")
    page.claims(claims(setup, results))
    for section in (_methods, _sweeps, _settings):
        section(page, setup, results)
