"""The model of two sets of rows together."""

from typing import Any

from plumbfit.core.moments import Moments
from plumbfit.core.objective import LeastSquares
from plumbfit.design.inputs import Inputs
from plumbfit.errors import InputError, warn
from plumbfit.inference.fitted import Errors, Fit, solve
from plumbfit.solvers.closed_form import ClosedForm


def update(fit: Fit, data: Any, y: Any, weights: Any, na: Any) -> Fit:
    inputs, moments = fit.inputs.updated(fit.need_objective("update").moments, data, y, weights, na)
    if dropped := inputs.n_dropped - fit.inputs.n_dropped:
        warn(
            f"The new data has {dropped:,} incomplete row{'s' * (dropped != 1)}. In all: "
            f"{inputs.notes()[0]}"
        )
    return _refit(inputs, moments, fit)


def merge(fit: Fit, other: Fit) -> Fit:
    mine, theirs = (side.need_objective("Merging").moments for side in (fit, other))
    if fit.penalty != other.penalty:
        raise InputError(
            f"These models cannot merge: their penalties differ, {fit.penalty} and {other.penalty}."
        )
    return _refit(*fit.inputs.merged(mine, other.inputs, theirs), fit, other)


def _refit(inputs: Inputs, moments: Moments, first: Fit, *others: Fit) -> Fit:
    """Always exact: the rows that an iterative solver might want are gone."""
    objective = LeastSquares(moments, inputs.intercept, first.penalty)
    fit = solve(inputs, objective, ClosedForm(minimum_norm=True) if first.minimum_norm else None)
    fit.keep_moments = all(side.keep_moments for side in (first, *others))
    for side in (first, *others):
        if side.errors.label != Errors().label:
            reason = (
                "robust errors need every row, and this model was updated or merged. Call "
                'with_cov(cov, all_the_data), or with_cov("classical")'
            )
            fit.errors = Errors(side.errors.label, withheld=reason)
    return fit
