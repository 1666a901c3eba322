"""Warns of ranks written as the numbers that ANY_SOURCE and PROC_NULL had before they swapped.

A value cannot tell: PROC_NULL is a plain -1 once it has been through an array. So this reads the
caller's code. It follows the argument back through variables and parameters to a literal. Where
that leads nowhere, a -1 still cannot be PROC_NULL if the program never asks for that.
"""

import ast
import dis
import linecache
import os
import re
import sys
import warnings
from collections import Counter
from functools import cache
from itertools import islice
from types import CodeType, FrameType

from rte.mpi.base.constants import ANY_SOURCE, PROC_NULL

_CHANGE = "rte's constants now have MPICH's values, so ANY_SOURCE is -2 and PROC_NULL is -1."
_SOURCE_WARNINGS = {
    PROC_NULL: f"a source of -1 receives nothing. {_CHANGE} Write MPI.ANY_SOURCE to receive from "
    "any rank, or MPI.PROC_NULL for none.",
    ANY_SOURCE: f"a source of -2 receives from any rank. {_CHANGE} Write MPI.PROC_NULL to receive "
    "from none, or MPI.ANY_SOURCE for any.",
}
_SOURCE_POSITIONS = {
    **dict.fromkeys(["probe", "iprobe", "mprobe", "improbe"], 0),
    **dict.fromkeys(["recv", "irecv", "recv_init"], 1),
    "precv_init": 2,
    **dict.fromkeys(["sendrecv_replace", "isendrecv_replace"], 3),
    **dict.fromkeys(["sendrecv", "isendrecv"], 4),
}
_GIVES_PROC_NULL = r"\b(PROC_NULL|Shift|(in|out|inout)edges)\b"
_HEARS_FROM_OTHERS = r"\b(Get_parent|Spawn\w*|Accept|Connect|Join|pickle\.loads?)\("
_SETS_MINUS_ONE = r"(?<!axis)(?<!dim)(?<!tag)(?<![=!<>:])[=:] *-1\b(?![.\]])"
_LIBRARIES = ("rte.mpi.", "rte.sim.", "rte.tools.", "mpi4py.")  # they pass their caller's source on
_LOOKS_AT_A_SITE = 20  # a function's later callers may give it another source

_BINDERS = ast.Assign, ast.AnnAssign, ast.For, ast.Name, ast.Attribute, ast.arg, ast.alias
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_looks: Counter[tuple[CodeType, int]] = Counter()


def check_source(caller: FrameType, source: int) -> bool:
    """Return whether this call site needs no further look."""
    frame = _program_frame(caller)
    site = frame.f_code, frame.f_lasti
    if _looks[site] < _LOOKS_AT_A_SITE:
        if _is_written_out(frame, source):
            _warn(_SOURCE_WARNINGS[source], frame, frame.f_lineno)
            _looks[site] = _LOOKS_AT_A_SITE
        _looks[site] += 1
    return frame is caller and _looks[site] >= _LOOKS_AT_A_SITE


def check_comparisons(caller: FrameType) -> None:
    """The caller is getting neighbours' ranks. Warn where it compares them with -2."""
    for line in _comparisons(caller.f_code, caller.f_lineno):
        text = f"a missing neighbour never equals -2. {_CHANGE} Compare with MPI.PROC_NULL."
        _warn(text, caller, line)


def _warn(text: str, frame: FrameType, line: int) -> None:
    shown = frame.f_globals.setdefault("__warningregistry__", {})
    module = frame.f_globals.get("__name__", "<string>")
    warnings.warn_explicit(text, RuntimeWarning, frame.f_code.co_filename, line, module, shown)


def _program_frame(frame: FrameType) -> FrameType:
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame = frame.f_back
    return frame


def _is_written_out(frame: FrameType, number: int) -> bool:
    call = _call_at(frame.f_code, frame.f_lasti)
    if call is None:
        if _loads_literal(frame.f_code, frame.f_lasti, number):
            return True
    elif _is_literal(_source_of(call), number, frame):
        return True
    return number == PROC_NULL and _never_gets_proc_null(frame.f_code)


