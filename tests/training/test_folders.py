"""Class folders as users have them, on the disk and in archives."""

import os
import re
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from support.training import CLASSES, class_folders, encoded, pictures, put
from uniaug_gpu.experiments.data import building, load_data, survey, trees
from uniaug_gpu.experiments.data.cache import read_arrays, write_arrays
from uniaug_gpu.experiments.data.framing import Reading

GREY = np.full((8, 8, 3), 7, np.uint8)


def decode(content, framing="auto"):
    return survey.read_picture(("x", content), Reading(8, framing)).square.transpose(2, 0, 1)


def load(path, **options):
    return load_data(path, **{"side": 8, "progress": False} | options)


@pytest.fixture
def root(tmp_path):
    return class_folders(tmp_path / "set", train=9, val=3, test=6)


def test_pixels_and_labels_arrive_as_they_were_saved(root):
    data = load(root)
    assert data.classes == CLASSES
    for seed, (split, count) in enumerate({"train": 9, "val": 3, "test": 6}.items()):
        images, labels = pictures(count, seed=seed)
        order = np.argsort(labels, kind="stable")
        assert np.array_equal(data.splits[split].images, images[order].transpose(0, 3, 1, 2))
        assert np.array_equal(data.splits[split].labels, labels[order])


def _stray_files(root):
    for name in (".DS_Store", "train/red/._000.png", "train/red/Thumbs.db", "train/notes.txt"):
        put(root / name, b"\0")
    put(root / "train/.ipynb_checkpoints/old.png", encoded(GREY))
    put(root / "__MACOSX/train/red/000.png", b"\0")
    (root / "train/empty").mkdir()


def _upper_case(root):
    for path in list(root.rglob("*.png")):
        path.rename(path.with_suffix(".PNG"))
    (root / "train").rename(root / "Train")


def _nested(root):
    shutil.move(root / "train/red", root / "train/x/images")
    (root / "train/x").rename(root / "train/red")


def _doubled(root):
    shutil.move(root / "train", root / "x/train")
    (root / "x").rename(root / "train")


def _linked(root):
    (root / "train/red").rename(root.parent / "elsewhere")
    (root / "train/red").symlink_to(root.parent / "elsewhere")


def _packed(kind, inside="set"):
    def pack(root):
        _stray_files(root)
        base = root.parent if inside == "set" else root
        return shutil.make_archive(str(root.parent / "packed"), kind, base, inside)

    return pack


def _tarball_in_a_zip(root):
    shutil.make_archive(str(root.parent / "outer/set"), "gztar", root)
    return shutil.make_archive(str(root.parent / "packed"), "zip", root.parent / "outer")


def _renamed(*names):
    def rename(root):
        for split, name in zip(("train", "val", "test"), names, strict=True):
            shutil.move(root / split, root.parent / "away")
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(root.parent / "away", root / name)

    return rename


