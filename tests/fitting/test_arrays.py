"""fit_arrays on every layout, and on inputs at the edges."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import digits, exact_fit

import plumbfit
from plumbfit import InputError, PlumbfitWarning, fit_arrays
from plumbfit.solvers import ClosedForm


def layouts(X, folder):
    spread = np.zeros((2 * len(X), 3 * X.shape[1]), X.dtype)
    spread[::2, ::3] = X
    np.save(folder / "X.npy", X)
    yield np.asfortranarray(X)
    yield spread[::2, ::3]
    yield np.hstack([X, X])[:, : X.shape[1]]
    yield X[::-1, ::-1].copy()[::-1, ::-1]
    yield np.load(folder / "X.npy", mmap_mode="r")
    yield X.astype(X.dtype.newbyteorder())
    yield X.tolist()


@pytest.mark.parametrize(
    "dtype", ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"]
)
@pytest.mark.parametrize("shape", [(23, 1), (517, 7), (300, 19)])
def test_layout_and_type_do_not_change_a_bit(rng, tmp_path, dtype, shape):
    X = (
        rng.random(shape)
        * (120 if dtype != "?" else 2)
        // (dtype == "?" or 1e-3)
        * (dtype == "?" or 1e-3)
    ).astype(dtype)
    y = rng.standard_normal(len(X)).astype("f4")
    expected = fit_arrays(X.astype(float), y.astype(float))
    assert_allclose(
        expected.coef, np.linalg.lstsq(np.c_[np.ones(len(X)), X], y.astype(float))[0], rtol=1e-8
    )
    for other in [X, *layouts(X, tmp_path)]:
        model = fit_arrays(other, y)
        assert_array_equal(model.coef, expected.coef)
        assert_array_equal(model.predict(other), expected.predict(X.astype(float)))


@pytest.mark.parametrize("width", [33, 130, 300])
def test_wide_blocks(rng, width):
    X, y, w = rng.standard_normal((900, width)), rng.standard_normal(900), rng.random(900)
    rooted = np.c_[np.ones(900), X, y] * np.sqrt(w)[:, None]
    assert_allclose(
        fit_arrays(X, y, w).coef, np.linalg.lstsq(rooted[:, :-1], rooted[:, -1])[0], atol=1e-13
    )


def test_the_input_is_not_copied(rng):
    X, y = rng.standard_normal((100_000, 100)).astype("f4"), rng.standard_normal(100_000)
    fit_arrays(X, y)  # loads the kernels
    tracemalloc.start()
    fit_arrays(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000 * plumbfit.core.parallel.threads.thread_count()


def test_zero_weight_is_no_row(arrays, rng):
    X, y = (array.copy() for array in arrays)
    weights = rng.random(len(y)) * (rng.random(len(y)) < 0.6)
    weights[:300], kept = 0, np.arange(len(y)) >= 300
    kept &= weights > 0
    X[~kept], y[~kept] = 1e300, -1e250
    model, plain = (
        fit_arrays(X, y, weights, cov="HC3"),
        fit_arrays(X[kept], y[kept], weights[kept], cov="HC3"),
    )
    assert (model.n, model.df_resid) == (plain.n, plain.df_resid)
    assert_allclose(
        [*model.coef, *model.se, model.aic], [*plain.coef, *plain.se, plain.aic], rtol=1e-13
    )


def test_a_dependent_column_is_named_and_left_out(arrays):
    X, y = arrays
    wide = np.column_stack([X[:, :2], 0.2 * X[:, 1] + 273.15, X[:, 2:]])
    with pytest.warns(PlumbfitWarning, match=r"x2 = 0\.2·x1 \+ 273\.15") as caught:
        model = fit_arrays(wide, y)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert np.isnan([model.coef[3], model.se[3]]).all()
    assert digits(np.delete(model.coef, 3), exact_fit(X, y)[0]) >= 15
    assert_allclose(model.null_space.T, [[-273.15, 0, -0.2, 1, 0, 0]], rtol=1e-13)
    assert np.isfinite(model.predict(wide)).all()
    with pytest.warns(PlumbfitWarning, match="cannot determine 1 of"):
        assert np.isnan(model.predict(wide[:2] + np.eye(2, 5, 2) * [[1e-3], [0]])).tolist() == [
            True,
            False,
        ]


def test_a_nearly_dependent_column_is_kept(arrays, rng):
    X, y = arrays
    wide = np.column_stack([X, X[:, 0] + 1e-9 * rng.standard_normal(len(y))])
    with pytest.warns(PlumbfitWarning, match="nearly dependent"):
        assert digits(fit_arrays(wide, y).coef, exact_fit(wide, y)[0]) >= 9


def test_minimum_norm_leaves_the_intercept_free(arrays):
    X, y = arrays
    wide = np.column_stack([X, 2 * X[:, 1] + 7, np.full(len(y), 3.0)])
    model = fit_arrays(wide, y, solver=ClosedForm(minimum_norm=True))
    slopes = np.linalg.pinv(wide - wide.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    assert_allclose(model.coef, [y.mean() - wide.mean(axis=0) @ slopes, *slopes], atol=1e-12)
    assert_allclose(model.predict(wide), fit_arrays(X, y).predict(X), atol=1e-12)


def test_degenerate_shapes():
    with pytest.warns(PlumbfitWarning, match="x0 = 2"):
        assert_array_equal(fit_arrays([[2.0]], [5.0]).coef, [5, np.nan])
    exact = fit_arrays([1, 3], [2, 8])
    assert (exact.coef.tolist(), exact.mse, exact.df_resid) == ([-1, 3], 0, 0)
    assert np.isnan([*exact.se, *exact.p, exact.sigma, exact.adj_r2]).all()
    flat = fit_arrays([1, 2, 4], [0.1] * 3)
    assert (flat.coef.tolist(), flat.mse) == ([0.1, 0], 0)
    assert np.isnan(flat.r2)
    assert "as many terms as rows" in exact.summary()
    assert "target is constant" in flat.summary()
    assert fit_arrays(np.empty((3, 0)), [1, 2, 6]).params == {"Intercept": 3}
    with pytest.warns(PlumbfitWarning, match="x0 = 0"):
        nothing = fit_arrays([0, 0, 0], [1, 2, 6], intercept=False)
    assert (nothing.rank, nothing.to_dict()["se"]) == (0, [None])


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (np.empty((0, 2)), [], {}, "no rows"),
        ([1, 2, 3], [1, 2], {}, "3 rows but y has 2"),
        ([[1, 2], [3, np.nan], [1, 1]], [1, 2, 3], {}, r"X\[1, 1\] is missing"),
        ([1, 2, 3], [1, 2, -np.inf], {}, r"y\[2\] is infinite"),
        ([1, 2, 3], [1, 2, 3], {"weights": [1, -1, 1]}, r"weights\[1\] is -1"),
        ([1, 2, 3], [1, 2, 3], {"weights": [1, np.nan, 1]}, r"weights\[1\] is nan"),
        ([1, 2, 3], [1, 2, 3], {"weights": [0, 0, 0]}, "every weight is zero"),
        (["a", "b"], [1, 2], {}, "holds text"),
        ([1j, 2], [1, 2], {}, "complex"),
        ([[1, 2], [3]], [1, 2], {}, "equal length"),
        (np.ma.masked_equal([1, 2, 9], 9), [1, 2, 3], {}, "missing"),
        (np.zeros((2, 2, 2)), [1, 2], {}, "two dimensions"),
        ([1, 2, 3], [1, 2, 3], {"l2": -1}, "l2 must be"),
        ([1, 2, 3], [1, 2, 3], {"solver": "newton"}, "solver must be"),
        ([1, 2, 3], [1, 2, 3], {"cov": "HC9"}, "cov must be"),
        (pd.DataFrame({"a": [1, 2, 3]}), pd.Series([1, 2, 3], [2, 1, 0]), {}, "index"),
    ],
)
def test_bad_input(X, y, options, message):
    with pytest.raises(InputError, match=message):
        fit_arrays(X, y, **options)


def test_a_frame_is_matched_by_name(cars):
    model = fit_arrays(cars[["age", "mileage"]], cars["price"])
    assert model.terms == ["Intercept", "age", "mileage"]
    assert_array_equal(model.predict(cars), model.predict(cars[["age", "mileage"]].to_numpy()))


def test_a_model_is_immutable(arrays):
    model = fit_arrays(*arrays)
    with pytest.raises(AttributeError):
        model.coef = 0
    with pytest.raises(ValueError, match="read-only"):
        model.coef[0] = 0
