import fcntl
import os
import select
import termios

import pytest
from harness import wait_until


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.unread = ""

    def start(self, runner, *command):
        return runner.command(
            *command,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text):
        """Return what was shown up to and including `text`."""

        def shown():
            while select.select([self.master], [], [], 0)[0]:
                self.unread += os.read(self.master, 1 << 16).decode()
            return text in self.unread

        try:
            wait_until(shown, repr(text))
        except AssertionError as error:
            raise AssertionError(f"{error}; the screen has {self.unread!r}") from None
        before, _, self.unread = self.unread.partition(text)
        return before + text


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    os.close(terminal.master)
    os.close(terminal.slave)
