"""CIFAR's own files, Parquet, and downloads from a server on loopback."""

import dataclasses
import hashlib
import http.server
import json
import os
import pickle
import shutil
import socket
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.training import CLASSES, encoded, pictures, put
from uniaug_gpu.experiments.data import cifar, downloads, load_data
from uniaug_gpu.experiments.data.cache import write_arrays

IMAGES, LABELS = pictures(12, 32)
PLANES = IMAGES.transpose(0, 3, 1, 2)
TEN = {f"data_batch_{n + 1}": slice(2 * n, 2 * n + 2) for n in range(5)}
FILES = {
    10: TEN | {"test_batch": slice(10, 12)},
    100: {"train": slice(0, 10), "test": slice(10, 12)},
}


def load(path, **options):
    return load_data(path, progress=False, **options)


def assert_is_the_sample(data):
    for split, rows in (("train", slice(0, 10)), ("test", slice(10, 12))):
        assert np.array_equal(data.splits[split].images, PLANES[rows])
        assert np.array_equal(data.splits[split].labels, LABELS[rows])


def binary(folder, classes=10):
    coarse = [np.full(12, 19)] * (classes == 100)
    rows = np.column_stack([*coarse, LABELS, PLANES.reshape(12, -1)]).astype(np.uint8)
    for name, own in FILES[classes].items():
        put(folder / f"{name}.bin", rows[own].tobytes())
    return folder


def pickled(folder, classes, monkeypatch):
    key = "labels" if classes == 10 else "fine_labels"
    files = {
        name: {key: LABELS[own].tolist(), "data": PLANES.reshape(12, -1)[own]}
        for name, own in FILES[classes].items()
    }
    files |= {"meta": {"fine_label_names": [f"c{n}" for n in range(100)]}} if classes > 10 else {}
    for name, batch in files.items():
        content = put(folder / name, pickle.dumps(batch, 2)).read_bytes()
        monkeypatch.setitem(cifar.OFFICIAL_MD5, name, hashlib.md5(content).hexdigest())
    return folder


@pytest.mark.parametrize("classes", [10, 100])
@pytest.mark.parametrize("form", ["binary", "python"])
def test_cifar_loads_packed_unpacked_and_from_the_folder_above(
    tmp_path, monkeypatch, form, classes
):
    folder = tmp_path / "data/cifar"
    binary(folder, classes) if form == "binary" else pickled(folder, classes, monkeypatch)
    archive = shutil.make_archive(str(folder), "gztar", folder.parent, "cifar")
    for path in (folder, archive, folder.parent):
        assert_is_the_sample(data := load(path))
        assert len(data.classes) == classes


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_an_unofficial_pickle_is_never_opened(tmp_path, monkeypatch):
    folder = pickled(tmp_path / "cifar", 10, monkeypatch)
    put(folder / "data_batch_3", pickle.dumps(Planted(tmp_path / "ran")))
    with pytest.raises(ValueError, match=r"data_batch_3 does not have the official"):
        load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: os.truncate(folder / "test_batch.bin", 4000), r"test_batch\.bin is cut"),
        (lambda folder: put(folder / "test_batch.bin", b"\xff" * 3073), "not a CIFAR-10"),
        (lambda folder: os.remove(folder / "data_batch_4.bin"), r"needs \S+data_batch_4\.bin"),
        (lambda folder: binary(folder / "other", 100), "several CIFAR sets"),
    ],
)
def test_a_fault_in_cifar_is_named(tmp_path, change, message):
    change(binary(tmp_path))
    with pytest.raises(ValueError, match=message):
        load(tmp_path)


def parquet(path, rows, *, image="img", label="label", names=CLASSES, labels=None, **columns):
    cells = [{"bytes": encoded(picture), "path": None} for picture in IMAGES[rows]]
    table = pa.table({image: cells, label: LABELS[rows] if labels is None else labels} | columns)
    features = {"info": {"features": {label: {"names": names, "_type": "ClassLabel"}}}}
    notes = {"huggingface": json.dumps(features)} if names else None
    pq.write_table(table.replace_schema_metadata(notes), put(path))
    return path


