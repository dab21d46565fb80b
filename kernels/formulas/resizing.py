"""What every back end's resize decides alike. Arrays, Numba and Triton all run this text."""

from typing import Any


def goes_down_first(box: Any, size: Any) -> Any:
    """Whether a box of one (height, width) is filtered down and then across, on its way to another.

    This is Pillow 13's rule. It matters to uint8 alone, which is rounded between the two.
    """
    lost_rows, lost_columns = box[0] - size[0], box[1] - size[1]
    return (lost_rows > 0) & (lost_rows > 2 * lost_columns)


def torch_cubic(x: Any) -> Any:
    """torch's and OpenCV's cubic without antialiasing, for distances below 1 and from 1 to 2."""
    return (1.25 * x - 2.25) * x * x + 1.0, ((x * -0.75 + 3.75) * x - 6.0) * x + 3.0
