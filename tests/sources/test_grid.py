"""Any source, column type, role, split and sort gives the answer of one plain table."""

import datetime as dt
import gzip
import itertools
import random
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from plumbfit import Cluster, NeweyWest, PlumbfitWarning, fit, fit_groups, fit_rolling
from plumbfit.sources import parts
from plumbfit.sources.text import file

START = dt.date(2019, 12, 20)

# For each type: the value of level k, ascending in k; and as a term, its number, if it has one.
TYPES = {
    "integer": (lambda k: 7 * k - 20, lambda k: 7 * k - 20),
    "long id": (lambda k: 2**62 + k, None),
    "decimal": (lambda k: (2 * k + 1) / 8, lambda k: (2 * k + 1) / 8),
    "exact decimal": (lambda k: Decimal(2 * k + 1) / 4, lambda k: (2 * k + 1) / 4),
    "word": (lambda k: f"größe {k:05}", None),
    "date": (lambda k: START + dt.timedelta(3 * k), lambda k: 18250 + 3 * k),
    "instant": (lambda k: pd.Timestamp(START).as_unit("ns") + pd.Timedelta(k + 1), None),
    "duration": (lambda k: dt.timedelta(hours=9 * k + 3), lambda k: (9 * k + 3) / 24),
    "flag": (lambda k: bool(k), lambda k: k),
}
ROLES = ["term", "category", "interaction", "weight", "cluster", "group", "order", "filter"]
FILES = ["csv", "semicolons", "gzip", "parquet", "workbook", "folder"]
SOURCES = ["pandas", "nullable", "objects", "categorical", "polars", "arrow", "dict", *FILES]
SOURCES += ["iterator", "dask"]


def applies(source, kind, role):
    if role in ("term", "interaction") and source != "categorical":
        return kind == "word" or TYPES[kind][1] is not None
    if source == "workbook" and kind in ("long id", "instant"):  # it cannot hold them
        return False
    if role == "weight":
        return kind in ("decimal", "exact decimal")
    if kind == "flag":  # two values are too few to cluster or order by
        return role not in ("cluster", "order")
    return role != "order" or kind != "word" or source == "categorical"


def cases():
    """Each source with each role and with each type, and each type with each role, many times."""
    draw = random.Random(0)
    found = [case for case in itertools.product(SOURCES, TYPES, ROLES) if applies(*case)]
    chosen = [case for case in found if draw.random() < 0.5]
    for a, b in ((0, 1), (0, 2), (1, 2)):
        seen = {(case[a], case[b]) for case in chosen}
        chosen += {(c[a], c[b]): c for c in found if (c[a], c[b]) not in seen}.values()
    return [(*case, draw.choice([1, 2, 5]), draw.choice([False, True])) for case in chosen]


def table_of(rng, kind, levels, rows, is_sorted):
    """The plain table has each level as its rank `k`, and no other type than numbers."""
    k = rng.permutation(np.arange(rows) % levels)
    k = np.sort(k) if is_sorted else k
    x = rng.integers(-999, 999, rows) / 16
    plain = pd.DataFrame({"y": x + k % 5 + rng.integers(99, size=rows) / 32, "x": x, "k": k})
    values = list(map(TYPES[kind][0], range(levels)))
    return plain, plain[["y", "x"]].assign(v=[values[level] for level in k])


def as_text(table, separator=",", mark="."):
    if mark == "," and isinstance(table.v.iloc[0], Decimal):
        table = table.astype({"v": float})
    return table.to_csv(index=False, sep=separator, decimal=mark).encode()


def written(source, table, path):
    if source == "parquet":
        table.to_parquet(path := path.with_suffix(".parquet"), index=False)
    elif source == "workbook":
        path, formats = path.with_suffix(".xlsx"), {pl.Duration: "[h]:mm:ss"}
        pl.from_pandas(table).write_excel(path, dtype_formats=formats)
    elif source == "gzip":
        (path := path.with_suffix(".csv.gz")).write_bytes(gzip.compress(as_text(table)))
    else:
        text = as_text(table, ";", ",") if source == "semicolons" else as_text(table)
        (path := path.with_suffix(".csv")).write_bytes(text)
    return path


def converted(source, table, split, folder):
    if source == "categorical":
        table = table.assign(v=pd.Categorical(table.v, ordered=True))
    if source == "dask":
        return dd.from_pandas(table, npartitions=split + 1, sort=False)
    pieces = [table.iloc[rows] for rows in np.array_split(np.arange(len(table)), split)]
    if source == "folder":
        for k, piece in enumerate(pieces):
            written(["parquet", "csv", "gzip"][k % 3], piece, folder / str(k))
        return folder
    if source in FILES:
        return [written(source, piece, folder / str(k)) for k, piece in enumerate(pieces)]
    convert = {
        "nullable": pd.DataFrame.convert_dtypes,
        "objects": lambda piece: piece.astype(object),
        "polars": pl.from_pandas,
        "arrow": pa.Table.from_pandas,
        "dict": lambda piece: piece.to_dict("list"),
    }.get(source, pd.DataFrame.copy)
    return list(map(convert, pieces))


