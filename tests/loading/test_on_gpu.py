"""Loading for a GPU, on one or on its stand-in."""

import pytest
import torch

import uniaug_gpu as ua
from support.files import every_kind, noise, saved, training, upright
from uniaug_gpu.loading import to_gpu

pytestmark = pytest.mark.gpu
FILES = every_kind(90, 122)
PLAIN = ["baseline.jpg", "full chroma.jpg", "half chroma.JPEG", "grey.jpg"]


@pytest.fixture(autouse=True)
def _undecided():
    to_gpu.jpeg_decoder.cache_clear()
    yield
    to_gpu.jpeg_decoder.cache_clear()
    to_gpu._side_stream.cache_clear()


@pytest.fixture
def t4(cuda, monkeypatch):
    monkeypatch.setattr(to_gpu, "_WITH_JPEG_HARDWARE", ())


@pytest.fixture
def nvjpeg(cuda, monkeypatch):
    """The files that it has decoded."""
    if not cuda.is_real:
        cuda.decode_jpegs()
    monkeypatch.setattr(to_gpu, "_WITH_JPEG_HARDWARE", [torch.cuda.get_device_capability()])
    assert to_gpu.jpeg_decoder(torch.device("cuda", 0)) == "nvjpeg"
    files, real = [], to_gpu._nvjpeg

    def noted(contents, device):
        images = real(contents, device)
        files.extend(content.numpy().tobytes() for content in contents)
        return images

    monkeypatch.setattr(to_gpu, "_nvjpeg", noted)
    return files


@pytest.mark.parametrize("capability", [(7, 5), (8, 6), (8, 9), (12, 0)])
def test_cards_without_a_decoder_get_pillows_bytes(monkeypatch, cuda, capability):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    for image, file in zip(ua.read_images(FILES.values(), "cuda"), FILES.values(), strict=True):
        assert image.is_cuda
        assert image.cpu().equal(upright(file))


@pytest.mark.usefixtures("t4")
@pytest.mark.parametrize("cached", [False, True])
def test_a_gpus_batches_are_the_cpus(tmp_path, cached):
    mask = saved(noise(0, (12, 14))[..., 0], "PNG")
    samples = [
        {"image": saved(noise(n, (12, 14)), "JPEG"), "mask": mask, "boxes": [[1, 1, 9, 9]], "id": n}
        for n in range(4)
    ]
    options = {"seed": 0, "shuffle": True, "cache": tmp_path if cached else None}
    loaders = [
        ua.Loader(samples, training(), 2, device=name, **options) for name in ("cpu", "cuda")
    ]
    for expected, found in zip(*loaders, strict=True):
        for key, values in found.items():
            assert all(value.is_cuda for value in values)
            assert [x.tolist() for x in values] == [x.tolist() for x in expected[key]]


@pytest.mark.usefixtures("t4")
def test_pixels_leave_from_pinned_memory_on_a_side_stream(monkeypatch):
    uploads, real = [], to_gpu.upload

    def noted(values, device):
        uploads.append((values.is_pinned(), torch.cuda.current_stream()))
        return real(values, device)

    monkeypatch.setattr(to_gpu, "upload", noted)
    list(ua.Loader(list(FILES.values()), None, 4, device="cuda"))
    assert uploads == [(True, to_gpu._side_stream(torch.device("cuda", 0)))] * len(FILES)


def test_only_plain_jpegs_decode_there_even_while_it_is_busy(nvjpeg):
    files, found = list(FILES.values()), []
    for images in ua.Loader(files * 6, None, len(files), device="cuda", threads=4):
        torch.cuda._sleep(30_000_000)  # so the images are freed long before they are read
        assert all(image.is_contiguous() for image in images)
        found += [image.float() for image in images]
    assert sorted(nvjpeg) == sorted([FILES[name] for name in PLAIN] * 6)
    for image, file in zip(found, files * 6, strict=True):
        assert (image.cpu() - upright(file)).abs().mean() < 2  # they enlarge chroma differently


def test_only_a_refused_jpeg_leaves_the_gpus_decoder(nvjpeg, monkeypatch):
    files, decode = [FILES[name] for name in PLAIN], to_gpu._nvjpeg

    def refusing(contents, device):
        if any(content.numpy().tobytes() == files[1] for content in contents):
            raise RuntimeError("nvjpegDecode failed")
        return decode(contents, device)

    monkeypatch.setattr(to_gpu, "_nvjpeg", refusing)
    images = ua.read_images(files, "cuda")
    assert nvjpeg == files[:1] + files[2:]
    assert (images[1].cpu().equal(upright(files[1])), images[1].is_contiguous()) == (True, True)


@pytest.mark.usefixtures("nvjpeg")
@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize("damage", [lambda c: c[:1000], lambda c: c[:200] + c[260:]])
def test_a_damaged_jpeg_is_named_or_skipped(damage):
    samples = [(FILES["grey.jpg"], 0), (damage(FILES["baseline.jpg"]), 1), (FILES["png.png"], 2)]
    with pytest.raises(ValueError, match="number 1"):
        ua.read_images([file for file, _ in samples], "cuda")
    ((images, labels),) = ua.Loader(samples, None, 3, device="cuda", skip_unreadable=True)
    assert (len(images), labels.tolist()) == (2, [0, 2])
