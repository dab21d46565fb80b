"""What a module tells the compiler about itself. Nothing else of it is looked at."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

STEP = "step"  # a built-in one
CODE = "code"  # the user's, on the whole batch
PER_IMAGE = "per image"  # the user's, on each image
CHAIN = "chain"  # its children in turn. With none it does nothing
APPLY = "apply"  # its children in turn, or nothing, by the two weights
CHOICE = "choice"  # one of its children, by their weights
BLEND = "blend"  # all its children, of which each but the first ends with a `Join`
ORDER = "order"  # all its children, in a drawn order
SOME = "some"  # `count` of its children, in their order
BY_SHAPE = "by shape"  # its first child if the images are known to be square, or else its second
EDIT = "edit"  # it changes only boxes or keypoints
VIEWS = "views"  # all its children, each with a result of its own
SANITISE, SET_FORMAT, SET_CLAMPING, CLAMP = "sanitise", "format", "clamping", "clamp"  # the edits

# A pipeline's fingerprint, in plain tuples that `torch.compile` can guard. For each module: its
# declaration's text, its number in the call's list of modules, its mode, whether the user gave it
# hooks or a `forward`, and its children.
Outline = tuple[str, int, bool, bool, tuple["Outline", ...]]


@dataclass(frozen=True)
class Declaration:
    kind: str
    name: str = ""  # for errors
    step: str = ""  # as `segment_text` writes it
    step_on_tensors: str = ""  # if torchvision does it another way on those
    own_ops: list[str] = field(default_factory=list)  # the names of a policy's `extra_ops`
    weights: list[float] = field(default_factory=list)
    count: int = 0
    sizes_may_differ: bool = False  # between a choice's branches
    only_in_training: bool = False  # user's code that is known to be random
    fills: dict[str, list[float]] = field(default_factory=dict)  # if the image's class decides
    named_mask_fill: float | None = None  # from a dict of fills
    positional_mask_fill: float | None = None  # what torchvision would give a `Mask`
    gives_class: str = ""  # the class of image that it would return in torchvision
    gives_plain_tensors: bool = False
    edit: dict[str, Any] = field(default_factory=dict)  # the fields of an `Edit`
    # Of more fields that hold the objects' labels. None says that there are no labels.
    label_keys: list[str] | None = field(default_factory=list)
    target_dtypes: dict[str, str] = field(default_factory=dict)  # by the kind of target

    @property
    def text(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def of(cls, text: str) -> Declaration:
        return cls(**json.loads(text))


def declarations(outline: Outline) -> Iterator[Declaration]:
    """Those of a module and of all within it, in the order in which they run."""
    text, *_, children = outline
    yield Declaration.of(text)
    for child in children:
        yield from declarations(child)


def holds_user_code(outline: Outline) -> bool:
    """Whether a call runs anything but the library's own steps."""
    text, _, _, is_hooked, children = outline
    declared = Declaration.of(text)
    if is_hooked or declared.own_ops or declared.kind in (CODE, PER_IMAGE):
        return True
    return any(map(holds_user_code, children))
