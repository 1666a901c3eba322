"""Samples one thread's Python stack, and writes the `.stacks` file of the trace format.

The sampler is a thread that Python does not know of. It takes neither the GIL nor a signal, so it
interrupts no system call, and sees a rank that is in a long C call or asleep. The rank runs on
meanwhile, so its memory is read through /proc/self/mem, where a stale pointer is an error and not
a crash.

All ranks are sampled at the same moments. Otherwise some rank of a large job would be paused in
every step, and all would wait for it. The moments are irregular, so that no loop keeps time with
them.
"""

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from cpython.object cimport PyTypeObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdio cimport FILE, fflush, fprintf, fputc, fputs, snprintf, sscanf
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, strrchr
from posix.fcntl cimport O_CLOEXEC, O_RDONLY, open
from posix.stdio cimport open_memstream
from posix.time cimport CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME_ID, clock_gettime, timespec
from posix.unistd cimport close, getpid, pread, write

import os

cdef extern from * nogil:
    """
    #include <poll.h>
    #include <pthread.h>
    #include <sched.h>
    #include <sys/eventfd.h>
    #include <sys/resource.h>
    #include <sys/syscall.h>

    #define load(word) __atomic_load_n(word, __ATOMIC_RELAXED)

    /* Return whether the time has passed with nothing to read. */
    static int sleep_unless_woken(int alarm, int64_t nanoseconds) {
        struct timespec time = {nanoseconds / 1000000000, nanoseconds % 1000000000};
        return ppoll(&(struct pollfd){alarm, POLLIN}, 1, &time, NULL) <= 0;
    }

    /* Since Linux 6.6, a thread that wakes lets the running one use up its time slice, or yield.
       A rank yields inside MPI, which would get too many samples. From 6.12 a shorter slice goes
       first. */
    static void ask_for_short_slices(void) {
        struct {
            uint32_t size, policy;
            uint64_t flags;
            int32_t nice;
            uint32_t priority;
            uint64_t runtime, deadline, period;
        } wish = {sizeof(wish), SCHED_OTHER, .runtime = 100000};
        wish.nice = getpriority(PRIO_PROCESS, 0);
        syscall(SYS_sched_setattr, 0, &wish, 0);
    }

    static long own_task(void) { return syscall(SYS_gettid); }
    static int task_exists(long task) { return !syscall(SYS_tgkill, getpid(), task, 0); }
    """
    ctypedef unsigned long pthread_t
    const int EFD_CLOEXEC
    PyTypeObject PyUnicode_Type
    uint32_t PyUnicode_READ(int width, const void* data, size_t index)
    size_t load(const size_t* word)
    bint sleep_unless_woken(int alarm, int64_t nanoseconds)
    void ask_for_short_slices()
    long own_task()
    bint task_exists(long task)
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_join(pthread_t, void**)
    int pthread_setname_np(pthread_t, const char*)
    pthread_t pthread_self()
    int sched_yield()
    int eventfd(unsigned count, int flags)
    int eventfd_write(int alarm, uint64_t count)
    int eventfd_read(int alarm, uint64_t* count)
    void rewind(FILE*)

cdef enum:
    SHORTEST_PERIOD = 5_000_000     # nanoseconds
    REST = 100                      # times the CPU time of a sample, which so costs 1% at most
    TRIES = 4                       # the thread may take its frames apart while we follow them
    DEEPEST = 4096                  # frames, from the innermost
    REMEMBERED = 4096               # places in the program
    MOST_THREADS = 4096
    PAGE = 4096
    FRAME_BYTES = 64
    CODE_BYTES = 256
    LONGEST_NAME = 1000             # characters
    LONGEST_LINE_TABLE = 1 << 22
    TAG_BITS = 3                    # from 3.14, the low bits of a frame's reference to its code

cdef enum:                          # the words of rte.mpi.hooks.focus
    THREAD_STATE, TASK, CALL_NAME

cdef struct Layout:                 # as rte.base.python_layout describes it
    size_t code_type, thread_cframe, thread_chunk, chunk_older, first_frame, current_frame
    size_t frame_code, frame_caller, frame_instruction, object_type, object_length
    size_t code_file, code_qualified_name, code_first_line, code_lines, code_instructions
    size_t code_copies
    size_t bytes_data, string_state, ascii_data, unicode_data, ascii_bit, ucs2_bit, ucs4_bit

cdef struct Frame:
    size_t code, instruction

cdef struct Source:                 # tells a code object from an earlier one at its address
    size_t name, file, lines
    int64_t first_line

cdef struct Place:
    Frame frame
    Source source
    uint32_t number                 # in the file; 0 if it is no Python function's
    uint64_t checked                # in which sample

