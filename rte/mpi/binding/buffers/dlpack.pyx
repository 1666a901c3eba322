"""Opens the capsule that ``__dlpack__`` returns. The structures are those of DLPack 1."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef struct DLTensor:
    char* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides        # in items; NULL for C order
    uint64_t byte_offset

cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void* manager
    void* deleter
    uint64_t flags
    DLTensor tensor

cdef enum:
    READ_ONLY = 1


def read_capsule(capsule):
    """Return ``(address, readonly, (code, bits, lanes), shape, strides)``.

    The capsule is not consumed: while it lives the memory does, and its destructor cleans up.
    """
    cdef DLManagedTensorVersioned* managed
    cdef DLTensor* tensor
    cdef bint readonly = False
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        managed = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        if managed.major != 1:
            raise BufferError(f"the array has DLPack version {managed.major}, and only 1 is known")
        tensor, readonly = &managed.tensor, managed.flags & READ_ONLY
    elif PyCapsule_IsValid(capsule, "dltensor"):
        tensor = <DLTensor*>PyCapsule_GetPointer(capsule, "dltensor")
    else:
        raise BufferError(f"__dlpack__ returned {capsule!r}, which is not a fresh DLPack capsule")
    if tensor.ndim < 0 or (tensor.ndim and tensor.shape == NULL):
        raise BufferError("the DLPack capsule has no valid shape")
    return (
        <size_t>tensor.data + tensor.byte_offset,
        readonly,
        (tensor.code, tensor.bits, tensor.lanes),
        [length for length in tensor.shape[:tensor.ndim]],
        [stride for stride in tensor.strides[:tensor.ndim]] if tensor.strides else None,
    )
