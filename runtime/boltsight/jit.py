"""How kernels are compiled."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile on first call, without the GIL, and keep the machine code on disk."""
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))
