"""``-x``: the variables that a job wants on every host, credentials among them."""

from __future__ import annotations

import os
import re
import sys

from rte.launcher.head.apps import OF_THIS_HOST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from rte.batch.task.program import Program

NAMES = "RTE_JOB_EXPORTS"  # every mpirun of the job takes these as if they followed its own -x

_NAMING = r"""
    (?: (?<![\w-]) --?(?:x|g?envlist) | mca_base_env_list | (?<![\w-]) -g?env [ \t]+ \w+ )
    [ \t=]+ ( (?: "[^"\n]*" | '[^'\n]*' | [^\s"';] )+ )
"""


def resolve(words: Iterable[str], env: Mapping[str, str]) -> dict[str, str | None]:
    """Read NAME=VALUE, NAME and PREFIX*, as mpirun does. A name that `env` lacks gets None."""
    found: dict[str, str | None] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if name.endswith("*"):
            found |= {key: env[key] for key in env if key.startswith(name[:-1]) and _is_name(key)}
        else:
            found[name] = value if equals else env.get(name)
    return found


def variables(resolved: Mapping[str, str | None]) -> dict[str, str]:
    """Return what to add to the job's environment."""
    known = {name: value for name, value in resolved.items() if value is not None}
    return known | {NAMES: " ".join(resolved)} if resolved else {}


def report_unset(resolved: Mapping[str, str | None]) -> dict[str, str | None]:
    """Return the rest."""
    for name in (name for name, value in resolved.items() if value is None):
        print(f"rte: {name} is not set here, so it is not passed on.", file=sys.stderr)
    return {name: value for name, value in resolved.items() if value is not None}


def in_script(program: Program, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that the mpiruns of a script name with -x or its like.

    The script must have them on its own host, or its mpiruns would have nothing to pass on. Of
    those that describe a host, they mean that host's own.
    """
    arguments = re.findall(_NAMING, script_text(program), re.VERBOSE)
    words = re.findall(r"\b[A-Za-z_]\w*\b\*?(?!=)", " ".join(arguments), re.ASCII)
    own = re.compile(OF_THIS_HOST, re.VERBOSE).fullmatch
    named = resolve(words, env).items()
    return {name: value for name, value in named if value is not None and not own(name)}


def for_another_host(program: Program, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that mpirun would send: no credentials, unless they were named."""
    from rte.launcher.credentials import is_credential

    own = re.compile(OF_THIS_HOST, re.VERBOSE).fullmatch
    named = resolve(env.get(NAMES, "").split(), env).keys() | in_script(program, env)
    others = {name: value for name, value in env.items() if name not in named and not own(name)}
    withheld = [name for name, value in others.items() if is_credential(name, value)]
    sent = {name: env[name] for name in (named | others.keys()).difference(withheld) if name in env}
    if withheld:
        sent["RTE_WITHHELD"] = " ".join([*withheld, env.get("RTE_WITHHELD", "")])
    return sent


def missed(program: Program, env: Mapping[str, str]) -> Iterator[str]:
    """On another host, say which of the credentials that stayed behind a script reads."""
    if withheld := set(env.get("RTE_WITHHELD", "").split()) - env.keys():
        for name in sorted(withheld.intersection(re.findall(r"\$\{?(\w+)", script_text(program)))):
            yield (
                f"the script reads {name}, which is unset on {os.uname().nodename} because it is "
                f"a credential. `rte submit -x {name}` passes it on"
            )


def script_text(program: Program) -> str:
    """Return a shell script's commands, without its comments."""
    if not program.once:
        return ""
    return without_comments(f"{' '.join(program.argv())}\n{program.source or ''}")


def without_comments(text: str) -> str:
    return re.sub(r"(?m)^\s*#.*", "", text).replace("\\\n", " ")


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier()
