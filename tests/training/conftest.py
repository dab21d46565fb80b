import pytest

from support.training import class_folders
from uniaug_gpu.experiments.training import curves


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache, and a mirror that is a missing folder, so that no test reaches a network."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("UNIAUG_DATA", str(folder))
    monkeypatch.setenv("UNIAUG_MIRROR", (folder / "no-mirror").as_uri())
    return folder


@pytest.fixture(autouse=True)
def _no_curves(request, monkeypatch):
    """A plot takes as long as a tiny run."""
    if not request.node.get_closest_marker("plots"):
        monkeypatch.setattr(curves, "write_curves", lambda *_: None)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("data"), train=48, val=13, test=19)