@pytest.mark.parametrize(
    "change",
    [
        *(_stray_files, _upper_case, _nested, _doubled, _linked, _tarball_in_a_zip),
        *(_packed("zip"), _packed("gztar"), _packed("tar", ".")),
        lambda root: os.rename(root / "val", root / "valid"),
        lambda root: os.rename(root / "val", root / "validation"),
        lambda root: root.parent,
        _renamed("training_set", "validation_set", "test_set"),
        _renamed("seg_train/seg_train", "seg_val/seg_val", "seg_test/seg_test"),
        _renamed("Final_Training/Images", "val/Images", "Final_Test/Images"),
        _renamed("TrainImages", "Valid Data", "testset"),
        _renamed("train2017", "val2017", "test2017"),
        _renamed("train/images", "val/images", "test/images"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_an_untidy_form_gives_the_same_data(root, change):
    clean = load(root)
    untidy = load(change(root) or root)
    assert (untidy.fingerprint, untidy.classes) == (clean.fingerprint, clean.classes)


def test_folders_with_no_split_are_all_for_training_even_if_a_class_is_called_train(root):
    (root / "train/red").rename(root / "train/train")
    data = load(root / "train")
    assert (data.classes, list(data.splits)) == (("blue", "green", "train"), ["train"])


def test_accents_match_however_they_are_stored(root):
    for split, form in (("train", "NFC"), ("val", "NFD"), ("test", "NFC")):
        (root / split / "red").rename(root / split / unicodedata.normalize(form, "rosé"))
    assert load(root).splits["val"].labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize("place", ["test", "test/images", "test/test/unknown"])
def test_unlabelled_test_images_are_left_out_aloud(root, place):
    shutil.rmtree(root / "test")
    put(root / place / "1.png", encoded(GREY))
    for _ in ("decoded", "cached"):
        with pytest.warns(UserWarning, match=r"1\.png: in no class folder"):
            assert sorted(load(root).splits) == ["train", "val"]


def laid_out(root, folders):
    for folder in folders.split():
        put(root / folder / "1.png", encoded(GREY))
    return root


@pytest.mark.parametrize(
    ("folders", "classes", "splits", "warning"),
    [
        ("train/a/images train/b/images val/images test/images", "a b", "train", "left out 2"),
        ("Training/a Training/b Test/a test-multiple_fruits", "a b", "test train", "not in train"),
        (
            "seg_train/a seg_train/b seg_test/a seg_test/b seg_pred",
            "a b",
            "test train",
            "not in train",
        ),
        ("cars_train/a cars_train/b cars_test", "a b", "train", "in no class folder"),
        ("train/a train/b val/a", "a b", "train val", None),
        ("bullet_train test_tube zebra", "bullet_train test_tube zebra", "train", None),
        ("bullet_train/images test_tube/images", "bullet_train test_tube", "train", None),
        ("cats/tabby cats/black dogs/pug dogs/husky", "cats dogs", "train", None),
    ],
)
def test_splits_are_told_from_classes(tmp_path, recwarn, folders, classes, splits, warning):
    data = load(laid_out(tmp_path, folders))
    assert (list(data.classes), sorted(data.splits)) == (classes.split(), splits.split())
    assert [bool(re.search(warning, str(own.message))) for own in recwarn] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("folders", "classes", "doubt"),
    [
        ("color/a color/b grey/a grey/b", "color grey", r"same folders \(a, b\)"),
        ("my_train/a my_train/b single", "my_train single", "my_train may be no class"),
        ("images annotations/trimaps", "annotations images", "may be no class"),
    ],
)
def test_folders_that_may_be_no_classes_need_a_flag(tmp_path, folders, classes, doubt):
    assert list(load(laid_out(tmp_path, folders), as_is=True).classes) == classes.split()
    with pytest.raises(ValueError, match=f"{doubt}.* --as-is"):
        load(tmp_path)


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n\r\n")])
def test_tiny_imagenets_validation_images_get_their_labels(root, start, end):
    clean, lines = load(root), []
    for file in list(root.glob("val/*/*")):
        put(root / "val/images" / file.name, file.read_bytes())
        lines.append(f"{file.name}\t{file.parent.name}\t0\t32\t44\t62{end}")
        file.unlink()
    annotations = put(root / "val/val_annotations.txt", "".join([start, *lines]).encode())
    assert load(root).fingerprint == clean.fingerprint
    assert load(shutil.make_archive(root, "zip", root)).fingerprint == clean.fingerprint
    annotations.write_text("000.png\n")
    with pytest.raises(ValueError, match=r"val_annotations\.txt, line 1"):
        load(root)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("cars_train cars_test", "no two class folders"),
        ("train2017 val2017", "no two class folders"),
        ("trainA trainB testA testB", "both test[AB] and test[AB]"),
    ],
)
def test_splits_with_no_classes_are_refused(tmp_path, folders, message):
    with pytest.raises(ValueError, match=message):
        load(laid_out(tmp_path, folders))


def test_duplicates_are_kept(root):
    shutil.copy(root / "train/red/002.png", root / "train/red/002 copy.png")
    assert len(load(root).splits["train"]) == 10


@pytest.mark.parametrize(
    ("image", "kind", "level"),
    [
        (Image.new("L", (8, 8), 7), "PNG", 7),
        (Image.new("LA", (20, 9), (7, 255)), "PNG", 7),
        (Image.new("RGBA", (3, 5), (7, 7, 7, 255)), "PNG", 7),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", 255),
        (Image.fromarray(GREY).quantize(), "GIF", 7),
        (Image.new("1", (8, 8), 1), "BMP", 255),
        (Image.new("I;16", (8, 8), 7 * 257), "PNG", 7),
        (Image.new("CMYK", (640, 480), (248, 248, 248, 0)), "TIFF", 7),
        (Image.new("L", (640, 480), 7), "JPEG", 7),
    ],
)
def test_any_size_and_mode_becomes_rgb(image, kind, level):
    assert np.array_equal(decode(encoded(image, kind)), np.full((3, 8, 8), level))


