"""Writes the C function behind each name of libmpi. Its MPI_ name is a weak alias of PMPI_."""

import json
import re

from rte.mpi.abi.generator import glue
from rte.mpi.abi.generator.table import Function, Parameter


def write(functions: list[Function]) -> str:
    opening = '/* Generated from functions.txt. */\n#include "entry.h"\n'
    return "\n".join([opening, *map(_definition, functions)])


def _definition(function: Function) -> str:
    name = function.name
    lines = [
        *(f"(void){each.name};" for each in function.parameters if each.name),
        f'const struct c_call *call = &(struct c_call){{"{name}", __builtin_return_address(0)}};',
        "(void)call;",
        *_body(function),
    ]
    return "\n".join(
        [
            f"EXPORTED {function.prototype('P')} {{",
            *(f"    {line}" for line in lines),
            "}",
            f'EXPORTED {function.prototype()} __attribute__((weak, alias("P{name}")));\n',
        ]
    )


def _body(function: Function) -> list[str]:
    ways = function.ways
    if function.marker == "missing":
        return ["end_for_lack_of(call);"]
    if function.returns:
        return [f"return {_expression(function, 'c')};"]
    lines = []
    if "c" in ways:
        lines += _attempt(function, "c", [])
    if "late" in ways:
        lines += _attempt(function, "late", ["library.python_has_ended"])
    if "py" not in ways:
        return [*lines, 'return fail(call, MPI_COMM_SELF, MPI_ERR_ARG, "an argument is NULL");']
    words = [f"(intptr_t){each.name}" for each in function.parameters if each.name]
    return [
        *lines,
        f"static struct glue glue = {{{json.dumps(glue.write(function))}, NULL}};",
        f"return call_python(call, &glue, {len(words)}, (int64_t[]){{{', '.join(words) or 0}}});",
    ]


def _is_widened(parameter: Parameter) -> bool:
    """C functions serve both forms, so they store into an MPI_Count."""
    return parameter.grows and parameter.mark in ("*", "&") and parameter.type != "Count"


def _attempt(function: Function, way: str, conditions: list[str]) -> list[str]:
    """C code need not check the pointer to a single output: NULL is for Python to refuse."""
    conditions = conditions + [
        each.name
        for each in function.parameters
        if each.mark == "&" or (each.mark == "*" and (each.is_output or each.is_const))
        if each.type != "void"
    ]
    widened = list(filter(_is_widened, function.parameters))
    lines = [
        *(f"MPI_Count wide_{x.name} = {f'*{x.name}' if x.mark == '&' else 0};" for x in widened),
        f"int code = {_expression(function, way)};",
        *(f"if (!code) STORE_OR_UNDEFINED({x.name}, wide_{x.name});" for x in widened),
        "if (code != DECLINED) return code;",
    ]
    return [f"if ({' && '.join(conditions) or 'true'}) {{", *(f"    {x}" for x in lines), "}"]


def _expression(function: Function, way: str) -> str:
    arguments = {each.name: _argument(each) for each in function.parameters}
    text = re.sub(r"<(\w+)>", lambda found: arguments[found[1]], function.ways[way])
    return text.replace("...", ", ".join(["call", *arguments.values()]))


def _argument(parameter: Parameter) -> str:
    if parameter.length == "" and (parameter.grows or parameter.type == "Aint"):
        return f"NUMBERS({parameter.name})"
    return f"&wide_{parameter.name}" if _is_widened(parameter) else parameter.name
