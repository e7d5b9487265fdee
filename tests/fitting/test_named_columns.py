"""Tables of every type as X, and Dask collections in every role."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles import exact_fit

from plumbfit import Cluster, DriscollKraay, InputError, NeweyWest, PlumbfitWarning, fit_arrays
from plumbfit.sklearn import LinearRegression

TABLES = {
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame({name: pd.array(v) for name, v in columns.items()}),
    "Polars": pl.DataFrame,
    "Arrow": pa.table,
    "Arrow batch": pa.record_batch,
    "dict": dict,
    "structured": lambda columns: np.rec.fromarrays(columns.values(), names=list(columns)),
    "Dask": lambda columns: dd.from_pandas(pd.DataFrame(columns), 3),
}
each_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)


@pytest.fixture(autouse=True)
def _no_cluster():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def data(rng):
    columns = {"x": rng.normal(size=90), "k": rng.integers(10**6, size=90)}
    return columns, columns["x"] + columns["k"] / 1e5 + rng.normal(size=90)


def matrix(columns):
    return np.column_stack(list(columns.values()))


@each_table
def test_a_table_names_the_terms(data, table):
    columns, y = data
    model = fit_arrays(table(columns), y)
    assert model.terms == ["Intercept", "x", "k"]
    assert_allclose(model.coef, exact_fit(matrix(columns), y)[0], rtol=1e-14)


@each_table
def test_columns_match_by_name(data, table):
    columns, y = data
    model = fit_arrays(columns, y)
    turned = table({"k": columns["k"], "note": np.array(["a"] * 90), "x": columns["x"]})
    expected = model.coef[0] + matrix(columns) @ model.coef[1:]
    assert_allclose(np.asarray(model.predict(turned)), expected, rtol=1e-12)
    assert_allclose(
        model.update(turned, y + 1).coef, model.coef + np.array([0.5, 0, 0]), rtol=1e-12
    )
    with pytest.raises(InputError, match="no column 'x'"):
        model.predict(table({"k": columns["k"], "z": columns["x"]}))


def test_rows_that_name_their_values(data):
    model = fit_arrays(*data)
    row, expected = {"k": 5, "x": 0.5}, [model.coef @ [1, 0.5, 5]]
    for rows in (row, [row], [pd.Series(row)], pd.DataFrame([row | {0: 1.0}])):
        assert_allclose(model.predict(rows), expected)
    with pytest.raises(InputError, match="two columns named 'x'"):
        model.predict(pd.DataFrame([[1, 2, 3]], columns=["x", "k", "x"]))
    with pytest.raises(InputError, match="same length"):
        model.predict({"x": [1.0, 2.0], "k": [1]})


@each_table
def test_an_estimator_never_takes_names_by_position(data, table):
    columns, y = data
    estimator = LinearRegression().fit(table(columns), y)
    assert list(estimator.feature_names_in_) == ["x", "k"]
    assert_allclose(estimator.predict(table(columns)), fit_arrays(columns, y).predict(columns))
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(table(dict(reversed(columns.items()))))


@pytest.mark.parametrize(
    "table",
    [*TABLES.values(), lambda c: list(zip(c["x"].tolist(), c["k"].tolist(), strict=True))],
    ids=[*TABLES, "rows"],
)
def test_long_integers_beside_floats(data, table):
    columns, y = data
    model = fit_arrays(table(columns | {"k": columns["k"] + 2**60}), y)
    assert_allclose(model.coef[1:], exact_fit(matrix(columns), y)[0][1:], rtol=1e-14)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("rows", [10_000, 10_001])
def test_a_frame_copied_whole_or_read_by_column(rng, table, rows):
    columns = {"x": rng.normal(size=rows), "k": rng.integers(-9, 9, rows)}
    columns["u"] = rng.integers(2**40, size=rows, dtype="u8")
    y = rng.normal(size=rows)
    assert_allclose(fit_arrays(table(columns), y).coef, fit_arrays(matrix(columns), y).coef, 1e-14)


@each_table
def test_float32_beside_float64(rng, table):
    shares = rng.dirichlet([2, 2], 90).astype("f4")
    columns = {"a": shares[:, 0], "x": rng.normal(size=90), "b": shares[:, 1]}
    with pytest.warns(PlumbfitWarning, match="b = -a \\+ 1"):
        assert fit_arrays(table(columns), rng.normal(size=90)).rank == 3


@each_table
def test_a_bad_value_is_placed(data, table):
    columns, y = data
    columns = dict(reversed(columns.items()))
    columns["x"][7] = np.inf
    with pytest.raises(InputError, match=r"X\[7, 1\] is infinite"):
        fit_arrays(table(columns), y)


@pytest.fixture
def firms(rng):
    frame = pd.DataFrame(rng.normal(size=(240, 3)), columns=["x", "z", "y"])
    frame["firm"] = [f"firm {k % 12}" for k in range(240)]
    frame["year"], frame["w"] = np.arange(240) // 12, rng.uniform(1, 2, 240)
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


def _from_parquet(frame, folder):
    dd.from_pandas(frame, 12).to_parquet(folder, write_index=False)
    table = dd.read_parquet(folder)
    return table[["x", "z"]], table.__getitem__


def _as_arrays(frame, _folder):
    X = da.from_array(frame[["x", "z"]].to_numpy(), (70, 1))
    return X, lambda name: da.from_array(np.array(frame[name].tolist()), 50)


def _beside_local_columns(frame, _folder):
    return dd.from_pandas(frame, 5)[["x", "z"]], frame.__getitem__


@pytest.mark.parametrize("source", [_from_parquet, _as_arrays, _beside_local_columns])
@pytest.mark.parametrize(
    "options",
    [
        lambda column: {"cov": Cluster(column("firm"), column("year"))},
        lambda column: {"cov": NeweyWest(2), "order": column("year"), "panel": column("firm")},
        lambda column: {"cov": DriscollKraay(2), "order": column("year")},
    ],
)
def test_dask_takes_every_role(firms, tmp_path, source, options):
    X, column = source(firms, tmp_path)
    expected = fit_arrays(firms[["x", "z"]], firms.y, firms.w, **options(firms.__getitem__))
    model = fit_arrays(X, column("y"), column("w"), **options(column))
    assert_allclose(model.covariance, expected.covariance, rtol=1e-11)
    residuals = model.residuals(X, column("y"))
    assert residuals.shape == (240,)
    assert_allclose(residuals.compute(), expected.residuals(firms, firms.y), atol=1e-13)


def test_columns_of_one_frame_that_no_longer_line_up(firms):
    table = dd.from_pandas(firms, 4)
    for y in (table.y[table.x > 0], table.y.map_partitions(pd.Series.sort_values)):
        with pytest.raises(InputError, match="different indexes"):
            fit_arrays(table[["x"]], y)
