"""Finds the compiled code that has made the call of rte's C library which is under way."""

from libc.stdint cimport uintptr_t

import os

cdef extern from "c_library.h":
    struct c_call:
        const char* name
        void* caller
    c_call* rte_c_call()

cdef extern from *:
    """
    #include <dlfcn.h>
    #include <link.h>
    #include <unwind.h>

    struct stack { int depth; uintptr_t addresses[96]; };

    static _Unwind_Reason_Code note_frame(struct _Unwind_Context* frame, void* data) {
        struct stack* stack = data;
        stack->addresses[stack->depth++] = _Unwind_GetIP(frame);
        return stack->depth < 96 ? _URC_NO_REASON : _URC_END_OF_STACK;
    }

    static void unwind(struct stack* stack) {
        stack->depth = 0;
        _Unwind_Backtrace(note_frame, stack);
    }

    struct place { uintptr_t address; const char* binary; };

    static int look_in_binary(struct dl_phdr_info* binary, size_t size, void* data) {
        struct place* place = data;
        uintptr_t offset = place->address - binary->dlpi_addr;
        for (int i = 0; i < binary->dlpi_phnum; i++) {
            const ElfW(Phdr)* segment = &binary->dlpi_phdr[i];
            if (segment->p_type == PT_LOAD && offset - segment->p_vaddr < segment->p_memsz) {
                *place = (struct place){offset, binary->dlpi_name};
                return 1;
            }
        }
        return 0;
    }

    /* Make the address one within its binary. Code that was compiled at run time has none. */
    static int find_binary(struct place* place) { return dl_iterate_phdr(look_in_binary, place); }

    static const char* exported_name(uintptr_t address) {
        Dl_info info;
        return dladdr((void*)address, &info) && info.dli_sname ? info.dli_sname : "";
    }
    """
    struct stack:
        int depth
        uintptr_t addresses[96]
    struct place:
        uintptr_t address
        const char* binary
    void unwind(stack* frames)
    bint find_binary(place* where)
    const char* exported_name(uintptr_t address)

# Their frames stand for their callers, as do those of a PMPI wrapper's functions.
cdef tuple BINDINGS = ("libmpifort", "libmpichfort", "libmpicxx", "libmpichcxx", "interposer.")

cdef dict callers = {}  # by return address
cdef object BINDING = object()


def call_under_way():
    """Return its name, or None; and its caller's binary, offset and exported name, or None."""
    cdef c_call* call = rte_c_call()
    cdef stack frames
    if call.name == NULL:
        return None, None
    caller = caller_at(<uintptr_t>call.caller)
    if caller is BINDING:
        unwind(&frames)
        addresses = [frames.addresses[i] for i in range(frames.depth)]
        caller = first_of_users(addresses, <uintptr_t>call.caller)
    return call.name.decode(), caller


cdef object first_of_users(list addresses, object start):
    for address in addresses[addresses.index(start):] if start in addresses else ():
        if (caller := caller_at(address)) is not BINDING:
            return caller
    return None


cdef object caller_at(uintptr_t address):
    if address not in callers:
        callers[address] = describe(address - 1)  # the call itself: what follows may be another line
    return callers[address]


cdef object describe(uintptr_t address):
    cdef place where = place(address, NULL)
    if not find_binary(&where):
        return None
    binary = os.path.realpath(os.fsdecode(where.binary) or "/proc/self/exe")
    name, function = os.path.basename(binary), os.fsdecode(exported_name(address))
    if name.startswith(BINDINGS) or function.upper().startswith(("MPI_", "PMPI_")):
        return BINDING
    return None if name.startswith("libffi") else (binary, where.address, function)
