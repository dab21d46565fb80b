"""Writes the API reference from the docstrings: `python docs/api.py`."""

import ast
import dataclasses
import enum
import importlib
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import uniaug_gpu as ua
from uniaug_gpu.runtime.module import Augmentation

PAGE = Path(__file__).parent / "reference" / "api.md"
OPENING = """# API

`python docs/api.py` writes this page from the docstrings. Names are in `uniaug_gpu`, unless their
section names another module. Every transform also takes `seed` and `backend`, which
[Augmentation](augmentation.md#back-ends) explains.
"""
# The sections of `uniaug_gpu`, each with the modules whose public names it lists.
SECTIONS = {
    "Whole pipelines": ("interop", "transforms.containers", "transforms.own_code"),
    "Policies": ("transforms.policies", "transforms.sub_policies", "core.spaces"),
    "Geometry": ("transforms.geometry", "transforms.warps", "transforms.sizes"),
    "Detection": ("transforms.layouts", "transforms.targets"),
    "Colour and filters": ("transforms.colour", "transforms.single_ops", "transforms.filters"),
    "Formulas": ("transforms.formulas",),
    "Mixing": ("transforms.mixing",),
    "Normalising, erasing and conversions": (
        "transforms.output",
        "transforms.conversions",
        "transforms.tensor_ops",
    ),
    "Loading and looking": ("loading", "images", "sheets", "inputs.points"),
    "Plans": ("plan", "runtime.functional"),
    "Attention": ("attention", "masks"),
}
PACKAGES = {
    "Models": "models",
    "Training": "experiments.training",
    "Scoring and predicting": "experiments.inference",
    "Comparisons": "experiments.comparison",
    "Grids": "experiments.grid",
    "Studies": "experiments.studies",
    "Data": "experiments.data",
}


def signature(name: str, function: Any, hidden: tuple[str, ...] = ()) -> str:
    own = inspect.signature(function).parameters.values()
    kept = [p.replace(annotation=p.empty) for p in own if p.name not in ("self", *hidden)]
    text = name + re.sub(r"<built-in function (\w+)>", r"\1", str(inspect.Signature(kept)))
    lines = textwrap.fill(re.sub(r"(?<!,) ", "\0", text), 100, subsequent_indent="    ")
    return "```text\n" + lines.replace("\0", " ") + "\n```"


def prose(thing: Any) -> str:
    """A docstring, with its arguments as a list."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text:
        raise ValueError(f"{thing} is public, and has no docstring")
    text = text.replace("Returns:\n    ", "Returns: ")
    text = re.sub(r"^(Args|Attributes):\n", "", text, flags=re.M)
    return re.sub(r"^    ([\w, *]+): ", r"- `\1`: ", text, flags=re.M).replace("\n      ", "\n")


def fields(kind: Any) -> Iterator[str]:
    """The docstrings under a dataclass's fields, which `--help` shows too."""
    for own in filter(dataclasses.is_dataclass, reversed(kind.__mro__)):
        for field, note in itertools.pairwise(ast.parse(inspect.getsource(own)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr):
                yield f"- `{field.target.id}`: {' '.join(note.value.value.split())}"


def entry(name: str, thing: Any) -> Iterator[str]:
    yield f"### {name}"
    if inspect.isclass(thing) and issubclass(thing, enum.Enum):
        yield f"{prose(thing)} Its members are {', '.join(f'`{own.name}`' for own in thing)}."
        return
    is_transform = inspect.isclass(thing) and issubclass(thing, Augmentation)
    if not (inspect.isclass(thing) and issubclass(thing, Exception)):
        yield signature(name, thing, ("seed", "backend") * is_transform)
    yield prose(thing)
    if dataclasses.is_dataclass(thing) and (listed := "\n".join(fields(thing))):
        yield listed
    for own, member in vars(thing).items() if inspect.isclass(thing) else ():
        is_method = inspect.isroutine(member) and not own.startswith("_")
        if is_method and (method := getattr(thing, own)).__doc__:
            yield from (signature(f"{name}.{own}", method), prose(method))


def paragraphs() -> Iterator[str]:
    yield from (OPENING.strip(), "## Calling a transform")
    methods = {
        "": Augmentation.forward,
        ".sample": Augmentation.sample,
        ".invert": Augmentation.invert,
    }
    for name, method in methods.items():
        yield from (signature(f"transform{name}", method), prose(method))
    left = {name: getattr(ua, name) for name in ua.__all__ if callable(getattr(ua, name))}
    for title, modules in SECTIONS.items():
        yield f"## {title}"
        for module in modules:
            for name in [n for n in left if left[n].__module__.startswith(f"uniaug_gpu.{module}")]:
                yield from entry(name, left.pop(name))
    if left:
        raise ValueError(f"no section lists {', '.join(left)}")
    for title, path in PACKAGES.items():
        package = importlib.import_module(f"uniaug_gpu.{path}")
        yield from (f"## {title}", f"These are in `{package.__name__}`.")
        for name in package.__all__:
            if callable(getattr(package, name)):
                yield from entry(name, getattr(package, name))


def page() -> str:
    return "\n\n".join(paragraphs()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
