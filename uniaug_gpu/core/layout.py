"""Steps as the JSON text that operators carry, and their layout over sizes and slots."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from uniaug_gpu.core import steps
from uniaug_gpu.core.forms import Form
from uniaug_gpu.core.steps import Step

STEPS_VERSION = 1  # exported programs hold the text, so a field is never renamed
CACHED = 128  # entries in each cache that grows with the settings and sizes in use


class Node(NamedTuple):
    step: Step
    slots: range  # its columns of the plan. Nobody else adds offsets
    source: Form
    result: Form


def step_text(step: Step) -> str:
    own = {field.name: getattr(step, field.name) for field in dataclasses.fields(step)}
    return json.dumps([type(step).__name__, own], separators=(",", ":"))


def segment_text(texts: list[str]) -> str:
    """Join the texts of consecutive steps, in a way that Dynamo can trace."""
    return '{"version":' + str(STEPS_VERSION) + ',"steps":[' + ",".join(texts) + "]}"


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


def lay_out(text: str, widths: Sequence[int] | None, form: Form) -> tuple[Node, ...]:
    """Walk the steps from a batch of this form. `widths` are the slots that a replayed plan gives
    each; by default they are those that it draws."""
    nodes, slot = [], 0
    for number, step in enumerate(read_steps(text)):
        width = step.slots if widths is None else widths[number]
        nodes.append(Node(step, range(slot, slot + width), form, step.result(form)))
        form, slot = nodes[-1].result, slot + width
    return tuple(nodes)
