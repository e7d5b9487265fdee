"""An integer in `na` that float64 cannot tell from its neighbours."""

import sqlite3

import duckdb
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from plumbfit import fit

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")

Y = [1.0, 2, 50, 4, 3, 60, 9]
IS_CODE = [False, False, True, False, False, True, False]
CODES = [2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 2, 2**64 - 2, 10**25 + 1]


def table(code, dtype=pl.Int128):
    x = [0, code - 1, code, code + 1, 0, code, code - 1]
    return pl.DataFrame({"x": pl.Series(list(map(str, x))).cast(dtype), "y": Y})


def sources(code, folder):
    narrow = [pl.Int64] if code < 2**63 else [pl.UInt64] if code < 2**64 else []
    for dtype in (*narrow, pl.Int128, pl.Decimal(38, 0)):
        yield table(code, dtype)
    yield from (table(code, dtype).to_pandas() for dtype in narrow)
    table(code).write_csv(folder / "codes.csv")
    yield folder / "codes.csv"


@pytest.mark.parametrize("code", CODES)
def test_only_its_own_rows_are_dropped(code, tmp_path):
    for data in sources(code, tmp_path):
        for formula, fitted in [("y ~ x", [2, 5, 5, 2, 5]), ("y ~ C(x)", [2, 5.5, 4, 2, 5.5])]:
            predicted = np.asarray(fit(formula, data, na=[code, -999]).predict(data))
            assert_array_equal(np.isnan(predicted), IS_CODE)
            assert_allclose(predicted[~np.isnan(predicted)], fitted)


@pytest.mark.parametrize("code", [2**53 + 1, 10**19 - 1])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ C(x)"])
def test_a_column_of_floats_holds_its_nearest(code, formula):
    data = pl.DataFrame({"x": [0, 1, float(code), 1, 0, float(code), 1], "y": Y}, strict=False)
    assert_allclose(fit(formula, data, na=code).coef, [2, 3])


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64])
@pytest.mark.parametrize("code", [2**53 + 1, 2**63 - 2])
def test_exports_leave_out_the_same_rows(code, dtype):
    model, data = fit("y ~ x", table(code, pl.Int64), na=[code, -999]), table(code, dtype)
    expected = np.asarray(model.predict(data))
    lite = sqlite3.connect(":memory:")
    data.to_pandas().to_sql("data", lite)
    for scores in (
        data.select(model.to_polars()).rows(),
        duckdb.sql(f"select {model.to_sql(dialect='duckdb')} from data").fetchall(),
        lite.execute(f"select {model.to_sql(dialect='sqlite')} from data").fetchall(),
    ):
        assert_allclose(np.array(scores, float).ravel(), expected)
    lite.close()
