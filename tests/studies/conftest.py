import json

import numpy as np
import pytest
from matplotlib.figure import Figure

from uniaug_gpu.experiments.studies import catalog, folder
from uniaug_gpu.experiments.studies.cost import Work
from uniaug_gpu.experiments.training import curves


@pytest.fixture(autouse=True)
def _cache(tmp_path_factory, monkeypatch):
    """A cache of its own, and a mirror that is a missing folder, so no test reaches a network."""
    cache = tmp_path_factory.getbasetemp() / "study-cache"
    monkeypatch.setenv("UNIAUG_DATA", str(cache))
    monkeypatch.setenv("UNIAUG_MIRROR", (cache / "no-mirror").as_uri())
    monkeypatch.setattr(curves, "write_curves", lambda *_: None)


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are built and not rendered, which is most of a report's time."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


@pytest.fixture
def invented():
    """Makes the planned runs of a setup, and rows in which each scores `accuracy(cell)` percent."""

    def make(setup, accuracy, noise=0.1, out=None, keep=lambda run: True, **changes):
        runs, rows = catalog.find(setup.study).plan(setup, {}), {}
        generator = np.random.default_rng(0)
        for run in filter(keep, runs):
            score, spread = generator.normal(0, noise, 2)
            scores = ("test_accuracy", "val_accuracy", "train_accuracy")
            result = dict.fromkeys(scores, (accuracy(run.cell) + score) / 100)
            result |= {"steps": Work.of(run.config).steps, "batch_size": 128}
            result |= {"images_per_second": 1000 + spread, "device": "cuda", "threads": 1}
            result |= {"device_name": "Made up", "precision": "bf16", "versions": {"torch": "2"}}
            rows[run.name] = {
                "run": run.name,
                "settings": json.loads(json.dumps(folder.settings(run.config))),
                "data_fingerprint": "0",
                "result": result | changes,
                "observed": {"patches_attended": 60 - 2 * (run.config.local_heads or 0) + spread},
            }
        if out:
            folder.write_setup(out, setup)
            folder.write_rows(out, rows)
        return runs, rows

    return make
