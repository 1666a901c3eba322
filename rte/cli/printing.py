"""What ``--json`` prints. By docs/reference/json.md, keys may be added and none may change."""

import json

VERSION = 1


def print_json(**fields: object) -> None:
    """One line, since indenting is done in slow Python and a queue may be long."""
    print(json.dumps({"version": VERSION, **fields}, check_circular=False), flush=True)
