"""Where this interpreter keeps its stacks, for the daemon's stack reader and the sampler."""

from cpython.object cimport PyTypeObject
from cpython.pystate cimport PyThreadState_Get

cdef extern from *:
    """
    #include <stddef.h>

    #if PY_VERSION_HEX < 0x030D0000
    #define THREAD_CFRAME offsetof(PyThreadState, cframe)
    #define CURRENT_FRAME offsetof(_PyCFrame, current_frame)
    #else
    #define THREAD_CFRAME 0
    #define CURRENT_FRAME offsetof(PyThreadState, current_frame)
    #endif

    /* _PyInterpreterFrame is in no public header. These hold from 3.11 to 3.15. */
    #define FRAME_CODE (PY_VERSION_HEX < 0x030C0000 ? 32 : 0)
    #define FRAME_CALLER (PY_VERSION_HEX < 0x030C0000 ? 48 : 8)
    #define FRAME_INSTRUCTION 56

    #ifdef Py_GIL_DISABLED
    #define CODE_COPIES offsetof(PyCodeObject, co_tlbc)
    #else
    #define CODE_COPIES 0
    #endif

    #define THREAD_NEWER offsetof(PyThreadState, prev)
    #define THREAD_CHUNK offsetof(PyThreadState, datastack_chunk)
    #define CHUNK_OLDER offsetof(_PyStackChunk, previous)
    #define FIRST_FRAME offsetof(_PyStackChunk, data[1])
    #define OBJECT_TYPE offsetof(PyObject, ob_type)
    #define OBJECT_LENGTH offsetof(PyVarObject, ob_size)
    #define CODE_FILE offsetof(PyCodeObject, co_filename)
    #define CODE_NAME offsetof(PyCodeObject, co_name)
    #define CODE_QUALIFIED_NAME offsetof(PyCodeObject, co_qualname)
    #define CODE_FIRST_LINE offsetof(PyCodeObject, co_firstlineno)
    #define CODE_LINES offsetof(PyCodeObject, co_linetable)
    #define CODE_INSTRUCTIONS offsetof(PyCodeObject, co_code_adaptive)
    #define BYTES_DATA offsetof(PyBytesObject, ob_sval)
    #define STRING_STATE offsetof(PyASCIIObject, state)
    #define ASCII_DATA sizeof(PyASCIIObject)
    #define UNICODE_DATA sizeof(PyCompactUnicodeObject)

    static unsigned string_state(int kind, int ascii) {
        PyASCIIObject string;
        unsigned bits;
        memset(&string, 0, sizeof(string));
        string.state.kind = kind;
        string.state.ascii = ascii;
        memcpy(&bits, &string.state, sizeof(bits));
        return bits;
    }
    """
    const size_t THREAD_CFRAME, CURRENT_FRAME, THREAD_NEWER, OBJECT_TYPE, OBJECT_LENGTH
    const size_t FRAME_CODE, FRAME_CALLER, FRAME_INSTRUCTION, THREAD_CHUNK, CHUNK_OLDER, FIRST_FRAME
    const size_t CODE_FILE, CODE_NAME, CODE_QUALIFIED_NAME, CODE_FIRST_LINE, CODE_LINES
    const size_t CODE_INSTRUCTIONS, CODE_COPIES
    const size_t BYTES_DATA, STRING_STATE, ASCII_DATA, UNICODE_DATA
    PyTypeObject PyCode_Type
    unsigned string_state(int kind, int ascii)


def describe():
    """Return addresses, offsets and bit masks. The calling thread is taken for the main one."""
    return {
        "main_thread": <size_t>PyThreadState_Get(),
        "code_type": <size_t>&PyCode_Type,
        "thread_newer": THREAD_NEWER,
        "thread_cframe": THREAD_CFRAME,
        "thread_chunk": THREAD_CHUNK,
        "chunk_older": CHUNK_OLDER,
        "first_frame": FIRST_FRAME,
        "current_frame": CURRENT_FRAME,
        "frame_code": FRAME_CODE,
        "frame_caller": FRAME_CALLER,
        "frame_instruction": FRAME_INSTRUCTION,
        "object_type": OBJECT_TYPE,
        "object_length": OBJECT_LENGTH,
        "code_file": CODE_FILE,
        "code_name": CODE_NAME,
        "code_qualified_name": CODE_QUALIFIED_NAME,
        "code_first_line": CODE_FIRST_LINE,
        "code_lines": CODE_LINES,
        "code_instructions": CODE_INSTRUCTIONS,
        "code_copies": CODE_COPIES,
        "bytes_data": BYTES_DATA,
        "string_state": STRING_STATE,
        "ascii_data": ASCII_DATA,
        "unicode_data": UNICODE_DATA,
        "ascii_bit": string_state(0, 1),
        "ucs2_bit": string_state(2, 0),
        "ucs4_bit": string_state(4, 0),
    }
