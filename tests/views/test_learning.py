"""The learners' figures, against numbers worked out in NumPy."""

import numpy as np
import pandas as pd
import pytest
from browsers import WIDTHS, label_faults
from numpy.testing import assert_allclose
from oracles import CARS, DEPENDENT, DROPPED, quietly
from plotly.offline import get_plotlyjs
from test_plots import trace, words

import plumbfit
from plumbfit import DivergenceError, InputError, plot
from plumbfit.calculus import Quadratic
from plumbfit.solvers import SGD, GradientDescent, GridSearch


def banana(z):
    return (1 - z[0]) ** 2 + 100 * (z[1] - z[0] ** 2) ** 2


def test_a_guess_with_its_residuals(four_rows):
    model, (x, _, y) = plumbfit.fit("y ~ x1", four_rows), np.array([*four_rows.values()])
    figure = plot.fit(model, four_rows, coef=[1, -0.5])
    guess, best, residuals = (trace(figure, name) for name in ("guess", "fit", "residuals"))
    assert_allclose([guess.y, best.y], [1 - guess.x / 2, 1 / 4 + best.x / 7], atol=1e-12)
    assert_allclose([residuals.x[::3], residuals.y[::3], residuals.y[1::3]], [x, y, 1 - x / 2])
    assert f"an MSE of {np.mean((y - 1 + x / 2) ** 2):g}, and the fit 1.11607" in words(figure)


def test_a_guess_and_the_fit_are_scored_on_the_same_rows(cars):
    model, few = plumbfit.fit("price ~ age", cars), cars[:9]
    figure = plot.fit(model, few, coef=pd.Series({"age": -900, "Intercept": 20_000}))
    lines = [-900, 20_000], np.polyfit(cars.age, cars.price, 1)
    guess, fit = (np.mean((few.price - np.polyval(line, few.age)) ** 2) for line in lines)
    assert f"an MSE of {guess:g}, and the fit {fit:g}" in words(figure)


def test_a_guess_of_a_plane_and_of_one_term_among_many(four_rows, cars):
    figure = plot.fit(plumbfit.fit("y ~ x1 + x2", four_rows), four_rows, coef=[1, 2, 3])
    plane, residuals = trace(figure, "guess"), trace(figure, "residuals")
    assert_allclose(plane.z, 1 + 2 * plane.x + 3 * plane.y[:, None], atol=1e-12)
    assert_allclose(residuals.z[1::3], [2, 7, -11, 12])

    model = plumbfit.fit("price ~ age + mileage + make", cars)
    figure = plot.fit(model, cars, term="age", coef={"age": -500})
    line, ends = trace(figure, "guess"), trace(figure, "residuals").y
    assert_allclose(np.diff(line.y[[0, -1]]) / np.ptp(line.x), -500)
    expected = model.residuals(cars) + (model.params["age"] + 500) * cars.age
    assert_allclose(ends[::3] - ends[1::3], expected)
    assert_allclose(ends[1::3], np.interp(cars.age, line.x, line.y))


def test_a_guess_may_share_the_slope_among_dependent_columns(cars):
    cars["months"] = 12 * cars.age
    with quietly(DEPENDENT):
        model = plumbfit.fit("price ~ age + months", cars)
    line = trace(plot.fit(model, cars, coef=[1, 2, 3]), "guess")
    assert_allclose(line.y, 1 + 38 * line.x)


@pytest.mark.parametrize(
    "at", [{"Intercept": 2}, [2, 9, 9], pd.Series({"x2": 9, "x1": 9, "Intercept": 2})]
)
def test_a_slice_held_anywhere(four_rows, at):
    figure = plot.objective(plumbfit.fit("y ~ x1 + x2", four_rows), terms=["x1", "x2"], at=at)
    X, y = np.c_[four_rows["x1"], four_rows["x2"]], np.array(four_rows["y"]) - 2
    contours, lowest = figure.data[0], trace(figure, "lowest in the slice")
    errors = y - X @ [contours.x[70], contours.y[5]]
    assert_allclose(contours.customdata[5, 70], np.mean(errors**2))
    assert_allclose([*lowest.x, *lowest.y], np.linalg.lstsq(X, y)[0])
    assert "held at Intercept = 2." in words(figure)


