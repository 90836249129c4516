"""`bind` for a module's kernels, put off until the first call so that importing compiles nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from hedgerow.compiled.jit import bind


class Direct:
    """A kernel that is bound on its first `call`. Every call must pass C-ordered arrays, and the same types.

    One compiled form serves writable and read-only arrays alike, so nothing stops the kernel from writing to either.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.call: Callable[..., Any] = self._bind_and_call

    def _bind_and_call(self, *arguments: Any) -> Any:
        examples = (np.empty((2,) * a.ndim, a.dtype) if isinstance(a, np.ndarray) else a for a in arguments)
        self.call = bind(self._function, *examples)
        return self.call(*arguments)
