"""Arithmetic on the coefficients, statistics by name, and tables that print whole."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import REFERENCE

import plumbfit
from plumbfit import InputError, PlumbfitWarning


@pytest.fixture
def model(cars):
    return plumbfit.fit("price ~ log(mileage) + age + make", cars, cov="HC1")


def test_a_term_alone_is_its_row_of_the_table(model):
    found = model.estimate(model.terms, level=0.9)
    assert found.columns == ["quantity", "estimate", "se", "t", "p", "lower", "upper"]
    assert found["quantity"].to_list() == model.terms
    assert_allclose(found[:, 1:].to_numpy(), model.table(0.9)[:, 1:].to_numpy(), rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("2 * (age - make[T.Birch]) + 3", lambda m, a, b: 2 * (a - b) + 3),
        ("-age / (2 * log( mileage ))", lambda m, a, b: -a / (2 * m)),
        ("exp(age / 1e4) - 1", lambda m, a, b: np.exp(a / 1e4) - 1),
        ("np.log(abs(log(mileage)))", lambda m, a, b: np.log(abs(m))),
        ("sqrt(age^2 + make[T.Birch]**2)", lambda m, a, b: np.hypot(a, b)),
        ("2 ** (age / 1000) * log10(-age)", lambda m, a, b: 2 ** (a / 1000) * np.log10(-a)),
    ],
)
def test_the_delta_method(model, text, function):
    places = [model.terms.index(name) for name in ("log(mileage)", "age", "make[T.Birch]")]
    at, covariance = model.coef[places], model.covariance[np.ix_(places, places)]
    gradient = np.array([function(*at + h) - function(*at - h) for h in np.eye(3) / 100]) * 50
    found = model.estimate(text)
    assert found["estimate"][0] == pytest.approx(function(*at), rel=1e-12)
    assert found["se"][0] == pytest.approx(np.sqrt(gradient @ covariance @ gradient), rel=1e-7)


@pytest.mark.parametrize(
    "text", ["make", "size", "age = 1", "age.real", "print(age)", "age if 1 else 2", "", "exp()", 3]
)
def test_only_arithmetic_on_terms_is_read(model, text):
    with pytest.raises(InputError, match="quantity"):
        model.estimate(text)


def test_a_quantity_must_be_defined(model):
    with pytest.raises(InputError, match="no finite value"):
        model.estimate("log(age)")


@pytest.mark.parametrize("solver", ["auto", plumbfit.solvers.ClosedForm(minimum_norm=True)])
@pytest.mark.filterwarnings("ignore:Some columns depend")
def test_only_what_all_solutions_agree_on_is_estimated(rng, solver):
    c, z, noise = rng.normal(size=(3, 50))
    rows = {"c": c, "f": 1.8 * c + 32, "z": z * 1e-9, "y": c + z + noise}
    model, without = (
        plumbfit.fit("y ~ c + f + z", rows, solver=solver),
        plumbfit.fit("y ~ c + z", rows),
    )
    with pytest.warns(PlumbfitWarning, match=r"cannot determine c; 1e-20 \* f; f\*\*2,"):
        found = model.estimate("c + 1.8 * f, 1e12 * z, c, 1e-20 * f, f**2")
    expected = without.estimate("c, 1e12 * z")
    assert_allclose(found[:2, 1:].to_numpy(), expected[:, 1:].to_numpy(), rtol=1e-9)
    assert np.isnan(found[2:, 1:].to_numpy()).all()
    assert model.test("c + 1.8 * f = 1").f == pytest.approx(without.test("c = 1").f)


@pytest.mark.filterwarnings("ignore:No standard error is given for g")
def test_an_error_needs_residuals_that_show_it(rng):
    rows = {"g": ["a"] * 39 + ["b"], "x": rng.normal(size=40), "y": rng.normal(size=40)}
    model = plumbfit.fit("y ~ x + g", rows, cov="HC0")
    with pytest.warns(PlumbfitWarning, match="leverage 1"):
        found = model.estimate(["x", "x + g[T.b]"])
    assert found["se"].is_nan().to_list() == [False, True]
    assert found["estimate"][1] == pytest.approx(model.coef[1:].sum())


def test_a_penalised_fit_gives_only_the_estimate(cars):
    model = plumbfit.fit("price ~ age + mileage", cars, l2=1)
    assert model.estimate("2 * age").rows() == [("2 * age", 2 * model.coef["age"])]


@pytest.mark.needs_reference
def test_the_turning_point_is_as_in_r():
    case = json.loads((REFERENCE / "effects/expected.json").read_text())["wages"]
    model = plumbfit.fit(case["formula"], REFERENCE / "effects" / case["data"])
    found = model.estimate(case["quantity"]).row(0)[1:3]
    assert_allclose(found, [case["estimate"], case["estimate_se"]], rtol=1e-9)


def test_statistics_by_name(model):
    for name in "coef", "se", "t", "p":
        values = getattr(model, name)
        assert [values[term] for term in model.terms] == values.tolist()
    assert model.coef[["age", "Intercept"]].tolist() == model.coef[[2, 0]].tolist()
    assert model.covariance["age", "Intercept"] == model.covariance[2, 0]
    assert model.conf_int()["age"].tolist() == model.conf_int()[2].tolist()
    with pytest.raises(KeyError, match="Did you mean 'age'"):
        model.se["aeg"]


def test_statistics_are_still_arrays(model):
    coef = model.coef
    for made in coef * 2, coef[::-1], np.abs(coef), pickle.loads(pickle.dumps(coef)):
        assert type(made) is np.ndarray
    assert {type(coef.sum()), type(coef @ coef), type(coef.max()), type(coef[0])} == {np.float64}
    assert repr(coef).startswith("array([")
    assert pl.DataFrame({"c": coef})["c"].to_list() == pd.Series(coef).tolist() == list(coef)
    with pytest.raises(IndexError):  # its entries have moved
        np.sort(coef)["age"]


def test_tables_print_whole(rng):
    names = [f"<b>{'long ' * 12}{k}\x1b" for k in range(10, 50)]
    table = plumbfit.fit("y ~ g", {"g": names * 2, "y": rng.normal(size=80)}).table()
    assert isinstance(table, pl.DataFrame)
    for shown in str(table), repr(table), table._repr_html_():
        assert all(name[3:-1] in shown for name in names[1:])
        assert "upper" in shown
        assert "\x1b" not in shown
    assert "<b>" not in table._repr_html_()
