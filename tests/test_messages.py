"""Errors read alike, whichever part of the product raises them."""

import re
from pathlib import Path

import rte

NAMES = "SimGrid|Slurm|Python|Open MPI"


def test_a_message_starts_in_lower_case():
    """It follows the command's name, or a file and a line."""
    source = "".join(path.read_text() for path in Path(rte.__file__).parent.rglob("*.py"))
    kinds = re.findall(r"^class (\w+)\((?:Rte|Usage)Error\)", source, re.MULTILINE)
    messages = re.findall(rf'(?:RteError|{"|".join(kinds)})\(\s*f?"(?:\{{\w+\}}: )?(.*)', source)
    capitalised = [each for each in messages if re.match(rf"(?!{NAMES})(A |[A-Z][a-z])", each)]
    assert len(messages) > 100 and not capitalised
