"""Trains on a loader under torchrun, by hand and with Lightning, and notes what each rank saw."""

import json
import sys
from pathlib import Path

import lightning
import torch
from torch import distributed, nn
from torch.utils import data

import uniaug_gpu as ua


def pipeline():
    return ua.Compose([ua.RandomResizedCrop(8), ua.ToTensor()])


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.seen = nn.Sequential(nn.Flatten(), nn.Linear(192, 30)), {}

    def _loss(self, stage, images, labels):
        self.seen.setdefault(f"{stage} {self.current_epoch}", []).extend(labels.tolist())
        return nn.functional.cross_entropy(self.model(images), labels)

    def training_step(self, batch):
        return self._loss("train", *batch)

    def validation_step(self, batch):
        self.log("loss", self._loss("val", *batch), sync_dist=True, batch_size=len(batch[1]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def with_lightning(samples, folder, epochs, checkpoint=None, **options):
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        num_sanity_val_steps=0,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing="callbacks" in options,
        default_root_dir=folder,
        **options,
    )
    train = ua.Loader(samples, pipeline(), 4, shuffle=True, seed=1)
    validate = ua.Loader(samples, pipeline().eval(), 4)
    trainer.fit(classifier := Classifier(), train, validate, ckpt_path=checkpoint)
    return classifier.seen


def by_hand(samples, folder):
    rank = distributed.get_rank()
    torch.manual_seed(rank)
    network = nn.parallel.DistributedDataParallel(Classifier().model)
    loaders = {
        "shuffled": ua.Loader(samples, pipeline(), 4, shuffle=True, cache=folder / "cache"),
        "random sampler": ua.Loader(samples, pipeline(), 4, sampler=data.RandomSampler(samples)),
        "its sampler": ua.Loader(samples, pipeline(), 4, sampler=data.DistributedSampler(samples)),
        "in order": ua.Loader(samples, pipeline(), 4),
        "stream": ua.Loader(dict.fromkeys(samples).keys(), pipeline(), 4),
        "split stream": ua.Loader(dict.fromkeys(samples[:16][rank::2]).keys(), pipeline(), 4),
        "whole": ua.Loader(samples, pipeline(), 4, shard=False),
    }
    seen = {}
    for epoch in range(2):
        for name, loader in loaders.items():
            for images, labels in loader:  # unequal counts of batches would hang here
                nn.functional.cross_entropy(network(images), labels).backward()
                seen.setdefault(f"{name} {epoch}", []).extend(labels.tolist())
    return seen


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    samples = [(str(folder / f"{number}.png"), number) for number in range(17)]
    seen = with_lightning(samples, folder, 2, devices=2, strategy="ddp")
    seen |= by_hand(samples, folder)
    (folder / f"{distributed.get_rank()}.json").write_text(json.dumps(seen))
    distributed.destroy_process_group()
