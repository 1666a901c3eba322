"""What all MPI objects share. As in C, each is a handle: copies refer to one state.

A state gets its number when somebody asks for it. Once a C library may read numbers straight from
the objects (`share_with_c`), all but requests and messages get theirs when they are made.
"""

cimport cython
from cpython.object cimport Py_TPFLAGS_HEAPTYPE, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.type cimport PyType_Modified
from libc.stdint cimport intptr_t, uintptr_t

from _operator import index
from _weakref import ref

from rte.mpi.base import errors
from rte.mpi.base.handle_values import HANDLE_VALUES

cdef extern from *:
    """
    #define allocate(cls, arguments, keywords) (cls)->tp_new(cls, arguments, keywords)
    """
    object allocate(type cls, tuple arguments, void* keywords)

cdef extern from "handles.h":
    bint rte_handle_predefine(uint32_t handle, void* entry)
    uint32_t rte_handle_add(uint32_t null, void* entry)
    void* rte_handle_object(uint32_t handle)
    void rte_handle_remove(uint32_t handle)

# Their numbers last as long as something refers to them. Any other object's lasts until Free.
cdef tuple ENDED_WITHOUT_FREE = ("REQUEST", "MESSAGE", "ERRHANDLER")
cdef tuple MADE_TOO_OFTEN_TO_NUMBER = ("REQUEST", "MESSAGE")
cdef dict NULLS = {name[:-5]: value for name, value in HANDLE_VALUES.items() if name[-5:] == "_NULL"}

cdef dict constants = {}    # by name
cdef dict names = {}        # of the constants, by kind and id of state
cdef dict entries = {}      # of the constants and of all that were asked their number, by id of state
cdef object table_lock = object()   # for `entries` and the engine's table
cdef bint is_shared = False

adopt = None    # ``adopt(kind, number)`` gives the state of an object that C has made, or None


cdef class Handle:
    """A null handle's state is None. ``_kind`` is the family, spelled as in COMM_NULL."""

    _kind = ""

    def __cinit__(self, other=None):
        if other is not None:
            if not isinstance(other, Handle) or other._kind != self._kind:
                raise TypeError(f"cannot make a {type(self).__name__} of {type(other).__name__}")
            self.referent = state_in(other)
            self._check_copy()
        if is_shared:
            point_at(self, self.referent)

    @property
    def _state(self):
        return state_in(self)

    @_state.setter
    def _state(self, state):
        point_at(self, state)

    def __eq__(self, other):
        if not isinstance(other, Handle) or other._kind != self._kind:
            return NotImplemented
        return state_in(self) is state_in(other)

    def __bool__(self):
        return state_in(self) is not None

    def __repr__(self):
        name = self._constant_name()
        return f"MPI.{name}" if name else f"<MPI.{type(self).__name__} at {id(state_in(self)):#x}>"

    def __reduce__(self):
        name = self._constant_name()
        if name is None:
            raise ValueError(f"cannot serialize a {type(self).__name__}: it belongs to one process")
        return name if constants[name] is self else (type(self), (constants[name],))

    @classmethod
    def _of(cls, state):
        return handle_of(cls, state)

    def _check_copy(self):
        """Raise if this class does not suit the state that it has been given."""

    def _live(self):
        if (state := state_in(self)) is None:
            raise errors.null_handle(self._kind)
        return state

    def _constant_name(self):
        return names.get((self._kind, id_of(state_in(self))))

    def _release(self):
        """Become null, as after Free. A constant stays as it is."""
        if constants.get(self._constant_name()) is not self:
            point_at(self, None)

    def _destroy(self):
        """`_release`, and the object's number becomes stale."""
        if self._constant_name() is None:
            destroy(self)
        else:
            self._release()

    def free(self):
        """Call Free, unless the handle is null or predefined."""
        if self._constant_name() is not None:
            self._release()
        elif state_in(self) is not None:
            self.Free()

    @property
    def handle(self):
        """`toint` as an unsigned word, as mpi4py gives it."""
        return <uintptr_t><intptr_t>number_of(self)

    @classmethod
    def fromhandle(cls, handle):
        """Return the object with this `handle`."""
        return cls._of(state_for(cls._kind, as_number(cls._kind, handle)))

    def toint(self):
        """Return the object's number in this process. A predefined object has MPICH's."""
        return number_of(self)

    @classmethod
    def fromint(cls, arg, /):
        """Return the object for which `toint` gave this number."""
        return cls.fromhandle(arg)

    def py2f(self):
        """Return the object's handle for Fortran, which is `toint`."""
        return number_of(self)

    @classmethod
    def f2py(cls, arg):
        """Return the object for which `py2f` gave this number."""
        return cls.fromhandle(arg)


cdef inline uintptr_t id_of(object state) noexcept:
    """``id``, without the cost of its audit event."""
    return <uintptr_t><void*>state


cdef Handle handle_of(type cls, object state):
    cdef Handle handle = allocate(cls, (), NULL)
    point_at(handle, state)
    return handle


cdef int destroy(Handle handle) except -1:
    """``_destroy``, for a handle that is no constant's."""
    forget(id_of(state_in(handle)))
    return point_at(handle, None)


@cython.final
cdef class Entry:
    """What the engine's table points to. `entries` keeps it alive."""


