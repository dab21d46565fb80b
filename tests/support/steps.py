"""A module for every transform, and how near to the reference each must be."""

import torch

import uniaug_gpu as ua
from uniaug_gpu.core import steps
from uniaug_gpu.kernels.common import codes

LAST, PLANAR = torch.channels_last, torch.contiguous_format
# Each takes the largest value of the images' dtype: 255 or 1.
CASES = {
    "horizontal flip": lambda top: ua.RandomHorizontalFlip(),
    "vertical flip": lambda top: ua.RandomVerticalFlip(),
    "crop": lambda top: ua.RandomCrop((15, 24), 4, True, top),
    "edge crop": lambda top: ua.RandomCrop(17, 3, True, padding_mode="edge"),
    "reflected far": lambda top: ua.RandomCrop((9, 40), (70, 50), padding_mode="reflect"),
    "symmetric far": lambda top: ua.RandomCrop((50, 9), 45, padding_mode="symmetric"),
    "centre crop": lambda top: ua.CenterCrop((20, 11)),
    "shrunk": lambda top: ua.RandomResizedCrop((7, 9), interpolation="bicubic"),
    "enlarged": lambda top: ua.RandomResizedCrop((21, 35)),
    "uniform": lambda top: ua.UniformAugment(fill=top),
    "trivial": lambda top: ua.TrivialAugment(),
    "wide": lambda top: ua.TrivialAugmentWide(),
    "rand": lambda top: ua.RandAugment(1, interpolation="bilinear"),
    "auto": lambda top: ua.AutoAugment(),
    "chains": lambda top: ua.SubPolicies([[("rotate", 1, 30), ("equalize", 0.5)]]),
    "jitter": lambda top: ua.ColorJitter(0.4, 0.4, 0.4, 0.1),
    "lighting": lambda top: ua.PCALighting(0.5),
    "normalize": lambda top: ua.Normalize(0.4, 0.3),
    "to half": lambda top: ua.Normalize(0.4, 0.3, dtype=torch.float16, memory_format=LAST),
    "to bfloat16": lambda top: ua.Normalize(0, 1, dtype=torch.bfloat16, memory_format=PLANAR),
    "cutout": lambda top: ua.Cutout((5, 8), fill=top),
    "erasing": lambda top: ua.RandomErasing(0.8, value=top),
    "nearest crop": lambda top: ua.RandomResizedCrop((12, 30), interpolation="nearest"),
    "either crop": lambda top: ua.RandomResizedCrop(11, interpolation="random"),
    "resize": lambda top: ua.Resize(12, "bicubic", max_size=40),
    "nearest resize": lambda top: ua.Resize((24, 15), "nearest"),
    "bicubic": lambda top: ua.SubPolicies(
        [[("rotate", 1, 25)], [("shear_x", 1, 0.3)]], interpolation="bicubic", fill=top
    ),
    "one grey": lambda top: ua.Grayscale(),
    "three greys": lambda top: ua.Grayscale(3),
    "grey": lambda top: ua.RandomGrayscale(0.5),
    "invert": lambda top: ua.RandomInvert(),
    "equalize": lambda top: ua.RandomEqualize(),
    "autocontrast": lambda top: ua.RandomAutocontrast(),
    "posterize": lambda top: ua.RandomPosterize(3),
    "solarize": lambda top: ua.RandomSolarize(0.5),
    "sharpen": lambda top: ua.RandomAdjustSharpness(2),
    "blur": lambda top: ua.GaussianBlur((11, 7), (0.1, 3)),
    "jpeg": lambda top: ua.JPEG((5, 95)),
    "noise": lambda top: ua.GaussianNoise(0.05, 0.2),
    "free noise": lambda top: ua.GaussianNoise(clip=False),
    "random erasing": lambda top: ua.RandomErasing(0.8, value="random"),
    "mixup": lambda top: ua.MixUp(0.5),
    "cutmix": lambda top: ua.CutMix(),
    "tensor": lambda top: ua.ToTensor(),
    "unscaled": lambda top: ua.ToDtype(torch.float16),
    "float": lambda top: ua.ConvertImageDtype(),
    "pad": lambda top: ua.Pad((1, -2, 5, 3), top),
    "reflected pad": lambda top: ua.Pad((3, 19), padding_mode="reflect"),
    "scaled crop": lambda top: ua.RandomScaledCrop((14, 22), (0.4, 1.8), fill=top),
    "rotation": lambda top: ua.RandomRotation(180, "bilinear", center=(3, 5.5), fill=top),
    "affine": lambda top: ua.RandomAffine(30, (0.2, 0.3), (0.5, 2), (-9, 9, 0, 20), fill=top),
    "perspective": lambda top: ua.RandomPerspective(0.6, 0.8, "bicubic", top),
    "quarter turn": lambda top: ua.RandomRotate90(),
    "permutation": lambda top: ua.RandomChannelPermutation(),
    "bytes": lambda top: ua.ToDtype(torch.uint8, scale=True),
}
# These draw the size of their result.
SIZED = {
    "zoom out": lambda top: ua.RandomZoomOut(top, (1, 2), 0.8),
    "iou crop": lambda top: ua.RandomIoUCrop(),
    "scale jitter": lambda top: ua.ScaleJitter((30, 20), (0.5, 1.5), "bicubic"),
    "random resize": lambda top: ua.RandomResize(9, 30),
    "shortest size": lambda top: ua.RandomShortestSize([10, 21, 30], 32, "nearest"),
    "expand": lambda top: ua.RandomRotation(180, expand=True, fill=top),
    "expand about": lambda top: ua.RandomRotation(90, "bilinear", True, (3, 5.5)),
    "expand a quarter": lambda top: ua.RandomRotation((90, 90), expand=True),
}
FORMULAS = [
    lambda: ua.ValueOp(lambda x, gamma: abs(x) ** gamma, {"gamma": (0.5, 2)}, 0.7, True),
    lambda: ua.PixelOp(lambda r, g, b, warmth: (r + warmth, g, b * g), {"warmth": (-0.1, 0.1)}),
    lambda: ua.Distortion(lambda x, y, k: (x + k * torch.sin(3 * y), y), {"k": (-0.3, 0.3)}, 0.7),
    lambda: ua.ElasticTransform(30, 2, "nearest", padding_mode="reflect"),
]

ONE_OP = "grey", "invert", "equalize", "autocontrast", "posterize", "solarize", "sharpen"
ALIKE = *ONE_OP, "trivial", "wide", "auto"  # the policies that remain run the same kernels


def bound(step, dtype):
    """Float arithmetic rounds to the dtype once, after a few roundings in float32."""
    if getattr(step, "sampling", codes.NEAREST):  # within one level of Pillow
        return 1 if dtype == torch.uint8 else 1 / 255 + torch.finfo(dtype).eps
    if isinstance(step, (steps.Blur, steps.Mix)) and dtype == torch.uint8:
        return 1
    if getattr(step, "precise", False) and dtype != torch.uint8:  # after each of up to four ops
        return 4 * torch.finfo(dtype).eps + 2e-6
    if isinstance(step, (steps.LevelOps, steps.Jpeg)) or dtype == torch.uint8:
        return 0
    is_exact = isinstance(step, (steps.Window, steps.Erase))
    return 0 if is_exact else 2 * torch.finfo(dtype).eps + 1e-6