def test_slices_that_are_not_a_plain_bowl(cars):
    saddle = Quadratic([[1, 2], [0, -1]])
    assert_allclose(
        trace(plot.objective(saddle, terms="z0", at=[0, 3]), "lowest in the slice").x, -3
    )
    assert "no minimum" in words(plot.objective(saddle, terms="z1", at={"z0": 3}))
    with quietly(DEPENDENT):
        model = plumbfit.fit("price ~ age + I(12 * age)", cars)
    valley = trace(plot.objective(model, at={"Intercept": 0}), "valley of the slice")
    slope = cars.age @ cars.price / (cars.age @ cars.age)
    assert_allclose(np.dot([1, 12], [valley.x, valley.y]), slope)


def test_ones_own_function_with_its_path():
    solution = plumbfit.minimize(banana, [-1.2, 1], solver=GradientDescent(max_epochs=40, tol=None))
    figure = plot.objective(banana, solution)
    contours, path = figure.data[0], trace(figure, "solver")
    assert_allclose(contours.customdata, banana(np.meshgrid(contours.x, contours.y)))
    assert_allclose(np.c_[path.x, path.y], solution.history.coef)
    assert contours.x[0] < path.x.min() < path.x.max() < contours.x[-1]
    assert "optimum" not in [item.name for item in figure.data]
    curve = plot.objective(lambda z: np.log(z[0]), bounds=(-1, 3)).data[0]
    assert_allclose(curve.y[curve.x > 0], np.log(curve.x[curve.x > 0]))
    assert np.isnan(curve.y[curve.x <= 0]).all()


def test_a_path_that_hovers_is_held_and_one_that_diverges_leaves(four_rows):
    hovering = SGD(0.114, max_epochs=36, tol=None, record_every=1)
    figure = plot.objective(plumbfit.compare("y ~ x1", four_rows, {"SGD": hovering}))
    path, (low, high) = trace(figure, "SGD"), figure.layout.yaxis.range
    assert low < path.y.min() < path.y.max() < high
    with pytest.raises(DivergenceError) as caught:
        plumbfit.fit("y ~ x1", four_rows, solver=SGD(50))
    figure = plot.objective(plumbfit.objective("y ~ x1", four_rows), caught.value)
    assert abs(trace(figure, "solver (diverged)").y[-1]) > np.abs(figure.layout.yaxis.range).max()


def test_a_logarithmic_clock_keeps_the_start(four_rows):
    solvers = {"short": GradientDescent(0.1, max_epochs=2), "long": GradientDescent(0.001)}
    figure = plot.convergence(plumbfit.compare("y ~ x1", four_rows, solvers), y="mse")
    axis, short = figure.layout.xaxis, trace(figure, "short")
    assert (axis.type, axis.ticktext[-1], short.y[0]) == ("log", "0", 5 / 4)
    assert 10 ** axis.range[0] < short.x[0] == axis.tickvals[-1] < short.x[1] == 1


@pytest.mark.parametrize("alpha", [0, 0.1234, 1])
def test_a_chord_at_a_chosen_alpha(alpha):
    gap = plot.chord(np.exp, (-2, 2), x=1, z=-1, alpha=alpha).data[-1]
    assert_allclose(gap.x, 2 * alpha - 1)
    assert_allclose(gap.y, [np.exp(2 * alpha - 1), alpha * np.e + (1 - alpha) / np.e])


