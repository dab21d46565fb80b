"""Prints the table of kornia.md: `python docs/kornia_distances.py`."""

import numpy as np

import uniaug_gpu as ua
from uniaug_gpu.pictures import photo_crops
from uniaug_gpu.reference import pillow_batch

images = photo_crops(100, 3, (64, 64))
print("| Op | Largest | Mean | Values that differ once rounded |\n|---|---|---|---|")
for name, ends in ua.RANGES["default"].items():
    centre = (0.5, 0.5) if name == "cutout" else ()
    rows = [[(name, m, *centre)] for m in np.linspace(*ends, 100)] if ends else [[(name,)]] * 100
    plan = ua.Plan.from_list(rows)
    found = ua.apply(images / 255, plan, backend="kornia") * 255
    expected = pillow_batch(images, plan.tolist())
    error, share = (found - expected).abs(), (found.round() != expected).float().mean()
    print(f"| `{name}` | {error.max():.2f} | {error.mean():.2f} | {share:.0%} |")
