"""Fitting several formulas on one reading of a table."""

from collections.abc import Iterable
from functools import partial
from typing import TypedDict, Unpack, cast

from plumbfit.design.opening import is_distributed
from plumbfit.design.roles import Role
from plumbfit.errors import HELD_WARNINGS, InputError, PlumbfitError, PlumbfitWarning, warn
from plumbfit.fitting.from_formula import fit
from plumbfit.inference.covariance import Cov
from plumbfit.model import Model
from plumbfit.solvers.choice import SolverOption
from plumbfit.sources.options import Data, Missing
from plumbfit.sources.sharing import share

MOST_FORMULAS = 1000


class FitOptions(TypedDict, total=False):
    weights: Role | None
    where: str | None
    order: Role | None
    panel: Role | None
    cov: Cov
    solver: SolverOption
    l2: float
    l1: float
    positive: bool
    na: Missing | None
    client: object


def fit_many(formulas: Iterable[str], data: Data, **options: Unpack[FitOptions]) -> list[Model]:
    """Fit several formulas to one table, which is read once for them all.

    Each model is what `fit` gives for its formula, with its own complete rows and levels. On Dask,
    the formulas are fitted one after another.

    Args:
        formulas: A list of at most 1,000.
        data: The table, in any form that `fit` takes.
        **options: Any of those of `fit`. They apply to every formula.
    """
    if isinstance(formulas, str | dict) or not isinstance(formulas, Iterable):
        raise InputError('formulas must be a list, such as ["y ~ a", "y ~ a + b"].')
    if len(listed := list(formulas)) > MOST_FORMULAS:
        raise InputError(f"There are {len(listed):,} formulas, and the limit is {MOST_FORMULAS:,}.")
    runs = [partial(_fitted, formula, options) for formula in listed]
    if is_distributed(data, options.get("client")) or not runs:
        results = [run(data) for run in runs]
    else:
        results = share(data, runs)
    for formula, (_, warnings) in zip(listed, results, strict=True):
        for message, category in warnings:
            warn(f"{message} (In {formula!r:.200}.)", category)
    return [model for model, _ in results]


def _fitted(
    formula: str, options: FitOptions, data: object
) -> tuple[Model, list[tuple[str, type[PlumbfitWarning]]]]:
    """With its warnings, which are given later, in order and at the user's own line."""
    warnings: list[tuple[str, type[PlumbfitWarning]]] = []
    token = HELD_WARNINGS.set(warnings)
    try:
        return fit(formula, cast(Data, data), **options), warnings
    except PlumbfitError as error:
        error.args = (f"In {formula!r:.200}: {error}",)
        raise
    finally:
        HELD_WARNINGS.reset(token)
