"""Standard errors, tests and diagnostics, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import DROPPED, quietly
from statsmodels.stats.outliers_influence import variance_inflation_factor

from plumbfit import (
    Cluster,
    InputError,
    NeweyWest,
    PlumbfitWarning,
    UnavailableError,
    fit,
    fit_arrays,
)

FORMULA = "price ~ make + mileage + age"


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["HC0", "HC1", "cluster", "HAC"])
def test_robust_errors_over_many_slices(rng, kind, weighted):
    X, ids = rng.standard_normal((150_000, 3)) + 9, rng.integers(700, size=150_000)
    y, w = (
        X[:, 0] * rng.standard_normal(len(X)),
        rng.random(len(X)) if weighted else np.ones(len(X)),
    )
    cov = {"cluster": Cluster(ids), "HAC": NeweyWest(5)}.get(kind, kind)
    settings = {"cluster": {"groups": ids}, "HAC": {"maxlags": 5}}.get(kind)
    expected = sm.WLS(y, sm.add_constant(X), w).fit(cov_type=kind, cov_kwds=settings, use_t=True)
    model = fit_arrays(X, y, w if weighted else None, cov=cov)
    assert_allclose(model.covariance, expected.cov_params(), rtol=1e-7)
    assert_allclose(model.conf_int(0.9), expected.conf_int(0.1), rtol=1e-8)


def test_dropped_rows_leave_weights_and_clusters_too(cars, rng):
    cars["w"], ids = rng.random(len(cars)), rng.integers(20, size=len(cars))
    cars.loc[::9, "age"], cars.loc[::13, "w"] = np.nan, np.nan
    kept = cars.notna().all(axis=1)
    with quietly(DROPPED):
        model = fit(FORMULA, [cars[:100], cars[100:]], weights="w", cov=Cluster(ids))
    expected = smf.wls(FORMULA, cars[kept], weights=cars.w[kept]).fit(
        cov_type="cluster", cov_kwds={"groups": ids[kept]}
    )
    assert_allclose(model.se, expected.bse, rtol=1e-8)


def test_newey_west_follows_the_order_column(cars):
    in_order = cars.drop_duplicates("sold").sort_values("sold")
    expected = smf.ols(FORMULA, in_order).fit(cov_type="HAC", cov_kwds={"maxlags": 7}).bse
    assert_allclose(
        fit(FORMULA, in_order.sample(frac=1), cov=NeweyWest(7), order="sold").se,
        expected,
        rtol=1e-8,
    )
    assert_allclose(
        fit(FORMULA, [in_order[i : i + 3] for i in range(0, 240, 3)], cov=NeweyWest(7)).se,
        expected,
        rtol=1e-8,
    )


def test_tests_and_tables(cars):
    model, expected = fit(FORMULA, cars), smf.ols(FORMULA, cars).fit()
    for text in ("age = -1e3, make[T.Birch] = 2 * make[T.Cedar] - 5", "mileage + age = 0"):
        assert model.test(text).f == pytest.approx(
            expected.f_test(text.replace("1e3", "1000")).fvalue
        )
    assert model.test("make").p == pytest.approx(expected.f_test(np.eye(6)[1:4]).pvalue)
    assert model.test(np.eye(6)[1:]).f == pytest.approx(model.f)
    anova = model.anova()
    assert anova["term"].to_list() == ["make", "mileage", "age", "Residuals"]
    assert_allclose(anova.drop("term").to_numpy(), sm.stats.anova_lm(expected), rtol=1e-8)
    assert_allclose(
        model.vif()["vif"], [variance_inflation_factor(expected.model.exog, j) for j in range(1, 6)]
    )
    influence, diagnostics = expected.get_influence(), model.diagnostics(cars)
    assert_allclose(diagnostics["studentized"], influence.resid_studentized_external)
    assert_allclose(diagnostics["cooks_distance"], influence.cooks_distance[0])
    test = model.variance_test(cars)
    assert_allclose(
        [test.statistic, test.p], sm.stats.het_breuschpagan(expected.resid, expected.model.exog)[:2]
    )
    for text, message in (
        ("age * age = 1", "Cannot read"),
        ("size = 0", "Cannot read"),
        ("age = 0, age = 1", "contradict"),
    ):
        with pytest.raises(InputError, match=message):
            model.test(text)


def test_the_summary_mentions_uneven_variance_only_when_it_matters(rng):
    x = rng.random(30_000)
    noise = rng.standard_normal(len(x))
    assert "uneven variance" in fit("y ~ x", {"x": x, "y": x * noise}).summary()
    assert "uneven variance" in fit_arrays(x, x * noise).summary()
    assert "uneven variance" not in fit_arrays(x, noise).summary()
    assert "uneven variance" not in fit_arrays(x, x * noise, cov="HC1").summary()


def test_errors_that_cannot_be_computed(cars):
    with pytest.raises(InputError, match="two clusters"):
        fit(FORMULA, cars, cov=Cluster([1] * len(cars)))
    with pytest.raises(InputError, match="second pass"):
        fit(FORMULA, iter([cars]), cov="HC1")
    with pytest.raises(InputError, match="penalised"):
        fit(FORMULA, cars, cov="HC1", l2=1)
    cars.loc[0, "make"] = "Yew"
    with pytest.warns(PlumbfitWarning, match="leverage 1"):
        model = fit(FORMULA, cars, cov="HC3")
    assert np.isnan(model.se).tolist() == [term == "make[T.Yew]" for term in model.terms]
    with pytest.raises(UnavailableError, match="leverage 1"):
        model.test("make")


def test_without_an_intercept_r2_is_uncentred(cars):
    model = fit("price ~ 0 + age", cars)
    assert model.r2 == pytest.approx(smf.ols("price ~ 0 + age", cars).fit().rsquared)
    assert "uncentred" in model.summary()


def test_names_stay_text_in_a_terminal_and_a_notebook(cars):
    model = fit("price ~ make", cars.replace({"Birch": "\x1b[2J</pre><b>"}))
    assert "\x1b" not in model.summary()
    assert "<b>" not in model._repr_html_()
