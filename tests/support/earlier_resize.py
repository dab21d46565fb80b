"""How releases up to 3841375 resized, which their stored digests still hold."""

import contextlib
from unittest import mock

from uniaug_gpu.backends import tensor_steps
from uniaug_gpu.backends.host import maps


def _exact_centres(axis, floors):
    start, length, resized, kept = axis
    return start + (2 * kept.clip(0, resized - 1) + 1) * length // (2 * resized)


@contextlib.contextmanager
def earlier_resize():
    """The torch back end always goes across first, and decides a mask's ties exactly."""
    with (
        mock.patch.object(tensor_steps, "goes_down_first", lambda box, size: box[0] < 0),
        mock.patch.object(maps, "nearest_places", _exact_centres),
    ):
        yield
