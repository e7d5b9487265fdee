import html
import subprocess
import sys

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import DEPENDENT, DROPPED, quietly
from scipy import sparse, stats

import plumbfit
from plumbfit import InputError, plot
from plumbfit.calculus import Quadratic
from plumbfit.solvers import SGD, ClosedForm, GradientDescent, GridSearch


def trace(figure, name):
    (found,) = (item for item in figure.data if item.name == name)
    return found


def words(figure):
    title = figure.layout.title
    return html.unescape(f"{title.text} {title.subtitle.text}".replace("<br>", " "))


@pytest.mark.parametrize(
    "formula", ["price ~ age", "price ~ poly(age, 3)", "log(price) ~ log(age)", "price ~ 0 + age"]
)
def test_a_line_and_its_bands_are_the_models(cars, formula):
    model = plumbfit.fit(formula, cars, cov="HC3")
    figure = plot.fit(model, cars, level=0.9)
    line = trace(figure, "fit")
    for kind in ("confidence", "prediction"):
        expected = model.interval({"age": line.x}, kind, 0.9)
        assert_allclose(line.y, expected["fit"])
        outline = np.append(expected["lower"], expected["upper"][::-1])
        assert_allclose(trace(figure, f"90% {kind}").y, outline)
    assert_allclose(trace(figure, "rows").y, model.predict(cars) + model.residuals(cars))


def test_a_plane(four_rows):
    plane = trace(plot.fit(plumbfit.fit("y ~ x1 + x2", four_rows), four_rows), "fit")
    expected = 17 / 108 + 19 / 378 * plane.x + 5 / 27 * plane.y[:, None]
    assert_allclose(plane.z, expected, 1e-14, 1e-15)  # the plane crosses zero


def test_a_partial_effect_is_the_mean_prediction(cars):
    cars = cars.assign(w=1 + cars.index % 3, old=cars.age > 5, doors=cars.index % 3 * 4 + 2)
    formula = "price ~ age * make + I(age**2) + mileage + old + C(doors)"
    model = plumbfit.fit(formula, cars, weights="w")

    def mean_at(**setting):
        return np.average(model.predict(cars.assign(**setting)), weights=cars.w)

    curve = trace(plot.fit(model, cars, term="I(age ** 2)"), "fit")
    assert_allclose(curve.y[::40], [mean_at(age=age) for age in curve.x[::40]])
    for name in ("make", "old", "doors"):
        figure, levels = plot.fit(model, cars, term=name), sorted(set(cars[name]))
        assert list(figure.layout.xaxis.ticktext) == list(map(str, levels))
        assert_allclose(figure.data[-1].y, [mean_at(**{name: level}) for level in levels])


def test_dates_are_drawn_as_dates(cars):
    cars["sold"] = cars.sold.astype("datetime64[s]")
    rows = trace(plot.fit(plumbfit.fit("price ~ sold", cars), cars), "rows")
    assert (np.array(rows.x, "datetime64[s]") == cars.sold).all()


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_arrays(arrays, store):
    X, y = arrays
    model = plumbfit.fit_arrays(store(X), y)
    figure = plot.fit(model, store(X), y, term="x2")
    line, rest = trace(figure, "fit"), y.mean() - model.coef[3] * X[:, 2].mean()
    assert_allclose(line.y, rest + model.coef[3] * line.x)
    assert_allclose(figure.data[0].y, rest + model.coef[3] * X[:, 2] + model.residuals(X, y))


def test_a_model_without_moments_still_has_its_line(cars, tmp_path):
    model = plumbfit.fit("price ~ age + make", cars)
    model.save(tmp_path / "model.json", moments=False)
    loaded = plumbfit.load(tmp_path / "model.json")
    assert_allclose(*(trace(plot.fit(m, cars), "fit").y for m in (loaded, model)))
    with pytest.raises(InputError, match="no moments"):
        plot.objective(loaded)


def test_dependent_columns(cars):
    cars["months"] = 12 * cars.age
    with quietly(DEPENDENT):
        model = plumbfit.fit("price ~ age + months", cars)
    alone = plumbfit.fit("price ~ age", cars)
    assert_allclose(*(trace(plot.fit(m, cars), "95% confidence").y for m in (model, alone)))
    with pytest.raises(InputError, match="months depends on earlier columns"):
        plot.fit(model, cars, term="months")
    assert plot.coefficients(model).layout.annotations[1].text == "dependent"
    valley = trace(plot.objective(model), "valley of optima")
    assert_allclose(valley.x + 12 * valley.y, alone.coef[1])
    assert valley.x[0] != valley.x[1]
    assert "only one in this slice" in words(plot.objective(model, terms=["Intercept", "age"]))


