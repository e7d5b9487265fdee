"""What a run records, and what it says of itself."""

import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import plumbfit
from plumbfit import ConvergenceWarning, DivergenceError, InputError
from plumbfit.sklearn import SGDRegressor
from plumbfit.solvers import SGD, GradientDescent


@pytest.mark.parametrize("sampling", ["shuffle", "uniform", "cyclic"])
@pytest.mark.parametrize("buffer_bytes", [200, 1 << 20])
def test_each_step_follows_from_the_row_that_it_drew(rng, sampling, buffer_bytes):
    x, y = rng.standard_normal((2, 11))
    options = {"max_epochs": 2, "tol": None, "record_every": 1, "buffer_bytes": buffer_bytes}
    history = plumbfit.fit("y ~ x", {"x": x, "y": y}, solver=SGD(0.05, sampling, **options)).history
    assert history.row[0] == -1
    X, y, before = np.c_[np.ones(11), x][history.row[1:]], y[history.row[1:]], history.coef[:-1]
    assert_allclose(history.coef[1:], before + 0.1 * X * (y - (X * before).sum(axis=1))[:, None])


def test_growing_gaps_leave_the_run_as_it_is(arrays):
    sparse, dense = (
        plumbfit.fit_arrays(*arrays, solver=SGD(1e-5, max_epochs=3, tol=None, record_every=every))
        for every in (None, "growing")
    )
    assert (sparse.coef == dense.coef).all()
    assert dense.history.updates[:19].tolist() == [*range(17), 18, 20]
    assert len(dense.history) < 70


@pytest.mark.parametrize("solver", [GradientDescent, SGD])
def test_a_fixed_number_of_epochs_gives_no_warning(four_rows, solver, tmp_path):
    model = plumbfit.fit("y ~ x1 + x2", four_rows, solver=solver(0.01, max_epochs=2, tol=None))
    assert model.history.epoch.tolist() == [0, 1, 2]
    assert not model.converged
    model.save(tmp_path / "model.json", moments=True)
    assert "fixed number of epochs" in plumbfit.load(tmp_path / "model.json").summary()
    with pytest.warns(ConvergenceWarning):
        plumbfit.fit("y ~ x1 + x2", four_rows, solver=solver(0.01, max_epochs=2))


@pytest.mark.parametrize("solver", [GradientDescent(2), SGD(0.7), SGD(500)])
def test_a_divergence_carries_the_steps_that_show_it(cars, solver):
    with pytest.raises(DivergenceError) as caught:
        plumbfit.fit("price ~ scale(age)", cars, solver=solver)
    history = pickle.loads(pickle.dumps(caught.value)).history
    assert history.mse[0] == pytest.approx((cars.price**2).mean())
    assert 1e9 * history.mse[0] < history.mse[-1] < np.inf


@pytest.mark.parametrize("sampling", ["shuffle", "uniform"])
def test_bounded_sgd_hovers_and_unbounded_sgd_diverges(four_rows, sampling):
    def statuses(rate, epochs):
        runs = [SGD(rate, sampling, max_epochs=epochs, tol=None, seed=seed) for seed in range(8)]
        return set(plumbfit.compare("y ~ x1", four_rows, runs).table["status"])

    assert statuses(0.114, 36) == {"hovered"}  # each ends above its start
    assert statuses(0.857, 3) == {"diverged"}


@pytest.mark.parametrize("sampling", ["shuffle", "uniform", "cyclic"])
@pytest.mark.parametrize("epochs", [1, 3])
def test_sgd_that_rises_at_an_unsafe_rate_is_never_a_fit(rng, sampling, epochs):
    statuses = set()
    for factor in np.geomspace(1.05, 3, 25):
        X, y = np.c_[np.ones(5), rng.standard_normal((5, 2))], rng.standard_normal(5)
        rate = factor / (X**2).sum(axis=1).max()
        solution = SGD(rate, sampling, max_epochs=epochs, tol=None).solve(plumbfit.objective(X, y))
        if solution.value <= np.mean(y**2):
            continue
        statuses.add(solution.status)
        with pytest.raises(DivergenceError):
            solution.report()
        if sampling == "cyclic":  # every epoch then multiplies an error by the same matrix
            epoch = np.linalg.multi_dot([np.eye(3) - 2 * rate * np.outer(x, x) for x in X[::-1]])
            if abs((growth := np.abs(np.linalg.eigvals(epoch)).max()) - 1) > 0.05:
                assert solution.status == ("diverged" if growth > 1 else "hovered")
    assert statuses == {"hovered", "diverged"}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("epochs", [1, 3])
