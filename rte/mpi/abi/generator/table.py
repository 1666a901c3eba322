"""Reads functions.txt, whose first lines describe it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

HANDLES = {
    "Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Message", "Op", "Request",
    "Session", "Win",
}  # fmt: skip
_GROWING = {"count": ("int", "Count"), "disp": ("int", "Aint"), "bytes": ("Aint", "Count")}
_ROW = re.compile(
    r"(?:(?P<marker>collective|hidden|missing) )?(?P<name>\w+)"
    r"(?: = (?P<alias>\w+)|\((?P<parameters>.*)\)(?: -> (?P<returns>\w+))?)?"
)
_PARAMETER = re.compile(r"(const )?(\w+) ([*&?]?)(\w+)(?:\[(\w*)\])?")


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    mark: str = ""  # one of * & ?
    is_const: bool = False
    length: str | None = None  # of an array; "" if the row does not say
    grows: bool = False  # it is wider in the "_c" form
    verbatim: str = ""  # its declaration, if the row gives that

    @property
    def declaration(self) -> str:
        if self.verbatim:
            return self.verbatim
        if self.type == "String":
            return f"char *{self.name}[]"
        if self.type == "Pointer":
            return f"void *{self.name}"
        is_pointer = self.mark in ("*", "&") or "_function" in self.type
        name = f"{'*' * is_pointer}{self.name}{'' if self.length is None else '[]'}"
        return f"{'const ' * self.is_const}{c_type(self.type)} {name}"

    @property
    def is_output(self) -> bool:
        """Whether it takes a part of the Python expression's value."""
        if self.is_const or self.type in ("void", "Status"):
            return False
        is_number = self.type not in HANDLES
        return self.mark == "*" or self.length == "" or (self.mark == "&" and is_number)

    def sized(self, large: bool) -> "Parameter":
        if self.type not in _GROWING:
            return self
        return replace(self, type=_GROWING[self.type][large], grows=True)


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[Parameter, ...] = ()
    returns: str = ""  # unless it is an error code
    ways: dict[str, str] = field(default_factory=dict)  # by "c", "late" and "py"
    marker: str = ""
    is_large: bool = False

    @property
    def is_public(self) -> bool:
        return self.marker not in ("hidden", "missing")

    def prototype(self, prefix: str = "") -> str:
        declarations = ", ".join(each.declaration for each in self.parameters) or "void"
        return f"{c_type(self.returns or 'int')} {prefix}{self.name}({declarations})"


def c_type(name: str) -> str:
    return name if name.islower() else f"MPI_{name}"


def read(path: Path) -> list[Function]:
    text = re.sub(r"\n {8}", " ", re.sub(r"(?m)^#.*\n", "", path.read_text()))
    functions: dict[str, Function] = {}
    for row in (each for given in re.findall(r"\S.*(?:\n .*)*", text) for each in _choices(given)):
        signature, *lines = row.split("\n    ")
        if not (found := _ROW.fullmatch(signature)):
            raise ValueError(f"functions.txt: cannot read {signature!r}")
        name = _full_name(found["name"])
        if found["alias"]:
            functions[name] = replace(functions[_full_name(found["alias"])], name=name)
            continue
        function = Function(
            name,
            tuple(map(_parameter, filter(None, (found["parameters"] or "").split(",")))),
            _full_type(found["returns"] or ""),
            dict(line.split(": ", 1) for line in lines),
            found["marker"] or "",
        )
        functions |= {each.name: each for form in _forms(function) for each in _sizes(form)}
    return list(functions.values())


def _full_name(name: str) -> str:
    return name if name.startswith("MPI") else f"MPI_{name}"


def _full_type(name: str) -> str:
    return "Datatype" if name == "Type" else name


def _choices(row: str) -> Iterator[str]:
    braces = re.search(r"\{(.*?)\}", row)
    for choice in braces[1].split(",") if braces else [""]:
        text = row.replace(braces[0], choice) if braces else row
        text = text.replace("@@", choice.upper()).replace("@", choice.capitalize())
        yield text.replace("MPI.$.", f"MPI.{_full_type(choice)}.").replace("$", choice)


def _parameter(text: str) -> Parameter:
    if (text := text.strip()).startswith("`"):
        name = re.search(r"(\w+)(?:\[.*)?`$", text)
        return Parameter(name[1] if name else "", "void", verbatim=text.strip("`"))
    if not (found := _PARAMETER.fullmatch(text)):
        raise ValueError(f"functions.txt: cannot read the parameter {text!r}")
    return Parameter(found[4], _full_type(found[2]), found[3], bool(found[1]), found[5])


def _forms(function: Function) -> Iterator[Function]:
    """A collective's three. Its C function is told which, and where the request goes."""
    if function.marker != "collective":
        yield function
        return
    method, c, py = function.name.removeprefix("MPI_"), function.ways["c"], function.ways["py"]
    request, info = Parameter("request", "Request", "*"), Parameter("info", "Info")
    with_info = f"{py[:-1]}{'' if py.endswith('()') else ', '}info)"
    for name, more, form, call in (
        (method, (), "BLOCKING, NULL", py),
        (f"I{method.lower()}", (request,), "NONBLOCKING, request", py),
        (f"{method}_init", (info, request), "PERSISTENT, request", with_info),
    ):
        own = ", ".join(f"<{each.name}>" for each in function.parameters)
        ways = {
            "c": c.replace("...", f"&(struct launch){{call, {form}}}, {own}"),
            "py": call.replace(f"comm.{method}(", f"comm.{name}("),
        }
        yield Function(f"MPI_{name}", function.parameters + more, ways=ways)


def _sizes(function: Function) -> Iterator[Function]:
    grows = any(each.type in _GROWING for each in function.parameters)
    for large in (False, True)[: 1 + grows]:
        yield replace(
            function,
            name=function.name + "_c" * large,
            parameters=tuple(each.sized(large) for each in function.parameters),
            is_large=large,
        )
