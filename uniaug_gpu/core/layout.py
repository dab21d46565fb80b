"""Steps as the JSON text that operators carry, and their layout over sizes and slots."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from uniaug_gpu.core import sizes, steps
from uniaug_gpu.core.forms import MAX_UNMADE_SIDE, Form, Size
from uniaug_gpu.core.steps import Step
from uniaug_gpu.kernels.common.codes import CONSTANT

STEPS_VERSION = 1  # exported programs hold the text, so a field is never renamed
CACHED = 128  # entries in each cache that grows with the settings and sizes in use


class Node(NamedTuple):
    step: Step
    slots: range  # its columns of the plan. Nobody else adds offsets
    source: Form
    result: Form


def segment_text(steps: Sequence[Step]) -> str:
    stored = []
    for step in steps:
        fields = {field.name: getattr(step, field.name) for field in dataclasses.fields(step)}
        stored.append([type(step).__name__, fields])
    return json.dumps({"version": STEPS_VERSION, "steps": stored}, separators=(",", ":"))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


@functools.lru_cache(CACHED)
def read_steps(text: str) -> tuple[Step, ...]:
    stored = json.loads(text)
    if stored["version"] > STEPS_VERSION:
        raise ValueError(f"steps of format version {stored['version']} need a newer uniaug_gpu")
    found = []
    for name, fields in stored["steps"]:
        kind = getattr(steps, name, None)
        if not (isinstance(kind, type) and issubclass(kind, Step)):
            raise ValueError(f"the step {name!r} needs a newer uniaug_gpu")
        found.append(kind(**{field: _frozen(value) for field, value in fields.items()}))
    return tuple(found)


def _in_own_units(step: Any, form: Form) -> Step:
    if not step.fill_in_levels:
        return step
    fill = tuple(level * form.limits[1] / 255 for level in step.fill)
    return dataclasses.replace(step, fill=fill, fill_in_levels=False)


def lay_out(text: str, widths: Sequence[int] | None, form: Form) -> tuple[Node, ...]:
    """Walk the steps from a batch of this form. `widths` are the slots that a replayed plan gives
    each; by default they are those that it draws."""
    nodes, slot = [], 0
    for number, step in enumerate(read_steps(text)):
        width = step.slots if widths is None else widths[number]
        slots = range(slot, slot + width)
        nodes.append(
            Node(
                _in_own_units(step.for_channels(form.channels), form),
                slots,
                form,
                step.result(form),
            )
        )
        form, slot = nodes[-1].result, slot + width
    return tuple(nodes)


def joined(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Make one node of the mixing steps of a choice, so that no partner is already mixed."""
    found = list(nodes[:1])
    for before, node in itertools.pairwise(nodes):
        if isinstance(node.step, steps.Mix) and node.step.excludes(before.step):
            found[-1] = found[-1]._replace(slots=range(found[-1].slots.start, node.slots.stop))
        else:
            found.append(node)
    return tuple(found)


def resizes_each(node: Node) -> bool:
    return node.result.size is None and node.step.rule is not None


def list_rules(nodes: Sequence[Node]) -> tuple[sizes.Rule, ...]:
    """The rules of the nodes that resize a list and keep it a list."""
    return tuple(node.step.rule for node in nodes if node.step.rule and resizes_each(node))


def drawn_sizes(nodes: Sequence[Node], values: Tensor) -> np.ndarray | None:
    """(B, 2), if the nodes are one that draws sizes."""
    if nodes and isinstance(nodes[0].step, steps.Sized):
        return nodes[0].step.drawn_sizes(values.numpy(force=True))
    return None


def stage_sizes(
    nodes: Sequence[Node], first: np.ndarray, drawn: np.ndarray | None = None
) -> np.ndarray:
    """(stages, B, 2): a list's (B, 2) sizes, then those after each of its rules."""
    return sizes.stages(list_rules(nodes), first, drawn)


def stage_numbers(nodes: Sequence[Node]) -> list[int]:
    """Which of the `stage_sizes` each node gets, if it gets a list."""
    return list(itertools.accumulate(map(resizes_each, nodes[:-1]), initial=0))[: len(nodes)]


def extreme_sizes(node: Node, staged: np.ndarray | None, stage: int) -> list[Size]:
    """The sizes that a node gets and that may break a limit. `staged` is for a list."""
    if node.source.size is not None:
        return [node.source.size]
    if staged is None:
        return []
    height, width = staged[stage].T
    measures = height, width, height / width  # every limit is on one of these
    rows = {int(row) for measure in measures for row in (measure.argmin(), measure.argmax())}
    return [(int(height[row]), int(width[row])) for row in sorted(rows)]


def check_sizes(nodes: Sequence[Node], staged: np.ndarray | None) -> None:
    """Raise if a node cannot apply to its batch, or with `staged` to an image of its list."""
    for node, stage, after in itertools.zip_longest(nodes, stage_numbers(nodes), nodes[1:]):
        is_cropped = after and isinstance(after.step, steps.Crop) and after.step.mode == CONSTANT
        for size in extreme_sizes(node, staged, stage):
            if is_cropped and isinstance(node.step, steps.Resize):
                node.step.check_size(size, MAX_UNMADE_SIDE)
            else:
                node.step.check_size(size)


def limits_list(nodes: Sequence[Node]) -> bool:
    """Whether `check_sizes` has anything to check in a list."""
    on_list = [type(node.step) for node in nodes if node.source.size is None]
    return any(kind.check_size is not Step.check_size for kind in on_list)
