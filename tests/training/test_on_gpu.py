"""Mixed precision, fused optimisers, the captured step and streaming, on a GPU or its stand-in."""

import dataclasses
import os
from unittest.mock import create_autospec

import pytest
import torch

from support.training import CPU, checkpoint, class_folders, tiny
from uniaug_gpu.experiments.studies import cost
from uniaug_gpu.experiments.training import (
    Diverged,
    RunConfig,
    Runtime,
    folder,
    learner,
    load_trained,
    ranks,
    read_metrics,
    train,
)

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("_quick")]
FULL_SIZE = torch.cuda.is_available() or "UNIAUG_EXHAUSTIVE" in os.environ
CUDA = torch.device("cuda", 0)
MODELS = {"vit": {}, "wrn": {"model": "wrn-10-1"}, "shake": {"model": "shake-8-2x16d"}}


@pytest.fixture
def _quick(cuda):
    if not cuda.is_real:
        cuda.use_quick_kernels()
        cuda.decode_jpegs()


def gpu(**changes):
    if changes.get("precision") == "bf16" and torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("this GPU has no bf16")
    return Runtime(progress=False, **changes)


def config(data, model, **changes):
    side = 32 if FULL_SIZE else 8
    recipe = {"image_size": side, "epochs": 4, "lr": 0.002 if model == "vit" else 0.05}
    return tiny(data, **MODELS[model] | recipe | changes)


def losses(out):
    return [row["train_loss"] for row in read_metrics(out)]


def stop_after(monkeypatch, epochs):
    write = folder.write_checkpoint

    def stopping(out, state):
        write(out, state)
        if len(state["metrics"]) == epochs:
            raise KeyboardInterrupt

    monkeypatch.setattr(folder, "write_checkpoint", stopping)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", MODELS)
def test_a_captured_step_learns_in_mixed_precision(data, tmp_path, model, precision):
    result = train(config(data, model, epochs=10), tmp_path, runtime=gpu(precision=precision))
    assert result["test_accuracy"] > 0.9
    assert (result["cuda_graph"], result["precision"]) == (True, precision)
    assert result["backends"]["augmentation"] == "triton"
    state = checkpoint(tmp_path)
    assert state["augmentation"].tolist() == [0, 60]  # each replay drew anew
    assert bool(state["optimizer"]["scaler"]) == (precision == "fp16")
    assert all(weight.is_cpu for weight in state["model"].values())


@pytest.mark.parametrize("model", MODELS)
def test_a_graph_takes_the_same_steps_as_eager_code(data, tmp_path, monkeypatch, model):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    for graph in (True, False):
        runtime = gpu(precision="fp32", cuda_graph=graph)
        result = train(config(data, model, epochs=2), tmp_path / str(graph), runtime=runtime)
        assert result["cuda_graph"] == graph
    # cuDNN's gradients are summed in no fixed order.
    assert losses(tmp_path / "True") == pytest.approx(losses(tmp_path / "False"), rel=2e-3)