def literal(value):
    is_plain = isinstance(value, int | float | Decimal)
    return str(value) if is_plain else repr(str(value))


def answer(role, data, column, value=None):
    """`column` is the formula's factor or the role's column. `value` is a level to leave out."""
    if role in ("term", "category", "interaction"):
        model = fit(f"y ~ x {'*' if role == 'interaction' else '+'} {column}", data)
    elif role == "group":
        return fit_groups("y ~ x", data, column, se=True).drop(column, "fit_status").to_numpy()
    elif role == "order" and not (hasattr(data, "dask") or hasattr(data, "__next__")):
        return fit_rolling("y ~ x", data, 9, order=column)["x"].to_numpy()
    else:
        options = {
            "weight": {"weights": column},
            "cluster": {"cov": Cluster(column)},
            "order": {"cov": NeweyWest(8), "order": column},
            "filter": {"where": f"{column} != {value}"},
        }
        model = fit("y ~ x", data, **options[role])
    return np.r_[model.n, model.n_dropped, model.coef, model.se]


@pytest.mark.parametrize(("source", "kind", "role", "split", "is_sorted"), cases())
def test_the_grid(rng, tmp_path, monkeypatch, source, kind, role, split, is_sorted):
    monkeypatch.setattr(file, "BLOCK_BYTES", 1 << 13)
    rows = 300 if source == "workbook" else parts.SAMPLE_ROWS + 200
    levels = 2 if kind == "flag" else rows if role == "order" else 9
    plain, table = table_of(rng, kind, levels, rows, is_sorted)
    if source == "iterator" and role in ("cluster", "order"):  # errors that need a second pass
        source = "polars"
    with dask.config.set({"scheduler": "sync", "dataframe.convert-string": kind == "word"}):
        data = converted(source, table, split, tmp_path)
        data = iter(data) if source == "iterator" else data
        found = answer(
            role, data, "C(v)" if role == "category" else "v", literal(TYPES[kind][0](1))
        )
        is_category = role == "category" or kind == "word" or source == "categorical"
        column = "C(k)" if is_category and role in ("term", "category", "interaction") else "k"
        is_counted = role == "order" and kind in ("integer", "long id")
        if (role in ("term", "interaction") and not is_category) or role == "weight" or is_counted:
            plain["k"] = plain.k.map(TYPES[kind][1] or int)
        expected = answer(role, dd.from_pandas(plain, 1) if source == "dask" else plain, column, 1)
    if kind == "duration" and column == "C(k)" and source != "categorical":
        found, expected = found[[0, 1, 3]], expected[[0, 1, 3]]  # named levels sort as text
    assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("levels", [127, 128, 129, 32_767, 32_769])
@pytest.mark.parametrize("source", ["categorical", "arrow", "csv", "parquet"])
def test_clusters_on_both_sides_of_each_width_of_code(rng, tmp_path, source, levels):
    plain, table = table_of(rng, "word", levels, 2 * levels + 9, False)
    table = table if source == "csv" else table.astype({"v": "category"})
    found = answer("cluster", converted(source, table, 1, tmp_path), "v")
    assert_allclose(found, answer("cluster", plain, "k"), rtol=1e-11)


@pytest.mark.parametrize("levels", [(120, 9), (127, 2), (100, 100), (200, 5)])
def test_categoricals_with_narrow_codes(rng, levels):
    columns = {name: rng.integers(k, size=9000) for name, k in zip("ab", levels, strict=True)}
    plain = pd.DataFrame(columns).assign(y=rng.random(9000))
    coded = plain.astype({"a": "category", "b": "category"})
    indicators = pd.get_dummies(coded[["a", "b"]], drop_first=True).to_numpy(float)
    expected = np.linalg.lstsq(np.c_[np.ones(9000), indicators], plain.y)[0]
    assert_allclose(fit("y ~ a + b", coded).coef, expected, atol=1e-11)


@pytest.mark.parametrize("rows", [parts.MOST_ROWS, parts.MOST_ROWS + 1])
@pytest.mark.parametrize("source", ["pandas", "polars", "parquet", "csv"])
def test_both_sides_of_a_batch(rng, tmp_path, source, rows):
    plain, table = table_of(rng, "word", 3, rows, True)
    table.loc[rows - 1, "x"] = np.nan
    with pytest.warns(PlumbfitWarning, match="Dropped 1 row"):
        model = fit("y ~ x + v", converted(source, table, 1, tmp_path))
    X = np.c_[np.ones(rows), plain.x, plain.k == 1, plain.k == 2][:-1]
    assert model.n == rows - 1
    assert_allclose(model.coef, np.linalg.lstsq(X, plain.y[:-1])[0], rtol=1e-10)
