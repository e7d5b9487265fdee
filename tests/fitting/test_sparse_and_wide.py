import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import DEPENDENT, REFERENCE, needs_reference, quietly
from scipy import io, sparse

import plumbfit
from plumbfit import fit_arrays
from plumbfit.core.data.matrices import block_of
from plumbfit.core.objectives.objective import Penalty
from plumbfit.core.objectives.wide import WideLeastSquares
from plumbfit.sklearn import RidgeCV
from plumbfit.solvers import LSMR, SGD


def check_against_dense(X, y, **options):
    dense = fit_arrays(X.toarray(), y, **options).coef
    for solver, within in (("auto", 1e-13), (LSMR(), 1e-6)):
        assert_allclose(
            fit_arrays(X, y, solver=solver, **options).coef,
            dense,
            atol=within * np.abs(dense).max(),
        )


@pytest.mark.parametrize("store", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("l2", [0, 0.01])
def test_sparse_gives_the_dense_answer(rng, store, l2):
    X = sparse.random_array((900, 30), density=0.1, random_state=rng) @ sparse.diags_array(
        10.0 ** rng.integers(-3, 6, 30)
    )
    check_against_dense(
        store(X), rng.standard_normal(900), weights=rng.integers(3, size=900), l2=l2
    )


def test_sparse_inference_and_untidy_matrices(rng):
    rows, columns = rng.integers(300, size=900), rng.integers(6, size=900)
    order = np.argsort(rows, kind="stable")  # repeats, and columns out of order
    X = sparse.csr_array(
        (rng.integers(1, 9, 900), columns[order], np.searchsorted(rows[order], range(301)))
    )
    y, before = rng.standard_normal(300), X.indices.copy()
    model, dense = fit_arrays(X, y, cov="HC3"), fit_arrays(X.toarray(), y, cov="HC3")
    assert_allclose(
        model.interval(X)[:, :4].to_numpy(), dense.interval(X.toarray())[:, :4].to_numpy()
    )
    assert_array_equal(X.indices, before)
    X.data = np.where(np.arange(900) == 0, np.nan, X.data)
    with pytest.raises(plumbfit.InputError, match=r"X\[0, \d\] is missing"):
        fit_arrays(X, y)


@needs_reference
@pytest.mark.parametrize("l2", [0, 1e-6])
@pytest.mark.parametrize("name", ["illc1033", "well1033", "sparse_vs_dense"])
def test_reference_problems(name, l2):
    if name == "sparse_vs_dense":
        table = np.loadtxt(REFERENCE / "traps" / f"{name}.csv", delimiter=",", skiprows=1)
        check_against_dense(sparse.csr_array(table[:, :-1]), table[:, -1], l2=l2)
    else:
        X, y = (io.mmread(REFERENCE / "sparse" / f"{name}{part}.mtx") for part in ("", "_rhs1"))
        check_against_dense(X, y, intercept=False, l2=l2)


def test_past_the_term_limit_sparse(rng, tmp_path):
    X = sparse.random_array((40_000, 6000), density=0.001, random_state=rng, format="csr")
    y = X @ rng.standard_normal(6000) + 50 + rng.standard_normal(40_000)
    model = fit_arrays(X, y, l2=1e-5)
    errors = model.residuals(X, y)
    assert_allclose(errors @ X / len(y), 1e-5 * model.coef[1:], atol=1e-12)
    assert model.score(X, y) == pytest.approx(model.r2)
    sgd = fit_arrays(X, y, l2=1e-5, solver=SGD())
    assert sgd.mse + 1e-5 * sgd.coef[1:] @ sgd.coef[1:] < 1.01 * (
        model.mse + 1e-5 * model.coef[1:] @ model.coef[1:]
    )
    model.save(tmp_path / "m.json")
    assert_array_equal(plumbfit.load(tmp_path / "m.json").predict(X), model.predict(X))
    assert "5,001 more" in model.summary()
    with pytest.warns(plumbfit.ConvergenceWarning, match="LSMR"):
        assert not fit_arrays(X, y, solver=LSMR(max_epochs=2)).converged


def test_a_sparse_matrix_large_enough_for_threads(rng):
    X = sparse.random_array((100_003, 6000), density=0.001, random_state=rng, format="csr")
    y = X @ rng.standard_normal(6000) + 50 + rng.standard_normal(X.shape[0])
    weights = rng.uniform(0, 2, len(y))
    shares = weights / weights.sum()
    model = fit_arrays(X, y, weights=weights, l2=1e-5)
    assert_allclose(shares * model.residuals(X, y) @ X, 1e-5 * model.coef[1:], atol=1e-12)
    wide = WideLeastSquares.of(block_of(X, y, weights), True, Penalty())
    assert_allclose(wide.spreads, shares @ X**2 - (shares @ X) ** 2, rtol=1e-10)


@pytest.mark.parametrize("l2", [0, 0.5])
def test_past_the_term_limit_dense(rng, l2):
    X, y = rng.standard_normal((60, 20_000)) + 7, rng.standard_normal(60)
    X[1] = X[0]  # two rows that no fit can tell apart
    fit_arrays(X[:5, :5001], y[:5])
    tracemalloc.start()
    model = fit_arrays(X, y, l2=l2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    slopes = (y @ left[:, :58] * values[:58] / (values[:58] ** 2 + 60 * l2)) @ right[:58]
    assert_allclose(model.coef, [y.mean() - X.mean(axis=0) @ slopes, *slopes], atol=1e-12)
    assert peak < 2 * X.nbytes


@pytest.mark.parametrize("unit", [1, 1e6, 1e9])
@pytest.mark.parametrize(("store", "l2"), [(np.array, 0), (np.array, 1e-9), (sparse.csr_array, 0)])
def test_a_timestamp_among_more_columns_than_rows(rng, unit, store, l2):
    X, y = rng.standard_normal((40, 5001)), rng.standard_normal(40)
    X[:, 0] = (1.7e9 + 3e7 * rng.random(40)) * unit
    # So large a column is free: the others are the shortest fit of what it leaves.
    free = np.linalg.qr(np.c_[np.ones(40), X[:, 0] - X[0, 0]])[0]
    rest = np.linalg.lstsq(*(a - free @ (free.T @ a) for a in (X[:, 1:], y)), rcond=1e-10)[0]
    model = fit_arrays(store(X), y, l2=l2)
    assert_allclose(model.predict(store(X)), y, atol=1e-6)
    assert_allclose(model.coef[2:], rest, atol=1e-4 * np.abs(rest).max())
    assert RidgeCV().fit(store(X[:, :600]), y).score(X[:, :600], y) > 0.99


@pytest.mark.parametrize("width", [8, 5100])
@pytest.mark.parametrize("origin", [2000, 1.7e14])
def test_full_columns_in_a_sparse_matrix_fit_the_same_from_any_origin(rng, width, origin):
    rest = sparse.random_array((20_000, width), density=4 / width, random_state=rng)
    time = rng.integers(25, size=(20_000, 1)) * 1.0
    y = rest @ rng.standard_normal(width) + time[:, 0] + rng.standard_normal(20_000)
    near, far = (sparse.hstack([time + shift, rest, np.ones_like(time)]) for shift in (-12, origin))
    with quietly(DEPENDENT):
        expected, model, sgd = (
            fit_arrays(near, y),
            fit_arrays(far, y),
            fit_arrays(far, y, solver="sgd"),
        )
    assert_allclose(model.coef[1:], expected.coef[1:], atol=1e-7)
    assert not np.nan_to_num(model.coef[-1])
    assert [model.mse, np.mean(model.residuals(far, y) ** 2)] == pytest.approx([expected.mse] * 2)
    assert sgd.converged
    assert sgd.mse == pytest.approx(model.mse, rel=0.01)


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("units", [(1e200, 1), (1e-200, 1), (1, 1e200), (1, 1e-200)])
def test_past_the_term_limit_extreme_units_are_refused(rng, store, units):
    with pytest.raises(plumbfit.InputError, match="Change its units"):
        fit_arrays(store(rng.standard_normal((6, 5001)) * units[0]), rng.random(6) * units[1])
