"""Regenerates the manual's pictures: `python docs/gallery.py [FOLDER]`."""

import re
import sys
from pathlib import Path

import torch

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.rivals.recipes import IMAGENET
from uniaug_gpu.pictures import photograph, read_picture
from uniaug_gpu.reference import from_pillow, to_pillow
from uniaug_gpu.sheets import Cell, label, laid_out


def recipes(folder: Path) -> None:
    """Run each example that a picture follows, and show its `views` or its `batch`."""
    folder.mkdir(exist_ok=True)
    text = Path(__file__).with_name("recipes.md").read_text(encoding="utf-8")
    mean, std = torch.tensor(IMAGENET).view(2, 3, 1, 1)
    for code, name in re.findall(r"```python\n([^`]*)```\s+!\[.*\]\(recipes/(.*)\)", text):
        exec(code, names := {})
        images = [image for view in names.get("views") or [names["batch"]] for image in view]
        if images[0].is_floating_point():
            images = [((x * std + mean) * 255).round().clamp(0, 255).byte() for x in images]
        sides = [max(image.shape[1] * 5 // 8, 64) for image in images]
        cells = [Cell(to_pillow(x).resize((n, n)), []) for x, n in zip(images, sides, strict=True)]
        laid_out([cells[n : n + 6] for n in range(0, len(cells), 6)]).save(folder / name)


def sheets(folder: Path) -> None:
    """The same for the examples that make a contact sheet."""
    folder.mkdir(exist_ok=True)
    for page in Path(__file__).parent.glob("*.md"):
        text = page.read_text(encoding="utf-8")
        for code, name in re.findall(r"```python\n([^`]*)```\s+!\[.*\]\(sheets/(.*)\)", text):
            exec(code, names := {})
            names["sheet"].save(folder / name, quality=85)


def main(folder: Path) -> None:
    recipes(folder / "recipes")
    sheets(folder / "sheets")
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


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
