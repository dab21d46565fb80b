import torch

from uniaug_gpu.benchmarks.suites import train as suite


def test_every_rival_of_the_benchmark_takes_a_step(monkeypatch):
    monkeypatch.setattr(suite, "_MODELS", ("wrn-10-1",))
    monkeypatch.setattr(suite, "usable_cores", lambda: 2)
    step, alone = suite.cases(torch.device("cpu"), quick=True)
    names = ["uniaug", "no augmentation", "no input", "Pillow, 2 workers"]
    assert [rival.name for rival in step.rivals] == names
    losses, real = [], suite.Session.is_finite
    monkeypatch.setattr(
        suite.Session, "is_finite", lambda s: losses.append(s.learner.totals[0].item()) or real(s)
    )
    for rival in step.rivals:
        rival.prepare()(0)
    assert len(losses) == 4
    assert all(1 < loss < 5 for loss in losses)
    images, labels = alone.rivals[0].prepare()(0)[1]
    assert (images.shape, len(labels)) == (alone.shape, alone.shape[0])
