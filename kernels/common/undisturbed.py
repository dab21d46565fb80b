"""Keeps Ctrl-C and forks out of importing and running a compiler.

LLVM calls back into Python, where a KeyboardInterrupt is swallowed and leaves broken code behind.
A process that forks meanwhile gets the compiler's locks, but not the thread that holds them.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")
_busy = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_busy.acquire, after_in_parent=_busy.release, after_in_child=_busy.release
    )


def undisturbed(function: Callable[..., Result], *arguments: Any) -> Result:
    """A fork waits for it. Ctrl-C stops the caller at once, and lets the function finish."""

    def holding_forks_back() -> Result:
        with _busy:
            return function(*arguments)

    main = threading.main_thread()
    if threading.current_thread() is not main or not main.is_alive():  # signals reach only that
        return holding_forks_back()
    helper = ThreadPoolExecutor(1, "uniaug_gpu compiler")
    try:
        return helper.submit(holding_forks_back).result()
    finally:
        helper.shutdown(wait=False)
