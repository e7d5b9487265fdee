"""A model's SQL and Polars expressions, checked by running them."""

import re
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sqlglot
from engines import Engine
from numpy.testing import assert_allclose
from oracles import CARS, DEPENDENT, quietly

from plumbfit import InputError, fit, fit_arrays

ODD = "we\"ir`d'; -- {0} %s"


@pytest.fixture(scope="module")
def table():
    k, start = pl.int_range(pl.len()), pl.lit(datetime(1969, 12, 31, 22, 59, 59, 999_750))
    shift = start + pl.duration(hours=k % 3, microseconds=k % 2)
    return pl.read_csv(CARS, try_parse_dates=True).with_columns(
        pl.col("body").replace("estate", "it's \\\" ; DROP TABLE t; --").alias(ODD),
        age=pl.col("age").cast(pl.Float64),
        whole=pl.col("mileage") % 3 + 1,
        long=2**60 + k % 3,
        tenth=pl.Series(np.arange(240) % 7 / 10),
        single=pl.Series(np.arange(240) % 7 / 10, dtype=pl.Float32),
        flag=pl.col("mileage") % 2 == 0,
        stamp=pl.col("sold").cast(pl.Datetime) + pl.duration(microseconds="mileage") * 250_001,
        shift=shift,
        zoned=shift.dt.replace_time_zone("America/New_York"),
        day=pl.date(2024, 1 + k % 3, 1),
        share=pl.format("{}.5%", k % 40),
        power=pl.format("{} kW", k % 90),
        cost=pl.format("${}", k % 17),
        twin=pl.Series(["e", "E", "é", "e ", "東京"] * 48),
        month=pl.format("2024-0{}", 1 + k % 4),
    )


def assert_same(engine, model, table, **options):
    assert_allclose(engine.scores(model, table), model.predict(table, **options), rtol=1e-11)


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "make",
        "mileage * make + I(age**2) + body + sold",
        "0 + make:body + flag + C(flag):age",
        "poly(age, 4) + scale(mileage) + I(mileage / whole) + I(-age**-2) + I(2**whole)",
        "log2(age) + log1p(age / 1e7) + sqrt(mileage) + abs(cos(age)) + sin(age) + log10(mileage)",
        "center(age) + exp(-mileage / 50) + log(mileage) + I((-2)**whole) + I((age**2)**1.5)",
        "I(age >= 5) + I(make != 'Alder') + I(age > 3 | !flag) + I(whole in [1, 3] & flag)",
        "C(whole) + C(age > 3) + poly(mileage, 2, raw=True) + C(long) + C(tenth)",
        "C(whole / 10) + I(whole * 3 / 10 == 0.3):age + I(single == 0.1) + I(single != 0.3)",
        "age + I(2 * age) + stamp + I(sold > '2025-06-30')",
        "C(shift)",
        "C(zoned) + age:zoned",
        "C(day) + I(day == '2024-02-01'):age + I(zoned >= '1970-01-01 00:59:59.99975-05:00')",
        "share + log1p(power) + cost",
        "twin + I(twin == 'e'):age + I(twin in ['É', '東京']):mileage + C(month)",
    ],
)
def test_every_transform_scores_as_predict_does(table, engine, terms):
    with quietly(DEPENDENT):
        model = fit(f"log(price) ~ {terms}", table)
    k = pl.int_range(pl.len())
    holed = table.with_columns(
        pl.when(k != place).then(name) for place, name in enumerate(table.columns)
    ).with_columns(age=pl.when(k == 100).then(np.nan).otherwise("age"))
    assert_same(engine, model, holed)


def test_names_and_levels_stay_text(table, engine):
    table = table.rename({"age": "^m.*$", "mileage": "*"})
    X = table[:, [table.columns.index(name) for name in ("^m.*$", "*")]].with_columns(
        table["whole"].alias(ODD)
    )
    model = fit_arrays(X, table["price"])
    assert_same(engine, model, X)
    table = pl.DataFrame([table["price"], table[ODD].alias("g")])
    assert_same(engine, fit("price ~ g", table), table)


