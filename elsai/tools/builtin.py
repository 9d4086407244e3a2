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
    if abs(base) > 1 and exponent > _MAX_BITS / math.log2(abs(base)):
        raise OverflowError
    return base**exponent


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
    # Rounding an integer to -n places computes 10**n.
    "round": lambda number, places=None: round(number, places and max(places, -_MAX_BITS)),
} | {
    name: getattr(math, name)
    for name in ("sqrt", "exp", "log", "log10", "sin", "cos", "tan", "floor", "ceil")
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_SPELLINGS = str.maketrans(
    {"^": "**", "\N{MULTIPLICATION SIGN}": "*", "\N{DIVISION SIGN}": "/", "\N{MINUS SIGN}": "-", "\n": " "}
)


@tool(on_crash="rerun")
def calculator(expression: str) -> int | float:
    """Evaluate an arithmetic expression.

    Args:
        expression: The expression, such as 2 * (3 + 4).
    """
    if len(expression) > _MAX_LENGTH:
        raise ValueError(f"The expression is longer than {_MAX_LENGTH} characters.")
    try:
        number = _evaluate(ast.parse(expression.translate(_SPELLINGS).strip(), mode="eval").body, 0)
    except SyntaxError as error:
        raise ValueError(f"This is not arithmetic: {error.msg}.") from None
    except OverflowError:
        raise ValueError("The result is too large.") from None
    return (
        int(number) if isinstance(number, float) and number.is_integer() and abs(number) < 2**53 else number
    )


def _evaluate(node: ast.expr, depth: int) -> int | float:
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
    if isinstance(number, complex):
        raise ValueError("The result is not a real number.")
    if number.bit_length() > _MAX_BITS if isinstance(number, int) else not math.isfinite(number):
        raise OverflowError
    real: int | float = number
    return real
