"""Why a job is slow: one analysis of a trace, told by ``--profile`` and by ``rte report``.

sample     keeps a bounded part of a long job's records
span       the stretches of time that are judged
causes     the event on another rank that each call needed
lanes      each rank's time, as computing, waiting, and working in MPI
ledger     the totals of those, by line
activity   the samples of stacks, fitted to the lanes
path       the critical path: who holds the job up at each moment
charges    what the waiting during each piece of the path cost
faults     names the faults
crowding   those that come from a lack of cores
functions  the functions behind a fault
findings   puts each fault in words, with its `remedies`
analysis   all of the above in order
loading    from records to an analysis, in bounded memory
summary    the text of ``--profile``
page       the page of ``rte report``, with its `tables`, its `flames` and its `drawing`
"""
