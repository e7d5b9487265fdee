"""What a run records, and what it says of itself."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plumbfit
from plumbfit import ConvergenceWarning, DivergenceError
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
