"""How a debugger in a rank talks to the user's terminal, by way of its daemon and the head.

Each stop is one **session**, on a connection of its own to the daemon, which ends with it. A
request is ``cmd=rte_debug rank=R request=TEXT`` and its reply has ``answer=TEXT``, both JSON:

``{"reason": REASON, "kind": NAME, "traceback": TEXT}``
    The first. The answer has ``"open"`` if there is a terminal and the stop is wanted.
``{"output": TEXT}``
    Show this. The answer comes once it is the session's turn.
``{"output": TEXT, "prompt": TEXT, "is_command": BOOL}``
    Also read a line. The answer has the ``"line"``, which is empty at Ctrl-D. Or it has
    ``"complete": [LINE, BEGIN, END]``, and the rank asks again with the ``"matches"``.
``{"quit": true}``
    End the job. There is no answer.

An answer with ``"interrupt"`` means Ctrl-C.
"""

BREAKPOINT, RAISED, VISIT = "breakpoint", "raised", "visit"  # in a visit, the user chose the rank
