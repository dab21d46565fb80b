"""A data set that a spawned worker can import."""

import torch


class Augmented(torch.utils.data.Dataset):
    def __init__(self, pipeline, images):
        self.pipeline, self.images = pipeline, images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, row):
        return self.pipeline(self.images[row])
