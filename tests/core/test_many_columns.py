"""The shortcuts for many columns and for large categories, against exact answers."""

from fractions import Fraction

import numpy as np
import pytest

from plumbfit.core import factor
from plumbfit.core.data.rows import Block
from plumbfit.core.factor import Factorisation
from plumbfit.core.moments import Moments

pytestmark = pytest.mark.filterwarnings("ignore::plumbfit.PlumbfitWarning")


def indicators(codes, first=1):
    return (codes[:, None] == np.arange(first, codes.max() + 1)).astype(float)


def designs(rng, n=700):
    codes = np.concatenate([np.arange(90), rng.integers(90, size=n - 90)])
    x, by_level = rng.normal(size=(n, 3)), rng.normal(size=90)[codes]
    early = np.where(codes < 40, by_level, 0) + 1e-7 * rng.normal(size=n)
    return {
        "dense": rng.normal(size=(n, 150)),
        "correlated": rng.normal(size=(n, 1)) + 1e-5 * rng.normal(size=(n, 131)),
        "repeated": np.tile(rng.normal(size=(n, 50)), 3),
        "category": indicators(codes),
        "every level": indicators(codes, 0),
        "between": np.c_[x[:, :2], 1e9 + x[:, 2], indicators(codes), rng.normal(size=(n, 70))],
        "determined": np.c_[x, by_level, indicators(codes), by_level**2],
        "nearly determined": np.c_[x, early, early + x[:, 0] ** 2, indicators(codes)],
        "empty level": np.c_[x, np.insert(indicators(codes), 30, 0, axis=1)],
        "two categories": np.c_[x, indicators(codes), indicators(rng.integers(80, size=n))],
        "nested": np.c_[indicators(codes // 10), indicators(codes)],
        "slopes by level": np.c_[x[:, 0], indicators(codes) * x[:, 1:2]],
    }


def moments_of(X, Y, weights=None):
    return Moments.of(Block(len(X), 1 + X.shape[1] + Y.shape[1], (X, Y), weights))


@pytest.mark.parametrize("name", designs(np.random.default_rng(0)))
@pytest.mark.parametrize(("intercept", "weighted"), [(True, False), (True, True), (False, False)])
def test_shortcuts_change_nothing(name, intercept, weighted, monkeypatch):
    rng = np.random.default_rng(1)
    X = designs(rng)[name]
    weights = rng.lognormal(0, 3, len(X)) if weighted else None
    moments = moments_of(X, rng.normal(size=(len(X), 40)), weights)
    quick = Factorisation(moments, intercept, targets=40)
    monkeypatch.setattr(factor, "shortcuts_for", lambda *_: None)
    plain = Factorisation(moments, intercept, targets=40)
    assert quick.dependent.tolist() == plain.dependent.tolist()
    tolerance = 10 * 10 ** -plain.digits()
    np.testing.assert_allclose(quick.pivots, plain.pivots, rtol=max(tolerance, 1e-14))
    lengths = plain.lengths[: plain.features]
    for got, wanted in [
        (quick.target_coefs() * lengths, plain.target_coefs() * lengths),
        (quick.inverse_root * lengths, plain.inverse_root * lengths),
        (quick.whitener * lengths, plain.whitener * lengths),
        (quick.scatter(), plain.scatter()),
    ]:
        assert np.abs(got - wanted).max() <= tolerance * np.abs(wanted).max()
    np.testing.assert_array_equal(quick.null_space != 0, plain.null_space != 0)


@pytest.mark.parametrize("levels", [60, 66, 67, 68, 69, 70, 400])
def test_a_category_against_exact_arithmetic(levels):
    rng = np.random.default_rng(levels)
    codes = np.concatenate([np.arange(levels), rng.integers(levels, size=3 * levels)])
    x = 10**7 * codes + rng.integers(-9, 10, len(codes))
    y = rng.integers(-(10**9), 10**9, len(codes))
    sizes = np.bincount(codes).tolist()
    x_means, y_means = (
        [Fraction(int(v[codes == level].sum()), size) for level, size in enumerate(sizes)]
        for v in (x, y)
    )
    within = [int(value) - x_means[level] for value, level in zip(x, codes, strict=True)]
    squares = sum(value * value for value in within)
    slope = sum(map(Fraction.__mul__, within, y.tolist())) / squares
    effects = [b - slope * a for a, b in zip(x_means, y_means, strict=True)]
    coef = [effects[0], slope, *(effect - effects[0] for effect in effects[1:])]
    gaps = [mean - x_means[0] for mean in x_means[1:]]
    variances = [1 / sizes[0] + x_means[0] ** 2 / squares, 1 / squares]
    variances += [
        1 / sizes[0] + 1 / n + g * g / squares for n, g in zip(sizes[1:], gaps, strict=True)
    ]

    solved = Factorisation(moments_of(np.c_[x, indicators(codes)], 1.0 * y[:, None]), True)
    error = np.abs((solved.line().coef - np.array(coef, float)) * solved.lengths[:-1]).max()
    size = np.abs(np.array(coef, float) * solved.lengths[:-1]).max()
    assert error <= size * 10 ** -solved.digits()
    assert error <= size * 1e-11
    got = np.square(solved.inverse_root).sum(axis=0)
    np.testing.assert_allclose(got, np.array(variances, float), rtol=1e-11)


@pytest.mark.parametrize("columns", [62, 63, 64, 95, 300])
def test_many_columns_recover_whole_coefficients(columns):
    rng = np.random.default_rng(columns)
    X = 1.0 * rng.integers(10**7, size=(2 * columns, 1)) + rng.integers(
        9, size=(2 * columns, columns)
    )
    coef = rng.integers(-99, 100, columns + 1)
    solved = Factorisation(moments_of(X, coef[0] + X @ coef[1:, None]), True)
    np.testing.assert_allclose(solved.line().coef[1:], coef[1:], rtol=0, atol=1e-11)
    assert solved.residual_sum() == 0