def test_the_shortest_solution_has_the_same_line(cars):
    cars["months"] = 12 * cars.age
    shortest = plumbfit.fit("price ~ age + months", cars, solver=ClosedForm(minimum_norm=True))
    alone = plumbfit.fit("price ~ age", cars)
    assert_allclose(*(trace(plot.fit(m, cars), "fit").y for m in (shortest, alone)))


def test_a_3d_axis_has_neither_tags_nor_entities(four_rows):
    four_rows["<b>&"] = four_rows.pop("x1")
    scene = plot.fit(plumbfit.fit("y ~ `<b>&` + x2", four_rows), four_rows).layout.scene
    assert scene.xaxis.title.text == "<\N{WORD JOINER}b>&"


def test_coefficients(cars):
    model = plumbfit.fit("price ~ age + mileage", cars)
    (points,) = plot.coefficients(model, level=0.8).data
    assert_allclose(points.x + points.error_x.array, model.conf_int(0.8)[1:, 1])
    (scaled,) = plot.coefficients(model, terms=["mileage"], scaled=True).data
    assert_allclose(scaled.x, model.params["mileage"] * cars.mileage.std(ddof=0))
    assert "no intervals" in words(plot.coefficients(plumbfit.fit("price ~ age", cars, l2=1)))


def test_diagnostics_agree_with_statsmodels(cars):
    cars.loc[3, "age"] = np.nan
    with quietly(DROPPED):
        figure = plot.diagnostics(plumbfit.fit("price ~ age + make", cars), cars)
    theirs = smf.ols("price ~ age + make", cars).fit()
    influence, rows = theirs.get_influence(), theirs.resid.index + 1
    residuals, normal, spread, leverage = (t for t in figure.data if t.mode == "markers")
    assert_allclose([residuals.x, residuals.y], [theirs.fittedvalues, theirs.resid])
    assert list(residuals.customdata) == list(rows)
    assert_allclose(normal.x, stats.norm.ppf((stats.rankdata(normal.y) - 0.5) / len(rows)))
    assert_allclose(spread.y**2, np.abs(influence.resid_studentized_external))
    assert_allclose(leverage.x, influence.hat_matrix_diag)
    assert figure.data[1].customdata[0] == rows[influence.cooks_distance[0].argmax()]


def test_a_penalised_fit_has_no_leverage(cars):
    figure = plot.diagnostics(plumbfit.fit("price ~ age + make", cars, l1=10), cars)
    assert figure.layout.xaxis4.title.text == "row"


def test_a_sample_keeps_the_influential_rows(rng):
    x, y = rng.standard_normal((2, 50_000))
    x[41_234], y[7] = 30, 40
    batches = [{"x": x[i : i + 20_000], "y": y[i : i + 20_000]} for i in range(0, len(x), 20_000)]
    figure = plot.fit(plumbfit.fit("y ~ x", batches), batches)
    rows = trace(figure, "rows")
    assert {8, 41_235} <= set(rows.customdata)
    assert_allclose([rows.x, rows.y], [x[rows.customdata - 1], y[rows.customdata - 1]])
    assert f"Showing {len(rows.x):,} of 50,000 rows" in words(figure)


def test_penalty_path(cars):
    path = plumbfit.cross_validate("price ~ age + mileage", cars, strengths=12)
    figure = plot.penalty_path(path)
    assert_allclose(trace(figure, "held-out MSE").y, path.mse)
    assert_allclose(trace(figure, "age").y, path.coef[:, 1] * cars.age.std(ddof=0))
    assert figure.layout.shapes[0].x0 == path.best


def test_a_parabola(four_rows):
    figure = plot.objective(plumbfit.fit("y ~ 0 + x1", four_rows))
    curve, best, arrows = (trace(figure, name) for name in ("MSE", "optimum", "−gradient"))
    assert_allclose(curve.y, (5 - 4 * curve.x + 14 * curve.x**2) / 4)
    assert_allclose([*best.x, *best.y], [1 / 7, 33 / 28])
    assert (np.sign(arrows.x[1::3] - arrows.x[::3]) == np.sign(1 / 7 - arrows.x[::3])).all()


