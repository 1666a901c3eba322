"""The registry's part of Finalize, which must also work after the interpreter has shut down.

A program need not call Finalize. But a rank that fails must not wait for the others, and only a C
exit handler learns the exit status.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.string cimport strlen
from posix.unistd cimport getpid

from . cimport system as linux
from .progress cimport wait_for_descriptor

cdef int registry = -1, listener = -1, rank_pid = 0


def prepare(int registry_fd, int listener_fd):
    """From now on, a clean exit of this process implies `take_leave`."""
    global registry, listener, rank_pid
    registry, listener, rank_pid = registry_fd, listener_fd, getpid()
    linux.on_exit(at_exit, NULL)


def turn_away_callers_at(int listener_fd):
    """For a port that was opened after `prepare`."""
    global listener
    listener = listener_fd


def take_leave():
    """Wait until all ranks are here, moving their messages meanwhile, and sign off."""
    global rank_pid
    cdef bint answered = False
    rank_pid = 0
    say(b"cmd=barrier_in\n")
    while not answered:
        PyErr_CheckSignals()
        with nogil:
            answered = hear()
    with nogil:
        sign_off()


cdef void at_exit(int status, void* unused) noexcept nogil:
    if status == 0 and getpid() == rank_pid:
        say(b"cmd=barrier_in\n")
        while not hear():
            pass
        sign_off()


cdef void sign_off() noexcept nogil:
    say(b"cmd=finalize\n")
    while not hear():
        pass


cdef void say(const char* line) noexcept nogil:
    linux.send(registry, line, strlen(line), linux.MSG_NOSIGNAL)


cdef bint hear() noexcept nogil:
    """Wait for the end of a reply, or of the registry. False means that it is yet to come."""
    cdef char[256] reply
    if not wait_for_descriptor(registry, listener):
        return False
    cdef ssize_t size = linux.recv(registry, reply, sizeof(reply), 0)
    return size <= 0 or reply[size - 1] == b"\n"