def test_null_for_what_the_model_cannot_know(table, engine):
    with quietly(DEPENDENT):
        model = fit("price ~ make + age + months", table.with_columns(months=12 * pl.col("age")))
    new = pl.DataFrame(
        {"make": ["Yew", "alder", "Alder", "Alder"], "age": 1.0, "months": [12, 12, 12, 13]}
    )
    assert np.isnan(engine.scores(model, new)).tolist() == [True, True, False, True]


def test_many_terms_and_levels(rng, engine):
    X = pl.DataFrame(rng.random((40, 500 if engine.server else 1100)))
    assert_same(engine, fit_arrays(X, rng.random(40), l2=0.1), X[:2])
    table = pl.DataFrame({"g": np.arange(1200) % 600, "y": rng.random(1200)})
    assert_same(engine, fit("y ~ C(g)", table), table[::100])


def test_cells_that_mean_missing(table, engine):
    na = ["-999", "?", "1900-01-01"]
    model = fit("price ~ log(age) + I(make == 'Alder') + sold", table, na=na)
    new = table[:4]
    new[0, "age"], new[1, "make"], new[2, "sold"] = -999, "?", datetime(1900, 1, 1).date()
    assert np.isnan(model.predict(new)).tolist() == [True, True, True, False]
    assert_same(engine, model, new)


def test_durations(table, engine):
    table = table.with_columns(
        wait=pl.duration(milliseconds="mileage"), step=timedelta(hours=-13.5) * pl.col("whole")
    )
    model = fit("price ~ wait + C(step)", table)
    if engine.name == "sqlite":
        with pytest.raises(InputError, match="duration 'wait' cannot be written for sqlite"):
            model.to_sql("sqlite")
    else:
        assert_same(engine, model, table)


def test_a_percentage_may_be_text_or_its_number(table, engine):
    model = fit("price ~ share", table)
    for cells in ["12.5%", "-3 %"], [0.125, -0.03]:
        scores = engine.scores(model, pl.DataFrame({"share": cells}))
        assert_allclose(scores, model.predict({"share": [0.125, -0.03]}), rtol=1e-12)


@pytest.mark.parametrize("engine", ["polars", "sqlite", "mariadb"], indirect=True)
def test_text_is_read_whole_or_not_at_all(table, engine):
    model = fit("price ~ age + sold", table)
    ages, days = ["2.5", "", "NA", "1,200", "3", "3"], [*["2024-03-01"] * 4, "01/02/24", "17"]
    scores = engine.scores(model, new := pl.DataFrame({"age": ages, "sold": days}))
    assert_allclose(scores, [*model.predict(new[:1]), *[np.nan] * 5], rtol=1e-12)


def test_a_missing_column_is_an_error(table, engine):
    with pytest.raises(Exception, match="age"):
        engine.scores(fit("price ~ age", table), table.drop("age"))


def test_polars_scores_lazily_and_gives_null_for_what_is_undefined(table):
    model = fit("price ~ log(mileage) + I(sqrt(age) > 2) + make + stamp", table)
    new = table[:4].cast({"make": pl.Categorical, "stamp": pl.String, "mileage": pl.Int32})
    expected = model.predict(new)
    new[0, "mileage"], new[1, "age"] = 0, -1
    scored = new.lazy().with_columns(model.to_polars()).collect(engine="streaming")
    assert scored["predicted_price"].is_null().to_list() == [True, True, False, False]
    assert_allclose(scored["predicted_price"][2:], expected[2:], rtol=1e-12)


