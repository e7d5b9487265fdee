"""Sums of squares by term, and between nested models, with classical F tests."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from plumbfit.arrays import Array, Floats
from plumbfit.design.formula_inputs import FormulaInputs
from plumbfit.errors import InputError, UnavailableError, warn
from plumbfit.formula.coding import Code, Key, Piece
from plumbfit.inference.conclusions.combinations import Combinations
from plumbfit.inference.conclusions.hypotheses import chi_square, type_two_rows
from plumbfit.inference.conclusions.nesting import require_nested
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.distributions import f_tail, ratio
from plumbfit.inference.estimate import Estimate
from plumbfit.sources.columns.kinds import Level

AnovaType: TypeAlias = Literal[1, 2, 3]
Columns: TypeAlias = dict[str, Array | list[str]]


def by_term(estimate: Estimate, kind: AnovaType) -> Columns:
    if isinstance(kind, bool) or kind not in (1, 2, 3):
        raise InputError(f"type must be 1, 2 or 3, not {kind!r}.")
    estimate.refuse_instruments("The ANOVA table", "Use test on each term")
    projection = estimate.require("The ANOVA table", errors=estimate.selected)
    inputs = estimate.inputs
    names = inputs.owners[inputs.intercept :]
    positions = {name: position for position, name in enumerate(dict.fromkeys(names))}
    df: Array
    sums: Array
    if kind == 1:
        as_written = projection.objective.factor
        owners = np.array([positions[name] for name in names], int)
        df = np.bincount(owners, as_written.pivots[1:] > 0)
        sums = np.bincount(owners, as_written.projections[1:] ** 2)
    else:
        df, sums = _partial_sums(estimate, list(positions), kind)
        _warn_if_robust(estimate)
    df, sums = np.append(df, estimate.df_resid), np.append(sums, projection.residual_sum)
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


def _warn_if_robust(estimate: Estimate) -> None:
    if estimate.covariance.is_robust:
        warn(
            "These F tests are classical, as sums of squares take no account of the model's "
            f"errors ({estimate.covariance.label}). For a test that does, pass the terms to test()."
        )


def _partial_sums(estimate: Estimate, terms: list[str], kind: AnovaType) -> tuple[Floats, Floats]:
    """With a variance of one, Wald's statistic is the sum of squares."""
    unit = replace(estimate, covariance=Covariance(meat=np.eye(estimate.rank)))
    df, sums = np.zeros((2, len(terms)))
    for k, term in enumerate(terms):
        given, rows = type_two_rows(unit, {term})
        if kind == 3 and isinstance(unit.inputs, FormulaInputs):
            given, rows = given[:0], _balanced_rows(unit.inputs, term)
        tested, df[k] = Combinations(unit, rows), len(rows) - len(given)
        if df[k]:
            sums[k] = chi_square(tested, 0.0, given) if tested.estimable.all() else math.nan
    if lacking := [term for term, total in zip(terms, sums, strict=True) if math.isnan(total)]:
        warn(
            f"There is no such test of {', '.join(lacking)}, as a cell has no rows or some columns "
            "depend on others. Type 2 tests what can be estimated."
        )
    return df, sums


def _balanced_rows(inputs: FormulaInputs, term: str) -> Floats:
    """The term's coefficients under sum contrasts, or rows that span the same.

    They are its effects with other numbers at zero, and other categories' levels weighed alike.
    """
    design = inputs.design
    levels: dict[str, Sequence[Level]] = {**dict.fromkeys(design.flags, (False, True))}
    levels |= inputs.levels
    keys = [_flags_as_levels(key, design.flags) for key in inputs.keys[:-1]]
    pieces = (piece for name, piece in design.coding.pieces if name == term)
    rows = np.vstack([_rows_of(piece, keys, levels) for piece in pieces])
    if not inputs.intercept:
        rows[:, 0] = 0.0
    return rows


def _flags_as_levels(key: Key, flags: frozenset[str]) -> Key:
    raised = tuple((name, True) for name, _ in key.numbers if name in flags)
    return Key(tuple(pair for pair in key.numbers if pair[0] not in flags), key.levels + raised)


def _rows_of(piece: Piece, keys: list[Key], levels: Mapping[str, Sequence[Level]]) -> Floats:
    own, cells = {part.factor.name for part in piece}, [dict(key.levels) for key in keys]
    # Each factor of the piece has a few rows of weights, one a key. Their products are the rows.
    shares = [
        math.prod(1 / len(levels[name]) for name in cell.keys() - own)
        if own.issuperset(name for name, _ in key.numbers)
        else 0.0
        for key, cell in zip(keys, cells, strict=True)
    ]
    choices = [np.array([shares])]
    for factor, code in piece:
        if (name := factor.name) not in levels:
            columns = range(len(factor.transform.suffixes))
            choices.append(np.array([[(name, k) in key.numbers for key in keys] for k in columns]))
            continue
        at = np.array([[cell.get(name, v) == v for cell in cells] for v in levels[name]], float)
        choices.append(at if code is Code.FULL else at[1:] - at[0])
    products = [np.prod(parts, axis=0) for parts in itertools.product(*choices)]
    return np.reshape(products, (-1, len(keys)))


def between(estimates: Sequence[Estimate]) -> Columns:
    """Each model against the one before it. As in R, the largest gives the variance."""
    for estimate in estimates:
        estimate.refuse_instruments("A comparison of models", "Use test on the larger one")
    projections = [
        estimate.require("A comparison of models", errors=estimate.selected)
        for estimate in estimates
    ]
    for pair in itertools.pairwise(estimates):
        require_nested(*sorted(pair, key=lambda estimate: -estimate.df_resid))
    df_resid = np.array([estimate.df_resid for estimate in estimates])
    rss = np.array([projection.rss for projection in projections])
    if not df_resid.min():
        raise UnavailableError("The largest model has as many terms as rows, so it has no test.")
    _warn_if_robust(estimates[int(df_resid.argmin())])
    df, sums = -np.diff(df_resid), -np.diff(rss)
    sums = np.where(sums * df > 0, sums, 0.0)  # anything else is rounding
    f = ratio(ratio(sums, df), rss[df_resid.argmin()] / df_resid.min())
    tests = {"sum_sq": sums, "f": f, "p": f_tail(f, np.abs(df), df_resid.min())}
    return {
        "model": [estimate.inputs.title for estimate in estimates],
        "df_resid": df_resid,
        "rss": rss,
        "df": np.append(0, df),
        **{name: np.append(np.nan, values) for name, values in tests.items()},
    }
