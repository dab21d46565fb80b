"""The user's functions that build a model or a pipeline."""

from __future__ import annotations

import copy
import functools
import hashlib
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable
from typing import Any, Self

from torch import nn

_NAME = re.compile(r"(?P<module>.+\.py|\w[\w.]*):(?P<function>\w[\w.]*)")


def digest(built: object) -> str:
    """Of how an object prints, which for a module shows its layers and their settings."""
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(built))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _is_built(thing: object) -> bool:
    """Whether it is a model or a pipeline already, and not what makes one."""
    return isinstance(thing, nn.Module) or type(thing).__module__.startswith("torchvision.")


def _name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return f"{_name_of(function.func)}-{digest((function.args, function.keywords))[:8]}"
    if hasattr(function, "__qualname__"):
        return f"{function.__module__}:{function.__qualname__}"
    return f"{_name_of(type(function))}-{digest(function)[:8]}"


class Code(str):
    """A function's name, MODULE:FUNCTION, which is all of it that is stored.

    Only a name that the caller gave has a `function`, or a `folder` to import it from. A name that
    was read from a run folder has neither, so no folder can cause an import.
    """

    function: Callable[..., Any] | None = None
    folder: str | None = None

    @classmethod
    def given(cls, setting: str, value: Any) -> Code:
        if isinstance(value, Code):
            return value
        if callable(value):
            code = cls(_name_of(value))
            code.function = value
            return code
        if not (isinstance(value, str) and _NAME.fullmatch(value)):
            raise ValueError(
                f"{setting}={value!r} must be a function, or its name, as in my_module:build"
            )
        code = cls(value)
        code.folder = os.getcwd()
        return code

    def __deepcopy__(self, _: object) -> Self:
        return self

    def _imported(self, setting: str) -> Any:
        if self.folder is None or not (name := _NAME.fullmatch(self)):
            raise ValueError(
                f"this run's {setting} is your own code, {self}, and a run folder never causes "
                f"code to be imported. Name it again with --{setting}, or {setting}= in Python"
            )
        module, folder = name["module"], self.folder
        if is_file := module.endswith(".py"):
            folder, module = os.path.split(os.path.join(folder, os.path.expanduser(module[:-3])))
        if folder not in sys.path:  # it stays, for what the function imports when it is called
            sys.path.append(folder)
        importlib.invalidate_caches()
        try:
            found: Any = importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise ValueError(f"{setting}={self}: there is no module {module} in {folder}") from None
        where = getattr(found, "__file__", None) or module
        if is_file and not os.path.samefile(os.path.dirname(where) or ".", folder):
            raise ValueError(f"{setting}={self}: {module} already means {where}. Rename your file")
        for part in name["function"].split("."):
            found = getattr(found, part, None)
        if not callable(found):
            raise ValueError(f"{setting}={self}: {where} has no function {name['function']}")
        return found

    def build(self, setting: str, **offered: int) -> Any:
        """Call the function with those of `offered` that it names. The first also goes to a
        required parameter of another name, and for a model, to **options."""
        function = self._imported(setting) if self.function is None else self.function
        if _is_built(function):
            return copy.deepcopy(function)
        signature, first = inspect.signature(function), next(iter(offered))
        parameters = list(signature.parameters.values())
        chosen = {name: own for name, own in offered.items() if name in signature.parameters}
        for own in parameters if first not in chosen else ():
            required = own.default is own.empty and own.kind == own.POSITIONAL_OR_KEYWORD
            if required and own.name not in chosen:
                chosen[own.name] = offered[first]
                break
            if own.kind == own.VAR_KEYWORD and setting == "model":
                chosen[first] = offered[first]
        try:
            signature.bind(**chosen)
        except TypeError as error:
            raise ValueError(
                f"{setting}={self} may take {' and '.join(offered)}, and needs more: {error}"
            ) from None
        return function(**chosen)