@pytest.mark.parametrize(
    "paths",
    [
        ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"),
        ("plain_text/train/0000", "plain_text/train/0001", "plain_text/test/0000"),
        ("test_set/cifar_Train1", "test_set/cifar_Train2", "test_set/cifar_Test"),
    ],
)
@pytest.mark.parametrize("columns", [{}, {"image": "image"}, {"label": "fine_label"}])
def test_parquet_splits_and_columns_are_found(tmp_path, paths, columns):
    for path, rows in zip(paths, (slice(0, 4), slice(4, 10), slice(10, 12)), strict=True):
        parquet(tmp_path / f"{path}.parquet", rows, **columns)
    assert_is_the_sample(data := load(tmp_path))
    assert data.classes == CLASSES


def test_one_parquet_file_is_all_for_training_and_its_labels_may_be_any(tmp_path):
    words, numbers = [CLASSES[label] for label in LABELS], 1 + 5 * LABELS
    path = parquet(tmp_path / "test.parquet", slice(12), names=None, labels=words, kind=numbers)
    for options, classes in (({}, CLASSES), ({"label_column": "kind"}, ("1", "6", "11"))):
        data = load(path, **options)
        assert (list(data.splits), data.classes) == (["train"], classes)
        assert np.array_equal(data.splits["train"].labels, LABELS)


def test_missing_shards_are_refused_and_secret_labels_are_pointed_out(tmp_path):
    parquet(tmp_path / "train-00000-of-00003.parquet", slice(10))
    parquet(tmp_path / "test.parquet", slice(2), labels=[-1, -1])
    with pytest.raises(ValueError, match=r"only 1 of the 3 shards .* --as-is"):
        load(tmp_path)
    with pytest.warns(UserWarning, match="only 1 of the 3 shards"):
        with pytest.warns(UserWarning, match=r"test\.parquet: no row has a label"):
            assert list(load(tmp_path, as_is=True).splits) == ["train"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"labels": [0, None]}, r"test\.parquet, row 1: None"),
        ({"labels": [0, 3]}, "label 3, which is not among the 3"),
        ({"labels": [0.5, 1.0]}, "row 0: 0.5"),
        ({"label": "kind"}, "no label_column .*; it has img, kind"),
        ({"image": "pixels"}, "no image column"),
        ({"names": CLASSES[::-1]}, "name their classes differently"),
        ({"img": [encoded(IMAGES[0]), b"junk"]}, r"test\.parquet, row 1"),
        ({"img": [{"bytes": None, "path": "a.png"}] * 2}, r"row 0: .*a\.png.* holds no image"),
        (None, r"test\.parquet is not a whole Parquet file"),
    ],
)
def test_a_fault_in_parquet_is_named(tmp_path, fault, message):
    parquet(tmp_path / "train.parquet", slice(10))
    path = parquet(tmp_path / "test.parquet", slice(2), **fault or {})
    if fault is None:
        os.truncate(path, 500)
    with pytest.raises(ValueError, match=message):
        load(tmp_path)


def test_without_pyarrow_the_extra_is_named(tmp_path, monkeypatch):
    parquet(tmp_path / "train.parquet", slice(10))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ValueError, match=r'install "\.\[parquet\]"'):
        load(tmp_path)


