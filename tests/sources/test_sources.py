"""Sources give all their rows, and only theirs."""

import sqlite3
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import CARS

from plumbfit import (
    InputError,
    NeweyWest,
    PlumbfitWarning,
    cross_validate,
    fit,
    fit_groups,
    fit_rolling,
)


@pytest.fixture
def put(tmp_path, monkeypatch):
    """Writes ten rows at each path."""
    monkeypatch.chdir(tmp_path)

    def write(*paths):
        for path in paths:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            rows = pl.DataFrame({"y": np.arange(10) ** 2, "x": range(10)})
            (rows.write_parquet if path.endswith("parquet") else rows.write_csv)(path)

    return write


def test_folders_and_globs_nest_in_lists_and_iterators(put):
    put("a/1.csv", "a/b/2.parquet", "c/3.csv", "c/4.csv", "d/e/5.csv")
    nested = ["a", ["c/*.csv", ({"y": [1], "x": [2]},)], "d/*"]
    assert fit("y ~ x", nested).n == fit("y ~ x", iter(nested)).n == 51


def test_links_are_followed_and_give_no_file_twice(put, tmp_path):
    put("t/2024/1.csv", "elsewhere/2.csv")
    for link, target in {"latest": "t/2024", "more": "elsewhere", "loop": "t"}.items():
        (tmp_path / "t" / link).symlink_to(tmp_path / target)
    assert fit("y ~ x", "t").n == fit("y ~ x", "t/*/*.csv").n == 20


def test_staging_files_are_no_rows(put):
    put("t/1.csv", "t/_temporary/0/2.csv", "t/.3.csv", "t/~$4.csv", "t/5.csv.tmp", "t/_SUCCESS")
    assert {fit("y ~ x", path).n for path in ("t", "t/*", "t/**/*.csv", "t/**")} == {10}
    assert fit("y ~ x", "t/_temporary/*/*.csv").n == 10


def test_a_folder_says_what_it_left_out(put):
    put("t/1.csv", "t/2.txt", "t/README.txt")
    with pytest.warns(PlumbfitWarning, match=r"Left out '2\.txt' in t"):
        assert fit("y ~ x", "t").n == 10


@pytest.mark.parametrize("suffix", ["xlsx", "xlsm", "XLSX"])
def test_a_folder_of_workbooks(put, suffix):
    put("t/1.csv")
    with open(f"t/2.{suffix}", "wb") as file:
        pl.read_csv("t/1.csv").write_excel(file)
    assert fit("y ~ x", "t").n == 20


def test_keys_come_from_the_folder_given_and_below(put):
    put("seed=3/t/k=07/1.csv", "seed=3/t/k=7/2.parquet", "seed=3/t/k=8/3.csv")
    for path in ("seed=3/t", "seed=3/t/*/*", ["seed=3/t/k=07", "seed=3/t/k=7", "seed=3/t/k=8"]):
        assert fit("y ~ .", path).terms == ["Intercept", "x", "k"]
        assert fit_groups("y ~ x", path, "k")["k"].to_list() == ["07", "7", "8"]


@pytest.mark.parametrize("path", ["t", "t/*/*.parquet", "t/k=1", "."])
def test_a_delta_table_is_refused(put, path):
    put("t/_delta_log/0.json", "t/k=1/old.parquet", "t/k=1/new.parquet")
    with pytest.raises(InputError, match="Delta table"):
        fit("y ~ x", path)


def test_an_iterator_runs_on_the_callers_thread_and_may_reuse_its_buffers(rng):
    X = rng.standard_normal((8, 300_000))
    Y, threads = X * np.arange(8)[:, None], set()

    def chunks():
        x, y = np.empty((2, 300_000))
        for x[:], y[:] in zip(X, Y, strict=True):
            threads.add(threading.get_ident())
            yield {"x": x, "y": y}

    assert_allclose(fit("y ~ x", chunks()).coef, np.polyfit(X.ravel(), Y.ravel(), 1)[::-1])
    whole = fit_rolling("y ~ x", {"x": X.ravel(), "y": Y.ravel()}, 5, order="x")
    assert fit_rolling("y ~ x", chunks(), 5, order="x").equals(whole)
    assert threads == {threading.get_ident()}


