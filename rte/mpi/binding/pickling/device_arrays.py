"""GPU arrays inside objects.

The pickle holds how to make an empty array like the one that was sent, and the bytes go beside it,
as a large NumPy array's do. So an array arrives on the receiver's current device, where PyTorch's
own pickle would name the sender's. JAX's own pickle does that already.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from pickle import PickleBuffer
from typing import Any, NamedTuple

from rte.mpi.binding.buffers.memory import buffer
from rte.mpi.binding.buffers.region import parse


class _Parts(NamedTuple):
    dense: Any  # the array's items with no gaps, for `parse`
    make: Callable[..., tuple[Any, Any]]  # returns a new array, and the same of that
    arguments: tuple[Any, ...]


def reduce(array: Any) -> tuple[Any, ...] | None:
    """Return what ``__reduce__`` would, or None to leave the array to its own."""
    kind = type(array)
    take_apart = _BY_CLASS.get((kind.__module__.partition(".")[0], kind.__name__))
    parts = take_apart(array) if take_apart else None
    if parts is None:
        return None
    source = parse([parts.dense, "B"])
    data = buffer.allocate(source.size)
    source.copy_to(parse(data, True))
    return _rebuild, (PickleBuffer(data), parts.make, *parts.arguments)


def _rebuild(data: Any, make: Callable[..., tuple[Any, Any]], *arguments: Any) -> Any:
    array, dense = make(*arguments)
    parse(data).copy_to(parse([dense, "B"], True))
    return array


def _order(array: Any) -> str | None:
    return "C" if array.flags["C_CONTIGUOUS"] else "F" if array.flags["F_CONTIGUOUS"] else None


def _cupy_parts(array: Any) -> _Parts | None:
    if sys.modules["cupy"].cuda.runtime.is_hip or array.dtype.kind == "V":
        return None
    dense = array if _order(array) else array.copy(order="C")
    return _Parts(dense, _new_cupy, (dense.shape, dense.dtype, _order(dense)))


def _new_cupy(*arguments: Any) -> tuple[Any, Any]:
    array = importlib.import_module("cupy").empty(*arguments)
    return array, array


def _numba_parts(array: Any) -> _Parts:
    return _Parts(array, _new_numba, (array.shape, array.dtype, None, _order(array)))


def _new_numba(*arguments: Any) -> tuple[Any, Any]:
    array = importlib.import_module("numba.cuda").device_array(*arguments)
    return array, array


def _torch_parts(tensor: Any) -> _Parts | None:
    torch = sys.modules["torch"]
    is_special = tensor.is_nested or tensor.is_quantized or tensor.layout != torch.strided
    if not tensor.is_cuda or torch.version.hip or is_special or vars(tensor):
        return None
    dense = tensor.detach().resolve_conj().resolve_neg()
    if torch.empty_like(dense, device="meta").stride() != dense.stride():
        dense = dense.clone()  # it has gaps; this keeps the order of the axes
    arguments = tuple(dense.shape), dense.stride(), dense.dtype, tensor.requires_grad
    return _Parts(_torch_bytes(dense), _new_torch, arguments)


def _new_torch(shape: Any, strides: Any, dtype: Any, requires_grad: bool) -> tuple[Any, Any]:
    tensor = sys.modules["torch"].empty_strided(shape, strides, dtype=dtype, device="cuda")
    dense = _torch_bytes(tensor)
    return tensor.requires_grad_(requires_grad), dense


def _torch_bytes(dense: Any) -> Any:
    return dense.detach().as_strided((dense.numel(),), (1,)).view(sys.modules["torch"].uint8)


_BY_CLASS: dict[tuple[str, str], Callable[[Any], _Parts | None]] = {
    ("cupy", "ndarray"): _cupy_parts,
    ("numba", "DeviceNDArray"): _numba_parts,
    ("torch", "Tensor"): _torch_parts,  # a Parameter pickles itself as one of these
}
