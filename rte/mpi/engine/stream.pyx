"""Transport between hosts: frames on TCP connections, which rte.mpi.network opens on demand."""

from libc.errno cimport EAGAIN, EINTR, errno
from libc.string cimport memcpy, memset
from posix.uio cimport iovec
from posix.unistd cimport close

from . cimport system as linux
from .core cimport Frame, allocate, engine
from .layout cimport pack
from .system cimport store_release

cdef enum:
    STAGE = 256 * 1024
    SMALL = 1024        # up to here a copy and `send` beat `sendmsg`
    FEW_LINKS = 1       # up to here reading each beats asking epoll
    FLAGS = linux.MSG_DONTWAIT | linux.MSG_NOSIGNAL

cdef int links = 0
cdef Link* first_link = NULL
cdef char[STAGE] stage


cdef bint connect(Peer* peer, int fd) noexcept nogil:
    """Take over a connection. We read from all of a peer's, and write to its first."""
    global links, first_link
    cdef Link* link = <Link*>allocate(sizeof(Link))
    link[0] = Link(fd, False, peer, first_link)
    if not watch(link, linux.EPOLL_CTL_ADD):
        return False
    first_link = link
    links += 1
    if peer.link == NULL:
        peer.fd, peer.link = fd, link
    return True


cdef bint watch(Link* link, int action) noexcept nogil:
    cdef linux.epoll_event event
    event.events = linux.EPOLLIN | (linux.EPOLLOUT if link.awaits_room else 0)
    event.data.ptr = link
    return linux.epoll_ctl(engine.epoll, action, link.fd, &event) == 0


cdef void drop(Link* link) noexcept nogil:
    global links, first_link
    cdef Link** place = &first_link
    while place[0] != link:
        place = &place[0].next
    place[0] = link.next
    links -= 1
    watch(link, linux.EPOLL_CTL_DEL)
    close(link.fd)
    link.fd = -1
    if link.peer.link == link:
        link.peer.gone = True


cdef bint write(Peer* peer, Transfer* transfer) noexcept nogil:
    """Write as much of the transfer as the connection takes, and tell whether that was all."""
    cdef Link* link = <Link*>peer.link
    cdef int64_t written
    if peer.gone:
        engine.received += 1  # nobody else will count it
        return True
    if link == NULL:
        ask_for_connection(peer)
        return False
    while transfer.moved < transfer.frame.length:
        written = write_once(link.fd, transfer)
        if written >= 0:
            transfer.moved += written
        elif errno == EAGAIN:
            break
        elif errno != EINTR:
            peer.gone = True  # what it sent before is still there to read
            return write(peer, transfer)
    if link.awaits_room != (transfer.moved < transfer.frame.length):
        link.awaits_room = not link.awaits_room
        watch(link, linux.EPOLL_CTL_MOD)
    return not link.awaits_room


cdef int64_t write_once(int fd, Transfer* transfer) noexcept nogil:
    cdef int64_t of_frame = max(-transfer.moved, 0), offset = max(transfer.moved, 0)
    cdef int64_t size = transfer.frame.length - offset
    cdef char* frame = <char*>(&transfer.frame + 1) - of_frame
    cdef iovec[2] pieces
    cdef linux.msghdr message
    if size <= SMALL or transfer.data.shape != NULL:
        size = min(size, STAGE - of_frame)
        memcpy(stage, frame, of_frame)
        pack(&transfer.data, offset, stage + of_frame, size)
        return linux.send(fd, stage, of_frame + size, FLAGS)
    pieces[0].iov_base, pieces[0].iov_len = frame, of_frame
    pieces[1].iov_base, pieces[1].iov_len = transfer.data.base + offset, size
    memset(&message, 0, sizeof(message))
    message.msg_iov, message.msg_iovlen = pieces, 2
    return linux.sendmsg(fd, &message, FLAGS)


cdef void ask_for_connection(Peer* peer) noexcept nogil:
    if not peer.wanted:
        peer.wanted = True
        peer.next_wanted = engine.wanted
        engine.wanted = peer
        store_release(&engine.needs_python, True)


cdef int list_ready(Link** ready) noexcept nogil:
    """List up to MOST_READY connections that are worth reading."""
    cdef linux.epoll_event[MOST_READY] events
    cdef Link* link = first_link
    cdef int i, count = 0
    if links <= FEW_LINKS:
        for i in range(links):
            ready[i], link = link, link.next
        return links
    for i in range(linux.epoll_wait(engine.epoll, events, MOST_READY, 0)):
        if events[i].data.ptr != NULL and events[i].events != linux.EPOLLOUT:
            ready[count] = <Link*>events[i].data.ptr
            count += 1
    return count


cdef int64_t read(Link* link, char* target, int64_t size) noexcept nogil:
    """Read what is there, up to `size` bytes."""
    cdef int64_t got = linux.recv(link.fd, target, size, linux.MSG_DONTWAIT)
    if got == 0 or (got < 0 and errno != EAGAIN and errno != EINTR):
        drop(link)
    return max(got, 0)
