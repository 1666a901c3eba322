"""A window's synchronisation methods."""

cimport cython

from rte.mpi.binding.core cimport progress
from rte.mpi.binding.core.endpoint cimport plugins
from rte.mpi.binding.core.handle cimport Handle
from rte.mpi.binding.engine cimport PROC_NULL, full_fence
from rte.mpi.binding.requests.collective cimport run
from rte.mpi.binding.requests.operation cimport Batch, Operation
from rte.mpi.coll cimport prepare
from rte.mpi.rma.access cimport window_of
from rte.mpi.rma.orders cimport TAG_COMPLETED, TAG_POSTED
from rte.mpi.rma.window cimport EVERY_RANK, BaseWinState, Target, wait_for

from rte.mpi.base import constants
from rte.mpi.base.constants import ERR_GROUP, ERR_LOCKTYPE, ERR_RANK, ERR_RMA_SYNC
from rte.mpi.coll.kinds import WIN_FENCE
from rte.mpi.context.group import members_of

cdef int EXCLUSIVE = constants.LOCK_EXCLUSIVE, SHARED = constants.LOCK_SHARED
cdef int NOCHECK = constants.MODE_NOCHECK, NOSUCCEED = constants.MODE_NOSUCCEED


cdef class EpochMethods(Handle):
    _kind = "WIN"

    def Fence(self, int assertion=0):
        """Wait until all ranks are here and their operations are complete; open the next epoch."""
        cdef BaseWinState window = window_of(self)
        with cython.critical_section(window):
            check_no_epoch(window, "Fence")
            window.wait_for_devices()
            window.settle(EVERY_RANK, True, "Fence")
            run(prepare.barrier(window.comm, WIN_FENCE), "Fence")
            window.open_to_all = not assertion & NOSUCCEED
            window.check_refusals()

    # Between chosen ranks

    def Post(self, group, assertion=0):
        """Let a group's ranks access this one, until Wait or Test."""
        cdef BaseWinState window = window_of(self)
        with cython.critical_section(window):
            if window.posted is not None:
                raise sync_error(window, "the last Post has not been ended by Wait")
            origins = ranks_of(window, group)
            window.wait_for_devices()
            signals = [window.signal(rank, TAG_POSTED) for rank in origins]
            window.posted = [window.expect(rank, TAG_COMPLETED) for rank in origins]
            window.posted.extend([each for each in signals if each is not None])

    def Start(self, group, assertion=0):
        """Wait for the Post of a group's ranks, and open an epoch for accessing them."""
        cdef BaseWinState window = window_of(self)
        with cython.critical_section(window):
            check_no_epoch(window, "Start")
            targets = ranks_of(window, group)
            notices = [window.expect(rank, TAG_POSTED) for rank in targets]
            (<Operation>(notices[0] if len(notices) == 1 else Batch(notices))).wait(None, "Start")
            window.started = targets
            for rank in targets:
                window.targets[<int>rank].open = True

    def Complete(self):
        """Complete the operations since Start, and tell their targets."""
        cdef BaseWinState window = window_of(self)
        with cython.critical_section(window):
            if window.started is None:
                raise sync_error(window, "Complete comes without a Start")
            window.settle(EVERY_RANK, window.dynamic, "Complete")  # only that kind can refuse
            targets, window.started = window.started, None
            for rank in targets:
                window.targets[<int>rank].open = False
            signals = [window.announce_completion(rank) for rank in targets]
            wait_for([each for each in signals if each is not None], "Complete")
            window.check_refusals()

    def Wait(self):
        """Wait until the ranks named in Post have called Complete."""
        end_exposure(window_of(self))
        return True

    def Test(self):
        """Tell whether the ranks named in Post have called Complete, and if so end the epoch."""
        cdef BaseWinState window = window_of(self)
        with cython.critical_section(window):
            progress.poll()
            if window.posted is not None and not Batch(window.posted).is_done():
                progress.be_polite()
                return False
            end_exposure(window)
            return True

    # Without the target

    def Lock(self, int rank, int lock_type=constants.LOCK_EXCLUSIVE, int assertion=0):
        """Wait for a rank's lock, and open an epoch for accessing it."""
        cdef BaseWinState window = window_of(self)
        if lock_type != EXCLUSIVE and lock_type != SHARED:
            raise window.fail(ERR_LOCKTYPE, f"{lock_type} is not LOCK_EXCLUSIVE or LOCK_SHARED")
        if rank != PROC_NULL:
            check_rank(window, rank)
            with cython.critical_section(window):
                lock(window, rank, lock_type == EXCLUSIVE, assertion, "Lock")

    def Unlock(self, int rank):
        """Complete the operations on a rank, and give up its lock."""
        cdef BaseWinState window = window_of(self)
        with cython.critical_section(window):
            if rank == PROC_NULL:
                return
            check_rank(window, rank)
            if not window.targets[rank].locked:
                raise sync_error(window, f"rank {rank} is not locked; call Lock first")
            window.settle(rank, True, "Unlock")
            unlock(window, rank)
            window.check_refusals()

    def Lock_all(self, int assertion=0):
        """Take a shared lock on every rank."""
        cdef BaseWinState window = window_of(self)
        cdef int rank
        with cython.critical_section(window):
            check_no_epoch(window, "Lock_all")
            try:
                for rank in range(window.comm_state.size):  # in order, or two could deadlock
                    lock(window, rank, False, assertion, "Lock_all")
            except BaseException:
                unlock_all(window, "Lock_all")
                raise

    def Unlock_all(self):
        """Complete all operations, and give up the locks of Lock_all."""
        cdef BaseWinState window = window_of(self)
        with cython.critical_section(window):
            if window.locks < window.comm_state.size:
                raise sync_error(window, "Unlock_all comes without a Lock_all")
            unlock_all(window, "Unlock_all")

    def Flush(self, int rank):
        """Wait until the operations on a rank have taken effect there."""
        flush(window_of(self), rank, True, "Flush")

    def Flush_all(self):
        """Wait until all operations have taken effect at their targets."""
        complete(window_of(self), EVERY_RANK, True, "Flush_all")

    def Flush_local(self, int rank):
        """Wait until the operations on a rank are done with this one's buffers."""
        flush(window_of(self), rank, False, "Flush_local")

    def Flush_local_all(self):
        """Wait until all operations are done with this rank's buffers."""
        complete(window_of(self), EVERY_RANK, False, "Flush_local_all")

    def Sync(self):
        """Order this rank's loads and stores in the window against the other ranks'."""
        window_of(self).wait_for_devices()
        progress.poll()  # a program may poll its own memory, and call nothing else
        progress.be_polite()
        full_fence()


