"""One-sided communication.

state       what a Win refers to, and how the ranks make one
epochs      the synchronisation methods
win         the rest of Win

Put, Get and the atomics are in the engine: access, site, orders and guard.
"""
