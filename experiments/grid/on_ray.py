"""Runs as Ray tasks."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import uniaug_gpu as ua
from uniaug_gpu.experiments.data.downloads import ARCHIVES
from uniaug_gpu.experiments.grid.attempt import Outcome, attempt, failure
from uniaug_gpu.experiments.training import RunConfig, Runtime, read_result

_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this makes Ray use loopback on Linux too. Otherwise it takes the address
    # that routes to a public DNS server, even when told 127.0.0.1.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_OBJECT_STORE_BYTES = 128 << 20  # only configs and results pass through it


def _import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise ValueError(
            'running on Ray needs it: pip install ".[ray]", or pip install ray'
        ) from None
    return ray


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Ray as the caller has started it, or else connected until the grid ends."""
    with contextlib.ExitStack() as stack:
        if address == "local":  # its workers import the caller's functions from where it did
            path = os.pathsep.join(map(os.path.abspath, sys.path))
            stack.enter_context(mock.patch.dict(os.environ, _PRIVATE | {"PYTHONPATH": path}))
        ray = _import_ray()
        if not ray.is_initialized():
            options: dict[str, Any] = {}
            if address == "local":
                options = {"include_dashboard": False, "object_store_memory": _OBJECT_STORE_BYTES}
                # With the dashboard and usage statistics both off, Ray still starts a process that
                # asks cloud metadata addresses where it is. No option stops that, and tasks do not
                # need the process. If Ray renames either of these, the grid fails before it starts.
                stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
                stack.enter_context(
                    mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
                )
            stack.callback(ray.shutdown)
            ray.init(address, logging_level="warning", **options)
        yield ray


def _with_absolute_paths(config: RunConfig) -> RunConfig:
    """A cluster's workers have a working folder of their own."""
    paths: dict[str, Any] = {
        name: os.path.abspath(os.path.expanduser(given))
        for name, names in (
            ("data", ARCHIVES),
            ("ranges", ua.RANGES),
            ("policy_file", ()),
            ("init_from", ()),
        )
        if (given := getattr(config, name)) and given not in names
    }
    return replace(config, **paths)


def _outcome(ray: Any, task: Any, name: str, out: Path) -> Outcome:
    try:
        result = ray.get(task)
        if read_result(out) is None:
            raise OSError(
                f"it finished in {out} on another machine: copy that, or share the folder"
            )
    except (ray.exceptions.RayError, OSError) as error:
        return failure(name, getattr(error, "cause", None) or error)
    return Outcome(name, "finished", result)


def run_on_ray(
    runs: dict[str, RunConfig],
    out: Path,
    runtime: Runtime,
    address: str,
    cpus: int,
    gpus: float | None,
    retries: int,
) -> Iterator[Outcome]:
    """Yield outcomes as runs end. A retried run resumes from its checkpoint."""
    with _connected(address) as ray:
        have = ray.cluster_resources()
        if gpus is None:
            gpus = 1 if have.get("GPU") and runtime.device != "cpu" else 0
        for kind, need in (("CPU", cpus), ("GPU", gpus)):
            if address == "local" and need > have.get(kind, 0):  # Ray would wait for ever
                raise ValueError(f"a run needs {need} {kind}s, and Ray has {have.get(kind, 0):g}")
        remote = ray.remote(
            num_cpus=cpus,
            num_gpus=gpus,
            max_retries=retries,
            retry_exceptions=[RuntimeError],  # such as a GPU that other runs have filled
            max_calls=1 if gpus else 0,  # only a new process gives all of a GPU's memory back
        )(attempt)
        runtime = replace(runtime, progress=False)
        if runtime.device == "auto" and not gpus:
            runtime = replace(runtime, device="cpu")
        out = out.absolute()
        waiting = {
            remote.remote(_with_absolute_paths(config), out / name, runtime): name
            for name, config in runs.items()
        }
        while waiting:
            (task,), _ = ray.wait(list(waiting))
            name = waiting.pop(task)
            yield _outcome(ray, task, name, out / name)
