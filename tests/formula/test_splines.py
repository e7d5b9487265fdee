"""bs, ns and cut, against R's figures and SciPy's splines."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import DROPPED, quietly
from scipy.interpolate import BSpline, CubicSpline
from term_checks import check_travels, effects_case, least_squares

from plumbfit import InputError, PlumbfitWarning, fit, fit_groups, load
from plumbfit.core.data import ranks


@pytest.fixture
def table(rng):
    x = rng.gamma(3, 2, 400)
    g = rng.choice(["a", "b"], 400)
    return pd.DataFrame({"x": x, "g": g, "y": np.sin(x / 2) + rng.normal(size=400)})


def b_splines(x, inner, ends, degree=3):
    knots = np.r_[[ends[0]] * (degree + 1), inner, [ends[1]] * (degree + 1)]
    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)(x)


@pytest.mark.needs_reference
@pytest.mark.parametrize("name", ["natural", "basis", "knots", "bins"])
def test_fits_equal_r(name):
    case, path = effects_case(name)
    model = fit(case["formula"], path)
    first = model.interval(path, "confidence")[:5]
    assert (model.rank, model.r2) == (case["rank"], pytest.approx(case["r2"], rel=1e-11))
    assert_allclose(first["fit"], case["first_fits"], rtol=1e-11)
    assert_allclose(first["upper"], case["first_confidence_uppers"], rtol=1e-11)


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
@pytest.mark.parametrize("origin", [0, 1e9])
def test_bs_is_the_b_spline_basis_within_and_beyond(table, degree, origin):
    table["x"] += origin
    model = fit(f"y ~ bs(x, df={degree + 3}, degree={degree})", table)
    knots = np.quantile(table.x, [0.25, 0.5, 0.75]), (table.x.min(), table.x.max())
    coef = least_squares(table.y, b_splines(table.x, *knots, degree)[:, 1:])
    assert_allclose(model.coef, coef, rtol=1e-9)
    new = origin + np.linspace(-5, 30, 50)
    expected = coef[0] + b_splines(new, *knots, degree)[:, 1:] @ coef[1:]
    assert_allclose(model.predict({"x": new}), expected, rtol=1e-8)


def test_ns_is_natural_and_straight_beyond(table):
    model = fit("y ~ ns(x, 5)", table)
    knots = np.quantile(table.x, np.linspace(0, 1, 6))
    natural = CubicSpline(knots, np.eye(6), bc_type="natural")
    coef = np.linalg.lstsq(natural(table.x), table.y)[0]
    new = np.linspace(-5, 40, 60)
    inside = np.clip(new, knots[0], knots[-1])
    expected = (natural(inside) + (new - inside)[:, None] * natural(inside, 1)) @ coef
    assert_allclose(model.predict({"x": new}), expected, rtol=1e-10)
    assert model.terms[1:] == [f"ns(x, 5)[{k}]" for k in range(1, 6)]


def test_ns_has_the_householder_basis():
    x = np.arange(1.0, 11)
    model = fit("y ~ ns(x, df=3)", {"x": x, "y": np.sin(x)})
    first, last = model.predict({"x": [1, 10]})
    assert_allclose([first, last - first], [model.coef[0], model.coef[1:] @ [-1, 3, 5] / 7])


def test_options_and_quantiles_on_a_boundary(table):
    model = fit("y ~ 0 + bs(x, df=5, intercept=TRUE, Boundary.knots=c(2, 12))", table)
    basis = b_splines(table.x, [table.x[table.x.between(2, 12)].median()], (2, 12))
    assert_allclose(model.coef, np.linalg.lstsq(basis, table.y)[0], rtol=1e-9)
    x = table["x"] = table.x.clip(lower=table.x.quantile(0.4))
    second = x.quantile(2 / 3)
    basis = b_splines(x, [x.min() + (second - x.min()) / 8, second], (x.min(), x.max()))
    assert_allclose(fit("y ~ bs(x, 5)", table).coef, least_squares(table.y, basis[:, 1:]), 1e-9)


def test_knots_are_exact_on_files_and_dask(rng, tmp_path, monkeypatch):
    table = pd.DataFrame({"x": rng.normal(size=30_000), "y": rng.normal(size=30_000)})
    expected = fit("y ~ ns(x, df=7)", table).coef
    monkeypatch.setattr(ranks, "MOST_CELLS", 4096)
    for k in range(3):
        table[k::3].to_parquet(tmp_path / f"{k}.parquet")
    with dask.config.set(scheduler="sync"):
        for data in (tmp_path, dd.from_pandas(table, 11)):
            assert_allclose(fit("y ~ ns(x, df=7)", data).coef, expected, rtol=1e-12)


def test_beyond_the_knots_is_extrapolated_and_between_is_not(table):
    table["x"] = table.x.round().clip(1, 12)
    x = np.r_[1 - 1e-9, np.linspace(1, 12, 200), 12 + 1e-9]
    for term in ("bs(x, df=6)", "ns(x, df=4)", "g:ns(x, df=2)"):
        flags = fit(f"y ~ {term}", table).interval({"x": x, "g": ["a"] * 202})["extrapolated"]
        assert flags.arg_true().to_list() == [0, 201]
    wide = fit("y ~ ns(x, knots=5, boundary_knots=[3, 50])", table)
    assert wide.interval({"x": [2, 6, 20]})["extrapolated"].to_list() == [True, False, True]


@pytest.mark.parametrize(
    "terms",
    [
        "ns(x, df=4) * g",
        "bs(log(x), df=9) + ns(scale(x), 1)",
        "bs(x, knots=[3, 6, 6], degree=2)",
        "cut(x, 3) + g",
        "x:cut(x, c(1, 4, 9, Inf), right=FALSE, labels=['low', \"it's\", 'high'])",
    ],
)
def test_files_and_sql(table, tmp_path, engine, terms):
    with quietly(DROPPED):
        model = fit(f"y ~ {terms}", table)
    table.loc[:4, "x"] = [np.nan, 0.01, 50, 4, 9]
    check_travels(model, table, tmp_path, engine)


def test_an_update_keeps_the_knots_and_given_knots_need_no_pass(table):
    first = table[:200]
    fixed = (
        f"y ~ ns(x, knots={first.x.median()}, Boundary.knots=[{first.x.min()}, {first.x.max()}])"
    )
    expected = fit(fixed, iter([table])).coef
    assert_allclose(fit("y ~ ns(x, 2)", first).update(table[200:]).coef, expected, rtol=1e-11)
    assert_allclose((fit(fixed, first) + fit(fixed, table[200:])).coef, expected, rtol=1e-11)
    by_group = fit_groups(fixed, table, "g").row(0)[3:]
    assert_allclose(by_group, fit(fixed, table[table.g == "a"]).coef, rtol=1e-9)
    with pytest.raises(InputError, match="learned from different rows"):
        fit("y ~ ns(x, 2)", first) + fit("y ~ ns(x, 2)", table[200:])


@pytest.mark.parametrize(
    ("arguments", "levels", "means"),
    [
        ("[0, 2, 10]", ["(0,2]", "(2,10]"], [1.5, 6.5]),
        ("[10, 0, 2], include.lowest=TRUE", ["[0,2]", "(2,10]"], [1, 6.5]),
        ("[0, 2, 10], right=False", ["[0,2)", "[2,10)"], [0.5, 5.5]),
        ("[0, 2, 10], right=False, include_lowest=True", ["[0,2)", "[2,10]"], [0.5, 6]),
        ("c(-Inf, 2, 1e4)", ["(-Inf,2]", "(2,1e+04]"], [1, 6.5]),
        ("[-1, 2.9999, 3.0001]", ["(-1,2.9999]", "(2.9999,3.0001]"], [1, 3]),
        ("3", ["(-0.01,3.33]", "(3.33,6.67]", "(6.67,10]"], [1.5, 5, 8.5]),
    ],
)
def test_cut_has_the_bins_of_r(arguments, levels, means):
    with quietly(DROPPED):
        model = fit(f"y ~ 0 + cut(x, {arguments})", {"x": range(11), "y": range(11)})
    assert [term[term.index(")[") + 2 : -1] for term in model.terms] == levels
    assert_allclose(model.coef, means)


def test_a_value_in_no_bin_is_missing():
    with pytest.warns(PlumbfitWarning, match=r"Dropped 2 rows .*cut\(x, \[0, 2, 9\]\): 2"):
        model = fit("y ~ cut(x, [0, 2, 9])", {"x": range(11), "y": range(11)})
    assert_allclose(model.predict({"x": [0, 2, 9.5]}), [np.nan, 1.5, np.nan])


def test_bins_keep_their_order_and_take_a_baseline(table, tmp_path):
    formula = "y ~ cut(x, [0, 2, 5, 10, 99])"
    fit(formula, table[table.x > 2]).save(tmp_path / "m.json")
    assert load(tmp_path / "m.json").update(table[table.x <= 2]).terms == fit(formula, table).terms
    model = fit("y ~ C(cut(x, [0, 5, 99]), contr.treatment('(5,99]'))", table)
    assert model.terms[1].endswith("[T.(0,5]]")


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("bs(x, df=2)", "df must be a whole number from 3"),
        ("bs(x, df=9, knots=[3])", "give 4 columns"),
        ("ns(x, knots=[3, 300])", "strictly between the boundaries"),
        ("ns(x, knots=[y])", "must be written out"),
        ("ns(x, knots=['a'])", "numbers or dates"),
        ("ns(x, 3, Boundary.knots=[1])", "a low and a high"),
        ("ns(x, 3, Boundary.knots=[-2, -1])", "no rows between"),
        ("ns(x > 15, 3)", "too few distinct values"),
        ("ns(log(x - x), 3)", "not finite at row 0"),
        ("I(2 * ns(x, 3))", "must stand on its own"),
        ("C(ns(x, 3))", "one column of values"),
        ("cut(x, 1)", "from 2"),
        ("cut(x, [1, 1, 2])", "must all be different"),
        ("cut(x, [1, 2, 3], labels=['a'])", "must list 2 names"),
    ],
)
def test_refusals(table, term, message):
    with pytest.raises(InputError, match=message):
        fit(f"y ~ {term}", table)
