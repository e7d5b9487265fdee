"""Each group's penalty, robust errors and learned terms are those of its own fit."""

import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import quietly

from plumbfit import (
    Cluster,
    DriscollKraay,
    InputError,
    NeweyWest,
    PlumbfitWarning,
    fit,
    fit_groups,
    fit_rolling,
)


@pytest.fixture
def table(rng):
    x, z, y = rng.standard_normal((3, 600))
    g = rng.integers(4, size=600)
    columns = {"x": x * (g + 1) + 100 * g, "z": z, "y": y * x, "w": rng.uniform(0.5, 2, 600)}
    labels = {"g": g, "kind": rng.choice(list("abc"), 600), "firm": rng.integers(30, size=600)}
    return pl.DataFrame(columns | labels).with_columns(t=rng.permutation(600))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + kind", {"cov": "HC1"}),
        ("y ~ 0 + x + z", {"cov": "HC3", "weights": "w"}),
        ("y ~ x * kind", {"cov": Cluster("firm")}),
        ("y ~ x", {"cov": Cluster("firm", jackknife=True), "where": "z < 1"}),
        ("y ~ x", {"cov": NeweyWest(3)}),
        ("y ~ x", {"cov": NeweyWest(9), "order": "t"}),
        ("y ~ x", {"cov": DriscollKraay(2), "order": "firm"}),
        ("y ~ x + z + kind", {"l2": 0.3, "weights": "w"}),
        ("y ~ 0 + x + I(2 * x)", {"l2": 0.3}),
        ("scale(y) ~ scale(x) + center(z):kind", {"se": True}),
        ("y ~ x + C(kind, contr.sum)", {"se": True}),
        ("y ~ scale(x) * C(kind, contr.sum)", {"cov": "HC1"}),
        ("y ~ scale(x) + z", {"l2": 0.1}),
        ("y ~ poly(x, 2) + ns(z, 3)", {"cov": "HC0", "weights": "w"}),
    ],
)
@pytest.mark.parametrize("batches", [1, 3])
def test_each_group_is_its_own_fit(table, formula, options, batches):
    data = list(table.iter_slices(len(table) // batches))
    fits = fit_groups(formula, data, "g", r2=True, **options)
    assert fits["fit_status"].to_list() == ["ok"] * 4
    own = {name: value for name, value in options.items() if name != "se"}
    for row in fits.rows(named=True):
        model = fit(formula, table.filter(g=row["g"]), **own)
        assert_allclose([row[term] for term in model.terms], model.coef, rtol=1e-10, atol=1e-14)
        assert (row["fit_n"], row["fit_r2"]) == (model.n, pytest.approx(model.r2))
        if "l2" not in options:
            assert_allclose([row[f"se_{term}"] for term in model.terms], model.se, rtol=1e-10)


def test_sum_contrasts_have_the_same_levels_in_every_fit(table):
    formula = "y ~ x + C(kind, contr.sum)"
    model = fit(formula, table[-50:])
    assert_allclose(fit_rolling(formula, table, 50)[model.terms].row(-1), model.coef, rtol=1e-10)
    table = table.filter((pl.col("g") > 0) | (pl.col("kind") != "a"))
    fits = fit_groups("y ~ scale(x) + C(kind, contr.sum)", table, "g")
    assert fits["fit_status"].to_list() == ["rank_deficient", "ok", "ok", "ok"]


def test_groups_that_cannot_have_what_is_asked():
    table = {
        "g": [*"aaaabbbbcd", None],
        "x": [1, 2, 4, 8, 5, 5, 5, 5, 1, None, 1],
        "y": [1, 3, 2, 7, 1, 2, 4, 8, 3, 3, 1],
        "firm": [1, 2, 3, 4, *[1] * 7],
    }
    with quietly("Dropped"):
        scaled, ridge = (
            fit_groups("y ~ scale(x)", table, "g"),
            fit_groups("y ~ x", table, "g", l2=1),
        )
        with pytest.warns(PlumbfitWarning) as caught:
            robust = fit_groups("y ~ x", table, "g", cov=Cluster("firm"))
    assert scaled["fit_status"].to_list() == ["ok", "rank_deficient", *["too_few_rows"] * 2]
    assert scaled["Intercept"].is_nan().to_list() == [False, True, True, True]
    assert ridge["fit_status"].to_list() == ["ok", "ok", "ok", "too_few_rows"]
    assert ridge["Intercept", "x"].row(2) == (3, 0)
    assert robust["se_Intercept"][1:].is_nan().all()
    assert "at least two clusters" in str(caught[-1].message)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"l2": 1, "se": True}, "no standard errors"),
        ("y ~ x", {"l2": 1, "cov": "HC1"}, "no standard errors"),
        ("y ~ x", {"cov": Cluster("g")}, "In every group: Clustered errors need"),
        ("y ~ C(scale(x) > 0)", {}, "learned from all the rows"),
        ("y ~ C(cut(x, 3), contr.sum)", {}, "learned from all the rows"),
        ("y ~ cut(x, 3)", {}, "learned from all the rows"),
        ("y ~ scale(log(x))", {}, "not finite at row"),
    ],
)
def test_refusals(table, formula, options, message):
    with pytest.raises(InputError, match=message):
        fit_groups(formula, table, "g", **options)


@pytest.mark.parametrize("size", [1e200, 1e-200])
def test_a_coefficient_beyond_float64(table, size):
    table = table.with_columns(pl.col("x") * size, pl.col("y") / size)
    with pytest.raises(InputError, match="outside the range of float64"):
        fit("y ~ x", table)
    windows = (fit_rolling("y ~ x", table, **o)[9:] for o in ({"window": 9}, {"half_life": 9}))
    for fits in fit_groups("y ~ x", table, "g"), *windows:
        assert set(fits["fit_status"]) == {"out_of_range"}
        assert fits["x"].is_nan().all()
