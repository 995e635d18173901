"""A cached property for objects that are made for every frame."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class cached(Generic[Value]):
    """As `functools.cached_property`. Before Python 3.12, that has one lock for all objects of a class.

    So no two threads could work the property out at once, even for different frames.
    """

    def __init__(self, work_out: Callable[[Any], Value]) -> None:
        self._work_out = work_out
        self.__doc__ = work_out.__doc__

    def __get__(self, owner: Any, _: type | None = None) -> Value:
        if owner is None:
            return self  # type: ignore[return-value]
        # Of two threads that ask at once, both get the first one's: it may be a dict that they go on to fill.
        value: Value = vars(owner).setdefault(self._work_out.__name__, self._work_out(owner))
        return value
