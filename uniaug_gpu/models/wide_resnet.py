"""Wide ResNets for small images (Zagoruyko and Komodakis, "Wide Residual Networks", 2016)."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn.functional import relu

from uniaug_gpu.attention.masks import check_count


def convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Conv2d:
    """A padded convolution with no bias, and He's initialisation."""
    layer = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def block_shapes(depth: int, spare: int, width: int) -> list[tuple[int, int, int]]:
    """(inputs, outputs, stride) of each block in three stages, which follow a stem of 16 channels.

    `spare` is how many layers of `depth` the architecture's authors count outside the blocks.
    """
    check_count("depth", depth, least=6 + spare)
    if depth % 6 != spare:
        raise ValueError(f"depth must be 6n + {spare}, such as {24 + spare}, not {depth}")
    shapes, inputs = [], 16
    for stage in range(3):
        for place in range(depth // 6):
            shapes.append((inputs, width << stage, 2 if stage and not place else 1))
            inputs = width << stage
    return shapes


class _Block(nn.Module):
    """Two pre-activated 3x3 convolutions."""

    def __init__(self, inputs: int, outputs: int, stride: int, momentum: float) -> None:
        super().__init__()
        self.first_norm = nn.BatchNorm2d(inputs, momentum=momentum)
        self.first = convolution(inputs, outputs, 3, stride)
        self.second_norm = nn.BatchNorm2d(outputs, momentum=momentum)
        self.second = convolution(outputs, outputs, 3)
        self.shortcut = None if inputs == outputs else convolution(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        active = relu(self.first_norm(features), inplace=True)
        residual = self.second(relu(self.second_norm(self.first(active)), inplace=True))
        return residual + (features if self.shortcut is None else self.shortcut(active))


class WideResNet(nn.Module):
    """WRN-`depth`-`width`, without dropout. Maps float images (batch, 3, H, W) to logits.

    `depth` is 6n + 4. `norm_momentum` is that of `torch.nn.BatchNorm2d`.
    """

    def __init__(
        self, depth: int, width: int, *, num_classes: int = 10, norm_momentum: float = 0.1
    ) -> None:
        super().__init__()
        check_count("width", width)
        check_count("num_classes", num_classes)
        shapes = block_shapes(depth, 4, 16 * width)
        self.stem = convolution(3, 16, 3)
        self.blocks = nn.Sequential(*(_Block(*shape, norm_momentum) for shape in shapes))
        self.norm = nn.BatchNorm2d(64 * width, momentum=norm_momentum)
        self.head = nn.Linear(64 * width, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        features = relu(self.norm(self.blocks(self.stem(images))), inplace=True)
        return self.head(features.mean((2, 3)))
