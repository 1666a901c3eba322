"""A small library of GPU arrays, on the driver's API alone, so that it runs on a real one too.

An array's values arrive late, on its own stream. It is read on a stream that waits for nothing.
"""

import ctypes
import resource
from ctypes import byref, c_int, c_size_t, c_void_p

import numpy as np

libcuda = ctypes.CDLL("libcuda.so.1")
libc = ctypes.CDLL(None)
IS_STAND_IN = hasattr(libcuda, "stand_in_calls")
DEFAULT_STREAM, NON_BLOCKING, NOT_READY = 1, 1, 600
OUT_OF_MEMORY, DEINITIALIZED, ECC_ERROR, KILLED = 2, 4, 214, -1

# The stand-in has a descriptor for each allocation.
resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)


def call(name, *arguments):
    """Integers go as 64 bits."""
    words = [c_size_t(each) if isinstance(each, int) else each for each in arguments]
    result = getattr(libcuda, name)(*words)
    assert result == 0, f"{name} gave {result}"


def make(name, *arguments, kind=c_void_p):
    made = kind()
    call(name, byref(made), *arguments)
    return made.value


def calls(name):
    return libcuda.stand_in_calls(name.encode())


def fail(name, result, after=0):
    libcuda.stand_in_fail(name.encode(), ctypes.c_long(after), result)


def use_device(number):
    """It wraps round if there are fewer."""
    call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", number % DEVICES))


def current_device():
    return make("cuCtxGetDevice", kind=c_int)


def new_stream():
    return make("cuStreamCreate", NON_BLOCKING)


call("cuInit", 0)
DEVICES = make("cuDeviceGetCount", kind=c_int)
use_device(0)


def allocate(size, allocator="plain"):
    if allocator == "pool":
        address = make("cuMemAllocAsync", size, DEFAULT_STREAM)
        call("cuStreamSynchronize", DEFAULT_STREAM)
        return address
    if allocator == "managed":
        return make("cuMemAllocManaged", size, 1)
    return make({"plain": "cuMemAlloc_v2", "pinned": "cuMemAllocHost_v2"}[allocator], size)


class Memory:
    def __init__(self, values, allocator="plain", stream=None):
        values = np.asarray(values)
        self.shape, self.dtype, self.nbytes = values.shape, values.dtype, values.nbytes
        self.context, self.device = make("cuCtxGetCurrent"), current_device()
        self.stream, self._aside = stream or new_stream(), new_stream()
        self.address = allocate(self.nbytes or 1, allocator)
        self._staged = allocate(self.nbytes or 1)
        self._is_managed = allocator == "managed"
        self.set(values)

    def _copy_now(self, target, source):
        call("cuMemcpyAsync", target, source, self.nbytes, self._aside)
        call("cuStreamSynchronize", self._aside)

    def set(self, values):
        """Only queue the change, as a kernel's launch does. The last one must have run."""
        values = np.ascontiguousarray(np.broadcast_to(np.asarray(values, self.dtype), self.shape))
        call("cuCtxPushCurrent_v2", self.context)
        self._copy_now(self._staged, values.ctypes.data)
        if not IS_STAND_IN:
            call("cuLaunchHostFunc", self.stream, libc.usleep, 5000)
        call("cuMemcpyAsync", self.address, self._staged, self.nbytes, self.stream)
        make("cuCtxPopCurrent_v2")

    def get(self):
        """What is there now, whatever is queued."""
        values = np.empty(self.shape, self.dtype)
        call("cuCtxPushCurrent_v2", self.context)
        self._copy_now(values.ctypes.data, self.address)
        make("cuCtxPopCurrent_v2")
        return values

    def settled(self):
        """What is there once its stream has run, for an array that a call might have overtaken."""
        call("cuStreamSynchronize", self.stream)
        return self.get()

    def free(self):
        call("cuMemFree_v2", self.address)
        call("cuMemFree_v2", self._staged)


class InterfaceArray(Memory):
    """As Numba's is, which names no stream if it is the default one."""

    @property
    def __cuda_array_interface__(self):
        return {
            "data": (self.address, False),
            "shape": self.shape,
            "typestr": self.dtype.str,
            "stream": None if self.stream == DEFAULT_STREAM else self.stream,
            "version": 3,
        }


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *[(name, ctypes.c_int32) for name in ("device_type", "device", "ndim")],
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        *[(name, c_void_p) for name in ("strides", "offset", "manager", "deleter")],
    )


_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_CAPSULE_NAME = b"dltensor"


class Array(Memory):
    """It has DLPack, and like PyTorch's it must be exported on its own device."""

    is_bfloat = False  # though NumPy holds the items as uint16

    def __dlpack_device__(self):
        return 13 if self._is_managed else 2, self.device

    def __dlpack__(self, *, stream):
        assert stream > 2 and current_device() == self.device
        event = make("cuEventCreate", 2)
        call("cuEventRecord", event, self.stream)
        call("cuStreamWaitEvent", stream, event, 0)
        call("cuEventDestroy_v2", event)
        code = 4 if self.is_bfloat else "iuf..cb".index(self.dtype.kind)
        shape = (ctypes.c_int64 * len(self.shape))(*self.shape)
        item = code, 8 * self.dtype.itemsize, 1
        self._tensor = _Tensor(self.address, *self.__dlpack_device__(), len(shape), *item, shape)
        return _new_capsule(ctypes.addressof(self._tensor), _CAPSULE_NAME, None)


def anywhere(values, place):
    """An array of one of three kinds, by a number. The first is the host's."""
    return [np.array, Array, InterfaceArray][place % 3](values)


def values_of(array):
    return array if isinstance(array, np.ndarray) else array.get()


def pattern(length, seed=0, dtype="u1"):
    """Numbers below 100, which repeat only with a prime period."""
    period = np.random.default_rng(seed).integers(0, 100, 1009).astype(dtype)
    return np.resize(period, length)
