"""What tools and mpi_check stand on. Nothing here loads unless one of them is on.

interception    puts a hook in the place of a method
c_sites         where compiled code has made a call
hook            compiled: the hook itself
events          compiled: the calls and messages that tools are told of
footprint       compiled: how much data a collective moves
recorder        compiled: writes events to a trace
focus           compiled: which thread the sampler of stacks looks at
"""
