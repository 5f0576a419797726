"""`functools.cached_property` without its lock."""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as lazy
else:

    class lazy(functools.cached_property):  # noqa: N801
        """On Python 3.11 all instances share one lock, so a value that waits on threads hangs."""

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))


__all__ = ["lazy"]
