"""Two-stage least squares, against its textbook formulas."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import DROPPED, quietly
from panel_data import Textbook, panel

import plumbfit
from plumbfit import Cluster, InputError, UnavailableError

WEAK = "instruments are weak"


def formula(effects, end="d ~ z + z2", terms="x"):
    return " | ".join(filter(None, [f"y ~ {terms}", " + ".join(effects), end]))


def left_by(columns, values):
    left = values - columns @ np.linalg.lstsq(columns, values)[0]
    return left, left.T @ left


@pytest.mark.parametrize("effects", [[], ["worker"], ["worker", "firm"]], ids="+".join)
@pytest.mark.parametrize(("weights", "far"), [(None, 0), ("w", 1e11)])
def test_two_stage_least_squares(effects, weights, far):
    data = panel()
    moved = data.with_columns(pl.col("x", "y", "d", "z") + far)
    expected = Textbook(data, ["d", "x"], effects, weights, ["z", "z2", "x"])
    model = plumbfit.fit(formula(effects), list(moved.iter_slices(50)), weights=weights)
    assert (model.terms[-2:], model.df_resid) == (["d", "x"], expected.df)
    assert_allclose([model.coef[-2:], model.se[-2:]], [expected.coef, expected.se], rtol=1e-12)
    assert_allclose(model.residuals(moved.drop("z", "z2")), expected.residuals, atol=1e-10)
    total = left_by(expected.root[:, None], expected.y)[1]
    assert_allclose(model.r2, 1 - expected.e @ expected.e / total, rtol=1e-12)
    robust = model.with_cov("HC1", moved)
    assert_allclose(robust.covariance[-2:, -2:], expected.robust("HC1"), rtol=1e-10)
    clustered = model.with_cov(Cluster("year"), moved).covariance[-2:, -2:]
    right = expected.clustered(data["year"].to_numpy(), len(data) - expected.df)
    assert_allclose(clustered, right, rtol=1e-10)

    first = Textbook(data.with_columns(y="d"), ["z", "z2", "x"], effects, weights)
    classical = first.inverse[:2] @ first.inverse[:2].T * (first.e @ first.e / first.df)
    for fitted, covariance in (model, classical), (robust, first.robust("HC1")[:2, :2]):
        f = first.coef[:2] @ np.linalg.solve(covariance, first.coef[:2]) / 2
        assert fitted.first_stage["term"].to_list() == ["d"]
        assert_allclose(fitted.first_stage["f"], [f], rtol=1e-10)
    assert robust.with_cov("classical").first_stage.equals(model.first_stage)

    rows = expected.df + 2 + (not effects)
    sargan = rows * (1 - left_by(expected.Z, expected.e)[1] / (expected.e @ expected.e))
    assert_allclose(model.sargan[:2], [sargan, 1], rtol=1e-9)
    plain, full = (left_by(X, expected.y)[1] for X in (expected.X, np.c_[expected.X, first.e]))
    hausman = (plain - full) / full * (expected.df - 1)
    assert_allclose(model.wu_hausman[:2], [hausman, 1], rtol=1e-10)
    assert all(name in str(model) for name in ("First stage for d", "Sargan", "Wu-Hausman"))


def test_several_of_each_and_categories():
    data = panel(workers=200).with_columns(pl.col("u") + 2 * (pl.col("kind") == "b") + pl.col("z2"))
    flags = data.with_columns(b=(pl.col("kind") == "b") * 1.0, c=(pl.col("kind") == "c") * 1.0)
    expected = Textbook(flags, ["d", "u", "x"], ["year"], None, ["z", "z2", "b", "c", "x"])
    model = plumbfit.fit(formula(["year"], "d + u ~ z + z2 + kind"), data, cov="HC0")
    assert_allclose(model.coef, expected.coef, rtol=1e-11)
    assert_allclose(model.covariance, expected.robust("HC0"), rtol=1e-10)
    assert (model.sargan.df, model.wu_hausman.df, len(model.first_stage)) == (2, 2, 2)
    assert np.isfinite(model.predict(data["d", "u", "x", "year"])).all()


def test_one_instrument_and_no_intercept():
    data = panel()
    y, d, z = data["y", "d", "z"].to_numpy().T
    model = plumbfit.fit("y ~ 0 | d ~ z", data)
    assert_allclose(model.coef, [z @ y / (z @ d)], rtol=1e-13)
    assert np.isnan(model.sargan.statistic)
    assert "Sargan" not in str(model)


def test_a_missing_instrument_drops_its_row_and_updates_add():
    data = panel()
    holed = data.with_columns(z=pl.when(pl.int_range(pl.len()) > 0).then("z"))
    expected = plumbfit.fit(formula(["firm"]), data[1:])
    with quietly(DROPPED):
        early = plumbfit.fit(formula(["firm"]), holed[:120])
        robust = plumbfit.fit(formula(["firm"]), holed, cov="HC1")
    assert_allclose(robust.se, expected.with_cov("HC1", data[1:]).se, rtol=1e-12)
    for model in early.update(data[120:]), early + plumbfit.fit(formula(["firm"]), data[120:]):
        assert_allclose([model.coef, model.se], [expected.coef, expected.se], rtol=1e-12)
        assert_allclose(model.sargan[:3], expected.sargan[:3], rtol=1e-9)


def test_weak_instruments_are_reported():
    data = panel().with_columns(twin=pl.col("d") + pl.col("w").sin() / 10)
    with pytest.warns(plumbfit.PlumbfitWarning, match=f"{WEAK}.* for d"):
        assert WEAK in str(plumbfit.fit("y ~ x | d ~ w", data))
    with pytest.warns(plumbfit.PlumbfitWarning, match=f"{WEAK}.* for a combination"):
        plumbfit.fit("y ~ x | d + twin ~ z + z2", data)


def test_a_dependent_exogenous_column_is_left_out():
    data = panel().with_columns(twice=2 * pl.col("x"), again=3 * pl.col("z"))
    with pytest.warns(plumbfit.PlumbfitWarning, match="twice = 2·x"):
        model = plumbfit.fit("y ~ x + twice | d ~ z + again + z2", data, cov="HC1")
    expected = plumbfit.fit("y ~ x | d ~ z + z2", data, cov="HC1")
    assert_allclose(model.se, [*expected.se, np.nan], rtol=1e-11)
    assert_allclose(model.first_stage["f"], expected.first_stage["f"], rtol=1e-11)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y ~ x | d + u ~ z", {}, "too few instruments: 1 for 2"),
        ("y ~ x | worker | d ~ town", {}, "too few instruments: 0 for 1.*effects determine"),
        ("y ~ x | d ~ I(2 * x)", {}, "too few instruments"),
        ("y ~ x | worker | town ~ z", {}, "nothing to instrument"),
        ("y ~ x + d | d ~ z", {}, "d is both"),
        ("y ~ x | d ~ y", {}, "y is both"),
        ("y ~ x | d ~ z + x", {}, "their own instruments"),
        ("y ~ x | d ~ 1", {}, "Name the endogenous"),
        ("y ~ x | d ~ z", {"l2": 1.0}, "closed form"),
        ("y ~ x | d ~ z", {"solver": "gd"}, "closed form"),
        ("y ~ x | d ~ z", {"cov": "HC3"}, "leverage"),
        ("y ~ x | d ~ z", {"cov": Cluster("firm", jackknife=True)}, "leverage"),
    ],
)
def test_refusals(text, options, message):
    with pytest.raises(InputError, match=message):
        plumbfit.fit(text, panel(), **options)


def test_an_irrelevant_instrument_is_refused():
    data = {"y": [1, 4, 2, 8, 5, 7, 3, 3], "d": [1, 1, 2, 2] * 2, "z": [0.1, 0.7] * 4}
    with pytest.raises(InputError, match="do not identify"):
        plumbfit.fit("y ~ 1 | d ~ z", data)


def test_what_holds_only_for_least_squares_is_withheld():
    data = panel()
    model = plumbfit.fit("y ~ x | d ~ z", data)
    for call in (
        lambda: model.loglik,
        lambda: model.aic,
        model.anova,
        lambda: model.diagnostics(data),
        lambda: model.interval(data),
        lambda: model.variance_test(data),
        lambda: model.serial_test(data),
        lambda: plumbfit.anova(model, model),
    ):
        with pytest.raises(UnavailableError, match="with instruments"):
            call()
    slopes = model.effects(data)
    assert_allclose(slopes.sort("column")["estimate", "se"], np.c_[model.coef, model.se][1:])
    means = model.means("d", data, at=[0.0])["estimate"]
    assert_allclose(means, [model.coef[0] + model.coef[2] * data["x"].mean()])
    row = np.array([1, data["d"][0], data["x"][0]])
    reach = (model.conf_int()[0, 1] - model.coef[0]) / model.se[0]
    interval = model.interval(data[:1], "confidence")
    half = reach * np.sqrt(row @ model.covariance @ row)
    assert_allclose(interval["upper"] - interval["fit"], [half], rtol=1e-11)
