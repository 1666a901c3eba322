"""Stops a rank's clock within the calls that communicate, except for the program's own work there.

In a real run their code takes about a microsecond. Here it runs after a pause, on cold caches, and
takes ten or more for each message that it waits for.
"""

cimport cython

from functools import partial, update_wrapper
from types import MethodType

from rte.mpi import api
from rte.mpi.binding.core import clock
from rte.mpi.binding.core.handle import replace_method
from rte.mpi.coll import objects
from rte.sim.rank.stopwatch import compute, hold, release

cdef tuple VERBS = (  # a method that communicates has one of these in its name
    "send", "recv", "probe", "start", "wait", "test",
    "barrier", "bcast", "gather", "scatter", "alltoall", "reduce", "scan",
)
cdef tuple NUMBERS = (bool, int, float, complex)


def take_off_the_clock():
    for kind in {*api.Cartcomm.__mro__, *api.Prequest.__mro__, api.Message}:
        for name, method in list(vars(kind).items()):
            if not name.startswith("_") and any([verb in name.lower() for verb in VERBS]):
                replace_method(kind, name, untimed(method))
    clock.compute = compute
    objects.one_for_each = partial(compute, objects.one_for_each)  # it may run a generator
    for name in ("reduce", "allreduce", "scan"):
        setattr(objects, name, partial(reduce_on_the_clock, getattr(objects, name)))


cdef object untimed(method):
    if isinstance(method, classmethod):
        return classmethod(Untimed(method.__func__))
    return Untimed(method)


@cython.final
cdef class Untimed:
    """Untimed(function). It has no frame, so tools and reports still see who called."""

    cdef object function
    cdef dict __dict__

    def __init__(self, function):
        self.function = function
        update_wrapper(self, function)

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name):
        return getattr(self.function, name)

    def __reduce__(self):
        return self.__qualname__

    def __call__(self, *arguments, **keywords):
        hold()
        try:
            return self.function(*arguments, **keywords)
        finally:
            release()


def reduce_on_the_clock(reduction, state, obj, operation, *rest):
    return reduction(state, obj, partial(combine, operation), *rest)


def combine(operation, left, right):
    """To time the sum of two numbers would cost a hundred times the sum."""
    are_numbers = type(left) in NUMBERS and type(right) in NUMBERS
    if are_numbers and type(operation) is api.Op and operation.is_predefined:
        return operation(left, right)
    return compute(operation, left, right)
