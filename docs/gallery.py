"""Regenerates the manual's pictures: `python docs/gallery.py [FOLDER]`."""

import re
import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure
from PIL import Image

import uniaug_gpu as ua
import uniaug_gpu.albumentations as A
from uniaug_gpu.benchmarks.harness.rows import Row, read_rows
from uniaug_gpu.benchmarks.rivals.recipes import IMAGENET
from uniaug_gpu.pictures import photograph, read_picture
from uniaug_gpu.reference import from_pillow, to_pillow
from uniaug_gpu.sheets import Cell, label, laid_out

DOCS = Path(__file__).parent
RIVALS = {"the best of torchvision and timm": "Pillow|torchvision|timm", "Albumentations": "Album"}

# Whole pipelines, by their suite and case, with their labels. Those from files come first.
PLOTTED = {
    ("recipes", "DeiT, from JPEG files"): "From files: DeiT",
    ("files", "JPEG files of ImageNet's size"): "From files: crop, flip, normalise",
    ("files", "JPEG files of 12 megapixels"): "From files of 12 megapixels: the same",
    **{("recipes", name): name for name in ("Evaluation", "DeiT", "SimCLR", "DINO")},
    ("targets", "Segmentation, with masks"): "Segmentation",
    ("targets", "Detection, with boxes"): "Detection",
    ("detection", "torchvision's ssd preset"): "torchvision's ssd preset",
    ("targets", "Satellite bands"): "13 satellite bands",
    ("ported", "An everyday pipeline"): "An everyday Albumentations pipeline",
    ("ported", "SIIM's melanoma pipeline"): "SIIM's melanoma pipeline",
}
# Albumentations' transforms, with arguments that show at a small size.
PORTED = {
    "ShiftScaleRotate": {},
    "Perspective": {},
    "ElasticTransform": {"alpha": 200, "sigma": 8},
    "GridDistortion": {"distort_limit": 0.6},
    "OpticalDistortion": {"distort_limit": (0.8, 1)},
    "RandomBrightnessContrast": {"brightness_limit": (0.2, 0.3)},
    "RandomGamma": {"gamma_limit": (40, 60)},
    "RandomToneCurve": {"scale": 0.4},
    "HueSaturationValue": {"hue_shift_limit": (30, 60)},
    **{name: {} for name in ("RGBShift", "CLAHE", "Equalize", "ToSepia", "ChannelDropout")},
    "MotionBlur": {"blur_limit": (11, 15)},
    "MedianBlur": {"blur_limit": (7, 9)},
    "Defocus": {"radius": (3, 5)},
    **{name: {} for name in ("Sharpen", "Emboss", "Morphological", "Downscale")},
    "ImageCompression": {"quality_range": (5, 10)},
    "GaussNoise": {"std_range": (0.1, 0.2)},
    "ISONoise": {"color_shift": (0.2, 0.3)},
    "MultiplicativeNoise": {"multiplier": (0.6, 1.4), "elementwise": True},
    "CoarseDropout": {"num_holes_range": (4, 8)},
    "GridDropout": {},
    "PixelDropout": {"dropout_prob": 0.1},
    "Solarize": {},
}


def recipe_picture(names: dict) -> Image.Image:
    """An example's `views`, or its `batch`."""
    mean, std = torch.tensor(IMAGENET).view(2, 3, 1, 1)
    images = [image for view in names.get("views") or [names["batch"]] for image in view]
    if images[0].is_floating_point():
        images = [((x * std + mean) * 255).round().clamp(0, 255).byte() for x in images]
    sides = [max(image.shape[1] * 5 // 8, 64) for image in images]
    cells = [Cell(to_pillow(x).resize((n, n)), []) for x, n in zip(images, sides, strict=True)]
    return laid_out([cells[n : n + 6] for n in range(0, len(cells), 6)])


def examples(folder: Path) -> None:
    """Run each example of a guide that a picture follows."""
    for page in (DOCS / "guides").glob("*.md"):
        text = page.read_text(encoding="utf-8")
        for code, name in re.findall(r"```python\n([^`]*)```\s+!\[.*\]\(../pictures/(.*)\)", text):
            exec(code, names := {})
            (names.get("sheet") or recipe_picture(names)).save(folder / name, quality=85)


def speed_ups(file: Path) -> None:
    """From the committed benchmark rows. Each rival counts with its quickest variant."""
    cases: dict[str, list[Row]] = {}
    for (suite, case), name in PLOTTED.items():
        rows = read_rows(DOCS.parent / f"benchmarks/results/{suite}-cpu.jsonl")
        cases[name] = [row for row in rows if row.case == case and row.median_us]
    figure = Figure(figsize=(7.5, 5.6), layout="constrained")
    axes = figure.subplots()
    for shift, (title, pattern) in zip((-0.2, 0.2), RIVALS.items(), strict=True):
        ratios = {
            place + shift: min(times) / next(r.median_us for r in rows if r.rival == "uniaug")
            for place, rows in enumerate(cases.values())
            if (times := [row.median_us for row in rows if re.search(pattern, row.rival)])
        }
        bars = axes.barh(list(ratios), list(ratios.values()), 0.38, label=f"over {title}")
        axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(cases)), cases)
    axes.set_xlabel("Times as fast, on one CPU thread")
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    figure.savefig(file, dpi=110)


def main(folder: Path) -> None:
    examples(folder)
    speed_ups(folder / "speed-ups.png")
    picture = read_picture(photograph()).resize((192, 144), box=(0, 30, 512, 414))
    image = from_pillow(picture)

    def cell(row: list) -> Cell:
        result = ua.apply(image, ua.Plan.from_list([row]))
        return Cell(to_pillow(result), [label(op) for op in row] or ["no op"])

    cells = [cell([])]
    for name, ends in ua.RANGES["default"].items():
        shown = {"solarize": (128,), "posterize": (4,), "cutout": (0.2,)}.get(name, ends)
        centre = (0.5, 0.5) if name == "cutout" else ()
        cells += [cell([(name, end, *centre)]) for end in shown] if shown else [cell([(name,)])]
    laid_out([cells[n : n + 5] for n in range(0, len(cells), 5)]).save(folder / "ops.jpg")

    policies = ua.UniformAugment, ua.TrivialAugmentWide, ua.RandAugment, ua.AutoAugment
    drawn = {p.__name__: p(seed=1).sample(image.expand(4, -1, -1, -1)).tolist() for p in policies}
    rows = [[Cell(picture, [name]), *map(cell, own)] for name, own in drawn.items()]
    laid_out(rows).save(folder / "policies.jpg")

    cells = [Cell(picture, ["the original"])]
    for name, arguments in PORTED.items():
        transform = ua.Compose([getattr(A, name)(**arguments, p=1)], seed=1)
        cells.append(Cell(to_pillow(transform(image)), [name]))
    sheet = laid_out([cells[n : n + 5] for n in range(0, len(cells), 5)])
    sheet.save(folder / "albumentations.jpg", quality=85)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else DOCS / "pictures")