def test_a_slice_with_paths_and_points_tried(four_rows):
    solvers = {"gd": GradientDescent(0.1), "grid": GridSearch([(0, 1)] * 3, 3)}
    runs = plumbfit.compare("y ~ x1 + x2", four_rows, solvers)
    figure = plot.objective(runs, terms=["x2", "x1"])
    contours, path = figure.data[0], trace(figure, "gd")
    assert_allclose([path.x[:3], path.y[:3]], [[0, 1 / 5, 9 / 50], [0, 1 / 10, 3 / 50]])
    at = [17 / 108, contours.y[5], contours.x[70]]
    assert_allclose(contours.customdata[5, 70], runs.objective.value(at))
    assert len(trace(figure, "grid: points tried").x) == 27
    assert "held at the optimum" in words(figure)
    assert_allclose(trace(plot.objective(runs, surface=True), "optimum").z, 3025 / 3024)


def test_objectives_that_are_not_a_plain_bowl(cars):
    assert "no minimum" in words(plot.objective(Quadratic([[1, 0], [0, -1]])))
    lasso = plumbfit.fit("price ~ age", cars, l1=500)
    figure = plot.objective(lasso)
    assert_allclose(trace(figure, "optimum").y, lasso.coef[1])
    assert figure.data[0].customdata.min() >= lasso.objective.value(lasso.coef)


def test_convergence(four_rows):
    solvers = {"gd": GradientDescent(0.1, max_epochs=9), "sgd": SGD(0.01, max_epochs=9)}
    runs = plumbfit.compare("y ~ x1 + x2", four_rows, solvers | {"wild": GradientDescent(1)})
    mse = np.array([5 / 4, 409 / 400, 10087 / 10000])
    assert_allclose(trace(plot.convergence(runs, y="mse"), "gd").y[:3], mse)
    assert_allclose(trace(plot.convergence(runs), "gd").y[:3], mse - 3025 / 3024)
    assert trace(plot.convergence(runs, x="updates"), "sgd").x[-1] == 36
    timed = trace(plot.convergence(runs, x="seconds"), "wild (diverged)")
    assert timed.x[-1] == runs.histories["wild"].seconds[-1]


def test_chords():
    gap = (bent := plot.chord(np.sin, (0, 3))).data[-1]
    assert words(bent).startswith("Not convex")
    assert gap.y[0] == np.sin(gap.x[0]) > gap.y[1]
    bowl = plot.chord(lambda v: v @ v, [(-2, 2)] * 2, x=[1, 1], z=[-1, -1])
    assert words(bowl).startswith("Looks convex")
    assert_allclose(bowl.data[-1].y, [0, 2], atol=1e-12)


@pytest.mark.parametrize(
    ("w", "shape", "half"),
    [
        ([2], "point", "half-line"),
        ([1, -2], "line", "half-plane"),
        ([1, 0, 3], "plane", "half-space"),
    ],
)
def test_hyperplanes(w, shape, half):
    def heights(name):
        return np.dot(w, [trace(figure, name)[axis] for axis in "xyz"[: len(w)]]) - 1

    figure = plot.hyperplane(w, -1)
    assert_allclose(heights(shape), 0, atol=1e-12)
    assert heights(half).min() > -1e-12
    assert heights(half).max() > 0.1


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model, cars: plot.fit(model, cars, term="agee"), "Did you mean 'age'"),
        (lambda model, cars: plot.fit(model, iter([cars])), "iterator"),
        (lambda model, cars: plot.fit(model, cars[:0]), "no complete rows"),
        (lambda model, cars: plot.diagnostics(cars, model), "fitted model"),
        (lambda model, cars: plot.objective(model, terms=model.terms), "one or two"),
        (lambda model, cars: plot.objective(model, terms=["age"], surface=True), "two coeff"),
        (lambda model, cars: plot.convergence(model, x="hours"), "epochs"),
        (lambda model, cars: plot.penalty_path(model), "cross_validate"),
        (lambda model, cars: plot.hyperplane([1, 1, 1, 1]), "3 dimensions"),
    ],
)
def test_refusals(cars, draw, message):
    with pytest.raises(InputError, match=message):
        draw(plumbfit.fit("price ~ age + mileage", cars), cars)


def test_a_missing_extra_is_named_before_any_fitting(tmp_path):
    script = "import sys; sys.modules['plotly'] = None; from plumbfit.cli.main import main; main()"
    (tmp_path / "rows.csv").write_text("y,x\n1,2\n")
    for command, option in (("fit", "--report"), ("lab", "-o")):
        arguments = [command, "y ~ absent", tmp_path / "rows.csv", option, tmp_path / "page.html"]
        result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
        assert result.returncode == 2
        assert b"'plot' extra" in result.stderr
