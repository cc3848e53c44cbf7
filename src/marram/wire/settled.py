"""A structure that nobody will change, and that is therefore written only once."""

from collections.abc import Callable
from typing import Any, TypeVar

from marram.wire.model import Shape

T = TypeVar("T")


class Settled(dict[str, Any]):
    _written: tuple[Shape, Any] | None = None

    def written(self, shape: Shape, write: Callable[[Shape, dict[str, Any]], T]) -> T:
        """A shape belongs to one service, and so has one way to be written."""
        if self._written is None or self._written[0] is not shape:
            self._written = shape, write(shape, self)
        written: T = self._written[1]
        return written