class Mirror(http.server.BaseHTTPRequestHandler):
    """Answers each request in the way that the next of `server.faults` says."""

    def do_GET(self):
        content, fault = self.server.content, (self.server.faults or [None]).pop(0)
        self.server.requests.append((self.path, self.headers["Range"]))
        start = 0 if fault == "no ranges" else int((self.headers["Range"] or "bytes=0-")[6:-1])
        if fault == "missing" or start >= len(content):
            return self.send_error(404 if fault else 416)
        body = content[start:-1] + bytes([content[-1] ^ (fault == "corrupt")])
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[:1000] if fault == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    archive = shutil.make_archive(str(tmp_path / "a"), "gztar", binary(tmp_path / "cifar"))
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server, open(archive, "rb") as file:
        server.content, server.faults, server.requests = file.read(), [], []
        for name, official in list(downloads.ARCHIVES.items()):
            digest = hashlib.new(official.algorithm, server.content).hexdigest()
            monkeypatch.setitem(
                downloads.ARCHIVES, name, dataclasses.replace(official, digest=digest)
            )
        monkeypatch.setenv("UNIAUG_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", downloads.ARCHIVES)
def test_a_name_downloads_once_with_a_progress_bar(server, cache, capsys, name):
    file = downloads.ARCHIVES[name].file
    assert_is_the_sample(load_data(name))
    assert f"{file}: 100%" in capsys.readouterr().err
    (cache / file).unlink()
    assert_is_the_sample(load(name))
    assert server.requests == [(f"/{file}", None)]


def test_a_download_in_version_2_of_the_cache_opens_without_its_archive(cache):
    images = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), np.uint8)
    images[3] = images[0]
    arrays = {"version": 2, "classes": ["a", "b"], "splits": ["train"], "streams": False}
    arrays |= {"train_images": images, "train_labels": np.array([0, 1, 1, 0])}
    path = cache / "decoded/v2-858ae6268137471be8a4d7a0.npz"
    path.parent.mkdir()
    write_arrays(path, arrays)
    data = load("cifar10")
    assert np.array_equal(data.splits["train"].images, images)
    assert (data.classes, len(data.duplicates)) == (("a", "b"), 1)


@pytest.mark.parametrize("then", [None, "no ranges"])
def test_a_cut_off_download_goes_on_from_where_it_stopped(server, cache, then):
    server.faults = ["cut", then]
    with pytest.raises(OSError, match="cut off after 1,000 of"):
        load("cifar10")
    assert not (cache / "cifar-10-python.tar.gz").exists()
    assert_is_the_sample(load("cifar10"))
    assert server.requests[1][1] == "bytes=1000-"


def test_a_download_killed_after_its_last_byte_is_used(server, cache):
    put(cache / "cifar-10-python.tar.gz.part", server.content)
    assert_is_the_sample(load("cifar10"))


def test_a_corrupt_download_is_not_kept(server, cache):
    server.faults = ["corrupt"]
    with pytest.raises(OSError, match="wrong checksum"):
        load("cifar10")
    assert not list(cache.glob("*.gz")) + list(cache.glob("*.part"))
    assert_is_the_sample(load("cifar10"))


def test_the_next_site_is_tried(server, monkeypatch):
    site, server.faults = os.environ["UNIAUG_MIRROR"].rstrip("/"), ["missing"]
    archive = dataclasses.replace(downloads.ARCHIVES["cifar10"], sites=(site, f"{site}/second"))
    monkeypatch.setitem(downloads.ARCHIVES, "cifar10", archive)
    monkeypatch.delenv("UNIAUG_MIRROR")
    assert_is_the_sample(load("cifar10"))
    assert server.requests[1][0].startswith("/second/")


@pytest.mark.parametrize("listens", [False, True])
def test_with_no_network_the_error_says_which_file_goes_where(server, cache, monkeypatch, listens):
    monkeypatch.setattr(downloads, "_CONNECT_SECONDS", 0.05)
    place = cache / "cifar-100-python.tar.gz"
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        monkeypatch.setenv("UNIAUG_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(OSError, match=f"Get {place.name} from .* and put it at {place}"):
            load("cifar100")
        put(place, b"something else")
        with pytest.raises(ValueError, match="official sha256"):
            load("cifar100")
        assert place.read_bytes() == b"something else"
        put(place, server.content)
        assert_is_the_sample(load("cifar100"))
