"""Image files as cameras and editors save them: odd metadata, and 16 bits."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

import uniaug_gpu as ua
from support.files import every_kind, photo, saved, turned, upright
from uniaug_gpu.loading import with_pillow

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def read(content, **options):
    return ua.read_images([content], **options)[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TIFF"])
def test_each_orientation_is_turned_as_in_pillow(kind):
    for orientation in range(10):
        content = saved(PIXELS, kind, exif=turned(orientation))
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


def colour_tiff(values, order):
    """Uncompressed. Its three bit depths lie at byte 8, then come the pixels and the tags."""
    pixels = values.astype(f"{order}u2").tobytes()
    tags = {256: 7, 257: 5, 258: 8, 262: 2, 273: 14, 277: 3, 279: len(pixels)}
    entries = b"".join(
        struct.pack(f"{order}HHII", tag, *((3, 3) if tag == 258 else (4, 1)), value)
        for tag, value in tags.items()
    )
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 14 + len(pixels))
    count = struct.pack(f"{order}H", len(tags))
    return start + struct.pack(f"{order}3H", 16, 16, 16) + pixels + count + entries + bytes(4)


FORMS = {
    "colour TIFF": lambda values: colour_tiff(values, "<"),
    "big-endian colour TIFF": lambda values: colour_tiff(values, ">"),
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
def test_16_bits_keep_their_signal_or_are_refused(form):
    levels, file_of = PIXELS[..., :1].repeat(3, 2).astype(np.uint16) // 2, FORMS[form]
    for dimmed in (levels, levels // 16, 0 * levels):
        assert np.array_equal(read(file_of(dimmed * 257)), dimmed)
    for bits in (10, 12, 14):
        narrow, expected = levels << (bits - 8) | 1, levels.copy()
        narrow[0, 0], expected[0, 0] = 32767, 255  # a hot pixel
        with pytest.raises(ValueError, match=f"number 0: .* bits={bits - 1}"):
            read(file_of(narrow))
        assert np.array_equal(read(file_of(narrow), bits=bits), expected)
    assert not read(file_of(levels), bits=16).any()
    assert np.array_equal(read(file_of(levels + 9000), bits=(9000, 9255)), levels)


@pytest.mark.parametrize("form", FORMS)
def test_unchanged_keeps_all_16_bits(form):
    values = np.random.default_rng(0).integers(0, 1 << 15, (5, 7, 3), np.uint16)
    found = read(FORMS[form](values), mode="unchanged")
    assert found.dtype == (np.int16 if "signed" in form else np.uint16)
    assert np.array_equal(found, values if "colour" in form or form == "PPM" else values[..., :1])


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"), ("P", "PNG"), ("1", "PNG"), ("F", "TIFF")],
)
def test_unchanged_keeps_the_bands_and_turns_them(mode, kind):
    content = saved(photo(5, 7).convert(mode), kind, exif=turned(6))
    expected = np.atleast_3d(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    assert np.array_equal(read(content, mode="unchanged"), expected.astype(float))


@pytest.mark.parametrize("size", [(1, 1), (7, 9), (16, 33), (45, 61)])
def test_jpegs_get_pillows_bytes_and_only_cmyk_needs_pillow(size, monkeypatch):
    files, by_pillow, real = every_kind(*size), [], with_pillow.decode
    monkeypatch.setattr(
        with_pillow, "decode", lambda *given: by_pillow.append(given[1]) or real(*given)
    )
    for image, content in zip(ua.read_images(files.values()), files.values(), strict=True):
        assert image.equal(upright(content))
    assert by_pillow == [files[name] for name in ("cmyk.jpg", "png.png", "webp.webp")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["baseline.jpg", "progressive.jpg", "turned.jpg"])
def test_a_damaged_jpeg_is_read_as_pillow_reads_it_or_not_at_all(name):
    whole, random, outcomes = every_kind()[name], np.random.default_rng(0), set()
    for place in random.integers(2, len(whole), 150):
        changed = whole[:place] + random.bytes(1) + whole[place + 1 :]
        for content in (whole[:place], changed, whole[:place] + whole[place + 9 :]):
            try:
                expected = np.array(Image.open(io.BytesIO(content)).convert("RGB"))
            except (OSError, Image.DecompressionBombError):
                with pytest.raises(ValueError, match="cannot read the image number 0"):
                    read(content)
                outcomes.add("refused")
            else:
                found = read(content)
                assert np.array_equal(found, expected) or np.array_equal(
                    found, np.rot90(expected, -1)
                )
                outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_too_many_pixels_are_refused_with_the_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(ValueError, match="over 20 pixels"):
        read(saved(PIXELS, "PNG"))
    assert read(saved(PIXELS, "JPEG", exif=turned(6))).shape == (7, 5, 3)
