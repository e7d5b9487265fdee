"""Tests of the coefficients, the ANOVA table and variance inflation."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.errors import InputError, UnavailableError, warn
from plumbfit.inference.dependencies import margins
from plumbfit.inference.distributions import f_tail, ratio
from plumbfit.inference.estimate import Estimate
from plumbfit.inference.restrictions import Restrictions


@dataclass(frozen=True)
class FTest:
    """A Wald test, with the model's own covariance."""

    f: float
    df: int
    df_resid: float
    p: float

    @classmethod
    def of(cls, f: float, df: int, estimate: Estimate) -> "FTest":
        p = math.nan if p_withheld(estimate, df) else float(f_tail(f, df, estimate.df_errors))
        return cls(f, df, estimate.df_errors, p)

    def __str__(self) -> str:
        return (
            f"F {self.f:.5g} on {self.df:,} and {self.df_resid:,} degrees of freedom, p "
            f"{self.p:.3g}"
        )


def wald(estimate: Estimate, restrictions: Restrictions) -> FTest:
    """A whole term gets the type II test: what it adds to the terms that do not contain it."""
    projection = estimate.require("A test", errors=True)
    equations = estimate.features_of(restrictions.matrix)
    if (unknown := equations.any(axis=0) & ~projection.estimable).any():
        name = estimate.name_of(int(unknown.argmax()))
        raise InputError(f"{name} depends on other columns, so it cannot be tested.")
    inputs, terms = estimate.inputs, set(restrictions.whole_terms)
    containing = {name for name in inputs.factors if terms & set(margins(name, inputs))} - terms
    given, all_effects = _effects(estimate, containing), _effects(estimate, containing | terms)
    if terms and len(all_effects) == len(given):
        # Columns that were left out stand for the whole term, so test it as the table shows it.
        kept = np.intersect1d(_features_in(estimate, terms), np.flatnonzero(projection.estimable))
        if not kept.size:
            name = restrictions.whole_terms[0]
            raise InputError(f"{name} depends on other columns, so it cannot be tested.")
        all_effects = np.vstack([given, np.eye(equations.shape[1])[kept]])
    matrix = np.vstack([all_effects, equations])
    for feature, reason in estimate.covariance.unsupported.items():
        if matrix[:, feature].any():
            name = estimate.name_of(feature)
            raise UnavailableError(f"This test is withheld, as the error of {name} would {reason}.")
    if not estimate.mean_square > 0 or not np.isfinite(estimate.root).all():
        raise UnavailableError("A test needs residual variance, and this fit has none.")
    values = np.append(np.zeros(len(all_effects)), restrictions.values)
    whole, beyond = _distances(estimate, matrix, values), _distances(estimate, given, 0.0)
    if whole is None or beyond is None:
        raise InputError(
            "The restrictions repeat or contradict each other, or outnumber what the covariance "
            "can tell apart (as with few clusters). Test fewer."
        )
    df = len(matrix) - len(given)
    if cause := p_withheld(estimate, df):
        warn(f"This test has no p-value, as {cause}. Test fewer terms at once.")
    return FTest.of(float(np.square(whole - beyond).sum()) / df, df, estimate)


def p_withheld(estimate: Estimate, df: int) -> str | None:
    """Why a joint test of so many restrictions has no p-value, if it has none.

    With q of them and G like clusters, F·(G − q)/(G − 1) has about q and G − q degrees of freedom
    (Hotelling). So beyond q³ = G², the usual 5% test rejects over a fifth of true nulls.
    """
    if estimate.covariance.df is None or df**3 <= (count := estimate.covariance.df + 1) ** 2:
        return None
    return f"{count:,} clusters or periods are too few to judge {df:,} terms together"


def _effects(estimate: Estimate, terms: Collection[str]) -> Floats:
    """Rows that span what can be estimated from these terms' coefficients alone."""
    return estimate.projection.estimable_among(_features_in(estimate, terms))