cdef struct State:
    Layout layout
    const size_t* focus
    int output, memory, alarm, stat, schedstat
    long task, own_task
    int64_t offset, most, due, latest, cost
    long long queued
    uint64_t chance, ticks, samples
    uint32_t numbers
    FILE* text
    char* buffer
    size_t length
    int depth
    uint32_t[DEEPEST] stack         # of the sample before, from the outermost
    Frame[DEEPEST] frames           # from the innermost
    Place[REMEMBERED] places


@cython.final
cdef class Sampler:
    """Sampler(output, layout, focus, offset, most)

    `focus` is the address of the words that say which thread to look at. `offset` is added to every
    time. Once there would be more than `most` samples in the run so far, they grow rarer.
    """

    cdef State* state       # never freed: after a failure, the thread outlives the interpreter
    cdef pthread_t thread
    cdef bint is_running
    cdef int process        # a forked child has this object, but not its thread

    def __init__(self, int output, dict layout, size_t focus, int64_t offset, int64_t most):
        cdef State* it = <State*>calloc(1, sizeof(State))
        if it == NULL:
            raise MemoryError
        it.text = open_memstream(&it.buffer, &it.length)
        if it.text == NULL:
            raise MemoryError
        it.layout, it.focus, it.output = layout, <size_t*>focus, output
        it.offset, it.most, it.latest = offset, most, now(CLOCK_MONOTONIC) + offset
        it.memory, it.stat, it.schedstat = os.open("/proc/self/mem", os.O_RDONLY), -1, -1
        it.alarm = eventfd(0, EFD_CLOEXEC)
        if it.alarm < 0:
            PyErr_SetFromErrno(OSError)
        self.state, self.process = it, getpid()

    def start(self):
        """The thread inherits the caller's mask of signals."""
        cdef int failure = 0
        with cython.critical_section(self):
            if not self.is_running and getpid() == self.process:
                failure = pthread_create(&self.thread, NULL, run, self.state)
                self.is_running = not failure
        if failure:
            raise OSError(failure, os.strerror(failure))

    def stop(self):
        """Return once the kernel no longer counts the thread, which is a moment after the join."""
        cdef uint64_t count
        with cython.critical_section(self):
            if self.is_running and getpid() == self.process:
                self.is_running = False
                eventfd_write(self.state.alarm, 1)
                pthread_join(self.thread, NULL)
                eventfd_read(self.state.alarm, &count)
                while task_exists(self.state.own_task):
                    sched_yield()


cdef void* run(void* state) noexcept nogil:
    cdef State* it = <State*>state
    cdef int64_t used, charged = 0
    it.own_task = own_task()
    pthread_setname_np(pthread_self(), "rte-sampler")
    ask_for_short_slices()
    while sleep_unless_woken(it.alarm, until_due(it)):
        sample(it)
        if not flush(it):  # a full disk ends the sampling, and not the job
            break
        used = now(CLOCK_THREAD_CPUTIME_ID)
        it.cost, charged = it.cost + (used - charged - it.cost) // 16, used  # a moving mean
    return NULL


