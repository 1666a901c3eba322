"""``--json`` prints just what docs/reference/json.md promises, which must be kept for ever."""

import json
import re
from pathlib import Path

from harness import wait_until

PAGE = (Path(__file__).parents[2] / "docs/reference/json.md").read_text()


def promised(heading):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return set(re.findall(r"`(\w+)`", section))


def keys(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys, value.values()))
    return set().union(*map(keys, value)) if isinstance(value, list) else set()


def test_every_command_keeps_to_the_page(queue):
    def ask(*words):
        document = json.loads(queue.check(*words, "--json"))
        assert document.pop("version") == 1
        return document

    queue.write("naps.py", "import time\nprint('here')\ntime.sleep(600)")
    submitted = json.loads(queue.check("submit", "--json", "naps.py", "a"))
    assert submitted == {"version": 1, "id": "1"}
    wait_until(lambda: queue.lines("rte-1.out"), "the job to begin")
    assert ask("logs", "01") == {"id": "1", "text": "here\n"}

    seen = {}
    for heading, words, key in (
        ("A batch job", ["queue"], "jobs"),
        ("A node", ["nodes"], "nodes"),
        ("A running job", ["ps", 1], "jobs"),
        ("A stack", ["stacks", 1], "stacks"),
        ("A checked host", ["check"], "hosts"),
        ("A parameter", ["info"], "parameters"),
    ):
        document = ask(*words)
        assert list(document) == [key]
        seen[words[0]] = entry = document[key][0]
        expected = promised(heading) - ({"problem", "fix"} if key == "hosts" else set())
        assert keys(entry) == expected
    assert seen["queue"]["command"] == seen["ps"]["command"] == [["naps.py", "a"]]
    assert [frame["line"] for frame in seen["stacks"]["threads"][0]] == [3]  # and no loader
    kinds = {(key, type(v)) for each in seen.values() for key, v in each.items() if v is not None}
    assert len(kinds) == len(dict(kinds)), "a key has two types"
    assert ask("kill", 1) == {"id": "1", "pid": None}


def test_a_foreground_job_lists_each_of_its_programs(queue):
    queue.pool("localhost slots=2")
    queue.ended(queue.runner.start("--queue", "-n", 1, "true", "a", ":", "-n", 1, "true"))
    assert queue.tasks("wait", 1)["1"]["command"] == [["true", "a"], ["true"]]
    assert "true a : true" in queue.check("status", 1)
