"""Worked examples whose values are exact fractions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import DEPENDENT, UNCONVERGED, quietly

import plumbfit
from plumbfit.solvers import SGD, GradientDescent


@pytest.mark.parametrize(
    ("formula", "coef", "mse"),
    [
        ("y ~ 0 + x1", [1 / 7], 33 / 28),
        ("y ~ 0 + x1 + x2", [8 / 203, 6 / 29], 831 / 812),
        ("y ~ x1 + x2", [17 / 108, 19 / 378, 5 / 27], 3025 / 3024),
    ],
)
def test_minimisers(four_rows, formula, coef, mse):
    model = plumbfit.fit(formula, four_rows)
    assert_array_equal(model.coef, coef)
    assert model.mse == pytest.approx(mse, rel=4e-16)
    assert model.null_space.shape == (len(coef), 0)
    assert model.history.epoch.tolist() == [0, 1]


def test_the_objective(four_rows):
    objective = plumbfit.objective("y ~ x1 + x2", four_rows)
    gram = np.array([[4, 0, 2], [0, 14, 7], [2, 7, 18]])
    assert_array_equal(objective.hessian(), gram / 2)
    assert_array_equal(objective.gradient([0, 0, 0]), [-0.5, -1, -2])
    assert_allclose(objective.value([[0, 0, 0], [0.05, 0.1, 0.2]]), [5 / 4, 409 / 400], rtol=1e-15)
    low, _, high = np.linalg.eigvalsh(gram / 2)
    assert objective.max_learning_rate == pytest.approx(0.1708517, abs=1e-7)
    assert objective.best_learning_rate == pytest.approx(2 / (low + high))
    assert objective.condition_number == pytest.approx(high / low)
    assert objective.is_strictly_convex
    # With the slopes fixed, J against the intercept is an upward parabola.
    assert_allclose(np.diff(objective.value([[b, 1, 1] for b in range(5)]), 2), 2)


def test_gradient_descent_steps(four_rows):
    with pytest.warns(plumbfit.ConvergenceWarning, match="did not converge in 2 epochs"):
        model = plumbfit.fit("y ~ x1 + x2", four_rows, solver=GradientDescent(0.1, max_epochs=2))
    assert_allclose(
        model.history.coef,
        [[0, 0, 0], [1 / 20, 1 / 10, 1 / 5], [7 / 100, 3 / 50, 9 / 50]],
        rtol=1e-15,
    )
    assert_allclose(model.history.mse, [5 / 4, 409 / 400, 10087 / 10000], rtol=1e-15)
    assert not model.converged


def test_the_stable_limit(four_rows):
    assert plumbfit.fit("y ~ x1 + x2", four_rows, solver=GradientDescent(0.17)).converged
    with pytest.raises(plumbfit.DivergenceError, match=r"stable only below 0\.1708517"):
        plumbfit.fit("y ~ x1 + x2", four_rows, solver=GradientDescent(0.1709, max_epochs=3))


def test_sgd_steps(four_rows):
    solver = SGD(0.01, sampling="cyclic", max_epochs=1, record_every=1)
    with quietly(UNCONVERGED):
        history = plumbfit.fit("y ~ x1 + x2", four_rows, solver=solver).history
    assert history.epoch.tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert_allclose(history.coef[:3], [[0, 0, 0], [0, 0, 0], [-1 / 50, 0, -1 / 25]], rtol=1e-15)


@pytest.mark.parametrize("sampling", ["shuffle", "uniform"])
def test_sgd_gains_more_in_an_epoch_and_then_hovers(rng, sampling):
    x = rng.standard_normal(5000)
    solvers = {
        "gd": GradientDescent(0.005, max_epochs=20),
        "sgd": SGD(0.005, sampling, max_epochs=20, tol=None),
    }
    result = plumbfit.compare(
        "y ~ x", {"x": x, "y": 2 + 3 * x + rng.standard_normal(5000)}, solvers
    )
    gd, sgd = (result.histories[name].mse - result.objective.minimum for name in solvers)
    assert sgd[1] < gd[20] / 100
    assert 1e-3 < sgd[10:].mean() < 0.1


def test_rank_one_rows_have_a_plane_of_minimisers():
    with quietly(DEPENDENT):
        model = plumbfit.fit_arrays(
            np.outer([1, 2, 5, 3], [1, 1, 1]), [1, 0, 2, 2], intercept=False
        )
    found = model.objective.minimisers()
    assert (model.rank, model.null_space.shape, found.count) == (1, (3, 2), "infinitely many")
    assert_allclose(model.objective.value(found.point + 7 * found.directions.T), model.mse)
    assert model.objective.is_convex
    assert model.objective.condition_number == np.inf
    assert "infinitely many solutions" in model.explain()


def test_explain(four_rows):
    text = plumbfit.fit("y ~ x1 + x2", four_rows).explain()
    for part in (
        "[ 0  14   7 ]",
        "14·θ₁ + 7·θ₂ = 2",
        "rank 3",
        "exactly one",
        "19/378",
        "3025/3024",
    ):
        assert part in text
    assert r"4 & 0 & 2 \\ 0 & 14 & 7" in text._repr_latex_()


def test_explain_is_abridged_and_keeps_names_as_text(rng):
    table = {f"a}}$<{j}": rng.random(99) for j in range(60)} | {"y": rng.random(99)}
    text = plumbfit.fit("y ~ .", table).explain()
    assert len(text.splitlines()) < 60
    assert "55 more" in text
    assert text._repr_latex_().count("$") == 4