def test_training_and_held_out_error(rng):
    x, w = rng.uniform(-1, 1, 30), rng.uniform(1, 2, 30)
    y, folds = x**3 - x + 0.05 * rng.standard_normal(30), np.arange(30) % 5
    formulas = {degree: f"y ~ poly(x, {degree})" for degree in range(1, 9)}
    figure = plot.validation_curve(formulas, {"x": x, "y": y, "w": w}, weights="w")

    def squares(degree, fitted):
        curve = np.polyfit(x[fitted], y[fitted], degree, w=np.sqrt(w[fitted]))
        return w * (y - np.polyval(curve, x)) ** 2 / w.sum()

    held_out = [sum(squares(d, folds != k)[folds == k].sum() for k in range(5)) for d in formulas]
    assert_allclose(trace(figure, "training").y, [squares(d, folds >= 0).sum() for d in formulas])
    assert_allclose(trace(figure, "held out").y, held_out)
    assert f"least for {formulas[1 + np.argmin(held_out)]}" in words(figure)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model, cars: plot.fit(model, cars, coef=[1, 2]), "3 numbers"),
        (
            lambda _, cars: plot.fit(plumbfit.fit("price ~ age | make", cars), cars, coef=[1]),
            "absorbed",
        ),
        (lambda model, cars: plot.objective(model, at={"age": 1}), "on an axis"),
        (lambda model, cars: plot.objective(banana), "needs bounds"),
        (lambda model, cars: plot.chord(np.exp, (0, 1), alpha=1.5), "alpha"),
        (lambda model, cars: plot.validation_curve("price ~ age", cars), "two formulas"),
        (lambda model, cars: plot.validation_curve(["price ~ age", "age ~ 1"], cars), "target"),
        (lambda model, cars: plot.validation_curve(["price ~ 1", "price ~ gap"], cars), "rows"),
    ],
)
def test_refusals(cars, draw, message):
    cars["gap"] = cars.age.where(cars.index > 3)
    with quietly(DROPPED), pytest.raises(InputError, match=message):
        draw(plumbfit.fit("price ~ age + mileage", cars), cars)


def learners_figures(rows):
    line, plane = plumbfit.fit("y ~ 0 + x1", rows), plumbfit.fit("y ~ x1 + x2", rows)
    solvers = {
        "gradient descent": GradientDescent(0.005, max_epochs=500),
        "SGD, with replacement": SGD(0.005, "uniform", max_epochs=3, record_every="growing"),
        "too fast": SGD(0.7),
        "grid": GridSearch([(0, 30_000), (-9000, 3000)], 5),
    }
    runs = plumbfit.compare("price ~ scale(age)", CARS, solvers)
    descent = GradientDescent(max_epochs=200, tol=None)
    degrees = {degree: f"price ~ poly(age, {degree})" for degree in range(1, 11)}
    return [
        plot.fit(line, rows, coef=[0.6]),
        plot.fit(plumbfit.fit("price ~ age + make", CARS), CARS, term="make", coef={"age": 0}),
        plot.objective(line),
        plot.objective(plane, terms=["x1", "x2"], at={"Intercept": 2}),
        plot.objective(runs),
        plot.objective(banana, plumbfit.minimize(banana, [-1.2, 1], solver=descent)),
        plot.convergence(runs),
        plot.chord(lambda x: x**4 - 3 * x**2 + x, (-2, 2), alpha=0.25),
        plot.chord(line.objective, (-1, 1)),
        plot.hyperplane(plane.coef[1:], points=np.c_[rows["x1"], rows["x2"]]),
        plot.hyperplane([2], -1),
        plot.validation_curve(degrees, CARS),
    ]


def page_of(figures):
    plots = "".join(figure.to_html(full_html=False, include_plotlyjs=False) for figure in figures)
    head = f"<meta charset=utf-8><link rel=icon href=data:,><script>{get_plotlyjs()}</script>"
    return f"<!doctype html>{head}{plots}"


def resize(tab, width):
    tab.set_viewport_size({"width": width, "height": 800})
    tab.evaluate(
        """() => Promise.all([...document.querySelectorAll(".js-plotly-plot")]
            .map((plot) => Plotly.relayout(plot, {autosize: true})))"""
    )


def test_no_label_is_clipped_or_overlaps(opened, four_rows):
    with opened(page_of(learners_figures(four_rows)), ready=".gtitle") as tab:
        for width in WIDTHS:
            resize(tab, width)
            assert not label_faults(tab), width
        resize(tab, 200)
        assert any("is clipped" in fault for fault in label_faults(tab))
