"""Weighted max-min sharing: all rates rise in proportion to their weights, until each meets its cap
or fills a resource.

The rates are worked out anew whenever a flow begins or ends. With thousands of flows that would
take quadratic time, so beyond EXACT_UP_TO a change may wait for SLACK of the shortest flow's life.
Until then a new flow has the rate that it is sure of, and the others keep theirs.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc, PyMem_Realloc
from libc.math cimport INFINITY

cdef Py_ssize_t EXACT_UP_TO = 256
cdef double SLACK = 0.002
cdef double ROUNDING = 1e-12  # relative; ends that are this close are one event

cdef struct Use:            # of a resource by a flow
    void* resource
    void* flow
    double load             # on the resource, for each unit of the flow's rate
    Use* next               # of the same resource

cdef struct Entry:
    double key
    void* item


@cython.final
cdef class Resource:
    """Resource(capacity, shared=True): a link, or the cores of a host.

    One that is not shared is full once any one flow fills it. As in SimGrid, that stops them all.
    """

    cdef double capacity
    cdef bint shared
    cdef double claimed     # the sum of weight times load, over its flows
    cdef double left        # the rest are valid while rates rise
    cdef double rising      # as `claimed`, over the flows that are not yet frozen
    cdef Py_ssize_t risers
    cdef Use* uses

    def __init__(self, double capacity, bint shared=True):
        self.capacity, self.shared = capacity, shared


@cython.final
@cython.no_gc
cdef class Flow:
    cdef object token
    cdef tuple loads        # keeps the resources alive
    cdef Use* uses
    cdef Py_ssize_t count
    cdef double weight, cap
    cdef double born, end, rate
    cdef bint frozen

    def __dealloc__(self):
        PyMem_Free(self.uses)


@cython.final
cdef class Heap:
    cdef Entry* entries
    cdef Py_ssize_t size, room

    def __dealloc__(self):
        PyMem_Free(self.entries)

    cdef int push(self, double key, void* item) except -1:
        cdef Py_ssize_t place = self.size
        cdef void* grown
        if place == self.room:
            grown = PyMem_Realloc(self.entries, (2 * place + 64) * sizeof(Entry))
            if grown == NULL:
                raise MemoryError
            self.entries, self.room = <Entry*>grown, 2 * place + 64
        self.size += 1
        while place and self.entries[(place - 1) // 2].key > key:
            self.entries[place] = self.entries[(place - 1) // 2]
            place = (place - 1) // 2
        self.entries[place] = Entry(key, item)
        return 0

    cdef Entry pop(self) noexcept:
        cdef Entry least = self.entries[0], last = self.entries[self.size - 1]
        cdef Py_ssize_t place = 0, child = 1
        self.size -= 1
        while child < self.size:
            child += child + 1 < self.size and self.entries[child + 1].key < self.entries[child].key
            if self.entries[child].key >= last.key:
                break
            self.entries[place], place, child = self.entries[child], child, 2 * child + 1
        self.entries[place] = last
        return least

    cdef inline double least(self) noexcept:
        return self.entries[0].key if self.size else INFINITY


@cython.final
cdef class Sharing:
    """The flows under way. The times given to its methods must never go back."""

    cdef set flows
    cdef Heap ends, levels
    cdef bint stale
    cdef double good_until

    def __init__(self):
        self.flows, self.ends, self.levels = set(), Heap(), Heap()

    def add(self, token, double now, double amount, tuple loads, double weight, double cap):
        """Begin a flow. Each of `loads` is ``(resource, load)``, and there must be one."""
        cdef Flow flow = Flow.__new__(Flow)
        cdef Resource resource
        cdef double load, share
        flow.token, flow.loads, flow.weight, flow.cap = token, loads, weight, cap
        flow.born, flow.rate = now, cap
        flow.uses = <Use*>PyMem_Malloc(len(loads) * sizeof(Use))
        if flow.uses == NULL:
            raise MemoryError
        for resource, load in loads:
            flow.uses[flow.count] = Use(<void*>resource, <void*>flow, load, NULL)
            flow.count += 1
            resource.claimed = max(resource.claimed, 0) + weight * load
            share = weight / resource.claimed if resource.shared else 1 / load
            flow.rate = min(flow.rate, share * resource.capacity)
        flow.end = now + amount / flow.rate
        self.flows.add(flow)
        self.ends.push(flow.end, <void*>flow)
        self.stale, self.good_until = True, min(self.good_until, now + SLACK * (flow.end - now))

    def next_change(self, double now):
        """Return when to call `take_ended`, if no flow is added first. It may be infinity."""
        if self.stale and (self.ends.size <= EXACT_UP_TO or now >= self.good_until):
            self.share_out(now)
        return min(self.ends.least(), self.good_until if self.stale else INFINITY)

    def take_ended(self, double now):
        """Return the tokens of the flows that have ended."""
        cdef Flow flow
        cdef Py_ssize_t i
        tokens = []
        while self.ends.least() <= now * (1 + ROUNDING):
            flow = <Flow>self.ends.pop().item
            for i in range(flow.count):
                (<Resource>flow.uses[i].resource).claimed -= flow.weight * flow.uses[i].load
            self.flows.remove(flow)
            self.stale = True
            tokens.append(flow.token)
        return tokens

    cdef int share_out(self, double now) except -1:
        cdef Py_ssize_t i, count = self.ends.size
        cdef double level = 0, shortest = INFINITY
        cdef Entry entry
        cdef Use* use
        for i in range(count):
            self.enlist(<Flow>self.ends.entries[i].item)
        while self.levels.size:
            entry = self.levels.pop()
            level = max(level, entry.key)
            if type(<object>entry.item) is Flow:
                freeze(<Flow>entry.item, (<Flow>entry.item).cap, now)
            elif not (<Resource>entry.item).risers:
                (<Resource>entry.item).uses = NULL
            elif fills_at(<Resource>entry.item) > level:  # it only ever rises, so look again then
                self.levels.push(fills_at(<Resource>entry.item), entry.item)
            else:
                use, (<Resource>entry.item).uses = (<Resource>entry.item).uses, NULL
                while use != NULL:
                    freeze(<Flow>use.flow, level * (<Flow>use.flow).weight, now)
                    use = use.next
        self.ends.size = 0
        for i in range(count):  # in place: a push touches no entry beyond its own
            entry = self.ends.entries[i]
            self.ends.push((<Flow>entry.item).end, entry.item)
            shortest = min(shortest, (<Flow>entry.item).end - (<Flow>entry.item).born)
        self.stale, self.good_until = False, now + SLACK * shortest
        return 0

    cdef inline int enlist(self, Flow flow) except -1:
        cdef Resource resource
        cdef Use* use
        cdef Py_ssize_t i
        flow.frozen = False
        if flow.cap < INFINITY:
            self.levels.push(flow.cap / flow.weight, <void*>flow)
        for i in range(flow.count):
            use = &flow.uses[i]
            resource = <Resource>use.resource
            if resource.uses == NULL:
                resource.left, resource.rising = resource.capacity, 0
                self.levels.push(0, use.resource)
            use.next, resource.uses = resource.uses, use
            resource.rising += flow.weight * use.load
            resource.risers += 1
        return 0


cdef inline double fills_at(Resource resource) noexcept:
    """The level, which is rate over weight, at which its rising flows fill it."""
    cdef Use* use = resource.uses
    cdef double steepest = 0
    if resource.shared:
        return resource.left / resource.rising if resource.rising > 0 else 0
    while use != NULL:
        if not (<Flow>use.flow).frozen:
            steepest = max(steepest, (<Flow>use.flow).weight * use.load)
        use = use.next
    return resource.capacity / steepest


cdef inline void freeze(Flow flow, double rate, double now) noexcept:
    cdef Use* use
    cdef Py_ssize_t i
    if flow.frozen:
        return
    flow.end = now + (flow.end - now) * (flow.rate / rate)
    flow.rate, flow.frozen = rate, True
    for i in range(flow.count):
        use = &flow.uses[i]
        (<Resource>use.resource).left -= rate * use.load
        (<Resource>use.resource).rising -= flow.weight * use.load
        (<Resource>use.resource).risers -= 1