def test_a_photo_is_turned_upright_and_its_centre_kept():
    upright, note = pictures(1)[0][0], Image.Exif()
    note[274] = 6
    wide = np.pad(upright, ((0, 0), (4, 4), (0, 0)))
    found = decode(encoded(np.rot90(wide).copy(), exif=note), "centre")
    assert np.array_equal(found, upright.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: put(root / "train/red/bad.jpg", b"<html>"), r"red.bad\.jpg"),
        (lambda root: put(root / "test/red/empty.png"), r"red.empty\.png"),
        (lambda root: put(root / "val/red/cut.png", encoded(pictures(1)[0][0])[:99]), r"cut\.png"),
        (
            lambda root: put(root / "train/red/f.tif", encoded(np.ones((8, 8), "f"), "TIFF")),
            "f.tif",
        ),
        (lambda root: (root / "train/red/gone.png").symlink_to("nowhere"), r"red.gone\.png"),
        (lambda root: (root / "train/red/loop").symlink_to(root), "link to a folder that holds"),
        (lambda root: put(root / "val/pink/1.png", encoded(GREY)), "'pink', that train lacks"),
        (lambda root: shutil.copytree(root / "val", root / "valid"), "both val and valid"),
        (lambda root: shutil.rmtree(root / "train"), "no train"),
        (lambda root: [shutil.rmtree(root / "train" / c) for c in CLASSES[:2]], "two class"),
        (lambda root: [path.unlink() for path in list(root.rglob("*.png"))], "has no data"),
    ],
)
def test_a_fault_is_named(root, change, message):
    change(root)
    with pytest.raises(ValueError, match=message):
        load(root)


@pytest.mark.parametrize("kind", ["gztar", "zip"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_cut_off_archive_is_refused(root, kind, kept):
    path = shutil.make_archive(str(root), kind, root)
    os.truncate(path, int(kept * os.path.getsize(path)))
    with pytest.raises(ValueError, match=r"set\.\S+ is not a whole"):
        load(path)


def test_size_limits_are_stated(root, monkeypatch):
    monkeypatch.setattr(building, "MOST_DECODED_BYTES", 1000)
    with pytest.raises(ValueError, match="lower image_size"):
        load(root)
    monkeypatch.setattr(trees, "MOST_ARCHIVE_BYTES", 1000)
    with pytest.raises(ValueError, match="unpack it first"):
        load(shutil.make_archive(str(root), "zip", root))


def test_large_folders_stream_and_archives_cannot(root, monkeypatch):
    monkeypatch.setattr(building, "STREAM_ABOVE_BYTES", 18 * 8 * 8 * 3)
    assert not load(root).splits["train"].streams
    assert load(root, side=9).splits["train"].streams
    assert not load(root, side=9, stream=False).splits["train"].streams
    with pytest.raises(ValueError, match="only class folders on the disk can stream"):
        load(shutil.make_archive(str(root), "zip", root), stream=True)


def test_images_are_decoded_once_until_a_file_changes_or_the_cache_does(root, cache, monkeypatch):
    decoded, read = [], survey.read_picture
    monkeypatch.setattr(survey, "read_picture", lambda *given: decoded.append(1) or read(*given))
    first, again = load(root), load(root)
    assert len(decoded) == 18
    assert (again.classes, again.fingerprint) == (first.classes, first.fingerprint)
    assert np.array_equal(again.splits["test"].images, first.splits["test"].images)
    (stored,) = cache.rglob("*.npz")
    content = stored.read_bytes()
    place = content.index(first.splits["train"].images.tobytes())
    for damaged in (content[:-40], content[:place] + b"\xff" * 4 + content[place + 4 :]):
        stored.write_bytes(damaged)
        assert np.array_equal(load(root).splits["train"].images, first.splits["train"].images)
    put(root / "train/red/002.png", encoded(GREY))
    assert load(root).fingerprint != first.fingerprint
    assert len(decoded) == 4 * 18


def test_a_cache_with_any_damage_is_made_again(tmp_path):
    path, arrays = tmp_path / "a.npz", {"images": np.arange(9000).astype(np.uint8)}
    write_arrays(path, arrays)
    content = path.read_bytes()
    generator, headers = np.random.default_rng(0), np.r_[:450, len(content) - 150 : len(content)]
    for place in headers:
        damaged = bytearray(content)
        damaged[place] ^= 1 << generator.integers(8)
        path.write_bytes(damaged)
        found = read_arrays(path)
        assert found is None or np.array_equal(found["images"], arrays["images"])


def test_a_cache_that_cannot_be_written_only_warns(root, tmp_path, monkeypatch):
    monkeypatch.setenv("UNIAUG_DATA", str(put(tmp_path / "a file")))
    with pytest.warns(UserWarning, match="not cached"):
        assert len(load(root).splits["train"]) == 9
