"""What the commands that train or score have in common at a terminal."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable

from tqdm.auto import tqdm


def attended(
    command: str, work: Callable[[], int], stopped: str = "the same command resumes"
) -> int:
    """Work with each warning as plain text, once, and with Ctrl-C as a pause."""
    shown = set[str]()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            tqdm.write(f"uniaug {command}: warning: {message}", sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            return work()
        except KeyboardInterrupt:
            print(f"uniaug {command}: stopped; {stopped}", file=sys.stderr)
            return 130
