"""Frozen dataclasses that are quick to define, for the library's own use.

`dataclass(frozen=True)` compiles six methods for each class, which would be a third of the import.
Here only `__init__` is compiled, and it is mypy that refuses an assignment.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

T = TypeVar("T")


@overload
def frozen(cls: type[T], /) -> type[T]: ...
@overload
def frozen(*, eq: bool) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, *, eq: bool = True) -> Any:
    """Instances are compared and hashed by their fields, or without `eq` by identity."""

    def define(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or its signature would be worked out
        dataclass(cls, repr=False, eq=False)
        shown = [each.name for each in fields(cls) if each.repr]
        key = attrgetter("__class__", *(each.name for each in fields(cls)))

        def describe(self: Any) -> str:
            listed = ", ".join([f"{name}={getattr(self, name)!r}" for name in shown])
            return f"{type(self).__qualname__}({listed})"

        cls.__repr__ = vars(cls).get("__repr__", describe)
        if eq:
            cls.__eq__ = lambda self, other: type(other) is type(self) and key(self) == key(other)
            cls.__hash__ = vars(cls).get("__hash__") or (lambda self: hash(key(self)))
        return cls

    return define if cls is None else define(cls)
