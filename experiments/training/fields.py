"""Checks the fields of a frozen dataclass, whose values may come from Python, TOML or JSON."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal

import tyro

from uniaug_gpu.core import arguments

_LARGEST = 2**63 - 1
_hints: Any = functools.cache(typing.get_type_hints)


def _switched(words: list[str]) -> bool:
    word = " ".join(words).lower() or "true"
    if word not in ("true", "false"):
        raise ValueError(f"give true, false or nothing, not {word!r}")
    return word == "true"


# A bool whose default is the recipe's. On the command line, the flag alone means true.
Switch = Annotated[
    bool | None,
    tyro.constructors.PrimitiveConstructorSpec(
        nargs="*",
        metavar="[true|false]",
        instance_from_str=_switched,
        is_instance=lambda value: value in (None, True, False),
        str_from_instance=lambda value: [str(value)],
    ),
]


def _one_word(metavar: str) -> Any:
    """On the command line, a function is given by its name."""
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar=metavar,
        instance_from_str=lambda words: words[0],
        is_instance=lambda _: True,
        str_from_instance=lambda value: [str(value)],
    )


NameOrFunction = Annotated[str | Callable[..., Any], _one_word("NAME|MODULE:FUNCTION")]
OptionalFunction = Annotated[str | Callable[..., Any] | None, _one_word("MODULE:FUNCTION")]


def _plain(name: str, value: Any, hint: Any, least: float) -> Any:
    kind, options = typing.get_origin(hint), typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        return None if value is None else _plain(name, value, options[0], least)
    if kind is Literal:
        return arguments.one_of(name, value, options)
    if kind is tuple:
        return tuple(_plain(name, item, options[0], least) for item in arguments.listed(value))
    if hint is int:
        if isinstance(value, numbers.Integral) and int(value) < least:
            raise ValueError(f"{name} must be at least {least}, got {value}")
        return arguments.integer(name, value, int(least), _LARGEST)
    if hint is float:
        return arguments.number(name, value, least, math.inf)
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, hint):
        raise TypeError(f"{name} must be {'a string' if hint is str else 'a bool'}, got {value!r}")
    return value


def check_fields(instance: Any, least: Mapping[str, float]) -> None:
    """Make each value a plain one of its field's type. Numbers start at `least`, or else at 0."""
    hints = _hints(type(instance))
    for field in dataclasses.fields(instance):
        name = field.name
        value = _plain(name, getattr(instance, name), hints[name], least.get(name, 0))
        object.__setattr__(instance, name, value)


def check_names(kind: type, names: Iterable[str]) -> None:
    known = [field.name for field in dataclasses.fields(kind)]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(known)}"
            raise ValueError(f"{name!r} is not a setting; {hint}")
