"""The parts of `uniaug check --full` that matter only on a GPU."""

from __future__ import annotations

import copy
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image

import uniaug_gpu as ua
from uniaug_gpu.cli.check_augment import pipeline
from uniaug_gpu.experiments.training import RunConfig, Runtime, read_metrics, train
from uniaug_gpu.experiments.training.graphs import capturing
from uniaug_gpu.loading.to_gpu import jpeg_decoder
from uniaug_gpu.pictures import photo_crops
from uniaug_gpu.reference import from_pillow, to_pillow


def graphs(device: torch.device) -> Iterator[tuple[str, bool]]:
    """Each replay must continue the seeded sequence, on both paths of the kernels."""
    for side, module in ((32, pipeline("auto")), (80, ua.UniformAugment(3, seed=0))):
        images = photo_crops(16, 3, (side, side))
        there = images.to(device)
        module(there)
        twin = copy.deepcopy(module).cpu()
        twin.backend = "torch"
        with capturing() as graph:
            out = module(there)
        same = []
        for _ in range(3):
            graph.replay()
            same.append(out.cpu().equal(twin(images)))
        yield f"{side}x{side}: each replay draws anew, and equals torch's", all(same)


def training(device: torch.device) -> Iterator[tuple[str, bool]]:
    """A ViT and a CNN learn which channel is brightest, with each precision that the GPU has."""
    runs = [("vit-64", Runtime().chosen_precision(device)), ("wrn-10-1", "fp16")]
    with tempfile.TemporaryDirectory() as folder:
        for number, image in enumerate(photo_crops(48, 3, (32, 32)) // 2):
            image[number % 3] += 120
            (own := Path(folder, "data", str(number % 3))).mkdir(parents=True, exist_ok=True)
            to_pillow(image).save(own / f"{number}.png")
        for model, precision in runs:
            config = RunConfig(
                data=f"{folder}/data",
                model=model,
                policy="none",  # crops and flips remain, which keep the answer
                epochs=6,
                batch_size=8,
                lr=0.0005 if model.startswith("vit") else 0.05,
            )
            how: dict[str, Any] = {"device": str(device), "precision": precision, "progress": False}
            result = train(config, Path(folder, model), runtime=Runtime(**how))
            first, *_, last = (row["train_loss"] for row in read_metrics(Path(folder, model)))
            steps = "captured" if result["cuda_graph"] else "eager"
            name = f"{model}, {precision}, {steps} steps: the loss falls, {first:.2f} to {last:.2f}"
            yield name, math.isfinite(first) and last < first


def jpegs(device: torch.device) -> Iterator[tuple[str, bool]]:
    """nvJPEG enlarges chroma in its own way, so it is within two levels on average."""
    decoder = jpeg_decoder(device)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.jpg") for number in range(8)]
        for number, path in enumerate(paths):
            to_pillow(photo_crops(1, 3, (200 + 31 * number, 301))[0]).save(path, quality=95)
        found = [image for batch in ua.Loader(paths, None, 2, device=device) for image in batch]
        expected = [from_pillow(Image.open(path)).float() for path in paths]
    errors = [(own.cpu() - other).abs().mean() for own, other in zip(found, expected, strict=True)]
    if decoder == "nvjpeg":
        yield "the GPU decodes a loader's JPEGs, and they are near Pillow's", bool(max(errors) < 2)
    else:
        yield "the CPU decodes a loader's JPEGs, and they equal Pillow's", bool(max(errors) == 0)
