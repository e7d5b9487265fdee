"""Every solver on every kind of problem."""

import math
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import UNCONVERGED, exact_fit, quietly
from scipy import optimize, sparse

import plumbfit
from plumbfit import ConvergenceWarning, DivergenceError, InputError, UnavailableError, fit_arrays
from plumbfit.solvers import LSMR, SGD, CoordinateDescent, GradientDescent, GridSearch, RandomSearch

WITHIN = [
    (GradientDescent(), 1e-12),
    (GradientDescent(momentum=0.3, start=None), 1e-12),
    (SGD(), 1e-3),
    (SGD(sampling="uniform", batch_size=8), 1e-3),
    (GridSearch(), 0.05),
    (RandomSearch(), 0.05),
    (CoordinateDescent(), 1e-12),
    (LSMR(), 1e-12),
]


@pytest.fixture
def houses(rng):
    X = np.column_stack([rng.uniform(500, 4000, 300), rng.integers(1, 7, 300)])
    return X, 30 + X @ [0.12, 8] + 60 * rng.standard_normal(300)


@pytest.mark.parametrize(("solver", "within"), WITHIN, ids=lambda value: getattr(value, "name", ""))
@pytest.mark.parametrize("l2", [0, 2.0])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
def test_agreement_with_exact_arithmetic(houses, rng, solver, within, l2, intercept, weighted):
    X, y = houses
    weights = rng.integers(0, 4, len(y)) if weighted else None
    model = fit_arrays(X, y, weights, solver=solver, l2=l2, intercept=intercept)
    best = model.objective.value(exact_fit(X, y, weights, intercept, l2)[0])
    assert model.converged
    assert model.objective.value(model.coef) == pytest.approx(best, rel=within)
    assert model.mse == pytest.approx(np.average(model.residuals(X, y) ** 2, weights=weights))
    assert model.history.mse[-1] == pytest.approx(model.mse)


@pytest.mark.parametrize("solver", ["gd", "sgd", "grid", "random"])
def test_units_do_not_matter(houses, solver):
    X, y = houses
    plain, scaled = (
        fit_arrays(X, y, solver=solver),
        fit_arrays(X * [1e-9, 1e7], y * 1e-20, solver=solver),
    )
    assert_allclose(scaled.coef * [1e20, 1e11, 1e27], plain.coef, rtol=1e-7)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_an_exact_fit_and_a_constant_target(houses, solver):
    X, _ = houses
    assert_allclose(fit_arrays(X, 3 + X @ [2, -1], solver=solver).coef, [3, 2, -1], rtol=1e-6)
    assert_array_equal(fit_arrays(X, np.full(len(X), 7), solver=solver).coef, [7, 0, 0])


def textbook_sgd(X, y, w, rate, l2, batch, epochs):
    design, theta, seen = np.c_[np.ones(len(y)), X], np.zeros(X.shape[1] + 1), []
    for start in list(range(0, len(y), batch)) * epochs:
        rows = slice(start, start + batch)
        pulls = w[rows] / w.mean() * (design[rows] @ theta - y[rows])
        theta = theta - rate * 2 * (pulls @ design[rows] / len(pulls) + l2 * np.r_[0, theta[1:]])
        seen.append(theta)
    return theta, np.mean(seen, axis=0)


