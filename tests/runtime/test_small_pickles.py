import pickle

from hypothesis import example, given, settings
from hypothesis import strategies as some

from rte.mpi.engine.pickling import dump

SCALARS = some.one_of(
    some.none(), some.booleans(), some.integers(), some.floats(), some.text(), some.binary()
)
LISTS = some.lists(SCALARS)


class Flag(int):
    pass


@settings(derandomize=True, max_examples=300)
@given(SCALARS | LISTS | LISTS.map(tuple) | some.dictionaries(SCALARS, SCALARS | LISTS))
@example([2**31 - 1, 2**31, -1, -(2**63), 2**63 - 1, -0.0, "", "x" * 255])
@example({f"{key}" * 255: "y" * 255 for key in range(9)})
@example([2**63, "x" * 256])
@example(list(range(5000)))
def test_an_object_comes_back_as_the_standard_pickle_would_bring_it(obj):
    assert repr(dump(obj).load()) == repr(pickle.loads(pickle.dumps(obj)))


def test_subclasses_and_cycles_are_kept():
    cycle = [Flag(1)]
    cycle.append(cycle)
    copy = dump(cycle).load()
    assert type(copy[0]) is Flag and copy[1] is copy
