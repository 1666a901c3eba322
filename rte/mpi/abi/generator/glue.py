"""Writes the Python function that makes one C call. It gets each argument as an integer."""

from rte.mpi.abi.generator.table import HANDLES, Function, Parameter

_WITH_ERRHANDLER = ("Comm", "Win", "File", "Session")


def write(function: Function) -> str:
    parameters = [each for each in function.parameters if each.name]
    # Lists come last, as their lengths may be later parameters.
    reading = [line for each in sorted(parameters, key=_is_list) for line in _read(each)]
    subject = next(
        (each for each in parameters if each.type in _WITH_ERRHANDLER and each.mark in ("", "&")),
        None,
    )
    if subject:  # first, so that its error handler hears of the other arguments
        first = _read(subject)
        reading = [*first, f"subject = {subject.name}", *(x for x in reading if x not in first)]
    outputs = [each for each in parameters if each.is_output]
    values = ", ".join(f"{each.name}_value" for each in outputs) or "_"
    call = [f"{values} = ({function.ways['py']})", *map(_write, outputs)]
    if updates := [line for each in parameters for line in _update(each)]:
        call = ["try:", *_indented(call), "finally:", *_indented(updates)]
    nulls = [
        f"handles.give_null({each.name}_at, MPI.{each.type})"
        for each in outputs
        if each.type in HANDLES and each.mark
    ]
    arguments = ", ".join(f"{each.name}_at" for each in parameters)
    body = [
        f"subject = {'MPI.FILE_NULL' if '_File_' in function.name else None}",
        f"large = {function.is_large}",
        "try:",
        *_indented(reading + call),
        "except BaseException as failure:",
        *_indented([*nulls, "return failures.report(failure, subject)"]),
        "return 0",
    ]
    return "\n".join([f"def {function.name}({arguments}):", *_indented(body), ""])


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _is_list(parameter: Parameter) -> bool:
    return bool(parameter.length)


def _width(parameter: Parameter) -> int:
    return 8 if parameter.type in ("Aint", "Count", "Offset", "Pointer", "File", "String") else 4


def _array(parameter: Parameter) -> str:
    kind = parameter.type
    convert = f"MPI.{kind}" if kind in HANDLES else "str" if kind == "String" else "int"
    return f"Array({parameter.name}_at, {_width(parameter)}, {convert})"


def _read(parameter: Parameter) -> list[str]:
    name, kind, mark = parameter.name, parameter.type, parameter.mark
    value = f"load({name}_at, {_width(parameter)})" if mark == "&" else f"{name}_at"
    if kind == "Status" and parameter.length is not None:
        value = f"completion.new_statuses({name}_at)"
    elif kind == "Status":
        is_input = parameter.is_const or mark == "&"
        value = f"{'load_status' if is_input else 'new_status'}({name}_at)"
    elif parameter.length is not None:
        value = _array(parameter) + f"[:{parameter.length}]" * _is_list(parameter)
    elif kind == "char" and parameter.is_const:
        value = f"load_string({name}_at)"
    elif kind in HANDLES and mark != "*":
        is_lenient = mark == "?" or kind == "Datatype"  # often an argument that is to be ignored
        value = f"{'object_or_null' if is_lenient else 'object_for'}(MPI.{kind}, {value})"
    return [f"{name} = {value}"]


def _write(output: Parameter) -> str:
    at, value = f"{output.name}_at", f"{output.name}_value"
    if output.length is not None:
        statement = f"{output.name}.store({value})"
    elif output.type == "char":
        statement = f"store_string({at}, {value})"
    elif output.type in HANDLES:
        statement = f"handles.give({at}, {value})"
    else:
        statement = f"store({at}, {_width(output)}, {value})"
    return f"if {value} is not None: {statement}"


def _update(parameter: Parameter) -> list[str]:
    """What the call changes in place, also if it fails."""
    at, name = f"{parameter.name}_at", parameter.name
    if parameter.is_const:
        return []
    if parameter.type == "Status":
        store = "store_status" if parameter.length is None else "completion.store_statuses"
        return [f"{store}({at}, {name})"]
    if parameter.type in HANDLES and _is_list(parameter):
        return [f"handles.update_all({at}, {name})"]
    if parameter.type in HANDLES and parameter.mark == "&":
        return [f"handles.update({at}, {name})"]
    return []
