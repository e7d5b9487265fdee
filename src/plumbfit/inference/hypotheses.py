"""Tests: linear restrictions, the ANOVA table, variance inflation, and uneven variance."""

import ast
import re
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from plumbfit.arrays import Floats
from plumbfit.checks import finite_array, finite_vector
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments
from plumbfit.core.rows import Block, RowSource
from plumbfit.errors import InputError, UnavailableError
from plumbfit.inference.fitted import Fit
from plumbfit.inference.statistics import Statistics, f_tail, ratio
from plumbfit.inference.whitening import Whitening


@dataclass(frozen=True)
class FTest:
    """A Wald test, with the model's own covariance."""

    f: float
    df: int
    df_resid: float
    p: float

    def __str__(self) -> str:
        return (
            f"F {self.f:.5g} on {self.df:,} and {self.df_resid:,} degrees of freedom, p "
            f"{self.p:.3g}"
        )


@dataclass(frozen=True)
class VarianceTest:
    """Koenker's form of the Breusch-Pagan test: n·R² from regressing squared residuals on X."""

    statistic: float
    df: int
    p: float
    n: int


def wald(fit: Fit, statistics: Statistics, restrictions: Any, values: Any) -> FTest:
    statistics.require("A test", errors=True)
    matrix, targets = _restrictions(fit, restrictions, values)
    unknown = np.isnan(fit.terms_of(statistics.identified)) & matrix.any(axis=0)
    if unknown.any():
        raise InputError(
            f"{fit.inputs.terms[unknown.argmax()]} depends on other columns, so it cannot be "
            "tested."
        )
    spread = fit.terms_of(statistics.root) @ matrix.T
    if not np.isfinite(spread).all() or not statistics.variance:
        raise UnavailableError("A test needs residual variance, and this fit has none.")
    units = np.abs(spread).max(axis=0) + np.finfo(float).tiny
    gaps = (matrix @ fit.terms_of(fit.line.coef) - targets) / units
    distances, _, rank, _ = np.linalg.lstsq(
        (spread / units).T, gaps, rcond=1e-13 if fit.errors.meat is None else 1e-7
    )
    if rank < len(matrix):
        raise InputError(
            "The restrictions repeat or contradict each other, or outnumber what the covariance "
            "can tell apart (as with few clusters). Test fewer."
        )
    f = float(distances @ distances) / int(rank)
    return FTest(
        f, int(rank), statistics.df_errors, float(f_tail(f, int(rank), statistics.df_errors))
    )


def _restrictions(fit: Fit, restrictions: Any, values: Any) -> tuple[Floats, Floats]:
    terms = fit.inputs.terms
    texts = [restrictions] if isinstance(restrictions, str) else restrictions
    if isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts):
        if values is not None:
            raise InputError('values goes with a matrix. In text, write the value in: "x = 2".')
        parts = [_parse(text, fit) for text in texts]
        return np.vstack([matrix for matrix, _ in parts]), np.concatenate(
            [goal for _, goal in parts]
        )
    matrix = np.atleast_2d(finite_array("restrictions", restrictions))
    if matrix.ndim != 2 or matrix.shape[1] != len(terms):
        raise InputError(
            f"A matrix of restrictions needs one column for each of the {len(terms)} terms."
        )
    return matrix, np.zeros(len(matrix)) if values is None else finite_vector(
        "values", values, len(matrix)
    )


