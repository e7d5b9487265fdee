"""The derivation of a fit on its own numbers, as text and as LaTeX."""

import re
from fractions import Fraction

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.inference.dependencies import linear_text
from plumbfit.inference.estimate import Estimate
from plumbfit.output import printable
from plumbfit.text.display import Text, aligned

_MOST_SHOWN = 6
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_LATEX = {
    "ᵀ": r"^\top ",
    "θ": r"\theta ",
    "∇": r"\nabla ",
    "·": r"\,",
    "²": "^2",
    "−": "-",
    "…": r"\dots",
    "‖": r"\|",
    "⁻¹": "^{-1}",
    "Σ": r"\sum ",
}


def explain(estimate: Estimate) -> Text:
    objective = estimate.need_projection("explain").objective
    moments = objective.moments.reframed(0.0, objective.moments.scale)
    with np.errstate(over="ignore"):
        sums = (
            moments.symmetric()[0] / moments.scale / moments.scale[:, None] / moments.weight_scale
        )
    first, terms = 1 - objective.intercept, estimate.inputs.terms
    shown = slice(first, min(first + _MOST_SHOWN, len(sums) - 1))
    gram, cross, count, cut = (
        sums[shown, shown],
        sums[shown, -1],
        sums[0, 0],
        len(terms) > _MOST_SHOWN,
    )
    thetas = [f"θ{j}".translate(_SUBSCRIPTS) for j in range(len(cross))]
    w, n = ("W", "Σw") if estimate.inputs.weighted else ("", "N")
    page = _Page(cut)
    page.say(
        "The coefficients θ are "
        + ", ".join(f"{t} for {name}" for t, name in zip(thetas, terms, strict=False))
        + (f", and {len(terms) - _MOST_SHOWN:,} more, not shown" if cut else "")
        + "."
    )
    page.say("The data enters only through these sums.")
    page.equation(f"{n} = {_number(count)},  yᵀ{w}y = {_number(sums[-1, -1])}")
    page.matrix(f"Xᵀ{w}X", gram)
    page.matrix(f"Xᵀ{w}y", cross[:, None])
    page.say("The mean squared error is a quadratic in θ.")
    page.equation(f"J(θ) = (yᵀ{w}y − 2θᵀXᵀ{w}y + θᵀXᵀ{w}Xθ) / {n}")
    parts = [(sums[-1, -1], ""), *zip(-2 * cross, thetas, strict=True)]
    for j, k in zip(*np.triu_indices(len(thetas)), strict=True):
        parts.append(
            (gram[j, j], f"{thetas[j]}²") if j == k else (2 * gram[j, k], thetas[j] + thetas[k])
        )
    page.equation(f"J(θ) = ({_sum(parts, cut)}) / {_number(count)}")
    page.say("Its gradient is linear in θ, and is zero where the normal equation holds.")
    page.equation(f"∇J(θ) = 2(Xᵀ{w}Xθ − Xᵀ{w}y) / {n}")
    page.equation(f"Xᵀ{w}Xθ = Xᵀ{w}y")
    for row, value in zip(gram, cross, strict=True):
        page.equation(f"{_sum(list(zip(row, thetas, strict=True)), cut)} = {_number(value)}")
    page.say(_solutions(estimate))
    page.matrix("θ", estimate.terms_of(estimate.line.coef)[:_MOST_SHOWN, None])
    page.equation(f"J(θ) = {_number(objective.mean_square(estimate.projection.residual_sum))}")
    return page.text()


def _solutions(estimate: Estimate) -> str:
    rank, count = estimate.rank, len(estimate.inputs.terms)
    text = f"X has {count:,} column{'s' * (count != 1)} and rank {rank:,}, so there "
    text += (
        "is exactly one solution."
        if rank == count
        else (
            f"are infinitely many solutions, with {count - rank:,} free "
            f"direction{'s' * (count - rank != 1)}."
        )
    )
    if estimate.penalty:
        terms = [f"{name} = {value}" for name, value in vars(estimate.penalty).items() if value]
        return f"{text} This fit also has {', '.join(terms)}, which moves the minimum to:"
    if not estimate.run.exact:
        return f"{text} With {estimate.run.solver}, the fit reached:"
    return text + (
        " The shortest is:" if estimate.run.minimum_norm else " With the dependent columns at zero:"
    ) * (rank < count)


def _sum(parts: list[tuple[float, str]], cut: bool) -> str:
    return linear_text([part for part in parts if part[0]], len(parts)) + (" + …" if cut else "")


def _number(value: float) -> str:
    """As a fraction where it is a simple one, as in a textbook's examples."""
    if 1e-4 < abs(value) < 1e4:
        fraction = Fraction(value).limit_denominator(4000)
        if (
            fraction.denominator > 1
            and 1000 % fraction.denominator
            and abs(fraction - value) <= 4e-16 * abs(value)
        ):
            return str(fraction)
    return f"{value:.0f}" if abs(value) < 1e9 and value == round(value) else f"{value:.6g}"


class _Page:
    def __init__(self, cut: bool) -> None:
        self._cut, self._lines, self._latex = cut, list[str](), list[str]()

    def say(self, sentence: str) -> None:
        self._lines += ["", printable(sentence)]
        # Users' names are in it, so nothing that LaTeX or HTML would act on may remain.
        safe = re.sub(
            r"[\\{}$&#^_%~<>]", lambda m: rf'}}{{\char"{ord(m[0]):X}}}\text{{', printable(sentence)
        )
        self._latex.append(rf"\text{{{safe}}}")

    def equation(self, equation: str) -> None:
        self._lines.append(f"    {equation}")
        self._latex.append(r"\quad " + _to_latex(equation))

    def matrix(self, name: str, values: Floats) -> None:
        cells = [
            [_number(value) for value in row] + ["…"] * (self._cut and len(row) > 1)
            for row in values.tolist()
        ]
        cells += [["…"] * len(cells[0])] * self._cut
        rows = aligned([["", *row] for row in cells])
        self._lines += [
            f"    {f'{name} =' if i == 0 else '':{len(name) + 2}} [{row[1:]} ]"
            for i, row in enumerate(rows)
        ]
        body = r" \\ ".join(" & ".join(map(_to_latex, row)) for row in cells)
        self._latex.append(rf"\quad {_to_latex(name)} = \begin{{bmatrix}} {body} \end{{bmatrix}}")

    def text(self) -> Text:
        text = Text("\n".join(self._lines[1:]))
        text.latex = (
            "$$\\begin{aligned}\n"
            + " \\\\\n".join(f"&{line}" for line in self._latex)
            + "\n\\end{aligned}$$"
        )
        return text


def _to_latex(text: str) -> str:
    text = re.sub(r"(?<=\d)e([-+]\d+)", lambda m: rf"\times 10^{{{int(m[1])}}}", text)
    text = re.sub("[₀-₉]", lambda m: f"_{ord(m[0]) - ord('₀')}", text)
    for symbol, command in _LATEX.items():
        text = text.replace(symbol, command)
    return text
