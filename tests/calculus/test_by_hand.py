"""What a learner checks by hand: arrays, single examples, formulas and Jacobians."""

import pickle

import dask.array
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, DROPPED, quietly
from scipy import sparse
from typer.testing import CliRunner

import plumbfit
from plumbfit import InputError, UnavailableError, fit_arrays
from plumbfit.calculus import Quadratic, check_gradient
from plumbfit.cli.main import app
from plumbfit.solvers import SGD, GradientDescent

X, Y = np.array([[2.0, -1], [0, 2], [-3, -2], [1, 3]]), np.array([0.0, -1, 0, 2])
THETA = [17 / 108, 19 / 378, 5 / 27]


@pytest.mark.parametrize("rows", [X, np.c_[np.ones(4), X]])
def test_the_objective_and_a_comparison_on_arrays(rows):
    assert_allclose(plumbfit.objective(rows, Y).optimum, THETA)
    runs = plumbfit.compare(rows, Y, {"gd": GradientDescent(0.1)})
    assert_allclose(runs.histories["gd"].coef[1:3], [[0.05, 0.1, 0.2], [0.07, 0.06, 0.18]])
    assert_allclose(plumbfit.objective(X, Y, intercept=False).optimum, [8 / 203, 6 / 29])


@pytest.mark.parametrize("place", [0, 2, 4])
def test_a_column_of_ones_is_the_intercept(arrays, place, tmp_path):
    plain, y = arrays
    rows = np.insert(plain, place, 1.0, axis=1)
    model, expected = fit_arrays(rows, y, cov="HC3"), fit_arrays(plain, y, cov="HC3")
    assert model.terms == ["Intercept", *(f"x{j}" for j in range(5) if j != place)]
    assert_allclose([model.coef, model.se], [expected.coef, expected.se])
    assert (model.r2, model.f) == pytest.approx((expected.r2, expected.f))
    model.save(tmp_path / "model.json")
    for store in (np.asarray, sparse.csr_array, dask.array.from_array):
        predicted = plumbfit.load(tmp_path / "model.json").predict(store(rows))
        assert_allclose(predicted, expected.predict(plain))
    assert_allclose(model.interval(rows)["upper"], expected.interval(plain)["upper"])
    for options in ({"l2": 0.5}, {"l1": 0.1}, {"solver": "sgd"}):
        coef = fit_arrays(plain, y, **options).coef
        if place and "solver" not in options:  # a feature, perhaps, which keeps its place
            coef = np.insert(coef, place + 1, 0)
        assert_allclose(fit_arrays(rows, y, **options).coef, coef)
    assert (
        plumbfit.cross_validate(rows, y, strengths=3).model.terms == fit_arrays(rows, y, l1=1).terms
    )
    rows[7, 3] = np.inf
    with pytest.raises(InputError, match=r"X\[7, 3\]"):
        model.predict(rows)
    with pytest.raises(InputError, match=r"X\[7, 3\]"):
        fit_arrays(rows, y)


def test_rows_without_the_one_are_not_predicted(arrays, tmp_path):
    plain, y = arrays
    model, expected = fit_arrays(np.insert(plain, 1, 1.0, axis=1), y), fit_arrays(plain, y)
    new = np.insert(plain[:5], 1, [1, 0, np.nan, 1, 1], axis=1)
    kept = new[:, 1] == 1
    wanted = np.where(kept, expected.predict(plain[:5]), np.nan)
    table = pl.DataFrame(new, ["x0", "x1", "x2", "x3", "x4"], orient="row")
    table.write_parquet(tmp_path / "new.parquet")
    model.save(tmp_path / "model.json")
    for store in (np.asarray, sparse.csr_array, dask.array.from_array):
        with pytest.warns(match="Column 1 of X was 1"):
            assert_allclose(np.asarray(model.predict(store(new))), wanted)
        assert model.score(store(new), y[:5]) == pytest.approx(
            expected.score(plain[:5][kept], y[:5][kept])
        )
    assert_allclose(table.select(model.to_polars()).to_series().to_numpy(), wanted)
    saved, source, out = (str(tmp_path / name) for name in ("model.json", "new.parquet", "out.csv"))
    CliRunner().invoke(app, ["predict", saved, source, "-o", out])
    assert_allclose(pl.read_csv(out)["predicted_y"].to_numpy(), wanted)


def test_a_column_that_was_ones_by_chance_comes_back(arrays):
    plain, y = arrays
    rows = np.insert(plain, 1, np.arange(700) < 400, axis=1)
    first, second = fit_arrays(rows[:200], y[:200]), fit_arrays(rows[200:], y[200:])
    still = first.update(rows[200:400], y[200:400])
    assert_allclose(still.coef, fit_arrays(plain[:400], y[:400]).coef)
    whole = fit_arrays(rows, y)
    with quietly(DEPENDENT):
        for model in (first + second, second + first, still.update(rows[400:], y[400:])):
            assert model.terms == whole.terms
            assert_allclose([model.coef, model.se], [whole.coef, whole.se])
            assert_allclose(model.interval(rows)["fit"], whole.predict(rows))


