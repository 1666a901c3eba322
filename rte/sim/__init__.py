"""Simulation: the ranks and their data are real, and time is that of another platform.

In mpirun:
    description     reads a platform, through simgrid, elements and units
    platform        its hosts and links, and the routes between them
    sharing         compiled: max-min sharing of links and cores
    network         SMPI's model of a message
    mailbox         compiled: pairs messages with the receives that wait for them
    sequencer       compiled: takes the ranks' actions in the order of simulated time
    server          the sequencer's thread and sockets

In each rank:
    stopwatch       compiled: its clock
    actions         compiled: notes its sends and receives
    depot           compiled: holds large messages on their way
    seam            compiled: its polls and waits, as pauses for the sequencer
    clocks          puts `time.sleep` and the clocks of `time` on simulated time
    windows         memory and file pointers that ranks share
    limits          what cannot be simulated
    rank            joins the simulation, and leaves it
    cost            rte.declare_cost

Besides:
    wire            compiled: what the two sides tell each other
    scaling, plot   `rte scale`
"""
