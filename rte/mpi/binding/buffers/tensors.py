"""Arrays that lack the buffer protocol: those with DLPack, or with CUDA's array interface.

To describe a GPU's array is also to wait for the work that its library has queued on it.
"""

from __future__ import annotations

import math
import warnings
from collections import namedtuple
from collections.abc import Sequence
from operator import index

from rte.mpi.base.constants import ERR_BUFFER
from rte.mpi.base.errors import Error, error
from rte.mpi.binding.buffers import cuda
from rte.mpi.binding.buffers.dlpack import read_capsule
from rte.mpi.binding.buffers.typecodes import OPAQUE, layouts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HOST_DEVICES = (1, 3, 11)  # DLPack's CPU, and host memory pinned by CUDA or ROCm
_CUDA_DEVICES = (2, 13)  # its own memory, and managed memory
_ROCM = 10
_FLOAT = 2
_KINDS = {0: "i", 1: "u", _FLOAT: "f", 4: "E", 5: "c", 6: "b"}  # by DLPack's type code
_NO_SYNCHRONIZATION = -1  # a stream
_COPY_IT = (
    "copy it to the host first, as with tensor.cpu() or array.get(), or run with --mpi system"
)


class Tensor(namedtuple("Tensor", "address nbytes readonly code of_device memory array keeper")):
    __slots__ = ()
    address: int
    nbytes: int
    readonly: bool
    code: str  # of its items, for `typecodes.lookup`
    of_device: bool  # by its own account
    memory: int  # its kind, as `cuda` gives it
    array: Any  # None for a bare address
    keeper: object  # the memory is there as long as this and the array are

    @property
    def base(self) -> Any:
        return getattr(self.array, "base", None)

    def wait_until_ready(self) -> None:
        if self.array is None:
            cuda.wait(self.memory, cuda.DEFAULT_STREAM)
        else:
            describe(self.array, True)


def at_address(address: int, nbytes: int) -> Tensor | None:
    """None if it is the host's."""
    memory = cuda.memory_at(address, False)
    return Tensor(address, nbytes, False, "B", True, memory, None, None) if memory else None


def describe(array: Any, try_dlpack: bool) -> Tensor | None:
    """None if it has neither interface. That of a GPU is always tried."""
    if hasattr(array, "__dlpack__") and (try_dlpack or _device_of(array)[0] not in _HOST_DEVICES):
        tensor = _by_dlpack(array)
    elif hasattr(array, "__cuda_array_interface__"):
        tensor = _by_cuda_interface(array)
    else:
        return None
    if (
        tensor.of_device
        and tensor.nbytes
        and not (tensor.memory or cuda.is_readable(tensor.address))
    ):
        raise _refusal(
            f"this {type(array).__name__} is in a GPU's memory that NVIDIA's driver does not know, "
            f"and rte can reach no other; {_COPY_IT}"
        )
    return tensor


def _device_of(array: Any) -> tuple[int, int]:
    kind, number = map(index, array.__dlpack_device__())
    return kind, number


def _capsule(array: Any, **options: int) -> object:
    try:
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # it is older than DLPack 1
        return array.__dlpack__(**options)


def _by_dlpack(array: Any) -> Tensor:
    device, number = _device_of(array)
    of_device = device not in _HOST_DEVICES
    if device == _ROCM:
        raise _refusal(f"rte cannot reach this {type(array).__name__} on an AMD GPU; {_COPY_IT}")
    if device in _CUDA_DEVICES:
        capsule = cuda.wait_for_producer(number, lambda stream: _capsule(array, stream=stream))
    else:
        capsule = _capsule(array, stream=_NO_SYNCHRONIZATION) if of_device else _capsule(array)
    address, readonly, (kind, bits, lanes), shape, strides = read_capsule(capsule)
    if (kind, lanes) == (_FLOAT, 2):
        code = f"c{bits // 4}"
    else:
        code = f"{_KINDS.get(kind)}{bits // 8}" if lanes == 1 else OPAQUE
    nbytes = -(-_count_items(shape, strides, 1) * bits * lanes // 8)
    code = code if code in layouts else OPAQUE
    memory = cuda.memory_at(address, True) if device in _CUDA_DEVICES and nbytes else 0
    return Tensor(address, nbytes, readonly, code, of_device, memory, array, capsule)


def _by_cuda_interface(array: Any) -> Tensor:
    interface = array.__cuda_array_interface__
    address, readonly = interface["data"]
    code = interface["typestr"]
    itemsize = int(code[2:])
    if code[0] not in "<>=|":
        raise _refusal(f"the array's typestr, {code!r}, names no byte order")
    if interface.get("mask") is not None:
        raise _refusal("the array has a mask; fill it first")
    if len(interface.get("descr") or ()) > 1:
        warnings.warn("the array's fields are taken as plain bytes", RuntimeWarning, stacklevel=1)
    nbytes = _count_items(interface["shape"], interface.get("strides"), itemsize) * itemsize
    memory = cuda.memory_at(address, True) if nbytes else 0
    if memory:  # Numba names no stream for an array whose work is on the default one
        cuda.wait(memory, interface.get("stream") or cuda.DEFAULT_STREAM)
    code = OPAQUE if code[1] == "V" else code
    return Tensor(address, nbytes, readonly, code, True, memory, array, None)


def _count_items(shape: Sequence[int], strides: Sequence[int] | None, unit: int) -> int:
    """Raise unless they lie in C or Fortran order, `unit` apart."""
    if min(shape, default=0) < 0:
        raise _refusal(f"the array's shape is {tuple(shape)}")
    count = math.prod(shape)
    if strides is not None and count:
        axes = [axis for axis in zip(shape, strides, strict=True) if axis[0] > 1]
        if not (_is_dense(axes[::-1], unit) or _is_dense(axes, unit)):
            raise _refusal("the array is not contiguous; pass a copy, as from tensor.contiguous()")
    return count


def _is_dense(fastest_first: list[tuple[int, int]], unit: int) -> bool:
    for length, stride in fastest_first:
        if stride != unit:
            return False
        unit *= length
    return True


def _refusal(detail: str) -> Error:
    return error(ERR_BUFFER, detail, BufferError)
