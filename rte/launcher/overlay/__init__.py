"""The tree of links, for jobs of many hosts. ``docs/internals/launcher.md`` describes it.

Each host has a relay beside its daemon. `tree` is the head's side, and `relay` that of a host. A
daemon knows nothing of either: its frames travel whole, with its host's number on the outside.
"""
