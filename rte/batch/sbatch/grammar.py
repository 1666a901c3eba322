"""The options of Slurm's commands, as words, ``#SBATCH`` lines and variables."""

from __future__ import annotations

import re
from contextlib import suppress

from rte.base.errors import UsageError, closest, quoted, refuse_typographic_dash
from rte.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from typing import TypeVar

    Value = TypeVar("Value")


class Grammar:
    """In `table`, ``n:ntasks=`` is -n or --ntasks with a value, and ``?`` marks an optional one."""

    def __init__(self, command: str, table: str, aliases: Mapping[str, str] = {}) -> None:
        self.command = command
        self._names = dict(aliases)
        self._letters: dict[str, str] = {}
        self._values: dict[str, str] = {}
        for letter, name, value in re.findall(r"(?:(\w):)?([\w-]+)([=?]?)", table):
            self._names[name], self._values[name] = name, value
            self._letters |= {f"-{letter}": name} if letter else {}

    def parse(self, words: Iterable[str], where: str = "") -> tuple[list[Given], list[str]]:
        """Read options as getopt_long does, up to the first other word. Return the rest too."""
        found, rest = list[Given](), list(words)[::-1]
        while rest and rest[-1].startswith("-") and rest[-1] != "-":
            if rest[-1] == "--":
                return found, rest[::-1][1:]
            found.append(self._take(rest, where))
        try:
            refuse_typographic_dash(rest[-1] if rest else "")
        except UsageError as error:
            raise UsageError(where + error.message, error.remedy) from None
        return found, rest[::-1]

    def known(self, words: Sequence[str], where: str) -> list[Given]:
        """Read what can be read. The rest may be of a later Slurm, or of a site's plugin."""
        found, rest = [], list(words)[::-1]
        while rest:
            with suppress(UsageError):
                found.append(self._take(rest, where))
        return found

    def _take(self, rest: list[str], where: str) -> Given:
        """Pop one option, with its value."""
        if (word := rest.pop()).startswith("--"):
            typed, attached, value = word[2:].partition("=")
            name = self._long(typed, where)
            if attached and not self._values[name]:
                raise UsageError(f"{where}--{name} takes no value.")
        elif name := self._letters.get(word[:2], ""):
            attached = value = word[2:]
            if value and not self._values[name]:
                rest.append(f"-{value}")
                value = ""
        else:
            raise UsageError(f"{where}{self.command} has no option {quoted(word[:2])}.")
        if self._values[name] == "=" and not attached:
            if not rest:
                raise UsageError(f"{where}--{name} must be followed by a value.")
            value = rest.pop()
        return Given(name, value, where)

    def _long(self, typed: str, where: str) -> str:
        """Any start of a name will do, if no other has it."""
        if typed in self._names:
            return self._names[typed]
        meant = sorted({name for full, name in self._names.items() if full.startswith(typed)})
        if len(meant) == 1:
            return meant[0]
        near = " or --".join(meant[:4]) or closest(typed, self._names)
        raise UsageError(
            f"{where}{self.command} has no option {quoted('--' + typed)}.",
            remedy=f"Did you mean --{near}?" if near else "",
        )


class Given(Record):
    name: str
    value: str
    where: str = ""  # to stand before a message, as "job.sh:3: "

    def __str__(self) -> str:
        return f"--{self.name}" + (f"={self.value}" if self.value else "")


# Of each group, a later source of options replaces all that an earlier one gave.
_RIVALS = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"cpus-per-task", "cpus-per-gpu"},
    {"requeue", "no-requeue"},
)


class Options:
    """What is never taken from these has not been obeyed, and `refuse_rest` says so."""

    def __init__(self, *sources: Sequence[Given]) -> None:
        self.given: dict[str, Given] = {}
        self._taken: set[str] = set()
        for source in sources:
            names = {each.name for each in source}
            outranked = {name for group in _RIVALS if group & names for name in group}
            self.given = {k: v for k, v in self.given.items() if k not in outranked}
            self.given |= {each.name: each for each in source}

    def has(self, name: str) -> bool:
        self._taken.add(name)
        return name in self.given

    def text(self, name: str) -> str:
        return self.given[name].value if self.has(name) else ""

    def read(self, name: str, reader: Callable[[str], Value]) -> Value | None:
        """The reader's ValueError says what is wanted. An empty value withdraws the option."""
        if not (text := self.text(name)):
            return None
        try:
            return reader(text)
        except ValueError as wanted:
            where = self.given[name].where
            raise UsageError(f"{where}--{name} takes {wanted}, not {quoted(text)}.") from None

    def refusal(self, name: str, why: str = "") -> UsageError:
        each = self.given[name]
        return UsageError(
            f"{each.where}the embedded queue cannot honour {quoted(str(each))}{why and ': '}{why}.",
            remedy="Remove it, or submit the job with --on slurm.",
        )

    def refuse_rest(self, satisfied: Mapping[str, str]) -> None:
        """`satisfied` has, for some options, a pattern of the values that hold in any case."""
        for name, each in self.given.items():
            if name not in self._taken and not (
                name in satisfied and re.fullmatch(satisfied[name], each.value, re.I | re.S)
            ):
                raise self.refusal(name)


