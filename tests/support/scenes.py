"""Images whose objects can be told by their colour, wherever a pipeline takes them."""

import random

import torch
from torchvision import tv_tensors


def scene(count, seed=0, sizes=(48, 80), objects=None):
    """Images, and for each its boxes, labels and instance masks. Each object is a rectangle that
    touches no other, with its label, which no other in the batch has, as its level."""
    chance, label, samples = random.Random(seed), 0, []
    for number in range(count):
        height, width = (chance.randint(*sizes) for _ in range(2))
        cells = chance.sample(range(4), (number + 1) % 4 if objects is None else objects)
        image = torch.zeros(3, height, width, dtype=torch.uint8)
        masks, boxes = torch.zeros(len(cells), height, width, dtype=torch.bool), []
        for mask, cell in zip(masks, cells, strict=True):
            x, y, label = cell % 2 * width // 2, cell // 2 * height // 2, label % 250 + 1
            x1, x2 = x + chance.randint(1, 6), x + width // 2 - chance.randint(1, 6)
            y1, y2 = y + chance.randint(1, 6), y + height // 2 - chance.randint(1, 6)
            mask[y1:y2, x1:x2], image[:, y1:y2, x1:x2] = True, label
            boxes.append([x1, y1, x2, y2])
        labels = torch.tensor([int(image[0][mask][0]) for mask in masks], dtype=torch.int64)
        samples.append((image, torch.tensor(boxes).float().view(-1, 4), labels, masks))
    return [list(field) for field in zip(*samples, strict=True)]


def as_sample(image, boxes, labels, masks):
    """As torchvision's wrapped data sets give it."""
    wrapped = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[1:])
    target = {"boxes": wrapped, "labels": labels, "masks": tv_tensors.Mask(masks)}
    return tv_tensors.Image(image), target
