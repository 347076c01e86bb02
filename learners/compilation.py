"""Compiles the learners' few host loops with numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba


def jit_loop[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` at its first call, to run without the GIL, and cache it on disk.

    It must use no function or constant of another file, which numba's own cache would not watch.
    """
    dispatcher = numba.njit(nogil=True)(function)
    with suppress(RuntimeError):  # raised if no cache directory is writable
        dispatcher.enable_caching()
    return cast(Function, dispatcher)
