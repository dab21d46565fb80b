"""Compiles a call's Triton kernels side by side.

Triton compiles each kernel at its first launch, one after another. So a new call is first
rehearsed: its launches only start their compilations, on threads, and its results are thrown away.
"""

from __future__ import annotations

import contextvars
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

NOTICE_SECONDS = 3.0

_log = logging.getLogger("uniaug_gpu")
_kernels = contextvars.ContextVar[set[str] | None]("rehearsed kernels", default=None)


def rehearsed_kernels() -> set[str] | None:
    """The names of those that the rehearsal has met so far, or None in a real call."""
    return _kernels.get()


def _notify(kernels: set[str]) -> None:
    _log.warning(
        "uniaug_gpu is compiling GPU kernels (%s). They are kept on disk for later runs.",
        ", ".join(sorted(kernels)),
    )


def _rehearse(call: Callable[[], object]) -> None:
    import triton

    kernels: set[str] = set()
    _kernels.set(kernels)
    threads = ThreadPoolExecutor(thread_name_prefix="uniaug_gpu compiler")
    notice = threading.Timer(NOTICE_SECONDS, _notify, [kernels])
    try:
        with triton.AsyncCompileMode(threads):
            call()
            notice.start()
    finally:
        notice.cancel()
        threads.shutdown(wait=False)  # after Ctrl-C they finish, since Triton keeps their futures


def rehearse(call: Callable[[], object]) -> None:
    """Compile what the call would launch. It must leave nothing behind but its results."""
    import triton

    if rehearsed_kernels() is None and not triton.knobs.runtime.interpret:
        contextvars.copy_context().run(_rehearse, call)  # Triton 3.6 keeps its mode after an error
