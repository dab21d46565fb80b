"""Under torchrun and Lightning."""

import json
import sys

import pytest
from lightning.pytorch.callbacks import ModelCheckpoint
from loading import training_on_ranks

from support.files import numbered
from support.process import python


def test_two_ranks_share_each_epoch(tmp_path):
    numbered(tmp_path, 17)
    launch = "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    python("-m", *launch, training_on_ranks.__file__, tmp_path, GLOO_SOCKET_IFNAME=loopback)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    for epoch in range(2):
        both = {name: sorted(first[name] + second[name]) for name in first}
        for name in ("train", "shuffled", "random sampler", "its sampler"):
            seen = both[f"{name} {epoch}"]
            assert (len(seen), set(seen)) == (18, set(range(17)))
            assert first[f"{name} 0"] != first[f"{name} 1"]
        for name in ("val", "in order", "stream"):
            assert both[f"{name} {epoch}"] == list(range(17))
        assert both[f"split stream {epoch}"] == list(range(16))
        assert first[f"whole {epoch}"] == second[f"whole {epoch}"] == list(range(17))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("when", "step", "seen"),
    [({}, 5, 17), ({"every_n_train_steps": 1}, 5, 17), ({"every_n_train_steps": 7}, 7, 25)],
)
def test_lightning_resumes_the_loader(tmp_path, when, step, seen):
    samples, fit = numbered(tmp_path, 17), training_on_ranks.with_lightning

    def trained_on(seen):
        return [label for name, labels in seen.items() if "train" in name for label in labels]

    saving = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    whole = trained_on(fit(samples, tmp_path, 3, callbacks=saving))
    assert trained_on(fit(samples, tmp_path, 3, tmp_path / f"step={step}.ckpt")) == whole[seen:]
