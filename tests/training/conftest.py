import pytest
import torch

from support.training import class_folders


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache, and a mirror that is a missing folder, so that no test reaches a network."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("UNIAUG_DATA", str(folder))
    monkeypatch.setenv("UNIAUG_MIRROR", (folder / "no-mirror").as_uri())
    return folder


@pytest.fixture(autouse=True)
def _one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("data"), train=48, val=13, test=19)
