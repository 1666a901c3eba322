"""What the files of ``commands/`` start, and the start of a script. None of this is for users."""

from __future__ import annotations

import sys
from importlib import import_module

from rte.base.errors import RteError

_HOMES = {"start": "batch_step", "srun": "srun", "sbatch": "submitting"}

if __name__ == "__main__":
    name, *words = sys.argv[1:]
    module = import_module(f"rte.batch.sbatch.{_HOMES.get(name, 'control')}")
    try:
        sys.exit(getattr(module, name)(words))
    except RteError as error:
        print(f"{'rte' if name == 'start' else name}: {error}", file=sys.stderr)
        sys.exit(error.status)
    except KeyboardInterrupt:
        sys.exit(130)