def _parse(text: str, fit: Fit) -> tuple[Floats, Floats]:
    """Equations in the terms' names. A whole term, such as a category, is all of its columns."""
    terms, groups = fit.inputs.terms, np.array(fit.inputs.owners)
    if (whole := groups == re.sub(r"\s*=\s*0\s*$", "", text).strip()).any():
        return np.eye(len(terms))[whole], np.zeros(whole.sum())
    stand_ins = {name: f"_{position}" for position, name in enumerate(terms)}
    names = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    plain = re.sub(
        rf"`({names})`|(?<![\w.])({names})(?![\w.[])", lambda m: stand_ins[m[1] or m[2]], text
    )
    rows = []
    try:
        for equation in plain.split(","):
            sides = [
                ast.parse(side.strip(), mode="eval").body for side in re.split("==?", equation)
            ]
            forms = [_linear(side, len(terms)) for side in sides]
            rows += [left - right for left, right in pairwise(forms)] or forms
    except (SyntaxError, ValueError, LookupError, RecursionError, MemoryError, OverflowError):
        raise InputError(
            f"Cannot read the restriction {text!r}. Write linear equations such as "
            f"'a = 0, b = 2 * c' in the model's terms: {', '.join(terms[:20])}."
        ) from None
    return np.array(rows)[:, :-1], -np.array(rows)[:, -1]


def _linear(tree: ast.expr, size: int) -> Floats:
    """The coefficient of each term in an expression, and then its constant."""
    match tree:
        case ast.Constant(int() | float() as number):
            return np.append(np.zeros(size), float(number))
        case ast.Name(name) if name.startswith("_") and int(name[1:]) < size:
            return np.eye(1, size + 1, int(name[1:])).ravel()
        case ast.UnaryOp(ast.USub(), operand):
            return -_linear(operand, size)
        case ast.BinOp(left, op, right):
            a, b = _linear(left, size), _linear(right, size)
            if isinstance(op, ast.Add | ast.Sub):
                return a + b if isinstance(op, ast.Add) else a - b
            if isinstance(op, ast.Mult) and not (a[:-1].any() and b[:-1].any()):
                return a * float(b[-1]) if a[:-1].any() else b * float(a[-1])
            if isinstance(op, ast.Div) and b[-1] and not b[:-1].any():
                return a / float(b[-1])
    raise ValueError("not linear")


def anova(fit: Fit, statistics: Statistics) -> dict[str, Any]:
    """Sequential sums of squares: what each term explains beyond the ones before it."""
    statistics.require("The ANOVA table")
    factor, names = fit.factor, fit.inputs.owners[fit.inputs.intercept :]
    positions = {name: position for position, name in enumerate(dict.fromkeys(names))}
    owners = np.array([positions[name] for name in names], int)
    df = np.append(np.bincount(owners, factor.pivots[1:] > 0), statistics.df_resid)
    sums = np.append(np.bincount(owners, factor.projections[1:] ** 2), statistics.residual_sum)
    f = ratio(ratio(sums, df), statistics.variance)
    f[-1] = np.nan
    sums = sums / factor.moments.weight_scale / factor.moments.scale[-1] / factor.moments.scale[-1]
    return {
        "term": [*positions, "Residuals"],
        "df": df.astype(int),
        "sum_sq": sums,
        "mean_sq": ratio(sums, df),
        "f": f,
        "p": f_tail(f, df, statistics.df_resid),
    }


def variance_inflation(fit: Fit) -> Floats:
    """1/(1 − R²) of each feature on the others. Infinite where columns depend on each other."""
    factor = fit.need_objective("vif").factor
    inflation = np.square(factor.inverse_root[:, 1:]).sum(axis=0) * factor.spreads[1:-1]
    return np.where(factor.null_space[1:].any(axis=1), np.inf, inflation)


def variance_test(fit: Fit, rows: RowSource) -> VarianceTest:
    from scipy import special

    factor = Factorisation(
        rows.fold(partial(_squared_residuals, Whitening.of(fit)), Moments.__add__), True
    )
    n, df = factor.moments.n, factor.rank - 1
    perfect = not fit.residual_sum() or factor.spreads[-1] <= 0
    statistic = np.nan if perfect else n * (1 - factor.residual_sum() / float(factor.spreads[-1]))
    return VarianceTest(
        statistic, df, float(special.chdtrc(df, statistic)) if df > 0 else np.nan, n
    )


def _squared_residuals(whitening: Whitening, block: Block) -> Moments:
    block = block.counted()
    return Moments.of(block.with_target(whitening.weights(block) * whitening.residuals(block) ** 2))
