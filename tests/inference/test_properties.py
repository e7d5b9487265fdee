"""What must hold for any data, on seeded random problems."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import digits, exact_fit

from plumbfit import fit, fit_arrays, load


@pytest.fixture(params=range(12))
def problem(request):
    """Values on a coarse grid, so that moving the origin is exact."""
    rng = np.random.default_rng(request.param)
    rows, width = int(rng.choice([30, 255, 257, 900])), int(rng.integers(1, 9))
    X = (
        np.round(rng.standard_normal((rows, width)) @ rng.standard_normal((width, width)) * 1024)
        / 1024
    )
    y = np.round((X @ rng.standard_normal(width) + rng.standard_normal(rows)) * 1024) / 1024
    return rng, X, y, rng.integers(1, 5, rows)


def test_row_order(problem):
    rng, X, y, w = problem
    order, (coef, se) = rng.permutation(len(y)), exact_fit(X, y, w)
    model = fit_arrays(X[order], y[order], w[order])
    assert digits(model.coef, coef) >= 14.5
    assert digits(model.se, se) >= 14.5


def test_units_and_origin(problem):
    rng, X, y, w = problem
    units, origins = (
        2.0 ** rng.integers(-300, 300, X.shape[1]),
        rng.integers(-(10**9), 10**9, X.shape[1]),
    )
    model, plain = fit_arrays((X + origins) * units, y + 1e9, w), fit_arrays(X, y, w)
    assert digits(model.coef[1:] * units, plain.coef[1:]) >= 15
    assert digits([*model.se[1:] * units, model.r2], [*plain.se[1:], plain.r2]) >= 14


def test_integer_weights_are_repeated_rows(problem):
    _, X, y, w = problem
    assert digits(fit_arrays(X, y, w).coef, fit_arrays(X.repeat(w, axis=0), y.repeat(w)).coef) >= 15


def test_batches_and_saving(problem, tmp_path):
    rng, X, y, w = problem
    table = (
        pd.DataFrame(X + 2000)
        .add_prefix("x")
        .assign(y=y, w=w, g=rng.choice(list("abc"), len(y)))
        .sort_values("g")
    )
    cuts = [0, *np.sort(rng.integers(len(y), size=6)), len(y)]
    whole = fit("y ~ . + g:x0", table, weights="w")
    split = fit("y ~ . + g:x0", [table[a:b] for a, b in pairwise(cuts)], weights="w")
    assert_allclose([*split.coef, *split.se], [*whole.coef, *whole.se], rtol=1e-14, equal_nan=False)
    split.save(tmp_path / "m.json", moments=True)
    assert load(tmp_path / "m.json").to_dict() == split.to_dict()


@pytest.mark.parametrize(("solver", "within"), [("gd", 1e-12), ("sgd", 1e-3)])
def test_solvers_agree_with_exact_arithmetic(problem, solver, within):
    _, X, y, w = problem
    model = fit_arrays(X * 1e3 + 5e4, y, w, solver=solver)
    errors = y - np.c_[np.ones(len(y)), X] @ exact_fit(X, y, w)[0]
    assert model.mse == pytest.approx(np.average(errors**2, weights=w), rel=within)