def test_a_fixed_number_of_epochs_warns_just_where_more_would_diverge(rng, form, epochs):
    statuses = set()
    for factor in np.geomspace(0.5, 4, 40):
        X = np.c_[np.ones(8), rng.standard_normal((8, 2))]
        w = rng.uniform(0.5, 2, 8)
        w, y = w / w.mean(), 100 + rng.standard_normal(8)
        rate = factor / (w * (X**2).sum(axis=1)).max()
        solver = SGD(rate, "cyclic", max_epochs=epochs, tol=None, start=[99, 0, 0])
        solution = solver.solve(plumbfit.objective(form(X[:, 1:]), y, weights=w))
        steps = np.eye(3) - 2 * rate * np.einsum("i,ij,ik->ijk", w, X, X)
        growth = np.abs(np.linalg.eigvals(np.linalg.multi_dot(steps[::-1]))).max()
        if not solution.failed and abs(growth - 1) > 0.02:
            statuses.add(solution.status)
            assert solution.status == ("unstable" if growth > 1 else "completed")
    assert statuses == {"unstable", "completed"}


@pytest.mark.parametrize("sampling", ["shuffle", "cyclic"])
@pytest.mark.parametrize("buffer_bytes", [5000, 1 << 20])
def test_one_far_row_makes_a_falling_run_unstable(rng, sampling, buffer_bytes):
    x, rare = rng.standard_normal(3000), np.eye(1, 3000, 1500)[0]
    y = 50 + x + rng.standard_normal(3000)
    solver = SGD(0.01, sampling, max_epochs=2, tol=None, buffer_bytes=buffer_bytes)
    estimator = SGDRegressor(eta0=0.02, learning_rate="constant", max_iter=2, tol=None)
    # An epoch multiplies the error in that row's own coefficient by about 1 − 0.02·size².
    far = {"x": x, "rare": 15 * rare, "y": y}
    with pytest.warns(ConvergenceWarning, match="more epochs would diverge. Rates up to 0.004"):
        model = plumbfit.fit("y ~ x + rare", far, solver=solver)
    assert model.history.mse[-1] < model.history.mse[0] / 100
    assert "(unstable)" in model.summary()
    with pytest.warns(ConvergenceWarning, match="half of eta0"):
        estimator.fit(np.c_[x, 15 * rare], y)
    plumbfit.fit("y ~ x + rare", far | {"rare": 9 * rare}, solver=solver)
    plumbfit.fit("y ~ x + rare", far, solver=replace(solver, schedule="inverse", max_epochs=5))
    estimator.fit(np.c_[x, 9 * rare], y)


@pytest.mark.parametrize("momentum", [0.0, 0.5])
def test_unstable_gradient_descent_is_found_past_the_term_limit(rng, momentum):
    X, y = rng.standard_normal((40, 5001)), rng.standard_normal(40)
    X[0] *= 3
    y[0] = 0.0  # so that the steepest direction starts out nearly fitted, and the loss falls
    limit = (1 + momentum) * 40 / np.linalg.norm(np.c_[np.ones(40), X], 2) ** 2
    stable = GradientDescent(0.98 * limit, momentum, max_epochs=3, tol=None)
    plumbfit.fit_arrays(X, y, solver=stable)
    with pytest.raises(DivergenceError, match=f"stable only below about {limit:.2g}") as caught:
        plumbfit.fit_arrays(X, y, solver=replace(stable, learning_rate=1.05 * limit))
    assert caught.value.history.mse[-1] < caught.value.history.mse[0]


@pytest.mark.parametrize("unit", [1e-100, 1e-20, 1.0, 1e100])
def test_the_largest_rate_past_the_term_limit_is_found_in_any_units(rng, unit):
    X, y = rng.standard_normal((40, 5001)), rng.standard_normal(40)
    limit = 40 / np.linalg.norm(X, 2) ** 2 / unit**2
    stable = GradientDescent(0.98 * limit, max_epochs=2, tol=None)
    plumbfit.fit_arrays(X * unit, y, intercept=False, solver=stable)
    unstable = replace(stable, learning_rate=1.02 * limit)
    with pytest.raises(DivergenceError, match="stable only below about"):
        plumbfit.fit_arrays(X * unit, y, intercept=False, solver=unstable)


@pytest.mark.parametrize("factors", [-1.0, [1, 2], None, "a", np.inf])
def test_a_schedule_must_give_factors_for_the_rate(four_rows, factors):
    with pytest.raises(InputError, match="schedule"):
        plumbfit.fit("y ~ x1", four_rows, solver=SGD(0.01, schedule=lambda _: factors))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_rate_that_is_called_safe_is_so_under_a_strong_penalty(rng, form):
    X, y = form(rng.standard_normal((50, 3)) / 100), rng.standard_normal(50)
    with pytest.raises(DivergenceError) as caught:
        plumbfit.fit_arrays(X, y, l2=100, solver=SGD(0.5))
    safe = SGD(float(re.search(r"up to (\S+)", str(caught.value))[1]), max_epochs=9, tol=None)
    assert np.abs(plumbfit.fit_arrays(X, y, l2=100, solver=safe).coef[1:]).max() < 0.01
