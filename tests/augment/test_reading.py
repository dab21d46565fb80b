"""Image files as cameras and editors save them: odd metadata, and 16 bits."""

import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, PngImagePlugin

import uniaug_gpu as ua
from uniaug_gpu.loading import reading

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def saved(pixels, kind, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def read(content):
    return ua.read_images([content])[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TIFF"])
def test_each_orientation_is_turned_as_in_pillow(kind):
    for orientation in range(10):
        (note := Image.Exif())[274] = orientation
        content = saved(PIXELS, kind, exif=note)
        assert np.array_equal(
            read(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        )


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_text_in_place_of_exif_is_ignored(kind):
    content = saved(PIXELS, kind, exif=b"Exif\0\0a cat, by no one. Steps: 20")
    assert np.array_equal(read(content), read(saved(PIXELS, kind)))


def test_an_orientation_counts_beside_malformed_metadata():
    turned = struct.pack("<HHIHH", 274, 3, 1, 6, 0)
    text_for_a_ratio = struct.pack("<HHI4s", 282, 2, 4, b"abc\0")
    tags = b"II*\0" + struct.pack("<IH", 8, 2) + turned + text_for_a_ratio + bytes(4)
    (notes := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", 'tiff:Orientation="6"')
    for options in ({"exif": tags}, {"exif": b"no TIFF at all", "pnginfo": notes}):
        assert np.array_equal(read(saved(PIXELS, "PNG", **options)), np.rot90(PIXELS, -1))


def colour_png(values):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + zlib.crc32(content).to_bytes(4)

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (b"IHDR" + header, b"IDAT" + rows, b"IEND")))


FORMS = {
    "grey PNG": lambda values: saved(values[..., 0], "PNG"),
    "colour PNG": colour_png,
    "TIFF": lambda values: saved(values[..., 0], "TIFF"),
    "big-endian TIFF": lambda values: saved(values[..., 0].astype(">u2"), "TIFF"),
    "signed TIFF": lambda values: saved(values[..., 0], "TIFF", tiffinfo={339: 2}),
    "PGM": lambda values: b"P5 7 5 65535 " + values[..., 0].astype(">u2").tobytes(),
    "PPM": lambda values: b"P6 7 5 65535 " + values.astype(">u2").tobytes(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_16_bits_give_a_picture_or_a_warning(form):
    levels = PIXELS[..., :1].repeat(3, 2).astype(np.uint16) // 2
    assert np.array_equal(read(FORMS[form](levels * 257)), levels)
    with pytest.warns(UserWarning, match="nearly black"):
        read(FORMS[form](levels))
    assert not read(saved(0 * PIXELS, "PNG")).any()


def test_a_jpeg_that_is_coded_as_rgb_stays_on_the_cpu():
    assert reading.prepared(saved(PIXELS, "JPEG"), for_gpu=True).ndim == 1
    assert reading.prepared(saved(PIXELS, "JPEG", keep_rgb=True), for_gpu=True).ndim == 3


def test_only_a_refused_jpeg_leaves_the_gpus_decoder_and_all_share_one_layout(monkeypatch):
    files = [saved(PIXELS, "JPEG", quality=quality) for quality in (50, 60, 70)]
    files.append(saved(PIXELS, "JPEG", progressive=True))

    def decoder(contents, device):
        if any(bytes(content.numpy()) == files[1] for content in contents):
            raise RuntimeError("nvjpegDecode failed")
        return [torch.zeros(3, 5, 7, dtype=torch.uint8) for _ in contents]

    monkeypatch.setattr(reading, "_on_gpu", decoder)
    prepared = [reading.prepared(file, for_gpu=True) for file in files]
    found = reading.finished(files, prepared, torch.device("cpu"))
    assert [bool(image.any()) for image in found] == [False, True, False, True]
    assert found[1].equal(ua.read_images(files)[1])
    assert all(image.is_contiguous() for image in found)