cdef int64_t until_due(State* it) noexcept nogil:
    """Every rank draws the same ticks. One whose samples cost too much takes every second, fourth
    or eighth, so it still pauses only when the others do."""
    cdef int64_t time = now(CLOCK_MONOTONIC) + it.offset
    cdef int64_t period = max(<int64_t>SHORTEST_PERIOD, it.due // it.most)
    cdef uint64_t stride = 1
    while <int64_t>stride * period < REST * it.cost:
        stride *= 2
    while it.due <= time or it.ticks % stride:
        period = max(<int64_t>SHORTEST_PERIOD, it.due // it.most)
        it.chance = it.chance * 6364136223846793005ULL + 1442695040888963407ULL
        it.due += period // 2 + <int64_t>((it.chance >> 16) % <uint64_t>period)
        it.ticks += 1
    return it.due - time


cdef int64_t now(int clock) noexcept nogil:
    cdef timespec time
    clock_gettime(clock, &time)
    return <int64_t>time.tv_sec * 1_000_000_000 + time.tv_nsec


# Writing

cdef void sample(State* it) noexcept nogil:
    """Write the places that are new, and then how the stack differs from the one before."""
    follow_task(it, load(it.focus + TASK))
    cdef bint asleep = is_asleep(it)
    cdef size_t call, thread = load(it.focus + THREAD_STATE), first = first_frame(it, thread)
    cdef int64_t time
    cdef int count
    for _ in range(TRIES):
        time, call = now(CLOCK_MONOTONIC) + it.offset, load(it.focus + CALL_NAME)
        count = follow_frames(it, thread, first)
        if count >= 0 and call == load(it.focus + CALL_NAME):
            break
    if count < 0:
        return  # the next sample stands for this one's time too
    cdef int i, depth = 0, kept = 0
    cdef uint32_t number
    it.samples += 1
    for i in reversed(range(count)):
        if number := number_of(it, it.frames[i]):
            kept += kept == depth < it.depth and it.stack[depth] == number
            it.stack[depth] = number
            depth += 1
    fprintf(it.text, "[%lld,%lld,", <long long>time, <long long>(time - it.latest))
    fprintf(it.text, "%lld,%d,", queued_since_last(it), asleep)
    write_string(it, call)
    fprintf(it.text, ",%d", kept)
    for i in range(kept, depth):
        fprintf(it.text, ",%u", it.stack[i])
    fputs("]\n", it.text)
    it.depth, it.latest = depth, time


cdef uint32_t number_of(State* it, Frame frame) noexcept nogil:
    """Define the place if it is new. Return 0 for a frame that has no code."""
    cdef Place* place = &it.places[((frame.code >> 4) * 31 + frame.instruction // 2) % REMEMBERED]
    cdef bint is_known = not memcmp(&place.frame, &frame, sizeof(Frame))
    if is_known and place.checked == it.samples:  # in a recursion
        return place.number
    cdef char[CODE_BYTES] code
    cdef Layout* at = &it.layout
    if not copy(it, code, frame.code, at.code_instructions):
        return 0
    if word(code + at.object_type) != at.code_type:
        return 0
    cdef Source source = Source(
        word(code + at.code_qualified_name), word(code + at.code_file), word(code + at.code_lines),
        (<int32_t*>(code + at.code_first_line))[0],
    )
    if not is_known or memcmp(&place.source, &source, sizeof(Source)):
        it.numbers += 1
        place.frame, place.source, place.number = frame, source, it.numbers
        fprintf(it.text, '{"frame":%u,"function":', place.number)
        write_string(it, source.name)
        fputs(',"file":', it.text)
        write_string(it, source.file)
        fprintf(
            it.text, ',"first":%d,"line":%d}\n', <int>source.first_line,
            line_at(it, source, offset_of(it, frame)),
        )
    place.checked = it.samples
    return place.number


cdef void write_string(State* it, size_t string) noexcept nogil:
    """Write a str as JSON, or its end if it is long. Anything else comes out empty."""
    cdef Layout* at = &it.layout
    cdef uint32_t[LONGEST_NAME] data
    cdef size_t i, start, width = 1, length = 0, state
    cdef uint32_t point
    if string and field(it, string + at.object_type) == <size_t>&PyUnicode_Type:
        state, length = field(it, string + at.string_state), field(it, string + at.object_length)
        width = 4 if state & at.ucs4_bit else 2 if state & at.ucs2_bit else 1
        start = string + (at.ascii_data if state & at.ascii_bit else at.unicode_data)
        if length > LONGEST_NAME:
            start, length = start + width * (length - LONGEST_NAME), LONGEST_NAME
        if not copy(it, data, start, width * length):
            length = 0
    fputc(c'"', it.text)
    for i in range(length):
        point = PyUnicode_READ(width, data, i)
        if 0x10000 <= point <= 0x10FFFF:
            fprintf(it.text, "\\u%04x\\u%04x", 0xD7C0 + (point >> 10), 0xDC00 + (point & 0x3FF))
        elif point < c' ' or point > c'~' or point == c'"' or point == c'\\':
            fprintf(it.text, "\\u%04x", point & 0xFFFF)
        else:
            fputc(point, it.text)
    fputc(c'"', it.text)


cdef bint flush(State* it) noexcept nogil:
    cdef bint is_whole = not fflush(it.text)
    is_whole = is_whole and write(it.output, it.buffer, it.length) == <ssize_t>it.length
    rewind(it.text)
    return is_whole


# Reading

cdef int follow_frames(State* it, size_t thread, size_t first) noexcept nogil:
    """Fill `frames`, and return how many there are.

    A frame that ends as we read cuts the chain, which then misses the thread's first. That is -1.
    """
    cdef Layout* at = &it.layout
    cdef char[PAGE + FRAME_BYTES] page      # a frame's callers lie below it: one read gets many
    cdef size_t low = 0, high = 0
    cdef size_t holder = field(it, thread + at.thread_cframe) if at.thread_cframe else thread
    cdef size_t frame = field(it, holder + at.current_frame)
    cdef int count = 0
    cdef bint is_whole = False
    cdef char* fields
    while frame and count < DEEPEST:
        if not low <= frame <= high:
            low, high = frame - frame % PAGE, frame
            if not copy(it, page, low, high + FRAME_BYTES - low):
                return -1
        fields = page + (frame - low)
        it.frames[count].code = word(fields + at.frame_code) & ~(<size_t>TAG_BITS)
        it.frames[count].instruction = word(fields + at.frame_instruction)
        is_whole |= frame == first
        frame, count = word(fields + at.frame_caller), count + 1
    # A thread that runs no Python, as in a C program, has at most the interpreter's own frame.
    return count if is_whole or count <= 1 or count == DEEPEST else -1


cdef size_t first_frame(State* it, size_t thread) noexcept nogil:
    cdef size_t oldest = 0, chunk = field(it, thread + it.layout.thread_chunk)
    for _ in range(DEEPEST):
        if not chunk:
            break
        oldest, chunk = chunk, field(it, chunk + it.layout.chunk_older)
    return oldest + it.layout.first_frame


cdef size_t offset_of(State* it, Frame frame) noexcept nogil:
    """The instruction's, in the bytecode. With no GIL, each further thread runs a copy of that."""
    cdef Layout* at = &it.layout
    cdef size_t copies, offset, i
    if at.code_copies:
        copies = field(it, frame.code + at.code_copies)
        for i in range(min(field(it, copies), <size_t>MOST_THREADS)):
            offset = frame.instruction - field(it, copies + sizeof(size_t) * (1 + i))
            if offset < 2 * field(it, frame.code + at.object_length):
                return offset
    return frame.instruction - frame.code - at.code_instructions


cdef int line_at(State* it, Source source, size_t offset) noexcept nogil:
    """Decode CPython's table of locations, which has had one format since 3.11.

    Return the function's first line for an offset beyond the code, as of a frame that was reused.
    """
    cdef size_t size = field(it, source.lines + it.layout.object_length) % LONGEST_LINE_TABLE
    cdef uint8_t* table = <uint8_t*>calloc(size + 1, 1)
    cdef size_t i, reached = 0
    cdef int form, line = source.first_line
    if table != NULL and copy(it, table, source.lines + it.layout.bytes_data, size):
        for i in range(size):
            if table[i] & 128:  # only an entry's first byte has that bit
                form = table[i] >> 3 & 15
                if 10 <= form <= 14:  # the others stay on their line, or have none
                    line += form - 10 if form <= 12 else step(table + i + 1)
                reached += 2 * ((table[i] & 7) + 1)
                if reached > offset:
                    break
    free(table)
    return line if reached > offset else source.first_line


cdef int step(const uint8_t* digits) noexcept nogil:
    """Decode a signed number of six bits a byte, with the sign in its lowest bit."""
    cdef unsigned i, value = 0
    for i in range(5):
        value |= (digits[i] & 63) << 6 * i
        if not digits[i] & 64:
            break
    return -<int>(value >> 1) if value & 1 else <int>(value >> 1)


cdef long long queued_since_last(State* it) noexcept nogil:
    """Return how long the thread has waited for a core since the sample before, or -1."""
    cdef char[64] text
    cdef long long ran = 0, before = it.queued
    text[max(pread(it.schedstat, text, sizeof(text) - 1, 0), 0)] = 0
    sscanf(text, "%lld %lld", &ran, &it.queued)
    return it.queued - before if ran and before >= 0 else -1


cdef bint is_asleep(State* it) noexcept nogil:
    """The state follows the thread's name, which is in brackets and may hold any."""
    cdef char[64] text
    text[max(pread(it.stat, text, sizeof(text) - 1, 0), 0)] = 0
    cdef const char* bracket = strrchr(text, c')')
    return bracket != NULL and bracket[1] and bracket[2] != c'R'


cdef void follow_task(State* it, long task) noexcept nogil:
    cdef char[64] path
    if task != it.task:
        close(it.stat)
        close(it.schedstat)
        snprintf(path, sizeof(path), "/proc/self/task/%ld/stat", task)
        it.stat = open(path, O_RDONLY | O_CLOEXEC)
        snprintf(path, sizeof(path), "/proc/self/task/%ld/schedstat", task)
        it.schedstat = open(path, O_RDONLY | O_CLOEXEC)
        it.task, it.queued = task, -1


cdef inline bint copy(State* it, void* to, size_t address, size_t size) noexcept nogil:
    return pread(it.memory, to, size, address) == <ssize_t>size


cdef inline size_t field(State* it, size_t address) noexcept nogil:
    cdef size_t value
    return value if copy(it, &value, address, sizeof(value)) else 0


cdef inline size_t word(const char* bytes) noexcept nogil:
    cdef size_t value
    memcpy(&value, bytes, sizeof(value))
    return value
