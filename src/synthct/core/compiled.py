"""Compile numba kernels, and keep the result on disk where that can be done."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Return `numba.njit` with these options, cached on disk and releasing the GIL."""

    def decorate(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, nogil=True, **options)(function))
        except RuntimeError:  # Neither the install folder nor the user's home is writable.
            return cast(Function, numba.njit(nogil=True, **options)(function))

    return decorate
