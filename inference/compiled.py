"""Numba's decorators with the project's options, keeping the functions' types."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "fastmath": True, "error_model": "numpy"}


def compiled(function: Function) -> Function:
    """Compile a function that releases the GIL, so that threads can share its work."""
    return cast(Function, numba.njit(**_OPTIONS)(function))


def per_voxel(function: Function) -> Function:
    """Compile a function that allocates nothing, which spares it counting references to arrays."""
    options: dict[str, Any] = _OPTIONS | {"_nrt": False, "forceinline": True}
    return cast(Function, numba.njit(**options)(function))
