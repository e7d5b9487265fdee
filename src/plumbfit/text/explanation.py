"""The derivation of a fit on its own numbers, as text and as LaTeX."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.checks import check_number
from plumbfit.core.objectives.expressions import MOST_VARIABLES, quadratic_text, sum_text, symbols
from plumbfit.core.objectives.objective import LeastSquares, Penalty
from plumbfit.inference.estimate import Estimate
from plumbfit.output import printable
from plumbfit.phrases import count_of
from plumbfit.text.display import Text, aligned
from plumbfit.text.summary import penalty_text

_STEPS = 2
_LATEX = {
    "ᵀ": r"^\top ",
    "θ": r"\theta ",
    "α": r"\alpha ",
    "←": r"\leftarrow ",
    "∇": r"\nabla ",
    "·": r"\,",
    "²": "^2",
    "−": "-",
    "…": r"\dots",
    "‖": r"\|",
    "⁻¹": "^{-1}",
    "Σ": r"\sum ",
}


def explain(estimate: Estimate, learning_rate: float | None = None) -> Text:
    if learning_rate is not None:
        check_number("learning_rate", learning_rate, above=True)
    objective = estimate.need_projection("explain").objective
    if not estimate.inputs.terms:
        return Text("The model has only absorbed effects, so there are no coefficients to derive.")
    moments = objective.moments.reframed(0.0, objective.moments.scale)
    with np.errstate(over="ignore"):
        sums = (
            moments.symmetric()[0] / moments.scale / moments.scale[:, None] / moments.weight_scale
        )
    first, terms = 1 - objective.intercept, estimate.inputs.terms
    shown = slice(first, min(first + MOST_VARIABLES, len(sums) - 1))
    gram, cross, count = sums[shown, shown], sums[shown, -1], sums[0, 0]
    thetas, cut = symbols("θ", len(cross)), len(terms) > MOST_VARIABLES
    w, n = ("W", "Σw") if estimate.inputs.weighted else ("", "N")
    page = _Page(cut)
    _introduce(page, estimate, thetas)
    page.say("The data enters only through these sums.")
    page.equation(f"{n} = {_number(count)},  yᵀ{w}y = {_number(sums[-1, -1])}")
    page.matrix(f"Xᵀ{w}X", gram)
    page.matrix(f"Xᵀ{w}y", cross[:, None])
    page.say("The mean squared error is a quadratic in θ.")
    page.equation(f"J(θ) = (yᵀ{w}y − 2θᵀXᵀ{w}y + θᵀXᵀ{w}Xθ) / {n}")
    formula = quadratic_text(gram, -2 * cross, sums[-1, -1], thetas, cut)
    page.equation(f"J(θ) = ({formula}) / {_number(count)}")
    page.say("Its gradient is linear in θ, and is zero where the normal equation holds.")
    page.equation(f"∇J(θ) = 2(Xᵀ{w}Xθ − Xᵀ{w}y) / {n}")
    page.equation(f"Xᵀ{w}Xθ = Xᵀ{w}y")
    for row, value in zip(gram, cross, strict=True):
        page.equation(f"{sum_text(list(zip(row, thetas, strict=True)), cut)} = {_number(value)}")
    if estimate.rank == len(terms):
        page.say(f"Xᵀ{w}X has an inverse, so θ = (Xᵀ{w}X)⁻¹Xᵀ{w}y.")
        root, scale = objective.factor.inverse_root[:, shown], moments.scale[shown]
        with np.errstate(over="ignore"):
            inverse = root.T @ root * scale * scale[:, None] * moments.weight_scale
        page.matrix(f"(Xᵀ{w}X)⁻¹", inverse)
    page.say(_solutions(estimate))
    page.matrix("θ", estimate.terms_of(estimate.line.coef)[:MOST_VARIABLES, None])
    page.equation(f"J(θ) = {_number(objective.mean_square(estimate.projection.residual_sum))}")
    # Descent is stable below 2/λmax of the Hessian, and the trace is at least λmax.
    if 1e-300 < (trace := float((sums.diagonal()[first:-1] / count).sum())) < 1e300:
        _descend(page, objective.with_penalty(Penalty()), learning_rate or _round_below(1 / trace))
    return page.text()


def _introduce(page: "_Page", estimate: Estimate, thetas: Sequence[str]) -> None:
    terms = estimate.inputs.terms
    named = [f"{theta} for {term}" for theta, term in zip(thetas, terms, strict=False)]
    if more := len(terms) - len(thetas):
        named.append(f"and {more:,} more, not shown")
    page.say(f"The coefficients θ are {', '.join(named)}.")
    if offset := estimate.inputs.offset:
        page.say(f"Here y is {estimate.inputs.target} less {offset}.")
    if estimate.effects:
        page.say(
            "Here X and y are what is left of the columns once the absorbed effects are fitted."
        )
    if estimate.instruments:
        page.say(
            "Each endogenous column of X is as the first stage fits it from the instruments, and y "
            "moves with it, so that the residuals stay the model's own."
        )


def _round_below(limit: float) -> float:
    """1, 2 or 5 times a power of ten."""
    power = math.floor(math.log10(0.95 * limit))
    rates = (float(f"{digit}e{power}") for digit in (5, 2))
    return next((rate for rate in rates if rate <= 0.95 * limit), float(f"1e{power}"))


def _descend(page: "_Page", objective: LeastSquares, rate: float) -> None:
    def listed(values: Floats) -> str:
        more = ["…"] if len(values) > MOST_VARIABLES else []
        return f"({', '.join([*map(_number, values[:MOST_VARIABLES].tolist()), *more])})"

    page.say("Gradient descent on J takes steps instead. These are the first, from zero.")
    page.equation(f"θ ← θ − α∇J(θ),  α = {rate:g}")
    coef = np.zeros(objective.size)
    for step in range(_STEPS + 1):
        gradient = objective.gradient(coef)
        slope = f",  ∇J(θ) = {listed(gradient)}" if step < _STEPS else ""
        page.equation(f"θ = {listed(coef)},  J(θ) = {_number(objective.mse(coef))}{slope}")
        coef = coef - rate * gradient


def _solutions(estimate: Estimate) -> str:
    rank, count = estimate.rank, len(estimate.inputs.terms)
    many = f"are infinitely many solutions, with {count_of(count - rank, 'free direction')}"
    there = "is exactly one solution" if rank == count else many
    text = f"X has {count_of(count, 'column')} and rank {rank:,}, so there {there}."
    if estimate.penalty:
        penalty = penalty_text(estimate.penalty)
        return f"{text} This fit also has {penalty}, which moves the minimum to:"
    if not estimate.run.exact:
        return f"{text} With {estimate.run.solver}, the fit reached:"
    if rank == count:
        return text
    which = "The shortest is" if estimate.run.minimum_norm else "With the dependent columns at zero"
    return f"{text} {which}:"


def _number(value: float) -> str:
    """As a fraction where it is a simple one, as in a textbook's examples."""
    if 1e-4 < abs(value) < 1e4:
        fraction = Fraction(value).limit_denominator(4000)
        if (
            fraction.denominator > 1
            and 1000 % fraction.denominator
            and abs(fraction.numerator) < 10_000
            and abs(fraction - value) <= 2e-15 * abs(value)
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
        cells = [list(map(_number, row)) for row in values.tolist()]
        if self._cut:
            cells = [[*row, "…"] if len(row) > 1 else row for row in cells]
            cells.append(["…"] * len(cells[0]))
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