_OF_BOTH = """
    A:account= acctg-freq= bb= bbf= b:begin= D:chdir= cluster-constraint= M:clusters= comment=
    C:constraint= container= container-id= contiguous S:core-spec= cores-per-socket= cpu-freq=
    cpus-per-gpu= c:cpus-per-task= deadline= delay-boot= d:dependency= m:distribution= e:error=
    x:exclude= exclusive? export= extra= B:extra-node-info= gid= gpu-bind= gpu-freq= G:gpus=
    gpus-per-node= gpus-per-socket= gpus-per-task= gres= gres-flags= h:help hint= H:hold i:input=
    J:job-name= L:licenses= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu=
    mem-per-gpu= mincpus= network= nice? k:no-kill? F:nodefile= w:nodelist= N:nodes= n:ntasks=
    ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= oom-kill-step? open-mode=
    o:output= O:overcommit s:oversubscribe p:partition= power= prefer= priority= profile= propagate?
    q:qos= Q:quiet reboot reservation= resv-ports? segment= signal= sockets-per-node= spread-job
    switches= test-only thread-spec= threads-per-core= t:time= time-min= tmp= tres-bind=
    tres-per-task= uid= usage use-min-nodes v:verbose V:version wckey=
"""
_ALIASES = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters"}
SBATCH = Grammar(
    "sbatch",
    f"""{_OF_BOTH} a:array= batch= export-file= get-user-env? ignore-pbs kill-on-invalid-dep=
    no-requeue parsable requeue stepmgr W:wait wait-all-nodes= wrap=""",
    _ALIASES,
)
SRUN = Grammar(
    "srun",
    f"""{_OF_BOTH} accel-bind= bcast? cpu-bind= X:disable-status epilog= exact external-launcher
    het-group= I:immediate? jobid= K:kill-on-bad-exit? l:label mpi= multi-prog overlap
    E:preserve-env prolog= pty? r:relative= task-epilog= task-prolog= u:unbuffered W:wait= x11?""",
    _ALIASES | {"cpu_bind": "cpu-bind", "mem_bind": "mem-bind"},
)

# sbatch(1) has a variable for each of these options. Most are named as the option is.
_BY_VARIABLE = {
    "ARRAY_INX": "array",
    "MEM_PER_NODE": "mem",
    "TIMELIMIT": "time",
    **{
        name.upper().replace("-", "_"): name
        for name in re.findall(
            r"\S+",
            """account clusters constraint container cpus-per-gpu distribution error exclusive
            export gpu-bind gpus gpus-per-node gpus-per-task gres gres-flags hint input job-name
            mem-per-cpu mem-per-gpu no-requeue open-mode output overcommit partition qos requeue
            reservation signal threads-per-core wait wckey""",
        )
    },
}
_SWITCHES = {"exclusive", "no-requeue", "overcommit", "requeue", "wait"}


def in_variables(env: Mapping[str, str]) -> list[Given]:
    found = []
    for suffix, name in _BY_VARIABLE.items():
        if (value := env.get(f"SBATCH_{suffix}")) is None:
            continue
        if name not in _SWITCHES:
            found.append(Given(name, value, f"SBATCH_{suffix}: "))
        elif re.fullmatch(r"|yes|exclusive|user|0*[1-9]\d*", value, re.I):
            found.append(Given(name, "", f"SBATCH_{suffix}: "))
    return found


def directives(source: str) -> Iterator[tuple[int, str]]:
    """Yield the lines that sbatch reads, by number: in column one, and above the first command."""
    for number, line in enumerate(source.split("\n"), 1):
        if line.startswith("#SBATCH"):
            yield number, line.removeprefix("#SBATCH")
        elif line.strip()[:1] not in ("", "#"):
            return


_PIECE = r"""\\.?|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s\\"'#]"""


def words_of(directive: str, where: str) -> list[str]:
    """Unlike in a shell, a backslash escapes within any quotes, and # starts a comment anywhere."""
    words = []
    rest = directive.replace("\N{NO-BREAK SPACE}", " ").lstrip()
    while word := re.match(f"(?:{_PIECE})+", rest):
        pieces = (each[1:-1] if each[0] in "\"'" else each for each in re.findall(_PIECE, word[0]))
        words.append(re.sub(r"\\(.?)", r"\1", "".join(pieces)))
        rest = rest[word.end() :].lstrip()
    if rest[:1] not in ("", "#"):
        raise UsageError(f"{where}the quote {rest[0]} is never closed.")
    return words
