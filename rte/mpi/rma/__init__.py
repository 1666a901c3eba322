"""One-sided communication.

win         the Win class
epochs      compiled: its synchronisation methods
access      compiled: its methods that put, get and accumulate
state       what a Win refers to, and how the ranks make one
window      compiled: the ways to another rank's part of a window
"""
