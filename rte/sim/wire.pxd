cdef enum:                  # verbs
    SEND, RECEIVE, CLAIM, CANCEL, PAUSE, FINISH

cdef enum:                  # what a pause can await, besides a set of groups
    NOTHING, ANYTHING, IDLY, TURN

cdef enum:
    LONGEST = 1_000_000_000  # seconds; much later, a double could no longer count microseconds


cpdef int write(int connection, object value) except -1
cpdef object read(int connection)
cdef int is_readable_within(int connection, int milliseconds) except -1
