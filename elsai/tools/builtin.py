"""Tools that come with elsai."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from elsai.tools._function import tool

__all__ = ["calculator"]

_MAX_LENGTH = 1000
_MAX_DEPTH = 100
_MAX_BITS = 10_000  # about 3,000 digits


def _power(base: float, exponent: float) -> Any:
    """Raise to a power, but refuse a result that is too large before it is computed."""
    if abs(base) > 1 and exponent > _MAX_BITS / math.log2(abs(base)):
        raise OverflowError
    return base**exponent


def _round(number: float, places: int | None = None) -> Any:
    """Round, but to no absurd place, since rounding an integer to -n places computes 10**n."""
    if places:
        places = max(places, -_MAX_BITS)
    return round(number, places)


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Any] = {
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "log": math.log,
    "log10": math.log10,
    "sin": math.sin,
    "cos": math.cos,
    "tan": math.tan,
    "floor": math.floor,
    "ceil": math.ceil,
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_SPELLINGS = str.maketrans(
    {"^": "**", "\N{MULTIPLICATION SIGN}": "*", "\N{DIVISION SIGN}": "/", "\N{MINUS SIGN}": "-", "\n": " "}
)


@tool(read_only=True)
def calculator(expression: str) -> int | float:
    """Evaluate an arithmetic expression.

    Args:
        expression: The expression, such as 2 * (3 + 4).
    """
    if len(expression) > _MAX_LENGTH:
        raise ValueError(f"The expression is longer than {_MAX_LENGTH} characters.")
    try:
        tree = ast.parse(expression.translate(_SPELLINGS).strip(), mode="eval")
        number = _evaluate(tree.body, depth=0)
    except SyntaxError as error:
        raise ValueError(f"This is not arithmetic: {error.msg}.") from None
    except OverflowError:
        raise ValueError("The result is too large.") from None
    is_exactly_whole = isinstance(number, float) and number.is_integer() and abs(number) < 2**53
    return int(number) if is_exactly_whole else number


def _evaluate(node: ast.expr, depth: int) -> int | float:
    """Work out one node of the expression, if it is of a kind that is allowed."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"The expression is nested more than {_MAX_DEPTH} levels deep.")
    match node:
        case ast.Constant(value) if type(value) in (int, float):
            number: Any = value
        case ast.Name(name) if name in _CONSTANTS:
            number = _CONSTANTS[name]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            number = _OPERATORS[type(op)](_evaluate(operand, depth + 1))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            number = _OPERATORS[type(op)](_evaluate(left, depth + 1), _evaluate(right, depth + 1))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            number = _FUNCTIONS[name](*(_evaluate(argument, depth + 1) for argument in arguments))
        case _:
            raise ValueError(
                f"Use only numbers without commas, + - * / // % **, pi, e and {', '.join(_FUNCTIONS)}."
            )
    return _checked(number)


def _checked(number: int | float | complex) -> int | float:
    """Give the number, if it is real and small enough to go on with."""
    if isinstance(number, int):
        if number.bit_length() > _MAX_BITS:
            raise OverflowError
        return number
    if isinstance(number, float):
        if not math.isfinite(number):
            raise OverflowError
        return number
    raise ValueError("The result is not a real number.")
