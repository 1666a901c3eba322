"""Errors read alike, whichever part of the product raises them."""

import ast
import re
from pathlib import Path

import rte

NAMES = ("SimGrid", "Slurm", "Python", "Open MPI")


def messages():
    trees = {path: ast.parse(path.read_text()) for path in Path(rte.__file__).parent.rglob("*.py")}
    nodes = [(path, node) for path, tree in trees.items() for node in ast.walk(tree)]
    kinds = {"RteError"}
    for _, node in nodes * 2:  # a subclass may come before its base
        if isinstance(node, ast.ClassDef) and kinds & set(map(ast.unparse, node.bases)):
            kinds.add(node.name)
    for path, node in nodes:
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in kinds and node.args:
            yield f"{path.name}:{node.lineno}", ast.unparse(node.args[0])


def test_a_message_starts_in_lower_case():
    """It follows the command's name, or a file's and a line."""
    capital = re.compile(rf"""f?['"](\{{[^}}]*\}}: )?(?!{"|".join(NAMES)})(A |[A-Z][a-z])""")
    found = list(messages())
    assert len(found) > 100 and not [each for each in found if capital.match(each[1])]
