"""The tools that come with elsai."""

import pytest

from elsai.tools.builtin import calculator


@pytest.mark.parametrize(
    ("expression", "value"),
    [("1234 * 5678", 7006652), ("2^10 / 4", 256), ("-sqrt(2.25) + 7 % 4", 1.5), ("round(pi, 2)", 3.14)],
)
def test_the_calculator_calculates(expression, value):
    assert repr(calculator(expression)) == repr(value)


@pytest.mark.parametrize(
    "expression",
    [
        "9**9**9",
        "1e308*10",
        "(" * 400 + "1" + ")" * 400,
        "-" * 900 + "1",
        "1+" * 900,
        "__import__('os')",
        "'a'*9",
        "(-1)**.5",
    ],
)
def test_the_calculator_refuses_what_is_not_modest_arithmetic(expression):
    with pytest.raises(ValueError, match=r"too large|arithmetic|nested|longer|Use only|not a real"):
        calculator(expression)
