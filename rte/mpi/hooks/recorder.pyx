"""Writes a rank's events as the records of docs/reference/trace-format.md."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t
from libc.string cimport memcpy

import json
from _thread import RLock

from rte.mpi.binding.core.comm_state cimport BaseCommState
from rte.mpi.hooks cimport events
from rte.mpi.hooks.events cimport ABSENT, FINDS, NAMES, Call, Message, Observer, Roll, Site

from rte.mpi.base.constants import ANY_SOURCE, PROC_NULL, ROOT

cdef extern from *:
    """#define publish(field, value) __atomic_store_n(field, value, __ATOMIC_RELEASE)"""
    void publish(uint16_t* field, uint16_t value)

cdef enum:                  # as in rte.protocol.trace_format
    TEXT = 1
    BEGIN, END, SEND, RECEIVE, INTERNAL_SEND, INTERNAL_RECEIVE, COMPLETE

cdef struct Record:
    uint16_t kind           # stored last: the daemon may be reading, or the rank be killed
    uint16_t thread
    uint32_t number
    int64_t time
    int64_t size
    int64_t extra
    int32_t peer
    int32_t tag
    uint32_t comm
    uint32_t serial

cdef enum:
    TEXT_A_RECORD = 46

cdef enum:                  # the format's own numbers, which are not MPI's
    ANY_PEER = -1
    NULL_PEER = -2
    ROOT_PEER = -4

cdef dict SPECIAL_PEERS = {ANY_SOURCE: ANY_PEER, PROC_NULL: NULL_PEER, ROOT: ROOT_PEER}


cdef inline int recorded(int peer) noexcept:
    return peer if peer >= 0 or peer == ABSENT else SPECIAL_PEERS.get(peer, ABSENT)


@cython.final
cdef class Recorder(Observer):
    """Recorder(next_window, offset, internals)

    ``next_window()`` returns zeroed memory for the records to come, or None to end the recording.
    It is asked when the last is full. `offset` is added to every time.
    """

    cdef Record* cursor
    cdef Record* limit
    cdef Record spare       # takes the records once there is no window
    cdef unsigned char[::1] window
    cdef object next_window
    cdef object turn        # held while Python code runs, since other threads may then record
    cdef int64_t offset
    cdef uint32_t sites, comms

    def __init__(self, next_window, int64_t offset, bint internals):
        self.next_window, self.offset, self.wants_internals = next_window, offset, internals
        self.turn = RLock()

    def define(self, **facts):
        """Record a JSON object."""
        cdef events.Thread outer = events.mute()
        cdef Record* record
        cdef bytes text
        cdef Py_ssize_t start
        try:
            text = json.dumps(facts).encode()
            text += b" " * (TEXT_A_RECORD - 1 - len(text) % TEXT_A_RECORD) + b"\n"
            with self.turn, cython.critical_section(events.tools_lock):
                for start in range(0, len(text), TEXT_A_RECORD):
                    record = self.next()
                    memcpy(&record.thread, <char*>text + start, TEXT_A_RECORD)
                    publish(&record.kind, TEXT)
        finally:
            events.unmute(outer)

    cdef int begin(self, Call call) except -1:
        cdef uint32_t site = call._site.recorded_as or self.define_site(call._site)
        cdef uint32_t comm = self.number_of(call._comm_state)
        return self.put(BEGIN, Record(
            0, call.thread, call.number, call.began, call.requests, site, recorded(call.partner),
            call.label, comm, 0,
        ))

    cdef int end(self, Call call) except -1:
        cdef uint32_t comm = self.number_of(call._comm_state)
        if comm and call._site.traits & NAMES:
            if call._comm_state.name != (<Roll>call._comm_state.roll).recorded_name:
                self.define_comm(call._comm_state)
        return self.put(END, Record(
            0, call.thread, call.number, call.latest, call.sent, call.received,
            recorded(call.partner) if comm and call._site.traits & FINDS else ANY_PEER, call.label,
            comm, call.collective,
        ))

    cdef int message(self, Message message) except -1:
        cdef uint32_t comm = self.number_of(message._comm_state)
        cdef int kind = INTERNAL_SEND if message._is_internal else SEND
        return self.put(kind + message.is_received, Record(
            0, 0, message.within, message.moment, message.size, message.posted_in, message.peer,
            message.tag, comm, message.serial,
        ))

    cdef int completed(self, Call call, Call origin) except -1:
        return self.put(COMPLETE, Record(
            0, call.thread, call.number, call.latest, 0, origin.number, 0, 0, 0, 0
        ))

    cdef inline int put(self, uint16_t kind, Record content) except -1:
        cdef Record* record = self.next()
        content.time += self.offset
        record[0] = content
        publish(&record.kind, kind)
        return 0

    cdef inline Record* next(self) except NULL:
        while self.cursor == self.limit:
            if self.next_window is None:
                return &self.spare
            self.change_window()
        self.cursor += 1
        return self.cursor - 1

    cdef int change_window(self) except -1:
        cdef events.Thread outer = events.mute()
        try:
            with self.turn:
                if self.cursor == self.limit and self.next_window is not None:
                    self.window = None
                    self.window = window = self.next_window()
                    if window is None:
                        self.next_window = None
                    else:
                        self.cursor = <Record*>&self.window[0]
                        self.limit = self.cursor + self.window.shape[0] // sizeof(Record)
        finally:
            events.unmute(outer)
        return 0

    cdef uint32_t define_site(self, Site site) except 0:
        self.sites += 1
        cdef uint32_t number = self.sites
        self.define(
            site=number, name=site.name, kind=site.kind, file=site.file, line=site.line,
            caller=site.caller,
        )
        site.recorded_as = number
        return number

    cdef inline int64_t number_of(self, BaseCommState comm_state) except -1:
        if comm_state is None:
            return 0
        if comm_state.roll is not None and (<Roll>comm_state.roll).recorded_as:
            return (<Roll>comm_state.roll).recorded_as
        return self.define_comm(comm_state)

    cdef uint32_t define_comm(self, BaseCommState comm_state) except 0:
        cdef Roll roll = events.roll_of(comm_state)
        self.comms += not roll.recorded_as
        cdef uint32_t number = roll.recorded_as or self.comms
        roll.recorded_name = comm_state.name
        self.define(
            comm=number, context=comm_state.context, name=comm_state.name,
            ranks=[member.world_rank for member in comm_state.local],
            remote=[member.world_rank for member in comm_state.remote or ()],
        )
        roll.recorded_as = number
        return number