@pytest.fixture(scope="module")
def periods():
    """Every spelling, of 2024's first month and its ninth, and of some neighbours."""
    months = ["{y}-{m}", "{y}/{m:02}", "{y}m{m}", "{y} M{m:02}", "{m}/{y}", "{m:02}-{y}"]
    cells = [s.format(y=y, m=m) for s in months for y in (2024, 2012) for m in (1, 2, 9, 11, 12)]
    cells += ["Jan 2024", "JANUARY, 2024", "2024-jan", "Sept. 2024", "Sep/2024", "2024 September"]
    cells += ["2024Q1", "2024:q1", "Q1 2024", "2024-Q3", "2024 H1", "2024h2", "2024-W01", "2024W02"]
    return pl.DataFrame({"when": cells, "y": np.sqrt(np.arange(len(cells)))})


def test_periods_are_compared_in_any_spelling(periods, engine):
    terms = "I(when == '2024-01') + I(when in ['Sep 2024', '2024-W02', '2012m11', '2024-H2'])"
    new = pl.concat([periods, periods.clear(1)])
    assert_same(engine, model := fit(f"y ~ {terms}", periods), new)
    assert np.isnan(engine.scores(model, pl.DataFrame({"when": [datetime(2024, 1, 1)]})))


def test_pandas_periods_are_the_dates_on_which_they_start(engine):
    months = pd.period_range("2024-01", periods=3, freq="M").repeat(2)
    table = pd.DataFrame({"when": months, "y": [1.0, 2, 4, 8, 16, 32]})
    starts = pl.DataFrame({"when": list(months.to_timestamp().date)})
    for term in "C(when)", "I(when == '2024-02')":
        model = fit(f"y ~ {term}", table)
        assert_allclose(engine.scores(model, starts), model.predict(table), rtol=1e-12)


def test_periods_are_numbers_in_polars_alone(periods):
    model = fit("y ~ I(when) + I(when >= '2024-02')", periods)
    assert_same(Engine("polars"), model, pl.concat([periods, periods.clear(1)]))
    with pytest.raises(InputError, match="holds periods as text"):
        model.to_sql()


def test_polars_reads_dates_that_are_categorical_text(table):
    model, texts = fit("price ~ sold", table), table.cast({"sold": pl.String})
    scores = Engine("polars").scores(model, texts.cast({"sold": pl.Categorical}))
    assert_allclose(scores, model.predict(table), rtol=1e-12)


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "tsql", "spark", "oracle", "trino"])
def test_other_dialects_call_only_functions_of_their_own(table, dialect):
    terms = "log(age) + exp(age) + sqrt(age) + I(age**3) + make * flag + C(age > 3) + share"
    with quietly(DEPENDENT):
        text = fit(f"price ~ {terms}", table).to_sql(dialect)
    assert len(sqlglot.parse(f"SELECT {text}", dialect)) == 1
    common = {"CAST", "ABS", "LN", "LOG", "EXP", "SQRT", "POWER", "TRIM", "REPLACE"}
    assert set(re.findall(r"(\w+)\(", text)) <= common | {"TO_CHAR", "NVARCHAR", "VARCHAR"}


@pytest.mark.parametrize(
    ("dialects", "own"),
    [
        (["spark", "databricks"], {"UNIX_MICROS", "CURRENT_TIMEZONE"}),
        (["trino", "presto", "athena"], {"TO_UNIXTIME", "ROUND", "CURRENT_TIMEZONE"}),
        (["redshift"], {"DATE_PART", "ROUND"}),
        (["tsql", "oracle", "clickhouse", "hive"], None),
    ],
)
def test_dates_in_other_dialects(table, dialects, own):
    model = fit("price ~ sold", table)
    for dialect in dialects:
        if own is None:
            with pytest.raises(InputError, match=f"date 'sold' cannot be written for {dialect}"):
                model.to_sql(dialect)
        else:
            assert sqlglot.parse_one(f"SELECT {(text := model.to_sql(dialect))}", dialect)
            assert set(re.findall(r"(\w+)\(", text)) == own | {"CAST"}


def test_languages_that_are_not_sql_are_refused(table):
    with pytest.raises(InputError, match="tableau cannot express"):
        fit("price ~ age", table).to_sql("tableau")
