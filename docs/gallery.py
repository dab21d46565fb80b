"""Regenerates the pictures of ops.md: `python docs/gallery.py [FOLDER]`."""

import sys
from pathlib import Path

import uniaug_gpu as ua
from uniaug_gpu.cli.demo import Cell, contact_sheet, label
from uniaug_gpu.pictures import photograph, read_picture
from uniaug_gpu.reference import from_pillow, to_pillow


def main(folder: Path) -> None:
    picture = read_picture(photograph()).resize((192, 144), box=(0, 30, 512, 414))
    image = from_pillow(picture)

    def cell(row: list) -> Cell:
        result = ua.apply(image, ua.Plan.from_list([row]))
        return to_pillow(result), [label(op) for op in row] or ["no op"]

    cells = [cell([])]
    for name, ends in ua.RANGES["default"].items():
        shown = {"solarize": (128,), "posterize": (4,), "cutout": (0.2,)}.get(name, ends)
        centre = (0.5, 0.5) if name == "cutout" else ()
        cells += [cell([(name, end, *centre)]) for end in shown] if shown else [cell([(name,)])]
    contact_sheet([cells[n : n + 5] for n in range(0, len(cells), 5)]).save(folder / "ops.jpg")

    policies = ua.UniformAugment, ua.TrivialAugmentWide, ua.RandAugment, ua.AutoAugment
    drawn = {p.__name__: p(seed=1).sample(image.expand(4, -1, -1, -1)).tolist() for p in policies}
    rows = [[(picture, [name]), *map(cell, own)] for name, own in drawn.items()]
    contact_sheet(rows).save(folder / "policies.jpg")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
