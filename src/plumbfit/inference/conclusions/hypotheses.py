"""Tests of the coefficients, estimates of arithmetic on them, and variance inflation."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from plumbfit.arrays import Array, Floats, Integers
from plumbfit.errors import InputError, UnavailableError
from plumbfit.inference.conclusions.combinations import Combinations, Statistics, report_gaps
from plumbfit.inference.conclusions.restrictions import Quantity, Restrictions
from plumbfit.inference.dependencies import margins
from plumbfit.inference.distributions import f_tail, ratio
from plumbfit.inference.estimate import Estimate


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
    # Coefficients that the table shows can be tested as they stand, whatever was left out.
    undetermined = equations[~Combinations(estimate, equations).estimable]
    if (unknown := undetermined.any(axis=0) & ~projection.estimable).any():
        name = estimate.name_of(int(unknown.argmax()))
        raise InputError(f"{name} depends on other columns, so it cannot be tested.")
    terms = set(restrictions.whole_terms)
    given, all_effects = type_two_rows(estimate, terms)
    if terms and len(all_effects) == len(given):
        # Columns that were left out stand for the whole term, so test it as the table shows it.
        kept = np.intersect1d(_features_in(estimate, terms), np.flatnonzero(projection.estimable))
        if not kept.size:
            name = restrictions.whole_terms[0]
            raise InputError(f"{name} depends on other columns, so it cannot be tested.")
        all_effects = np.vstack([given, np.eye(equations.shape[1])[kept]])
    tested = Combinations(estimate, np.vstack([all_effects, equations]))
    if not tested.supported.all():
        raise UnavailableError(f"This test is withheld, as {tested.reason_unsupported()}.")
    if not estimate.mean_square > 0 or not np.isfinite(estimate.root).all():
        raise UnavailableError("A test needs residual variance, and this fit has none.")
    values = np.append(np.zeros(len(all_effects)), restrictions.values)
    if math.isnan(statistic := chi_square(tested, values, given)):
        raise InputError(
            "The restrictions repeat or contradict each other, or outnumber what the covariance "
            "can tell apart (as with few clusters). Test fewer."
        )
    df = len(tested.rows) - len(given)
    return FTest.of(statistic / df, df, estimate)


def type_two_rows(estimate: Estimate, terms: set[str]) -> tuple[Floats, Floats]:
    """What can be estimated from the interactions that contain these terms; and with the terms."""
    inputs = estimate.inputs
    containing = {name for name in inputs.factors if terms & set(margins(name, inputs))} - terms
    return _effects(estimate, containing), _effects(estimate, containing | terms)


def chi_square(tested: Combinations, values: Floats | float, given: Floats) -> float:
    """Wald's statistic that these have the values, beyond that for the `given` rows being zero.

    NaN if the covariance cannot tell them apart.
    """
    beyond = _distances(Combinations(tested.estimate, given), 0.0)
    return float(np.square(_distances(tested, values) - beyond).sum())


def quantities(estimate: Estimate, asked: Sequence[Quantity], level: float) -> dict[str, Floats]:
    """By the delta method, where they are not linear."""
    coef = estimate.terms_of(estimate.line.coef)
    tangents, names = [quantity.at(coef) for quantity in asked], [q.text for q in asked]
    values, rows = np.array([t.value for t in tangents]), np.array([t.gradient for t in tangents])
    for k, quantity in enumerate(asked):
        if tangents[k].degree > 1 and len(estimate.sums.aliased):
            # At the zero of a column that was left out, a gradient can hide what it depends on.
            free = quantity.at(np.where(np.isnan(estimate.coef), math.e, coef)).gradient
            is_free = not Combinations(estimate, estimate.features_of(free[None])).estimable[0]
            rows[k], values[k] = (free, 0.0) if is_free else (rows[k], values[k])
        if not (np.isfinite(values[k]) and np.isfinite(rows[k]).all()):
            raise InputError(f"{quantity.text} has no finite value or slope at these coefficients.")
    found = Combinations(estimate, estimate.features_of(rows))
    columns = Statistics.of(found, values).columns(level)
    report_gaps(found, names)
    return columns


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


def _distances(tested: Combinations, values: Floats | float) -> Floats:
    """The shortest move, in standard errors, that would give these the values."""
    units = np.abs(tested.root).max(axis=0, initial=0.0) + np.finfo(float).tiny
    gaps = (tested.values - values) / units
    smallest = 1e-7 if tested.estimate.covariance.is_robust else 1e-13
    distances, _, rank, _ = np.linalg.lstsq((tested.root / units).T, gaps, rcond=smallest)
    return np.where(rank == len(gaps), distances, np.nan)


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


def variance_inflation(estimate: Estimate) -> dict[str, Array | list[str]]:
    """1/(1 − R²) of each feature on the others. Infinite where columns depend on each other."""
    solved = estimate.need_projection("vif").factorisation
    inflation = np.square(solved.inverse_root[:, 1:]).sum(axis=0) * solved.spreads[1:-1]
    return {
        "term": estimate.inputs.terms[estimate.inputs.intercept :],
        "vif": np.where(solved.null_space[1:].any(axis=1), np.inf, inflation),
    }