# Following an argument back


def _source_of(call: ast.Call) -> ast.expr | None:
    position = _SOURCE_POSITIONS.get(getattr(call.func, "attr", "").lower())
    if position == 0 and ast.unparse(call.func).rpartition(".")[0].endswith("Message"):
        position = 1  # after the communicator
    return _argument(call, "source", position)


def _argument(call: ast.Call, name: str, position: int | None) -> ast.expr | None:
    if position is not None and 0 <= position < len(call.args):
        is_known = not any(isinstance(each, ast.Starred) for each in call.args[: position + 1])
        return call.args[position] if is_known else None
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _is_literal(node: ast.AST | None, number: int, frame: FrameType, depth: int = 8) -> bool:
    """Whether an expression that gave this number can only have had it from a literal."""

    def literal(part: ast.AST | None) -> bool:
        return depth > 0 and _is_literal(part, number, frame, depth - 1)

    def among(parts: list[ast.expr | None]) -> bool:
        others = [part for part in parts if not isinstance(part, ast.Constant)]
        return bool(others) and all(map(literal, others))

    match node:
        case ast.UnaryOp(ast.USub(), ast.Constant(value)):
            return value == -number
        case ast.BinOp(_, ast.Sub(), ast.Constant(1)):  # as in rank - 1
            return number == -1
        case ast.IfExp(_, body, orelse):
            return among([body, orelse]) or any(
                isinstance(part, ast.UnaryOp) and literal(part) for part in (body, orelse)
            )
        case ast.Tuple(items):
            return among(list(items))
        case ast.Attribute(_, name):
            return among(_assigned(_tree(frame.f_code.co_filename), name))
        case ast.Name(name):
            function = _function_of(frame.f_code)
            if function is None or name not in frame.f_code.co_varnames + frame.f_code.co_cellvars:
                return among(_assigned(_tree(frame.f_code.co_filename), name))
            if values := _assigned(function, name):
                return (
                    among(values)
                    if None not in values
                    else (
                        len(values) == 1
                        and _is_passed_literal(function, name, number, frame, depth)
                    )
                )
    return False


def _is_passed_literal(
    function: _Function, name: str, number: int, frame: FrameType, depth: int
) -> bool:
    caller, signature = frame.f_back, function.args
    call = caller and _call_at(caller.f_code, caller.f_lasti)
    if not (caller and call and depth):
        return False
    if ast.unparse(call.func).rpartition(".")[2] != frame.f_code.co_name:  # called by way of C
        return False
    names = [each.arg for each in signature.posonlyargs + signature.args]
    is_bound = names[:1] in (["self"], ["cls"])
    if given := _argument(call, name, names.index(name) - is_bound if name in names else None):
        return _is_literal(given, number, caller, depth - 1)
    if any(isinstance(each, ast.Starred) for each in call.args):
        return False
    if any(keyword.arg is None for keyword in call.keywords):
        return False
    defaults = [
        *zip(reversed(names), reversed(signature.defaults), strict=False),
        *zip([each.arg for each in signature.kwonlyargs], signature.kw_defaults, strict=True),
    ]
    return _is_literal(dict(defaults).get(name), number, frame, depth - 1)


@cache
def _assigned(scope: ast.AST, name: str) -> list[ast.expr | None]:
    """All that a variable or attribute of this name is set to. None is an unknown value."""
    known: dict[ast.AST, ast.expr] = {}
    values: list[ast.expr | None] = []
    for node in _nodes(scope):  # a statement comes before its targets
        if not isinstance(node, _BINDERS):  # which is far quicker to ask than the cases are
            continue
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(items)) if len(targets) == len(items):
                known.update(zip(targets, items, strict=True))
            case ast.Assign(targets, value):
                known.update(dict.fromkeys(targets, value))
            case ast.AnnAssign(target, _, ast.expr() as value):
                known[target] = value
            case ast.For(target, ast.Tuple(items) | ast.List(items)):
                known[target] = ast.Tuple(items, ast.Load())
            case ast.Name(found, ast.Store()) | ast.Attribute(_, found, ast.Store()):
                values += [known.get(node)] * (found == name)
            case ast.arg(found):
                values += [None] * (found == name)
            case ast.alias(found, alias):
                values += [None] * ((alias or found) == name)
    return values


