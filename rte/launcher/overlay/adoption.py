"""What the head starts on a host whose parent was lost: it hands its link to the relay there.

The head first sends the relay's address, on a line.
"""

import socket
import sys

from rte.base.sockets import own_peer


def main(read_fd: int, write_fd: int) -> None:
    with open(read_fd, "rb", buffering=0, closefd=False) as unbuffered:
        address = unbuffered.readline().strip()
    with socket.socket(socket.AF_UNIX) as relay:
        if relay.connect_ex(b"\0" + address) or not own_peer(relay):
            sys.exit("Its part of the job has ended.")
        socket.send_fds(relay, [b"link"], [read_fd, write_fd])
        relay.recv(1)  # sshd and Slurm keep a link only while its process lives
