"""Collectives.

On buffers, `methods` asks `prepare`, which reads the `arguments` and has the engine find the call's
plan. If there is none yet, `planning` has one written by the algorithm that the `table` chooses.
An algorithm does not communicate: it lists steps on blocks of the buffers, whatever their sizes. So
blocking, nonblocking and persistent forms are the same code, and a repeated call runs none of it.

On `objects`, sizes are not known in advance, and Python sends the messages by `object_exchange`.

Either way, a message's tag has the kind of the call that it belongs to; see `kinds`.
"""