def test_a_gpu_takes_the_same_steps_as_a_cpu(data, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    run = config(data, "vit", epochs=2, local_heads=2, local_layers=1, copies=2, originals=True)
    train(run, tmp_path / "gpu", runtime=gpu(precision="fp32"))
    train(run, tmp_path / "cpu", runtime=CPU)
    assert losses(tmp_path / "gpu") == pytest.approx(losses(tmp_path / "cpu"), rel=2e-3)


@pytest.mark.parametrize(("graph", "precision"), [(True, "fp16"), (False, "fp16"), (False, "bf16")])
@pytest.mark.parametrize("model", ["vit", "wrn"])
def test_a_step_does_not_wait_for_the_gpu(data, tmp_path, monkeypatch, model, graph, precision):
    step, strict = learner.Learner.step, []

    def watched(self, rate):
        strict.append(len(strict) > 3)  # compiling and capturing may wait
        torch.cuda.set_sync_debug_mode("error" if strict[-1] else "default")
        try:
            step(self, rate)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(learner.Learner, "step", watched)
    train(
        config(data, model, epochs=2), tmp_path, runtime=gpu(cuda_graph=graph, precision=precision)
    )
    assert sum(strict) == 8


@pytest.mark.parametrize("model", MODELS)
def test_a_captured_run_resumes(data, tmp_path, monkeypatch, model):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    run, runtime = config(data, model, epochs=2), gpu(precision="fp32")
    train(run, tmp_path / "whole", runtime=runtime)
    stop_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        train(run, tmp_path / "broken", runtime=runtime)
    assert train(run, tmp_path / "broken", runtime=runtime)["resumed_from_epoch"] == 1
    assert losses(tmp_path / "broken") == pytest.approx(losses(tmp_path / "whole"), rel=2e-3)


@pytest.mark.parametrize("model", ["vit", "wrn"])
def test_a_run_moves_between_devices_and_precisions(data, tmp_path, monkeypatch, model):
    run = config(data, model, epochs=10)
    for epochs, runtime in enumerate((gpu(precision="fp16"), CPU), 1):
        with monkeypatch.context() as patch:
            stop_after(patch, epochs)
            with pytest.raises(KeyboardInterrupt):
                train(run, tmp_path, runtime=runtime)
    result = train(run, tmp_path, runtime=gpu())
    assert result["resumed_from_epoch"] == 2
    assert result["test_accuracy"] > 0.9
    trained = load_trained(tmp_path, device=CUDA)
    red = torch.tensor([170, 80, 80], dtype=torch.uint8, device=CUDA).view(1, 3, 1, 1)
    assert trained.model(trained.prepare(red.repeat(1, 1, 40, 50))).argmax() == 2


def test_nan_stops_a_captured_run(data, tmp_path):
    with pytest.raises(Diverged, match="NaN"):
        train(config(data, "vit", lr=1e30), tmp_path, runtime=gpu())


def test_a_streamed_run_learns(tmp_path):
    data = class_folders(tmp_path / "data", 48, "JPEG", train=48, val=9, test=21)
    result = train(config(data, "wrn", stream=True, epochs=10), tmp_path / "out", runtime=gpu())
    assert result["backends"]["jpeg"] == "nvjpeg"
    assert result["test_accuracy"] > 0.9


def test_the_imagenet_recipe_streams(cuda, tmp_path):
    data = class_folders(tmp_path / "data", 300, "JPEG", train=16, val=8)
    run = tiny(data, model="resnet-50", epochs=1, test_samples=0)
    run = dataclasses.replace(run, stream=True, lr=1e-4, image_size=None if cuda.is_real else 64)
    runtime = gpu(precision="auto" if cuda.is_real else "fp32")  # a CPU is slow in 16 bits
    result = train(run, tmp_path / "out", runtime=runtime)
    assert (result["steps"], result["val_samples"], result["cuda_graph"]) == (2, 8, False)
    assert 0 < result["train_loss"] < 10


@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "fp16"), ((8, 0), "bf16")])
def test_the_precision_follows_the_gpu(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert Runtime().chosen_precision(CUDA) == precision
    if precision == "fp16":
        with pytest.raises(ValueError, match="has no bf16: use fp16"):
            Runtime(precision="bf16").chosen_precision(CUDA)


def test_training_leaves_the_gpus_generator_as_it_was(data, tmp_path):
    before = torch.cuda.get_rng_state(CUDA)
    train(config(data, "vit", epochs=1, seed=7), tmp_path, runtime=gpu())
    assert torch.equal(torch.cuda.get_rng_state(CUDA), before)


def test_a_process_joins_nccl_on_its_own_gpu(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(ranks.atexit, "register", lambda _: None)
    monkeypatch.setattr(ranks.dist, "get_rank", lambda: 1)
    monkeypatch.setattr(ranks.dist, "get_world_size", lambda: 2)
    join = create_autospec(ranks.dist.init_process_group)
    monkeypatch.setattr(ranks.dist, "init_process_group", join)
    assert ranks.Ranks.join(CUDA) == ranks.Ranks(1, 2)
    join.assert_called_once_with("nccl", device_id=CUDA)


def test_an_estimate_replays_its_steps_with_its_own_gpu_current(monkeypatch):
    """On any other, the streams that a capture waits for would be those of GPU 0."""
    current, steps, step = [], [], learner.Learner.step

    class Tracked(torch.cuda.device):
        def __enter__(self):
            current.append(self.idx)
            super().__enter__()

        def __exit__(self, *error):
            current.pop()
            return super().__exit__(*error)

    def watched(self, rate):
        step(self, rate)
        steps.append((tuple(current), self._graph is not None))

    monkeypatch.setattr(torch.cuda, "device", Tracked)
    monkeypatch.setattr(learner.Learner, "step", watched)
    monkeypatch.setattr(cost, "_images_per_second", cost._images_per_second.__wrapped__)
    run = RunConfig(data="cifar10", model="wrn-10-1", batch_size=2)
    assert cost.estimated_seconds(run, gpu(device="cuda:0", precision="fp32")) > 0
    assert set(steps) == {((0,), False), ((0,), True)}
