"""contr.sum, against formulaic's columns."""

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import DROPPED, quietly
from term_checks import check_travels

from plumbfit import InputError, PlumbfitWarning, fit

G, K = "C(g, contr.sum)", "C(k, contr.sum)"


@pytest.fixture
def table(rng):
    g, k = rng.choice(["b", "a", "c"], 200), rng.integers(3, 7, 200)
    x, y = rng.normal(size=(2, 200))
    order = pd.Categorical(g, ["c", "none", "a", "b"])
    return pd.DataFrame({"g": g, "k": k, "x": x, "y": y, "own": order, "t": range(200)})


@pytest.mark.parametrize(
    "terms", [G, f"{G} * {K}", f"{G} * x", f"0 + {G} + {K}", f"x:{G}", f"{G} * C(k)"]
)
def test_columns_are_formulaics(table, terms):
    model, expected = fit(f"y ~ {terms}", table), formulaic.model_matrix(terms, table)
    assert model.terms == list(expected.columns)
    assert_allclose(model.design(table), expected)
    assert_allclose(model.coef, np.linalg.lstsq(expected, table.y)[0])


def test_levels_are_those_of_complete_rows_in_their_own_order(table):
    assert [t[-2] for t in fit("y ~ C(own, contr.sum)", table).terms[1:]] == ["c", "a"]
    with quietly(DROPPED):
        model = fit(f"y ~ {G}", table.assign(y=table.y.where(table.g != "c")))
    a, b, _ = table.groupby("g").y.mean()
    assert_allclose(model.coef, [(a + b) / 2, (a - b) / 2])


def test_type_three_is_the_same_in_either_coding(table):
    summed, plain = (fit(f"y ~ {terms}", table) for terms in (f"{G} * {K}", "g * C(k)"))
    assert_allclose(summed.anova(type=3)["sum_sq"], plain.anova(type=3)["sum_sq"])


def test_files_and_sql(table, tmp_path, engine):
    terms = f"{G} * x + {K} + C(x > 0, contr.sum) + C(cut(t, 3), contr.sum)"
    check_travels(fit(f"y ~ {terms}", table), table.drop(columns="own"), tmp_path, engine)
    model, new = fit(f"y ~ {G}", table), table[["g"]][:2].assign(g=["a", "new"])
    assert np.isnan(engine.scores(model, pl.from_pandas(new))).tolist() == [False, True]


def test_updates_merges_and_new_levels(table):
    first, second = (fit(f"y ~ {G}", part) for part in (table[:90], table[90:]))
    for model in (first + second, first.update(table[90:])):
        assert_allclose(model.coef, fit(f"y ~ {G}", table).coef)
    new = table[:2].assign(g=["a", "new"])
    for call in (first.predict, first.update):
        with pytest.raises(InputError, match="level 'new' at row 1"):
            call(new)
    with pytest.warns(PlumbfitWarning, match="1 row has a level"):
        assert np.isnan(first.predict(new, unseen="nan")).tolist() == [False, True]
    with pytest.raises(InputError, match="learned from different rows"):
        first + fit(f"y ~ {G}", table[table.g != "a"])


def test_a_lag_learns_its_own_levels(table):
    with quietly(DROPPED):
        model = fit(f"y ~ {G} + lag({G})", table, order="t")
        expected = fit(f"y ~ {G} + C(h, contr.sum)", table.assign(h=table.g.shift()))
    assert_allclose(model.coef, expected.coef)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (f"{G} / x", "a column for every level in another"),
        ("C(g, contr.sum(3))", "takes no arguments"),
        ("C(k > 0, contr.sum)", "two levels or more"),
        ("C(log(x), contr.sum)", "undefined at row"),
    ],
)
def test_refusals(table, terms, message):
    with pytest.raises(InputError, match=message):
        fit(f"y ~ {terms}", table)