def test_an_iterator_from_a_database(cars):
    cars.to_sql("t", connection := sqlite3.connect(":memory:"))
    chunks = pd.read_sql("select * from t", connection, chunksize=7)
    assert_allclose(fit("price ~ make + sold", chunks).coef, fit("price ~ make + sold", cars).coef)
    connection.close()


def test_an_iterator_that_starts_empty_or_changes_its_mind(cars):
    assert fit("price ~ make", iter([cars[:0], cars[:0], cars])).n == len(cars)
    codes = [{"y": [1, 2], "k": ["1", "2"]}, {"y": [3, 4], "k": ["2.5", "3.5"]}]
    assert fit("y ~ k", codes).terms == ["Intercept", "k"]
    with pytest.raises(InputError, match="Pass a list of tables"):
        fit("y ~ k", iter(codes))


QUERY = pl.LazyFrame(
    {"id": np.arange(40) // 2, "x": np.arange(40.0) ** 2, "y": np.arange(40.0) % 7}
)
UNORDERED = [
    QUERY.group_by("id").mean().filter(pl.col("x") > 0),
    QUERY.unique(),
    QUERY.unique().sort("id"),
    QUERY.join(QUERY.select("id"), on="id"),
    pl.concat([QUERY, QUERY.unique()]),
]


@pytest.mark.parametrize("query", UNORDERED)
def test_a_query_in_no_fixed_order(query):
    model = fit("y ~ x", query, cov="HC1")
    rows = len(query.collect())
    for use in (
        lambda: model.predict(query),
        lambda: fit("y ~ x", query, weights=np.ones(rows)),
        lambda: fit("y ~ x", query, cov=NeweyWest(2)),
        lambda: fit_rolling("y ~ x", query, 5),
        lambda: cross_validate("y ~ x", query),
    ):
        with pytest.raises(InputError, match="fixed order"):
            use()
    assert_allclose(
        model.predict(query.unique("x").sort("x")),
        model.predict(query.collect().unique("x").sort("x")),
    )


@pytest.mark.parametrize(
    "query",
    [
        QUERY.group_by("id", maintain_order=True).mean(),
        QUERY.unique(maintain_order=True),
        QUERY.filter(pl.col("id").is_in(pl.col("id").unique().implode())),
        QUERY.join(QUERY.select("id").unique(maintain_order=True), on="id", maintain_order="left"),
        QUERY.map_batches(lambda rows: rows).with_columns(pl.col("x").mean().over("id")),
    ],
)
def test_a_query_that_keeps_its_order(query):
    model = fit("y ~ x", query)
    assert_allclose(model.predict(query), model.predict(query.collect()))


def run(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize(
    ("parent", "outcome"),
    [
        ("import plumbfit, polars", "240"),
        (f"import plumbfit; plumbfit.fit('price ~ make', {str(CARS)!r})", "spawn"),
        (f"import polars; polars.read_csv({str(CARS)!r}).sort('age')", "spawn"),
    ],
    ids=["idle", "after a fit", "before plumbfit was loaded"],
)
def test_a_forked_child_answers_or_refuses(parent, outcome):
    child = f"""
import os
if os.fork():
    raise SystemExit(os.wait()[1])
import plumbfit
try:
    print(plumbfit.fit("price ~ make", {str(CARS)!r}).n, flush=True)
except plumbfit.InputError as error:
    print(error, flush=True)
os._exit(0)
"""
    assert outcome in run(parent + child)


def test_the_main_job_needs_no_pandas_formulaic_or_pyarrow():
    code = f"""
import datetime, sys
sys.modules.update(dict.fromkeys(["pandas", "formulaic", "pyarrow"]))
import plumbfit
model = plumbfit.fit("price ~ make * age + sold", {str(CARS)!r}, cov=plumbfit.Cluster("mileage"))
model.summary(), plumbfit.fit_groups("price ~ age", {str(CARS)!r}, ["make", "body"])
row = {{"make": ["Alder", None], "age": [1, 2], "sold": [datetime.date(2025, 1, 1)] * 2}}
print(model.predict(row).round())
"""
    expected = fit("price ~ make * age + sold", CARS).predict(
        {"make": ["Alder", None], "age": [1, 2], "sold": ["2025-01-01"] * 2}
    )
    assert run(code) == str(expected.round())