def test_a_design_matrix_fits_as_its_model(cars):
    model = plumbfit.fit("price ~ age + make", cars)
    assert fit_arrays(model.design(cars), cars.price).params == pytest.approx(model.params)
    assert fit_arrays(np.ones((4, 1)), Y).params == {"Intercept": 0.25}


def test_one_example(four_rows):
    second = plumbfit.objective("y ~ x1 + x2", four_rows).example(1)
    assert second.value([0, 0, 0]) == 1
    assert_allclose(-0.01 * second.gradient([0, 0, 0]), [-1 / 50, 0, -1 / 25])
    assert repr(second).startswith("Jᵢ(θ) = 1 + 2·θ₀ + 4·θ₂ + θ₀² + 4·θ₀θ₂ + 4·θ₂²\n")
    with pytest.raises(InputError, match="no row 4"):
        plumbfit.objective(X, Y).example(4)
    for without in (
        fit_arrays(X, Y).objective,
        pickle.loads(pickle.dumps(plumbfit.objective(X, Y))),
    ):
        with pytest.raises(UnavailableError, match="holds no rows"):
            without.example(0)


def test_examples_average_to_the_objective_and_are_what_sgd_descends(cars):
    rows = cars[:12].assign(w=np.arange(12) % 4)
    rows.loc[2, "age"] = np.nan
    options, solver = {"weights": "w", "l2": 0.3}, SGD(1e-3, max_epochs=1, tol=None, record_every=1)
    with quietly(DROPPED):
        objective = plumbfit.objective("price ~ age", rows, **options)
        history = plumbfit.fit("price ~ age", rows, solver=solver, **options).history
    examples = [objective.example(row) for row in range(8)]
    assert np.mean([one.value([5, 7]) for one in examples]) == pytest.approx(objective([5, 7]))
    for row, before, after in zip(history.row[1:], history.coef, history.coef[1:], strict=False):
        assert_allclose(after, before - 1e-3 * examples[row].gradient(before))


def test_a_quadratic_prints_its_formula_and_gradient():
    assert repr(Quadratic([[2, 3], [-1, 4]], [1, -2], 5)).splitlines() == [
        "f(z) = 5 + z₀ - 2·z₁ + 2·z₀² + 2·z₀z₁ + 4·z₁²",
        "∂f/∂z₀ = 1 + 4·z₀ + 2·z₁",
        "∂f/∂z₁ = -2 + 2·z₀ + 8·z₁",
    ]
    line = plumbfit.objective(X[:, 0], Y, intercept=False)
    assert repr(line) == "J(θ) = 1.25 - θ₀ + 3.5·θ₀²\n∂J/∂θ₀ = -1 + 7·θ₀"
    assert repr(Quadratic(np.eye(50))).count("+ …") == 7


def test_explain_has_the_inverse_and_the_first_steps():
    lines = [" ".join(line.split()) for line in fit_arrays(X, Y).explain().splitlines()]
    first = lines.index("(XᵀX)⁻¹ = [ 29/108 1/54 -1/27 ]")
    assert lines[first + 1 : first + 3] == ["[ 1/54 17/189 -1/27 ]", "[ -1/27 -1/27 2/27 ]"]
    assert lines[-4:] == [
        "θ ← θ − α∇J(θ), α = 0.1",
        "θ = (0, 0, 0), J(θ) = 1.25, ∇J(θ) = (-0.5, -1, -2)",
        "θ = (0.05, 0.1, 0.2), J(θ) = 409/400, ∇J(θ) = (-0.2, 0.4, 0.2)",
        "θ = (0.07, 0.06, 0.18), J(θ) = 1.0087",
    ]
    assert "θ = (0.005, 0.01, 0.02)" in fit_arrays(X, Y).explain(learning_rate=0.01)
    weighted = fit_arrays(X[:, 0] * 1e3, Y, [1e4, 1e4, 2e4, 1e4], intercept=False).explain()
    assert f"(XᵀWX)⁻¹ = [ {1 / 23e10:.6g} ]" in weighted


@pytest.mark.parametrize("outputs", [2, 3])
def test_jacobians(rng, outputs):
    A, at = rng.standard_normal((outputs, 3)), [0.3, -0.2, 0.5]

    def check(change, **options):
        jacobian = lambda z: change(np.cos(A @ z)[:, None] * A)  # noqa: E731
        return check_gradient(lambda z: np.sin(A @ z), jacobian, at, **options)

    assert check(np.asarray)
    assert check(np.transpose, layout="denominator")
    assert check(np.transpose).transposed
    assert check(np.asarray, layout="denominator").transposed
    assert check(lambda J: J / 2).factor == pytest.approx(0.5)
    assert check(lambda J: J + np.eye(outputs, 3, 2)).wrong == [2]
    assert f"must have ({outputs}, 3)" in check(lambda J: J[0]).message


def test_a_jacobian_of_one_row_and_the_place_of_a_wrong_entry():
    assert check_gradient(lambda z: z[:1] * z[1], lambda z: [z[::-1]], [1, 2], layout="numerator")
    assert "[(1, 0)]" in check_gradient(lambda z: 2 * z, lambda z: [[2, 0], [1, 2]], [1, 2]).message