# Reading code


@cache
def _tree(file: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # the compiler has given them once
            return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # a template, or a file that has been edited since
        return ast.Module([], [])


@cache
def _nodes(scope: ast.AST) -> list[ast.AST]:
    return list(ast.walk(scope))


@cache
def _call_at(code: CodeType, offset: int) -> ast.Call | None:
    """It goes by the call's end, as a method's call starts at the line of the method's name."""
    _, line, _, column = next(islice(code.co_positions(), offset // 2, None))
    calls = (node for node in _nodes(_tree(code.co_filename)) if isinstance(node, ast.Call))
    return next((c for c in calls if (c.end_lineno, c.end_col_offset) == (line, column)), None)


@cache
def _function_of(code: CodeType) -> _Function | None:
    for node in _nodes(_tree(code.co_filename)):
        if isinstance(node, _Function) and getattr(node, "name", "<lambda>") == code.co_name:
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
            if first == code.co_firstlineno:
                return node
    return None


@cache
def _loads_literal(code: CodeType, offset: int, number: int) -> bool:
    """For code with no source, as from ``python -c``: whether the call has only that number."""
    line, last_line, column, last_column = next(islice(code.co_positions(), offset // 2, None))
    start, end = (line or 0, column or 0), (last_line or 0, last_column or 0)
    within = [
        each
        for each in dis.get_instructions(code)
        if each.positions
        and start <= (each.positions.lineno or 0, each.positions.col_offset or 0) < end
    ]
    if any(each.opname == "BINARY_SUBSCR" or each.argrepr == "[]" for each in within):
        return False
    loaded = [each.argval for each in within if each.opname.startswith("LOAD_")]
    return number in loaded and "PROC_NULL" not in loaded and "ANY_SOURCE" not in loaded


@cache
def _never_gets_proc_null(code: CodeType) -> bool:
    """Whether the program has no way to come by PROC_NULL."""
    lines = linecache.getlines(code.co_filename)  # without them, nothing is known
    if not lines or re.search(_GIVES_PROC_NULL, "".join(lines)):
        return False
    files, installed = {code.co_filename}, (sys.prefix + os.sep, sys.base_prefix + os.sep)
    for name, module in list(sys.modules.items()):
        names = vars(module) if type(module) is type(sys) else {}  # a lazy one would load
        file = names.get("__file__") or ""
        if file.endswith(".py") and name.partition(".")[0] not in ("rte", "mpi4py"):
            is_own = not file.startswith(installed) and "-packages" not in file
            if is_own or "MPI" in names or "PROC_NULL" in names:
                files.add(file)
    text = "".join(line for file in files for line in linecache.getlines(file))
    if re.search(_GIVES_PROC_NULL, text):
        return False
    is_one_of_several = os.environ.get("OMPI_NUM_APP_CTX", "1") != "1"
    is_called = getattr(sys.modules["__main__"].__spec__, "name", "") == "rte.api.calls"
    if is_one_of_several or is_called or re.search(_HEARS_FROM_OTHERS, text):
        return bool(re.search(_SETS_MINUS_ONE, text))  # another program may have sent PROC_NULL
    return True


@cache
def _comparisons(code: CodeType, line: int) -> list[int]:
    scope = _function_of(code) or _tree(code.co_filename)
    ranks = {
        ast.unparse(node)
        for node in _nodes(scope)
        if isinstance(node, ast.Name | ast.Attribute) and node.lineno == line
        if isinstance(node.ctx, ast.Store)
    }
    return [
        node.lineno
        for node in _nodes(scope)
        if isinstance(node, ast.Compare)
        and "-2" in (sides := {ast.unparse(side) for side in [node.left, *node.comparators]})
        and any(side.partition("[")[0] in ranks or ".Shift(" in side for side in sides)
    ]
