"""Cells on which a rounding would change an expression's answer. Each fit here is exact."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import sqlglot
from engines import Engine
from numpy.testing import assert_allclose

from plumbfit import fit, fit_arrays

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")

K = np.arange(24)
NANOSECONDS = 1_700_000_000_000_000_000


def assert_scores(engine, terms, table, y, **options):
    y = np.asarray(y, float)
    model = fit(f"y ~ {terms}", table.with_columns(y=np.nan_to_num(y)), **options)
    assert_allclose(model.predict(table), y, atol=1e-9)
    assert_allclose(engine.scores(model, table), y, atol=1e-9)


@pytest.mark.parametrize("start", [2**53 - 9, NANOSECONDS, -(2**63), 2**63 - 24])
def test_long_integers_keep_their_last_digits(engine, start):
    table = pl.DataFrame({"a": start + K, "b": start + K[::-1]})
    for terms, y in [
        ("I(a - b)", K),
        (f"I(a - {start})", K),
        ("I(a > b)", K > 11),
        (f"I(a <= {start + 9})", K <= 9),
        (f"I(a == {start + 9})", K == 9),
        (f"I(a in [5, {start + 9}])", K == 9),
        ("offset(a - b)", 2 * K),
    ]:
        assert_scores(engine, terms, table, y)


@pytest.mark.parametrize("terms", ["a", "scale(a)", "poly(a, 2)"])
def test_long_integers_are_centred_exactly(engine, terms):
    assert_scores(engine, terms, pl.DataFrame({"a": NANOSECONDS + K * 1_000_003}), K)


def test_long_integers_in_arrays(engine):
    X = pl.DataFrame({"a": NANOSECONDS + K * 1_000_003})
    assert_allclose(engine.scores(fit_arrays(X, K), X), K, atol=1e-9)


@pytest.mark.parametrize("name", ["polars", "duckdb"])
def test_unsigned_integers(name):
    table = pl.DataFrame({"a": np.uint64(2**64 - 24) + K.astype(np.uint64)})
    assert_scores(Engine(name), f"I(a - {2**64 - 24})", table, K)


@pytest.mark.parametrize("name", ["polars", "duckdb", "sqlite"])
def test_infinite_cells_compare(name):
    a, b = np.array([-np.inf, 1, np.inf])[[K % 3, K // 3 % 3]]
    for symbol, y in ("==", a == b), (">", a > b), ("<=", a <= b):
        assert_scores(Engine(name), f"I(a {symbol} b)", pl.DataFrame({"a": a, "b": b}), y)


@pytest.mark.parametrize("size", [1.1, 2.0**60 / 7, 2.0**59, 1e30])
def test_floats_have_no_low_parts(engine, size):
    table = pl.DataFrame({"a": K * size, "b": K // 2 * 2 * size})
    assert_scores(engine, "I(a == b)", table, K % 2 == 0)


def test_long_levels_beside_short_ones(engine):
    table = pl.DataFrame({"a": [7, 2**53, 2**53 + 1] * 8})
    assert_scores(engine, "C(a, contr.sum)", table, K % 3)
    floats = pl.DataFrame({"a": [7.0, 8.0] * 12})
    assert_scores(engine, f"I(a in [7, {2**60 + 1}])", floats, K % 2 == 0)


def test_the_last_two_integers_are_levels(engine):
    assert_scores(engine, "C(a)", pl.DataFrame({"a": 2**63 - 1 - K % 2}), K % 2)


def test_other_dialects_keep_low_parts_too():
    model = fit("y ~ I(a - b)", {"a": K * K, "b": K, "y": K})
    for dialect in "bigquery", "snowflake", "tsql", "spark", "oracle", "trino":
        tree = sqlglot.parse_one(f"SELECT {model.to_sql(dialect)}", dialect)
        assert len(list(tree.find_all(sqlglot.exp.Sub))) >= 4


def test_the_time_between_two_stamps_falls_in_the_right_bin(engine):
    starts = [datetime(2024, 1, 1) + timedelta(minutes=4177 * k) for k in range(24)]
    ends = [start + timedelta(hours=1 + k % 3) for k, start in enumerate(starts)]
    table = pl.DataFrame({"start": starts, "end": ends, "y": np.sqrt(K)})
    model = fit("y ~ cut((end - start) * 24, c(0, 1, 2, 4))", table)
    assert_allclose(engine.scores(model, table), model.predict(table), rtol=1e-12)
    assert_scores(engine, "I((end - start) * 24 > 1.5)", table, K % 3 > 0)


@pytest.mark.parametrize("code", [-999.9, 1e20, 2**24 + 1, 123456789])
def test_float32_holds_its_nearest_value(engine, code):
    table = pl.DataFrame({"a": pl.Series([1.0, 2.0, float(code)] * 8, dtype=pl.Float32)})
    if isinstance(code, int) and engine.name in ("sqlite", "mariadb"):
        pytest.skip("It cannot tell float32 from a column of ids")
    for terms in f"I(a == {code})", f"I(a != {code})", f"I(a in [5, {code}])":
        assert_scores(engine, terms, table, K % 3 == 2)
    assert_scores(engine, "a", table, [1, 2, np.nan] * 8, na=[code])


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64])
def test_ids_are_not_rounded_to_float32(engine, dtype):
    table = pl.DataFrame({"a": 2**24 + K % 3}).cast(dtype)
    assert_scores(engine, f"I(a == {2**24 + 1})", table, K % 3 == 1)
    assert_scores(engine, "a", table, [0, np.nan, 2] * 8, na=[2**24 + 1])


def test_a_percentage_is_rounded_once(engine):
    table = pl.DataFrame({"a": ["0.7%", "1.1%", "2.3 %"] * 8})
    assert_scores(engine, "I(a == 0.011) + I(a == 0.007)", table, K % 3)
    model = fit("y ~ a", table.with_columns(y=np.array([0.7, 1.1, 2.3] * 8)))
    assert_allclose(engine.scores(model, pl.DataFrame({"a": ["1e1%", "2E-1%"]})), [10, 0.2])


@pytest.mark.parametrize("form", ["{}%", "${}", "{} kW"])
def test_a_missing_code_with_its_unit(engine, form):
    table = pl.DataFrame({"a": list(map(form.format, [1, 2, 999] * 8))})
    assert_scores(engine, "a", table, [1, 2, np.nan] * 8, na=[form.format(999)])


@pytest.mark.parametrize("base", [2, 10])
def test_the_logarithm_of_a_power_is_whole(engine, base):
    table = pl.DataFrame({"a": [float(f"1e{k}") if base == 10 else 8.0**k for k in range(-3, 21)]})
    assert_scores(engine, f"C(log{base}(a))", pl.concat([table, table]), [*K, *K])


def test_a_flag_may_be_given_as_a_share(engine):
    model = fit("y ~ a", {"a": K % 2 == 1, "y": K % 2 * 10.0})
    assert_allclose(engine.scores(model, pl.DataFrame({"a": [0.25, 0.75]})), [2.5, 7.5])


def test_text_is_no_level_of_numbers(engine):
    assert_scores(engine, "I(a in ['none', '2'])", pl.DataFrame({"a": K % 3}), K % 3 == 2)


@pytest.mark.parametrize("name", ["polars", "sqlite"])
def test_levels_that_are_numbers_may_be_text(name):
    model = fit("y ~ C(a)", {"a": K % 3 / 2, "y": K % 3 + 1})
    scores = Engine(name).scores(model, pl.DataFrame({"a": ["0", "0.50", "1"]}))
    assert_allclose(scores, [1, 2, 3])
