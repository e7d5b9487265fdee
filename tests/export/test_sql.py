"""The SQL of a model, checked by running it."""

import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlglot
from numpy.testing import assert_allclose
from oracles import DEPENDENT, quietly

from plumbfit import fit, fit_arrays

FORMULA = "log(price) ~ mileage * make + I(age**2) + body + sold"


def run_sql(model, table, dialect):
    query = f"SELECT {model.to_sql(dialect)} FROM t"
    if dialect == "duckdb":
        rows = duckdb.connect().register("t", table).execute(query).fetchall()
    else:
        table.to_sql("t", connection := sqlite3.connect(":memory:"))
        rows = connection.execute(query).fetchall()
    return np.array(rows, float)[:, 0]


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
@pytest.mark.parametrize(
    "formula",
    [
        FORMULA,
        "price ~ 0 + make:body + flag + C(flag):age",
        "price ~ poly(age, 4) + scale(mileage) + I(mileage / whole) + I(-age**-2) + I(2**whole)",
        "price ~ log2(age) + log1p(age / 1e7) + sqrt(mileage) + abs(cos(age)) + I(age >= 5) + "
        "I(make != 'Alder')",
        "price ~ C(whole) + C(age > 3) + poly(mileage, 2, raw=True)",
        "price ~ age + I(2 * age) + `we\"ird'; --` + stamp",
    ],
)
def test_sql_equals_predict(cars, dialect, formula):
    cars = cars.assign(
        whole=cars.mileage % 3 + 1, flag=cars.mileage % 2 == 0, sold=pd.to_datetime(cars.sold)
    )
    cars["stamp"] = cars.sold + pd.to_timedelta(cars.mileage * 250, "ms")
    cars["we\"ird'; --"] = cars.body.replace({"estate": "it's \\\" ; DROP TABLE t; --"})
    with quietly(DEPENDENT):
        model = fit(formula, cars)
    cars.loc[0, ["age", "make"]] = np.nan, None
    assert_allclose(run_sql(model, cars, dialect), model.predict(cars), rtol=1e-12)
    for other in ("postgres", "mysql", "bigquery", "snowflake", "tsql", "spark"):
        assert len(sqlglot.parse(f"SELECT {model.to_sql(other)}", other)) == 1


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
def test_sql_scores_null_for_what_it_cannot_know(cars, rng, dialect):
    with quietly(DEPENDENT):
        model = fit("price ~ make + age + months", cars.assign(months=12 * cars.age))
    new = pd.DataFrame({"make": ["Yew", "Alder", "Alder"], "age": 1.0, "months": [12, 12, 13]})
    assert np.isnan(run_sql(model, new, dialect)).tolist() == [True, False, True]
    X = rng.random((1500, 1100))
    wide = fit_arrays(X, X.sum(axis=1), l2=0.1)
    assert_allclose(
        run_sql(wide, pd.DataFrame(X[:2], columns=wide.terms[1:]), dialect),
        wide.predict(X[:2]),
        rtol=1e-12,
    )


def test_sql_knows_missing_codes_and_durations(cars):
    cars["wait"] = pd.to_timedelta(cars.mileage, "s")
    model = fit(
        "price ~ age + wait + I(sold > '2025-06-30')",
        cars := cars.astype({"sold": "M8[s]"}),
        na=["-999"],
    )
    cars.loc[0, "age"] = -999
    assert np.isnan(model.predict(cars)[0])
    assert_allclose(run_sql(model, cars, "duckdb"), model.predict(cars), rtol=1e-12)
