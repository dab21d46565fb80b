"""The training loop."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from uniaug_gpu.experiments.data import DataSet
from uniaug_gpu.experiments.data.loading import by_reason, locate
from uniaug_gpu.experiments.data.manifest import write_manifest
from uniaug_gpu.experiments.data.splits import Duplicate, LeftOut
from uniaug_gpu.experiments.data.subsets import NO_DIGESTS, warn_of_imbalance
from uniaug_gpu.experiments.data.tables import write_table
from uniaug_gpu.experiments.training import building, curves, folder, identity, machine
from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.experiments.training.feeds import epoch_rows
from uniaug_gpu.experiments.training.folder import Record
from uniaug_gpu.experiments.training.learner import tuned_convolutions
from uniaug_gpu.experiments.training.ranks import Ranks
from uniaug_gpu.experiments.training.runtime import Runtime
from uniaug_gpu.experiments.training.session import Session
from uniaug_gpu.generators import derived_seed, generators_kept
from uniaug_gpu.models import of_timm

STRETCH_STEPS = 1000  # a longer epoch has checkpoints inside it
_STEPS_BETWEEN_LOOKS = {"cpu": 1, "cuda": 100}  # reading the loss waits for a GPU
_SECONDS_BETWEEN_PLOTS = 60
_MODEL = 4  # the stream of the run's seed from which Shake-Shake and the user's code draw


class Diverged(FloatingPointError):
    """The loss or the weights stopped being finite."""


@dataclasses.dataclass
class _Progress:
    """How far a run is. The `epoch_` sums are of the unfinished epoch."""

    step: int = 0
    seconds: float = 0.0
    epoch_seconds: float = 0.0
    epoch_loss: float = 0.0
    epoch_right: float = 0.0
    metrics: list[Record] = dataclasses.field(default_factory=list)


class _Loop:
    def __init__(
        self,
        session: Session,
        runtime: Runtime,
        out: Path,
        stored: Record | None,
        run_id: str | None,
        of_data: Record,
    ) -> None:
        self.session, self.runtime, self.out = session, runtime, out
        self.owner, self.of_data = {"run_id": run_id}, of_data
        self.schedule, self.ranks, self.done = session.schedule, session.ranks, _Progress()
        if stored is not None:
            session.load_state_dict(stored)
            self.done = _Progress(**{name: stored[name] for name in vars(self.done)})
        self.resumed = {"resumed_from_epoch": len(self.done.metrics)}
        self.resumed["resumed_from_step"] = self.done.step
        self.whole_batch = self.schedule.batch_size * self.ranks.count
        self.saved_at = self.plotted_at = time.perf_counter()
        self.began_at = self.saved_at - self.done.seconds

    def _diverged(self, what: str, step: int) -> Diverged:
        return Diverged(
            f"{what} became NaN or infinite by step {step:,}, in epoch "
            f"{self.schedule.epoch_of(step)}. Try a lower lr, in a new folder"
            + (", or precision fp32" if self.session.method["precision"] == "fp16" else "")
        )

    def _stretch(self, bar: tqdm) -> None:
        """Train up to the next place for a checkpoint. It depends on nothing that is not saved."""
        session, schedule, done = self.session, self.schedule, self.done
        config, learner, began = session.config, session.learner, time.perf_counter()
        epoch, first = divmod(done.step, schedule.epoch_steps)
        count = len(session.parts.train) * config.copies
        rows = epoch_rows(count, config.seed, epoch, schedule.batch_size, self.ranks)
        rows = rows[first:][: min(STRETCH_STEPS, schedule.steps - done.step)]
        session.seed(derived_seed(_MODEL, config.seed, done.step, self.ranks.rank))
        session.follow_schedule(epoch)
        learner.totals.zero_()
        shown, between = 0, _STEPS_BETWEEN_LOOKS[session.device.type]
        with contextlib.closing(session.feed.stage(rows, epoch)) as staged:
            for taken, _ in enumerate(staged, 1):
                learner.step(schedule.rate(done.step + taken - 1))
                if taken % between == 0 or taken == len(rows):
                    loss, right = self.ranks.total(learner.totals)
                    if not math.isfinite(loss):
                        raise self._diverged("the loss", done.step + taken)
                    bar.update(taken - shown)
                    shown = taken
        done.epoch_seconds += time.perf_counter() - began
        done.step += len(rows)
        done.epoch_loss += loss / self.ranks.count
        done.epoch_right += right
        if not session.is_finite():
            raise self._diverged("the weights", done.step)

    def _score(self, split: str) -> Record:
        scores = self.session.score(split)
        if not math.isfinite(scores[f"{split}_loss"] or 0):
            raise self._diverged(f"the {split} loss", self.done.step)
        return scores

    def _end_epoch(self) -> Record:
        done, schedule = self.done, self.schedule
        epoch = len(done.metrics) + 1
        steps = done.step - (epoch - 1) * schedule.epoch_steps
        row = {
            "epoch": epoch,
            "step": done.step,
            "lr": schedule.rate(done.step - 1),
            "train_loss": done.epoch_loss / steps,
            "train_accuracy": done.epoch_right / (steps * self.whole_batch),
            **dict.fromkeys(
                ("val_loss", "val_accuracy", "val_top5_accuracy", "val_balanced_accuracy")
            ),
            "train_seconds": done.epoch_seconds,
            "images_per_second": steps * self.whole_batch / done.epoch_seconds,
        }
        if epoch % self.runtime.eval_every == 0 or epoch == schedule.epochs:
            row |= self._score("val")
            del row["val_classes"]  # too long to keep for every epoch
        done.metrics.append(row)
        done.epoch_seconds = done.epoch_loss = done.epoch_right = 0.0
        return row

    def _save(self) -> None:
        now = time.perf_counter()
        last = self.done.step == self.schedule.steps
        if last or now - self.saved_at >= self.runtime.checkpoint_seconds:
            self.done.seconds = now - self.began_at
            state = self.owner | self.session.state_dict() | vars(self.done)
            folder.write_checkpoint(self.out, state)
            self.saved_at = time.perf_counter()
        folder.write_metrics(self.out, self.done.metrics)
        if not last and now - self.plotted_at >= _SECONDS_BETWEEN_PLOTS:
            curves.write_curves(self.out, self.done.metrics)
            self.plotted_at = time.perf_counter()

    def run(self) -> None:
        done, schedule = self.done, self.schedule
        hidden = not self.runtime.progress or self.ranks.rank > 0
        if done.step:  # the metrics may be behind the checkpoint, or ahead of it
            self.ranks.on_first(lambda: folder.write_metrics(self.out, done.metrics))
            if not hidden:
                print(f"resuming after step {done.step:,} of {schedule.steps:,}", file=sys.stderr)
        # Without smoothing, the time left includes validation and checkpoints.
        look: Any = {"unit": "step", "smoothing": 0, "mininterval": 0.5, "disable": hidden}
        logging: Any = contextlib.nullcontext(lambda _: None)
        if self.runtime.tensorboard and self.ranks.rank == 0:
            logging = curves.tensorboard_log(self.out, done.metrics)
        with logging as log, tqdm(total=schedule.steps, initial=done.step, **look) as bar:
            while done.step < schedule.steps:
                bar.set_description(f"epoch {len(done.metrics) + 1}/{schedule.epochs}", False)
                self._stretch(bar)
                if done.step % schedule.epoch_steps == 0 or done.step == schedule.steps:
                    log(row := self._end_epoch())
                    bar.set_postfix_str(_figures(row), False)
                self.ranks.on_first(self._save)
        self.ranks.on_first(lambda: curves.write_curves(self.out, done.metrics))

    def result(self) -> Record:
        session, metrics, parts = self.session, self.done.metrics, self.session.parts
        rates = [row["images_per_second"] for row in metrics]
        scores = self._score("test") | self._score("val")
        for split in ("val", "test"):
            scores |= session.score_duplicates(split, scores[f"{split}_accuracy"])
        return {
            **self.owner,
            **scores,
            **{name: metrics[-1][name] for name in ("train_loss", "train_accuracy")},
            "epochs": len(metrics),
            "steps": self.done.step,
            "batch_size": self.whole_batch,
            **{f"{name}_samples": len(getattr(parts, name)) for name in ("train", "val", "test")},
            "held_out": parts.held_out,
            **self.of_data,
            "streamed": parts.train.streams,
            "parameters": session.parameters,
            "seconds": time.perf_counter() - self.began_at,
            "train_seconds": sum(row["train_seconds"] for row in metrics),
            "images_per_second": statistics.median(rates),
            **self.resumed,
            "device": session.device.type,
            "device_name": machine.device_name(session.device),
            "processes": self.ranks.count,
            "threads": torch.get_num_threads(),
            **session.method,
            "versions": machine.versions(),
        }


def _figures(row: Record) -> str:
    val = "" if row["val_accuracy"] is None else f", val {row['val_accuracy']:.1%}"
    return f"loss {row['train_loss']:.3f}{val}"


def checked(config: RunConfig, runtime: Runtime) -> RunConfig:
    """The resolved config, or an error that does not wait for the data."""
    config = config.resolved()
    if config.local_heads and config.heads and config.local_heads > config.heads:
        raise ValueError(f"local_heads={config.local_heads}, and a layer has {config.heads} heads")
    if config.local_layers and config.depth and config.local_layers > config.depth:
        raise ValueError(f"local_layers={config.local_layers}, and there are {config.depth} layers")
    if config.family == "timm":
        of_timm.published(str(config.model))
    elif config.family != "own":
        with torch.random.fork_rng([]), torch.device("cpu" if config.family == "vit" else "meta"):
            building.make_model(config, 2)
    if runtime.tensorboard:
        curves.check_tensorboard()
    building.make_policy(config)
    locate(config.data)
    return config


def _data(config: RunConfig, out: Path, runtime: Runtime, ranks: Ranks) -> DataSet:
    shown = dataclasses.replace(runtime, progress=runtime.progress and ranks.rank == 0)
    data = identity.run_data(config, shown)
    return ranks.on_first(lambda: identity.as_it_began(out, data, runtime.skip_unreadable)) or data


def _of_data(config: RunConfig, data: DataSet) -> Record:
    """What the result says of the data as a whole."""
    left_out = {reason: len(files) for reason, files in by_reason(data.left_out).items()}
    lost = sum(int(split.lost.sum()) for split in data.splits.values())
    if lost > len(data.unreadable):
        left_out["gone since the run began"] = lost - len(data.unreadable)
    return {
        "duplicates": len(data.duplicates),
        "duplicates_kept": config.duplicates == "keep",
        "left_out": left_out,
        "window": data.reading.window,
    }


def _learnt_before(stored: Record | None, origin: Record | None) -> np.ndarray:
    """The digests of the pictures that the first weights were trained on, if those say."""
    digests = (origin or {}).get("digests")
    return digests["before" if stored else "train"].numpy() if digests else NO_DIGESTS


def _begin(out: Path, record: Record, data: DataSet) -> str | None:
    """Write down what the run is, and return its id."""
    stored, run_id = folder.read_record(out / folder.CONFIG), identity.run_id(out, record)
    if data.splits["train"].streams and not (stored and (out / folder.MANIFEST).exists()):
        write_manifest(out / folder.MANIFEST, data)
    if data.left_out:
        write_table(out / folder.LEFT_OUT, LeftOut._fields, data.left_out)
    if data.duplicates:
        write_table(out / folder.DUPLICATES, Duplicate._fields, data.duplicates)
    version = stored["version"] if stored else folder.CONFIG_VERSION
    folder.write_record(out / folder.CONFIG, record | {"version": version, "run_id": run_id})
    return run_id


def _opened(
    config: RunConfig, record: Record, out: Path, runtime: Runtime, device: torch.device
) -> _Loop | Record:
    """The loop, ready to go on, or the result of a run that has finished."""
    ranks = Ranks.join(device)
    ranks.on_first(lambda: identity.check_same_run(out, record))
    data = _data(config, out, runtime, ranks)
    record |= {"data_fingerprint": data.fingerprint, "classes": data.classes}
    ranks.on_first(lambda: identity.check_same_run(out, record))
    if finished := ranks.on_first(lambda: folder.read_result(out)):
        return finished
    stored = ranks.on_first(lambda: folder.read_checkpoint(out))
    origin = stored and stored | {"classes": data.classes}  # a folder may have been renamed
    if stored is None and config.init_from:
        origin = ranks.on_first(lambda: identity.first_weights(config))
    parts = identity.run_parts(config, data, _learnt_before(stored, origin))
    ranks.on_first(lambda: warn_of_imbalance(parts, data.classes))
    policy, classes = building.make_policy(config), data.classes
    session = Session(config, runtime, policy, parts, classes, data.reading, device, ranks, origin)
    run_id = ranks.on_first(lambda: _begin(out, record, data))
    return _Loop(session, runtime, out, stored, run_id, _of_data(config, data))


def train(config: RunConfig, out: folder.Folder, *, runtime: Runtime | None = None) -> Record:
    """Train a model in the folder `out`, and return what is written to its result.json.

    A folder with an unfinished run of this config resumes, and one with a finished run gives its
    result. Under torchrun, the processes train one model together. torch's generators are left as
    they were.

    Raises:
        ValueError: the config or the data is unusable, or `out` holds another run.
        OSError: a file cannot be read or written, or another process is training in `out`.
        Diverged: the loss became NaN or infinite.
    """
    runtime, path = runtime or Runtime(), Path(out).expanduser()
    if not isinstance(config, RunConfig):
        raise TypeError(f"config must be a RunConfig, got {config!r:.80}")
    config, device = checked(identity.as_begun(config, path), runtime), runtime.chosen_device()
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(tuned_convolutions())
        stack.enter_context(generators_kept(device))
        stack.enter_context(torch.enable_grad())
        ranks = Ranks.join(device)
        record = ranks.on_first(lambda: identity.describe(config, path, ranks.count))
        ranks.on_first(lambda: stack.enter_context(folder.claimed(path)))
        loop = _opened(config, record, path, runtime, device)
        if not isinstance(loop, _Loop):
            return loop
        loop.run()
        result = loop.result()
        return ranks.on_first(lambda: folder.write_record(path / folder.RESULT, result))