def _features_in(estimate: Estimate, terms: Collection[str]) -> Integers:
    chosen = np.array([owner in terms for owner in estimate.inputs.owners], float)
    return np.flatnonzero(estimate.features_of(chosen))


def _distances(estimate: Estimate, matrix: Floats, values: Floats | float) -> Floats | None:
    """The shortest move, in standard errors, that would make matrix·coef equal the values.

    None if the covariance cannot tell the rows apart.
    """
    spread = estimate.root @ matrix.T
    units = np.abs(spread).max(axis=0, initial=0.0) + np.finfo(float).tiny
    gaps = (matrix @ estimate.line.coef - values) / units
    smallest = 1e-7 if estimate.covariance.is_robust else 1e-13
    distances, _, rank, _ = np.linalg.lstsq((spread / units).T, gaps, rcond=smallest)
    return np.asarray(distances, float) if rank == len(matrix) else None


def overall(estimate: Estimate) -> FTest:
    return FTest.of(overall_f(estimate), estimate.df_model, estimate)


def overall_f(estimate: Estimate) -> float:
    """Against the intercept alone, or against zero without one. NaN if it cannot be tested."""
    projection, root = estimate.require("f", errors=True), estimate.covariance.root
    if not estimate.df_model or overall_withheld(estimate):
        return math.nan
    if root is None:
        return float(ratio(projection.explained_sum / estimate.df_model, estimate.mean_square))
    # Whitened, the slopes' columns are orthogonal to the ones, and their units are gone.
    slopes = slice(estimate.inputs.intercept, None)
    distances = np.linalg.lstsq(root.T[slopes], projection.whitened_coef[slopes])[0]
    return float(distances @ distances) / estimate.df_model


def overall_withheld(estimate: Estimate) -> str | None:
    """Why a robust covariance gives no overall test, if it does not."""
    covariance, first = estimate.covariance, int(estimate.inputs.intercept)
    if covariance.meat is None or not estimate.df_model:
        return None
    if any(covariance.unsupported):  # feature 0, the ones, is not tested
        return "some of the terms have no standard error"
    slopes = covariance.meat[first:, first:]
    if np.linalg.matrix_rank(slopes, rtol=1e-13, hermitian=True) < estimate.df_model:
        return "the terms outnumber what the covariance can tell apart, as with few clusters"
    return None


def anova(estimate: Estimate) -> dict[str, Array | list[str]]:
    """Sequential sums of squares: what each term explains beyond those written before it."""
    projection, inputs = estimate.require("The ANOVA table"), estimate.inputs
    as_written, names = projection.objective.factor, inputs.owners[inputs.intercept :]
    positions = {name: position for position, name in enumerate(dict.fromkeys(names))}
    owners = np.array([positions[name] for name in names], int)
    df = np.append(np.bincount(owners, as_written.pivots[1:] > 0), estimate.df_resid)
    sums = np.append(np.bincount(owners, as_written.projections[1:] ** 2), projection.residual_sum)
    f = ratio(ratio(sums, df), estimate.mean_square)
    f[-1] = np.nan
    sums = projection.in_units(sums)
    return {
        "term": [*positions, "Residuals"],
        "df": df.astype(int),
        "sum_sq": sums,
        "mean_sq": ratio(sums, df),
        "f": f,
        "p": f_tail(f, df, estimate.df_resid),
    }


def variance_inflation(estimate: Estimate) -> dict[str, Array | list[str]]:
    """1/(1 − R²) of each feature on the others. Infinite where columns depend on each other."""
    solved = estimate.need_projection("vif").factorisation
    inflation = np.square(solved.inverse_root[:, 1:]).sum(axis=0) * solved.spreads[1:-1]
    return {
        "term": estimate.inputs.terms[estimate.inputs.intercept :],
        "vif": np.where(solved.null_space[1:].any(axis=1), np.inf, inflation),
    }