cdef Entry new_entry(str kind, object state):
    cdef Entry entry = Entry.__new__(Entry)
    entry.kind, entry.state = kind, state
    return entry


cdef int32_t number_of(Handle handle) except? -1:
    return number_for(handle._kind, state_in(handle))


cdef int32_t number_for(str kind, object state) except? -1:
    cdef uint32_t null = NULLS[kind]
    cdef Entry entry
    if state is None:
        return <int32_t>null
    key = id(state)
    with cython.critical_section(table_lock):
        if (entry := entries.get(key)) is None:
            entry = new_entry(kind, state)
            if kind in ENDED_WITHOUT_FREE:
                entry.state = ref(state, lambda _: forget(key))
            entry.number = rte_handle_add(null, <void*>entry)
            if not entry.number:
                raise MemoryError
            entries[key] = entry
    return <int32_t>entry.number


cdef uint32_t as_number(str kind, object given) except? 0:
    number = index(given)
    if number >> 31 not in (-1, 0, 1, 0x1_FFFF_FFFF):  # it may be negative, also as a word
        raise no_such_object(kind, given)
    return number & 0xFFFF_FFFF


cdef object state_for(str kind, uint32_t number):
    if number == <uint32_t>NULLS[kind]:
        return None
    cdef void* found
    cdef Entry entry
    with cython.critical_section(table_lock):
        found = rte_handle_object(number)
        entry = None if found == NULL else <Entry>found
    if entry is None:
        if adopt is None or (state := adopt(kind, number)) is None:
            raise no_such_object(kind, <int32_t>number)
        return state
    if entry.kind != kind:
        detail = f"handle {<int32_t>number} is of kind {entry.kind.title()}, not {kind.title()}"
        raise errors.error(errors.class_of_kind(kind), detail)
    return entry.state() if type(entry.state) is ref else entry.state


cdef object no_such_object(str kind, object number):
    detail = f"no object has handle {number}: it was freed, or never made in this process"
    return errors.error(errors.class_of_kind(kind), detail)


cdef inline int point_at(Handle handle, object state) except -1:
    refer(handle, state, 0)
    if not (is_shared and handle._kind):  # the runtime's own have no kind, and C never sees them
        return 0
    if state is None or handle._kind not in MADE_TOO_OFTEN_TO_NUMBER:
        show_number(handle)
    return 0


cdef int show_number(Handle handle) except -1:
    """Put it where C reads it, unless another thread has changed the handle meanwhile."""
    state = state_in(handle)
    cdef uint32_t number = number_for(handle._kind, state)
    with cython.critical_section(handle):
        if handle.referent is state:
            handle.ob_mpi = handle.referent_number = number
    return 0


cdef int follow_number(Handle handle) except -1:
    """C has written into the object, as ``MPI_Comm_dup(old, &new.ob_mpi)`` does."""
    refer(handle, state_for(handle._kind, handle.ob_mpi), handle.ob_mpi)
    return 0


cdef uint32_t* address_of_number(Handle handle) except NULL:
    share_with_c()
    if handle.ob_mpi == handle.referent_number == 0:
        show_number(handle)
    return &handle.ob_mpi


cpdef share_with_c():
    """Keep each object's number in `ob_mpi` from now on."""
    global is_shared
    if is_shared:
        return
    import gc

    is_shared = True
    for each in [*constants.values(), *gc.get_objects()]:  # a forked rank's constants are frozen
        if isinstance(each, Handle) and each._kind:
            if state_in(each) is None or each._kind not in MADE_TOO_OFTEN_TO_NUMBER:
                show_number(each)
    for each in constants.values():
        address_of_number(each)


cdef int forget(object key) except -1:
    cdef Entry entry
    with cython.critical_section(table_lock):
        if (entry := entries.pop(key, None)) is not None:
            rte_handle_remove(entry.number)
    return 0


def predefine(str name, Handle handle):
    """Make a handle the constant ``MPI.<name>``."""
    cdef Entry entry
    constants[name] = handle
    names[handle._kind, id(handle.referent)] = name
    if handle.referent is not None:
        forget(id(handle.referent))  # it may have got a number as it was made
        entry = new_entry(handle._kind, handle.referent)
        entry.number = HANDLE_VALUES[name]
        with cython.critical_section(table_lock):
            entries[id(handle.referent)] = entry
            if not rte_handle_predefine(entry.number, <void*>entry):
                raise MemoryError
    if is_shared:
        refer(handle, handle.referent, HANDLE_VALUES[name])
    return handle


def constant(str name):
    return constants[name]


def move_to_public_module(value):
    """Have a class or function say that it is of ``rte.MPI``, so that pickles name no other."""
    if not isinstance(value, type):
        value.__module__ = "rte.MPI"
        return
    replace_method(value, "__module__", "rte.MPI")
    if not (<PyTypeObject*>value).tp_flags & Py_TPFLAGS_HEAPTYPE:  # a compiled class has a C name
        name = f"rte.MPI.{value.__name__}".encode()
        Py_INCREF(name)
        (<PyTypeObject*>value).tp_name = name


def replace_method(owner, str name, method):
    """``setattr`` that compiled classes cannot refuse."""
    (<dict>(<PyTypeObject*>owner).tp_dict)[name] = method
    PyType_Modified(owner)
