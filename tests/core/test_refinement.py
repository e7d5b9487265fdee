"""The second pass over rounded moments, in place and packed, against exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from oracles import digits, scaled_digits

import plumbfit
from plumbfit.core.data.matrices import block_of
from plumbfit.core.moments import Moments
from plumbfit.core.rounded.refinement import true_products

LAYOUTS = {
    "rows": lambda X: X,
    "rows reversed": lambda X: X[::-1].copy()[::-1],
    "among other columns": lambda X: np.pad(X, ((0, 0), (1, 9)), constant_values=np.nan)[:, 1:-9],
    "columns": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
}
KINDS = {
    "plain": lambda rng, X: X,
    "far": lambda rng, X: X + 10 ** rng.uniform(0, 12, X.shape[1]),
    "units": lambda rng, X: X * 10 ** rng.uniform(-8, 8, X.shape[1]),
    "one sign": lambda rng, X: 0.1 + 0.7 * (X > -2),
    "outlier": lambda rng, X: X * np.where(np.arange(len(X)) == 3, 1e6, 1)[:, None],
}
exactly = np.vectorize(Fraction, otypes=[object])


@pytest.mark.parametrize("shape", [(7, 8), (64, 16), (269, 13)], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_products_with_residuals_are_exact_in_any_layout(rng, shape, kind):
    X = KINDS[kind](rng, rng.normal(size=shape))
    slopes = rng.uniform(1, 2, shape[1])
    y = X @ slopes  # so that all but rounding cancels in each residual
    moments = Moments.of(block_of(X, y))
    level = moments.shift[-1] - moments.shift[1:-1] @ slopes
    combination = np.r_[level, -slopes, 1.0]
    Z = exactly(np.c_[np.ones(len(y)), X, y] - moments.shift)
    r = Z @ exactly(combination)
    expected = np.append(Z.T @ r, r @ r).astype(float)
    lengths = np.linalg.norm(np.c_[Z, r].astype(float), axis=0)
    allowed = 2e-16 * abs(expected) + 1e-29 * lengths * (lengths[:-1] @ abs(combination))
    for name, layout in LAYOUTS.items():
        found = true_products(block_of(layout(X), y.repeat(2)[::2]), moments.frame, combination)
        assert (abs(found - expected) <= allowed).all(), name


@pytest.mark.parametrize("noise", [1e-9, 1, 1e3])
@pytest.mark.parametrize("intercept", [True, False])
def test_refined_fits_match_exact_sums(rng, noise, intercept):
    X = rng.integers(2, size=(20_003, 101)) * 0.3 + 2020 * intercept
    y = X[:, 1] / 3 + noise * rng.normal(size=len(X))
    exact = plumbfit.fit_arrays(X, y, intercept=intercept, solver="closed-form")
    for layout in LAYOUTS.values():
        model = plumbfit.fit_arrays(layout(X), y, intercept=intercept)
        assert model.objective.moments.grade == "refined"
        assert scaled_digits(model.coef[intercept:], exact.coef[intercept:], 1.0) >= 15
        assert digits(model.se, exact.se) >= 11


@pytest.mark.parametrize(("shared", "grade"), [(8, "refined"), (30, "exact"), (1e4, "exact")])
def test_correlated_columns_are_summed_only_once(rng, monkeypatch, shared, grade):
    X = rng.normal(size=(20_000, 100)) + shared * rng.normal(size=(20_000, 1))  # κ² ≈ 100·shared²
    rows, of = [], Moments.of

    def counting(block, **options):
        rows.append(block.rows)
        return of(block, **options)

    monkeypatch.setattr(Moments, "of", counting)
    model = plumbfit.fit_arrays(X, rng.normal(size=len(X)))
    assert model.objective.moments.grade == grade
    assert len(X) <= sum(rows) < 1.05 * len(X)
