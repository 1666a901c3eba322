"""Read a Python process's stacks from its memory.

A signal would run whatever handler the program has set, and cut short a sleep in C. This way the
process takes no part: it may hold the GIL, or be stopped. It opens its own /proc/self/mem and
hands that over with its `rte.base.python_layout`, so no right to ptrace is needed.
"""

import os
import sys
from array import array
from collections.abc import Iterator, Mapping
from contextlib import suppress

Frame = tuple[str, int, str]  # file, line, function

_TRIES = 20  # a running thread may take its frames apart while we follow them
_TORN = (OSError, OverflowError, ValueError)
_FRAME_FIELDS, _FRAME_BYTES = ("frame_code", "frame_instruction", "frame_caller"), 64
_DEEPEST = 1000  # frames of a thread, from the innermost
_MOST_THREADS = _MOST_CHUNKS = 1000
_LONGEST_OBJECT = 1 << 24
_TAG_BITS = 3  # from 3.14, the low bits of a frame's reference to its code
_TRAMPOLINES = ("<shim>", "__init__")  # the "files" of frames that the interpreter adds


def read(memory: int, layout: Mapping[str, int]) -> list[list[Frame]] | None:
    """Return each thread's frames: the main thread first, and the outermost frame first."""
    reader = _Reader(memory, layout)
    for _ in range(_TRIES):
        with suppress(*_TORN):
            return [reader.stack(thread) for thread in reader.threads()]
    return None


class _Reader:
    def __init__(self, memory: int, layout: Mapping[str, int]) -> None:
        self._memory = memory
        self._layout = layout

    def threads(self) -> Iterator[int]:
        thread = self._layout["main_thread"]
        for _ in range(_MOST_THREADS):
            yield thread
            if not (thread := self._field(thread, "thread_newer")):
                return

    def stack(self, thread: int) -> list[Frame]:
        """A frame that ends as we read cuts the chain, which then misses the thread's first."""
        first = self._first_frame(thread)
        for tries_left in reversed(range(_TRIES)):
            with suppress(*_TORN):
                chain = self._chain(thread)
                if first in chain or len(chain) == _DEEPEST or not tries_left:
                    distinct = dict.fromkeys(chain.values())  # a recursion has few
                    known = {at: self._frame(*at) for at in distinct if self._is_python(at[0])}
                    return [known[at] for at in reversed(chain.values()) if at in known]
        raise ValueError("the thread has ended")

    def _first_frame(self, thread: int) -> int:
        oldest, chunk = 0, self._field(thread, "thread_chunk")
        for _ in range(_MOST_CHUNKS):
            if not chunk:
                break
            oldest, chunk = chunk, self._field(chunk, "chunk_older")
        return oldest + self._layout["first_frame"]

    def _chain(self, thread: int) -> dict[int, tuple[int, int]]:
        """Return each frame's code and instruction, with one read a frame, to be quick."""
        holder = self._field(thread, "thread_cframe") if self._layout["thread_cframe"] else thread
        frame = self._field(holder, "current_frame")
        chain: dict[int, tuple[int, int]] = {}
        while frame and frame not in chain and len(chain) < _DEEPEST:
            words = memoryview(self._read(frame, _FRAME_BYTES)).cast("Q")
            code, instruction, caller = (words[self._layout[name] // 8] for name in _FRAME_FIELDS)
            chain[frame], frame = (code & ~_TAG_BITS, instruction), caller
        return chain

    def _is_python(self, code: int) -> bool:
        if not code or self._field(code, "object_type") != self._layout["code_type"]:
            return False
        return self._string(self._field(code, "code_file")) not in _TRAMPOLINES

    def _frame(self, code: int, instruction: int) -> Frame:
        file, name = (self._string(self._field(code, each)) for each in ("code_file", "code_name"))
        return file, self._line(code, instruction), name

    def _line(self, code: int, instruction: int) -> int:
        """The table has had one format since 3.11, so our own Python can decode it."""
        size = 2 * self._field(code, "object_length")
        offsets = (instruction - start for start in self._bytecode_starts(code))
        if (offset := next((each for each in offsets if -2 <= each < size), None)) is None:
            raise ValueError("the frame has been reused")
        line = self._field(code, "code_first_line", size=4)
        table = self._data(self._field(code, "code_lines"), "bytes_data")
        dummy = read.__code__.replace(co_linetable=table, co_firstlineno=line)
        for start, _, number in dummy.co_lines():
            if start > offset:
                break
            line = number or line
        return line

    def _bytecode_starts(self, code: int) -> Iterator[int]:
        """With no GIL, each further thread runs a copy of its own."""
        yield code + self._layout["code_instructions"]
        if self._layout["code_copies"]:
            copies = self._field(code, "code_copies")
            (count,) = array("Q", self._read(copies, 8))
            yield from array("Q", self._read(copies + 8, 8 * count))

    def _string(self, string: int) -> str:
        state, layout = self._field(string, "string_state", size=4), self._layout
        width = 4 if state & layout["ucs4_bit"] else 2 if state & layout["ucs2_bit"] else 1
        start = "ascii_data" if state & layout["ascii_bit"] else "unicode_data"
        points = array({1: "B", 2: "H", 4: "I"}[width], self._data(string, start, width))
        return "".join(map(chr, points))

    def _data(self, address: int, start: str, width: int = 1) -> bytes:
        size = width * self._field(address, "object_length")
        return self._read(address + self._layout[start], size)

    def _field(self, address: int, name: str, size: int = 8) -> int:
        return int.from_bytes(self._read(address + self._layout[name], size), sys.byteorder)

    def _read(self, address: int, size: int) -> bytes:
        if size > _LONGEST_OBJECT or len(data := os.pread(self._memory, size, address)) < size:
            raise ValueError("the object has been freed")
        return data