# For Win.Free

@cython.critical_section
def check_freeable(BaseWinState window):
    check_no_epoch(window, "Free")
    if window.posted is not None:
        raise sync_error(window, "Free comes after Post; call Wait first")


@cython.critical_section
def wind_up(BaseWinState window):
    """Leave nothing of this rank's under way."""
    for rank in list(window.asked):
        withdraw_lock(window, rank, "Free")
    complete(window, EVERY_RANK, True, "Free")


cpdef int check_rank(BaseWinState window, int rank) except -1:
    if not 0 <= rank < window.comm_state.size:
        detail = f"rank is {rank}, and the window has ranks 0 to {window.comm_state.size - 1}"
        raise window.fail(ERR_RANK, detail)
    return 0


cdef object sync_error(BaseWinState window, str detail):
    return window.fail(ERR_RMA_SYNC, detail)


cdef int check_no_epoch(BaseWinState window, str call) except -1:
    cdef int rank = 0
    if window.locks:
        while not window.targets[rank].locked:
            rank += 1
        detail = f"{call} comes while rank {rank} is locked; unlock it first"
        raise sync_error(window, detail)
    if window.started is not None:
        raise sync_error(window, f"{call} comes after Start; call Complete first")
    return 0


@cython.critical_section
cdef int complete(BaseWinState window, int rank, bint remotely, str call) except -1:
    window.settle(rank, remotely, call)
    return window.check_refusals()


cdef int flush(BaseWinState window, int rank, bint remotely, str call) except -1:
    if rank == PROC_NULL:
        return 0
    check_rank(window, rank)
    return complete(window, rank, remotely, call)


cdef int lock(BaseWinState window, int rank, bint exclusive, int assertion, str call) except -1:
    cdef Target* target = &window.targets[rank]
    cdef bint is_needed = not assertion & NOCHECK
    if target.locked:
        raise sync_error(window, f"this process has already locked rank {rank}")
    if window.asked and rank in window.asked:
        withdraw_lock(window, rank, call)
    if plugins.simulator != NULL:
        window.before_lock(rank)
    if is_needed and (grant := window.lock(rank, exclusive)) is not None:
        window.asked[rank] = grant
        wait_for([grant], call)
        del window.asked[rank]
    target.open, target.locked, target.must_unlock = True, True, is_needed
    window.locks += 1
    return 0


cdef int withdraw_lock(BaseWinState window, int rank, str call) except -1:
    """A place in the queue cannot be given up, so take the turn of an interrupted Lock."""
    wait_for([window.asked[rank]], call)
    del window.asked[rank]
    return release(window, rank)


cdef int unlock(BaseWinState window, int rank) except -1:
    cdef Target* target = &window.targets[rank]
    if not target.locked:
        return 0
    if rank == window.server.rank:
        window.wait_for_devices()
    target.open = target.locked = False
    window.locks -= 1
    return release(window, rank) if target.must_unlock else 0


cdef int release(BaseWinState window, int rank) except -1:
    if plugins.simulator != NULL:
        window.before_unlock()
    return window.unlock(rank)


cdef int unlock_all(BaseWinState window, str call) except -1:
    cdef int rank
    window.settle(EVERY_RANK, True, call)
    for rank in range(window.comm_state.size):
        unlock(window, rank)
    return window.check_refusals()


@cython.critical_section
cdef int end_exposure(BaseWinState window) except -1:
    if window.posted is None:
        raise sync_error(window, "there is no Post to wait for")
    wait_for(window.posted, "Wait")
    window.posted = None
    return 0


cdef list ranks_of(BaseWinState window, object group):
    ranks = members_of(group).ranks_in(window.comm_state.endpoints)
    if None in ranks:
        raise window.fail(ERR_GROUP, "the group has processes that the window lacks")
    return ranks
