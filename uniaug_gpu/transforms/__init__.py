"""The public modules, each a constructor over a step of `core.steps`.

Names and arguments are torchvision's where it has them. Each also takes `seed` and `backend`, for
use on its own.
"""

from uniaug_gpu.transforms.colour import *  # noqa: F403
from uniaug_gpu.transforms.geometry import *  # noqa: F403
from uniaug_gpu.transforms.output import *  # noqa: F403