@pytest.mark.parametrize("store", [np.array, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(("l2", "batch"), [(0, 1), (0.4, 1), (0.4, 7)])
def test_sgd_is_the_textbook_update(rng, store, l2, batch):
    X = rng.standard_normal((50, 11)) * (rng.random((50, 11)) < 0.3)
    y, w = rng.standard_normal(50) + 2, rng.random(50)
    for average, expected in zip(
        (False, True), textbook_sgd(X, y, w, 0.02, l2, batch, 3), strict=True
    ):
        solver = SGD(0.02, "cyclic", batch, average=average, max_epochs=3)
        with quietly(UNCONVERGED):
            assert_allclose(
                fit_arrays(store(X), y, w, solver=solver, l2=l2).coef, expected, rtol=1e-11
            )


def test_sgd_seeds_and_schedules(houses):
    X, y = houses
    first, again, other = (fit_arrays(X, y, solver=SGD(seed=seed)).coef for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    assert fit_arrays(scaled, y, solver=SGD(0.01, schedule="inverse", max_epochs=500)).converged


def test_sgd_names_its_own_safe_rate(houses):
    with pytest.raises(DivergenceError) as caught:
        fit_arrays(*houses, solver=SGD(0.01))
    safe = float(re.search(r"up to (\S+) are safe", str(caught.value))[1])
    assert safe == pytest.approx(1 / (1 + (houses[0] ** 2).sum(axis=1).max()), rel=1e-6)
    with pytest.warns(ConvergenceWarning):
        model = fit_arrays(*houses, solver=SGD(safe))
    assert safe < model.objective.max_learning_rate
    assert model.mse < model.history.mse[0]


def test_sgd_streams_a_file_sorted_by_the_target(rng, tmp_path):
    X = rng.standard_normal((40_000, 3)) * [1, 100, 0.01]
    table = pl.DataFrame(X, ["a", "b", "c"]).with_columns(
        y=X @ [1, 0.02, 50] + 2 * rng.standard_normal(40_000)
    )
    table.sort("y").write_parquet(tmp_path / "sorted.parquet")
    model = plumbfit.fit("y ~ .", tmp_path / "sorted.parquet", solver=SGD(buffer_bytes=100_000))
    assert model.mse == pytest.approx(plumbfit.fit("y ~ .", table).mse, rel=1e-3)


def test_history_is_bounded_and_a_callback_can_stop(houses):
    with pytest.warns(ConvergenceWarning):
        history = fit_arrays(*houses, solver=GradientDescent(1e-8, max_epochs=9_001)).history
    assert 500 < len(history) <= 2048
    assert history.epoch[[0, 1, 2, -1]].tolist() == [0, 1, 2, 9_001]
    assert (np.diff(history.epoch) > 0).all()
    with pytest.warns(ConvergenceWarning, match="callback"):
        model = fit_arrays(
            *houses, solver=GradientDescent(1e-8, callback=lambda step: step.epoch == 3)
        )
    assert (model.history.epoch[-1], model.converged) == (3, False)


def test_inference_only_near_the_optimum(houses):
    assert_allclose(fit_arrays(*houses, solver="gd").se, fit_arrays(*houses).se, rtol=1e-12)
    with quietly(UNCONVERGED):
        far = fit_arrays(*houses, solver=GradientDescent(1e-8, max_epochs=5))
    for model, reason in (
        (far, "tenth of a standard error"),
        (fit_arrays(*houses, l2=1), "penalised"),
    ):
        with pytest.raises(UnavailableError, match=reason):
            _ = model.se
        assert model.table().columns == ["term", "coef"]
        assert model.to_dict()["p"] is None
    assert far.digits < 1


def test_searches(four_rows):
    bounds = [(-1, 1)] * 2
    grid = plumbfit.fit("y ~ 0 + x1 + x2", four_rows, solver=GridSearch(bounds, points=21))
    assert_allclose(grid.coef, [0, 0.2], atol=1e-15)
    for solver in (GridSearch([(0.5, 1), (-1, 1)], 11), RandomSearch([(0.5, 1), (-1, 1)], 500)):
        with pytest.warns(ConvergenceWarning, match="boundary"):
            assert not plumbfit.fit("y ~ 0 + x1 + x2", four_rows, solver=solver).converged
    with pytest.raises(InputError, match="1,000,000,000,000 points"):
        plumbfit.fit("y ~ x1 + x2", four_rows, solver=GridSearch(points=10_000))
    with pytest.raises(InputError, match="each of the 3 terms"):
        plumbfit.fit("y ~ x1 + x2", four_rows, solver=GridSearch(bounds))


@pytest.mark.parametrize("solver", ["closed-form", "gd", "sgd", "grid"])
def test_a_solver_refuses_what_it_cannot_minimise(houses, solver):
    with pytest.raises(InputError, match="positive"):
        fit_arrays(*houses, solver=solver, positive=True)


def test_compare(four_rows):
    result = plumbfit.compare(
        "y ~ x1 + x2", four_rows, ["closed-form", GradientDescent(0.1), GradientDescent(0.5)]
    )
    assert result.table["status"].to_list() == ["converged", "converged", "diverged"]
    assert result.table["excess"][0] == 0
    assert result.histories["gradient descent, rate 0.5"].mse[-1] > 1e6


def test_positive_is_nnls(rng):
    X, y = (
        rng.standard_normal((60, 12)) + rng.standard_normal((60, 1)) * 30,
        rng.standard_normal(60),
    )
    assert_allclose(
        fit_arrays(X, y, intercept=False, positive=True).coef, optimize.nnls(X, y)[0], atol=1e-13
    )


@pytest.mark.parametrize("shape", [(200, 8), (20, 60), (40, 5200)])
def test_lasso_meets_its_optimality_conditions(rng, shape):
    X = rng.standard_normal(shape) + 20 * rng.standard_normal((shape[0], 1))
    y = X[:, :3] @ [3, -2, 1] + rng.standard_normal(len(X))
    model = fit_arrays(X, y, l1=0.2, l2=0.001)
    slopes, errors = model.coef[1:], model.residuals(X, y)
    pulls, active = 2 * errors @ X / len(y) - 0.002 * slopes, slopes != 0
    assert_allclose(pulls[active], 0.2 * np.sign(slopes[active]), rtol=1e-7)
    assert (np.abs(pulls[~active]) <= 0.2 + 1e-8).all()
    assert abs(errors.mean()) < 1e-10


def rosenbrock(z):
    return (1 - z[0]) ** 2 + 100 * (z[1] - z[0] ** 2) ** 2


@pytest.mark.parametrize("gradient", [None, optimize.rosen_der])
def test_minimize_backtracks(gradient):
    assert_allclose(plumbfit.minimize(rosenbrock, [-1.2, 1], gradient).coef, [1, 1], atol=1e-5)


def test_minimize_with_other_solvers():
    def bowl(z):
        return (z[0] - 1) ** 2 + 2 * (z[1] + 0.5) ** 2

    for solver in (
        GradientDescent(0.1),
        GridSearch([(-2, 2)] * 2, 41),
        RandomSearch([(-2, 2)] * 2, 9000),
    ):
        assert_allclose(plumbfit.minimize(bowl, [0, 0], solver=solver).coef, [1, -0.5], atol=0.05)
    with pytest.raises(InputError, match="needs bounds"):
        plumbfit.minimize(bowl, [0, 0], solver="grid")
    with pytest.raises(DivergenceError):
        plumbfit.minimize(bowl, [0, 0], solver=GradientDescent(0.6))
    with pytest.raises(DivergenceError, match="no minimum"):
        plumbfit.minimize(lambda z: -(z[0] ** 2), [1.0])
    misled = plumbfit.minimize(bowl, [0, 0], gradient=lambda z: np.ones(2) * [1, -1])
    assert_allclose(misled.coef, [1, -0.5], atol=1e-7)


@pytest.mark.parametrize(
    ("f", "start", "expected"),
    [
        (lambda z: z[0] ** 4 + (z[1] - 3) ** 2, [1e4, 0], [0, 3]),
        (lambda z: 1e12 * (z[0] - 1) ** 2 + (z[1] - 3) ** 2, [0, 0], [1, 3]),
        (rosenbrock, [1000, 1], [1, 1]),
        (lambda z: (z[0] / 1e12 - 3) ** 2, [0], [3e12]),
        (lambda z: np.float32((z[0] - 300) ** 2), [0], [300]),
        (lambda z: z[0] - math.log(z[0]), [20], [1]),
        (lambda z: 1 + (z[0] * 1e9 - 2) ** 2, [0], [2e-9]),
    ],
)
def test_minimize_is_not_fooled_by_scale(f, start, expected):
    found = plumbfit.minimize(f, start).coef
    assert_allclose(found, expected, rtol=1e-4, atol=1e-3 * (0 in expected))


def test_minimize_over_examples(rng):
    values = rng.standard_normal(40) + 5
    arguments = lambda z, v: (z[0] - v) ** 2, [0.0], lambda z, v: 2 * (z - v)
    assert plumbfit.minimize(*arguments, SGD(), examples=iter(values)).coef[0] == pytest.approx(
        values.mean(), abs=0.03
    )
    with pytest.raises(InputError, match="examples"):
        plumbfit.minimize(lambda z: z[0] ** 2, [1.0], solver="sgd")


@pytest.mark.parametrize(
    "change",
    [
        {"learning_rate": 0},
        {"sampling": "sorted"},
        {"batch_size": 0},
        {"schedule": "cosine"},
        {"tol": -1},
    ],
)
def test_bad_settings(change):
    with pytest.raises(InputError, match=next(iter(change))):
        replace(SGD(), **change)


def test_only_a_solution_that_says_so_is_taken_as_exact():
    class Zeros:
        name = "zeros"

        def solve(self, objective):
            return plumbfit.solvers.Solution(np.zeros(objective.size))

    x, y = np.arange(5.0), np.array([1.0, 3, 4, 7, 10])
    model = plumbfit.fit_arrays(x, y, solver=Zeros())
    assert model.mse == pytest.approx(np.mean(y**2))
    assert model.r2 == pytest.approx(1 - np.mean(y**2) / y.var())


@pytest.mark.parametrize(
    "result",
    [np.zeros(2), plumbfit.solvers.Solution(np.zeros(3)), plumbfit.solvers.Solution([0, np.nan])],
)
def test_a_solver_that_returns_something_else(result):
    class Careless:
        name = "careless"

        def solve(self, objective):
            return result

    with pytest.raises(InputError, match="The solver 'careless' must"):
        fit_arrays([1, 2, 4], [1, 2, 3], solver=Careless())
