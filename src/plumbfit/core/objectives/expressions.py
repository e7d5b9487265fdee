"""Sums of products, as text."""

from itertools import combinations_with_replacement

from plumbfit.arrays import Floats

MOST_VARIABLES = 6
"""A formula in more variables is cut short."""

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def symbols(letter: str, count: int) -> list[str]:
    return [f"{letter}{j}".translate(_SUBSCRIPTS) for j in range(count)]


def sum_text(parts: list[tuple[float, str]], cut: bool) -> str:
    """Without the parts that are zero, and with a sign of more to come if it was `cut`."""
    return linear_text([part for part in parts if part[0]], len(parts)) + (" + …" if cut else "")


def quadratic_text(
    square: Floats, linear: Floats, constant: float, names: list[str], cut: bool
) -> str:
    """zᵀ·square·z + linearᵀz + constant, for a symmetric matrix."""
    parts = [(constant, ""), *zip(linear, names, strict=True)]
    for j, k in combinations_with_replacement(range(len(names)), 2):
        pair = (square[j, j], f"{names[j]}²") if j == k else (2 * square[j, k], names[j] + names[k])
        parts.append(pair)
    return sum_text(parts, cut)


def linear_text(parts: list[tuple[float, str]], most: int, digits: int = 6) -> str:
    """Such as "2·x − z + 5", from (coefficient, name) pairs. A constant has no name."""
    pieces = []
    for value, name in parts[:most]:
        size = f"{abs(value):.{digits}g}"
        pieces += [
            "-" if value < 0 else "+",
            f"{size}·{name}" if name and size != "1" else name or size,
        ]
    if not pieces:
        return "0"
    pieces[:2] = [pieces[1] if pieces[0] == "+" else f"-{pieces[1]}"]
    return " ".join([*pieces, "+ …"] if len(parts) > most else pieces)
