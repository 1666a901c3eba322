"""A script that shows text on the terminal and reads one line, with readline.

It is a process of its own because readline blocks, and cannot be cancelled from another thread.
`rte.launcher.head.terminal` runs it, and they exchange lines of JSON on descriptor 3.
"""

import json
import os
import sys
import termios
from _queue import SimpleQueue
from _thread import start_new_thread
from collections.abc import Callable
from typing import Any

_HEAD = 3
_DELIMITERS = " \t\n`@#%^&*()=+[{]}\\|;:'\",<>?!/-~"


def main() -> None:
    inbox: SimpleQueue[dict[str, Any]] = SimpleQueue()
    start_new_thread(_listen, (inbox, termios.tcgetattr(0)))
    for stream in (sys.stdin, sys.stdout):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]

    def ask(line: str, begin: int, end: int) -> list[str]:
        _send(complete=[line, begin, end])
        return list(inbox.get()["matches"])

    request = inbox.get()
    print(request["output"], end="", flush=True)
    if "prompt" not in request:
        _send()
        return
    _set_up_readline(request["history"], ask)
    try:
        _send(line=input(request["prompt"]) + "\n")
    except EOFError:
        _send(line="")


def _listen(inbox: "SimpleQueue[dict[str, Any]]", modes: list[Any]) -> None:
    """If mpirun is killed, nobody else can restore the terminal."""
    try:
        with open(_HEAD, closefd=False) as head:
            for line in head:
                inbox.put(json.loads(line))
    finally:
        try:
            termios.tcsetattr(0, termios.TCSANOW, modes)
        finally:
            os._exit(1)


def _send(**answer: object) -> None:
    with open(_HEAD, "w", closefd=False) as head:
        print(json.dumps(answer), file=head)


def _set_up_readline(history: list[str], ask: Callable[[str, int, int], list[str]]) -> None:
    try:
        import readline
    except ImportError:  # it is an option of Python's build
        return
    matches: list[str] = []

    def complete(_: str, index: int) -> str | None:
        line, end = readline.get_line_buffer(), readline.get_endidx()
        if not index:
            matches[:] = ask(line, readline.get_begidx(), end) if line[:end].strip() else ["    "]
        return matches[index] if index < len(matches) else None

    for line in history:
        readline.add_history(line)
    readline.set_completer_delims(_DELIMITERS)
    readline.set_completer(complete)
    is_libedit = "libedit" in (readline.__doc__ or "")
    readline.parse_and_bind("bind ^I rl_complete" if is_libedit else "tab: complete")


if __name__ == "__main__":
    main()
