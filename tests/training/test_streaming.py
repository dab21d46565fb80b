import threading

import numpy as np
import pytest
import torch
from PIL import Image

from support.training import encoded, pictures, put
from uniaug_gpu.experiments.data import streaming
from uniaug_gpu.loading import reading

PHOTO = Image.fromarray(pictures(1, 16)[0][0])
TURNED = Image.Exif()
TURNED[274] = 6


@pytest.mark.parametrize(
    ("content", "for_gpu"),
    [
        (encoded(PHOTO, "JPEG"), True),
        (encoded(PHOTO.convert("L"), "JPEG"), True),
        (encoded(PHOTO.convert("CMYK"), "JPEG"), False),
        (encoded(PHOTO, "JPEG", progressive=True), False),
        (encoded(PHOTO, "JPEG", exif=TURNED), False),
        (encoded(PHOTO, "JPEG") + b"a camera's trailer", False),
        (encoded(PHOTO, "PNG"), False),
    ],
    ids=["plain", "grey", "CMYK", "progressive", "turned", "trailer", "PNG"],
)
def test_only_plain_jpegs_are_left_for_the_gpu(tmp_path, content, for_gpu):
    found = reading.prepared(str(put(tmp_path / "a.JPEG", content)), True)
    assert found.shape == ((len(content),) if for_gpu else (3, 16, 16))


def test_a_cut_off_jpeg_is_named_before_it_reaches_the_gpu(tmp_path):
    with pytest.raises(ValueError, match=r"cut\.jpg"):
        reading.prepared(str(put(tmp_path / "cut.jpg", encoded(PHOTO, "JPEG")[:-40])), True)


def test_batches_come_in_order_and_reading_stays_just_ahead(tmp_path):
    images = [pictures(1, side)[0][0] for side in range(3, 9)]
    paths = [str(put(tmp_path / f"{n}.png", encoded(image))) for n, image in enumerate(images)]
    orders = np.random.default_rng(0).integers(6, size=(100, 4))
    threads, unread = threading.active_count(), iter(orders)
    batches = ([paths[n] for n in order] for order in unread)
    stream = streaming.stream_batches(batches, torch.device("cpu"), 3)
    for order, batch in zip(orders[:5], stream, strict=False):
        for number, image in zip(order, batch, strict=True):
            assert np.array_equal(image.permute(1, 2, 0), images[number])
    stream.close()
    assert len(list(unread)) == 100 - 5 - 3
    assert threading.active_count() <= threads
