"""The mpirun that Spawn starts outside a job of ours.

Its words come on stdin, as JSON: they may set variables, and all users can read a command line.
"""

import json
import sys

from rte.base import shutdown
from rte.cli import mpirun

if __name__ == "__main__":
    shutdown.exit_after(lambda: mpirun.run(json.load(sys.stdin), "mpirun"))
