"""MPI moves an array as it lies in memory, so C order and Fortran order do not mix."""

from typing import Any

Order = tuple[str, tuple[int, ...]] | None  # "C" or "Fortran", and the shape; None if it is both

REMEDY = (
    "the elements would be in the wrong places. Give both arrays one order, as with "
    'np.ascontiguousarray; if you mean it, pass array.ravel("K")'
)


def order_of(array: Any) -> Order:
    """The array is known to be contiguous."""
    shape = tuple(map(int, getattr(array, "shape", ())))
    strides = array.stride() if hasattr(array, "stride") else getattr(array, "strides", None)
    if not strides or 0 in shape:
        return None
    steps = [step for step, length in zip(strides, shape, strict=True) if length > 1]
    if len(steps) < 2:
        return None
    return "C" if steps[0] > steps[-1] else "Fortran", shape


def clash(one: Order, other: Order) -> bool:
    """Shapes that have nothing to do with each other, or are reversed, show a wish to reshape."""
    if not (one and other) or one[0] == other[0]:
        return False
    fewer, more = sorted([one[1], other[1]], key=len)
    if len(fewer) == len(more):  # equal, or joined along one axis
        return sum(ours != theirs for ours, theirs in zip(fewer, more, strict=True)) <= 1
    return fewer in (more[1:], more[:-1])  # stacked


def describe(order: Order) -> str:
    assert order
    return f"a {'x'.join(map(str, order[1]))} array in {order[0]} order"
