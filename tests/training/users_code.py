"""A user's models and pipelines, which the runner's tests name as training.users_code:FUNCTION."""

import random

import numpy as np
import torch
from torch import nn

import uniaug_gpu as ua


class Net(nn.Module):
    """With what users' models have: dropout, a lazy layer, a frozen one and an unused one."""

    def __init__(self, num_classes, width=6):
        super().__init__()
        self.frozen = nn.Conv2d(3, width, 1).requires_grad_(False)
        self.body = nn.Sequential(nn.Conv2d(width, width, 3, 2), nn.ReLU(), nn.Dropout(0.1))
        self.head, self.unused = nn.LazyLinear(num_classes), nn.Linear(2, 2)

    def forward(self, images):
        return self.head(self.body(self.frozen(images)).view(len(images), -1))


def shaken(images):
    """It draws from every generator that a user's step might."""
    return images + 0.01 * (random.random() + np.random.rand() + torch.rand(()))


def pipeline(image_size):
    crop = ua.RandomResizedCrop(image_size, scale=(0.5, 1.0))
    return ua.Compose([crop, ua.RandomHorizontalFlip(), ua.Normalize(0.5, 0.25), shaken], seed=9)


def Linear(num_classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(num_classes))
