"""The names of ``typing`` that the runtime uses, without the tenth that its import adds to a job.

A type checker sees the real ones. Chapters that load on first use need not come here.
"""

from collections import namedtuple

__all__ = [
    "TYPE_CHECKING", "Any", "Final", "NamedTuple", "NoReturn", "Protocol", "Self", "TypeAlias",
    "final",
]  # fmt: skip

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Final, NamedTuple, NoReturn, Protocol, Self, TypeAlias, final
else:
    Any = Final = NoReturn = Protocol = Self = TypeAlias = object

    def final(cls):
        return cls

    class _TupleMaker(type):
        def __new__(cls, name, bases, body):
            written = super().__new__(cls, name, (), body)
            if not bases:
                return written
            fields = written.__annotations__
            defaults = [body.pop(field) for field in fields if field in body]
            base = namedtuple(name, fields, defaults=defaults)
            return type(name, (base,), {**body, "__slots__": ()})

    class NamedTuple(metaclass=_TupleMaker):
        pass
