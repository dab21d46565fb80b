"""What a trained ViT attends to, as numbers that outlast its checkpoint."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from uniaug_gpu.experiments.data.storage import replacing
from uniaug_gpu.experiments.studies.design import Run
from uniaug_gpu.experiments.training import Runtime, identity, load_trained
from uniaug_gpu.experiments.training.folder import Record
from uniaug_gpu.models import ViT
from uniaug_gpu.pictures import photo_crops, photograph, read_picture
from uniaug_gpu.reference import from_pillow

AVERAGED_IMAGES = 200
_SHOWN_IMAGES, _IMAGES_AT_ONCE, _SIDE = 6, 50, 32


def photographs() -> Tensor:
    """uint8 (3, 3, 32, 32): a public-domain picture, whole and cropped, that a report may share."""
    whole = ImageOps.fit(read_picture(photograph()), (_SIDE, _SIDE), Image.Resampling.BICUBIC)
    return torch.cat((from_pillow(whole)[None], photo_crops(2, 3, (_SIDE, _SIDE), seed=1)))


def patches_attended(shares: Tensor) -> Tensor:
    """Of (B, patches) shares that sum to 1: how many patches an even spread as diffuse covers."""
    return torch.special.entr(shares).sum(1).exp()


def observe(run: Run, folder: Path, data: str, pictures: Path) -> Record:
    """The rollout's mean spread, and for a first seed with no policy, its maps in thousandths."""
    config, trained = run.config, load_trained(folder)
    model = trained.model
    assert isinstance(model, ViT)
    loaded = identity.run_data(replace(trained.config, data=data), Runtime(progress=False))
    test = identity.run_parts(trained.config, loaded).test
    if test.streams:
        return {}
    images = torch.from_numpy(test.images[:AVERAGED_IMAGES])

    def shares(batch: Tensor) -> Tensor:
        rollout = model.attention_rollout(trained.prepare(batch)).flatten(1)
        return rollout / rollout.sum(1, keepdim=True)

    found = torch.cat([shares(batch) for batch in images.split(_IMAGES_AT_ONCE)])
    observed: Record = {"patches_attended": round(patches_attended(found).mean().item(), 3)}
    if config.seed == 0 and (run.cell.arm == "global" or config.local_heads):
        shown = {"test_maps": found[:_SHOWN_IMAGES], "photograph_maps": shares(photographs())}
        observed |= {name: (1000 * maps).round().int().tolist() for name, maps in shown.items()}
        names = [trained.classes[label] for label in test.labels[:_SHOWN_IMAGES]]
        with replacing(pictures) as file:
            np.savez(file, images=test.images[:_SHOWN_IMAGES], names=names)
    return observed
