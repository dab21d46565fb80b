"""With NumPy 2.4, Triton 3.6's interpreter cannot take a scalar as a loop bound. This mends it."""

import functools
from typing import Any

from triton.runtime import interpreter


@functools.cache
def mend_interpreter() -> None:
    patch_tensor = interpreter._patch_lang_tensor

    def patch_index(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)  # its `__index__` calls int() on a 1-D array
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_index
