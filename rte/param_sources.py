"""Where MCA parameters come from: ``--mca``, then the environment, then files."""

from __future__ import annotations

import os

from rte.errors import UsageError, closest, quoted
from rte.params import BY_NAME, ENV_PREFIX, Params, Setting
from rte.text import numbered, read_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence

USER_FILE = "~/.openmpi/mca-params.conf"

_PRTE_PREFIX = "PRTE_MCA_"
# Real parameters of Open MPI that look much like ours, and so must not be taken for slips.
_FOREIGN_STARTS = ("fbtl", "oob_", "prte_if_", "btl_openib_", "btl_usnic_", "btl_ofi_", "btl_uct_")
_FOREIGN_ENDS = ("_v6", "_verbose", "_delimiter")


def load(
    given: Sequence[tuple[str, Setting]] = (),
    tune_files: Sequence[str] = (),
    env: Mapping[str, str] = os.environ,
) -> Params:
    """Merge every source, and check the values of our own parameters."""
    user_file = os.path.expanduser(USER_FILE)
    files = [user_file] if os.access(user_file, os.R_OK) else []
    weakest_first = [
        *(pair for path in [*files, *tune_files] for pair in read_file(path)),
        *_from_environment(env),
        *given,
    ]
    settings = {}
    for typed, setting in weakest_first:
        name = canonical(typed)
        settings[name] = setting if name == typed else setting.replace(alias=typed)
    params = Params(settings)
    for name in settings.keys() & BY_NAME.keys():
        params.value(name)
    return params


def canonical(name: str) -> str:
    param = BY_NAME.get(name.lower())
    return param.name if param else name


def near_misses(params: Params) -> Iterator[str]:
    """Point out likely slips. They cannot be errors, since they may be another MPI's."""
    for name, setting in params.settings.items():
        if name in BY_NAME or name.startswith(_FOREIGN_STARTS) or name.endswith(_FOREIGN_ENDS):
            continue
        if meant := closest(name.lower().replace("-", "_"), BY_NAME, cutoff=0.85):
            yield f"{setting.source}: rte has no parameter {quoted(name)}. Did you mean {meant}?"


def _from_environment(env: Mapping[str, str]) -> Iterable[tuple[str, Setting]]:
    for prefix in (_PRTE_PREFIX, ENV_PREFIX):
        for variable in env:
            if variable.startswith(prefix):
                yield variable.removeprefix(prefix), Setting(env[variable], variable)


def read_file(path: str) -> Iterable[tuple[str, Setting]]:
    """Read ``name = value`` lines, and the ``--mca name value`` and ``-x`` lines of tune files."""
    exports = []
    for where, line in numbered(path, read_text(path, "parameter file")):
        if line.startswith(("#", "//")):
            continue
        words = _option_words(line, where) if line.startswith("-") else _assignment(line, where)
        while words:
            flag = words[0].lstrip("-")
            if flag == "x" and len(words) >= 2:
                exports.append(words[1])
                del words[:2]
            elif flag.endswith("mca") and len(words) >= 3:
                yield words[1], Setting(words[2], where)
                del words[:3]
            else:
                raise _bad_line(line, where)
    if exports:
        yield "mca_base_env_list", Setting(";".join(exports), path)


def _assignment(line: str, where: str) -> list[str]:
    name, equals, value = (part.strip() for part in line.partition("="))
    if not equals or not name.replace("-", "_").isidentifier():
        raise _bad_line(line, where)
    quote = value[:1]
    if quote in ("'", '"') and quote in value[1:]:
        return ["--mca", name, value[1 : value.rindex(quote)]]
    return ["--mca", name, f" {value}".replace("\t#", " #").partition(" #")[0].strip()]


def _option_words(line: str, where: str) -> list[str]:
    import shlex

    try:
        return shlex.split(line, comments=True)
    except ValueError:
        raise _bad_line(line, where) from None


def _bad_line(line: str, where: str) -> UsageError:
    return UsageError(f"{where}: {quoted(line)} sets no parameter.", remedy="Write name = value.")
