"""Arrow streams and datasets, JSON Lines, records, single rows and pandas' index."""

import gzip
import json
import pickle
import sys
from collections import namedtuple
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import dataset, ipc

import plumbfit
from plumbfit import InputError, fit
from plumbfit.sources import parts
from plumbfit.sources.streams import json_lines, records, spool

FORMULA = "y ~ scale(x) + g + day"


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parts, "_MOST_CELLS", 1)
    monkeypatch.setattr(records, "_CELLS", 1)
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 5000)
    monkeypatch.setattr(spool, "_IN_MEMORY", 5000)


@pytest.fixture
def table(rng):
    x, days = rng.standard_normal(900), np.datetime64("2024-01-01") + rng.integers(300, size=900)
    columns = {"x": x, "g": rng.choice(["lo", "mid", "hi"], 900), "day": days}
    return pl.DataFrame(columns | {"y": x + rng.standard_normal(900), "k": np.arange(900) % 30})


class OnlyAStream:
    def __init__(self, table):
        self._reader = table.to_arrow().to_reader(70)

    def __arrow_c_stream__(self, requested_schema=None):
        return self._reader.__arrow_c_stream__(requested_schema)


def as_dataset(table):
    Path("set").mkdir(exist_ok=True)
    for number, rows in enumerate(table.iter_slices(200)):
        rows.write_parquet(f"set/{number}.parquet")
    return dataset.dataset("set")


def as_stream_file(table):
    with ipc.new_stream("rows.bin", table.to_arrow().schema) as writer:
        writer.write_table(table.to_arrow(), 70)
    return "rows.bin"


def as_json_lines(table, name="rows.jsonl"):
    text = table.write_ndjson().encode()
    Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    return name


SOURCES = {
    "relation": lambda table: duckdb.from_arrow(table.to_arrow()),
    "reader": lambda table: table.to_arrow().to_reader(7),
    "stream": OnlyAStream,
    "dataset": as_dataset,
    "scanner": lambda table: as_dataset(table).scanner(),
    "stream file": as_stream_file,
    "JSON Lines": as_json_lines,
    "gzipped JSON Lines": lambda table: as_json_lines(table, "rows.ndjson.gz"),
    "JSON Lines by its start": lambda table: as_json_lines(table, "rows.txt"),
    "records": lambda table: table.to_dicts(),
    "streamed records": lambda table: table.iter_rows(named=True),
    "named tuples": lambda table: list(table.to_pandas().itertuples(index=False)),
    "Series": lambda table: (row for _, row in table.to_pandas().iterrows()),
    "index": lambda table: table.to_pandas().set_index(["g", "day", "k"]),
    "a list": lambda table: [OnlyAStream(table[:300]), table[300:600].to_dicts(), table[600:]],
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_each_source_is_the_table_in_memory(source, table):
    options = {"cov": plumbfit.Cluster("k"), "where": "k != 3"}
    model, right = fit(FORMULA, source(table), **options), fit(FORMULA, table, **options)
    assert (model.terms, model.n) == (right.terms, right.n)
    assert_allclose([model.coef, model.se], [right.coef, right.se], rtol=1e-10)
    assert_array_equal(right.predict(source(table)), right.predict(table))
    ours, theirs = (plumbfit.fit_groups("y ~ x + g", data, "k") for data in (source(table), table))
    assert_allclose(ours["x"], theirs["x"], rtol=1e-10)
    assert pickle.loads(pickle.dumps(model)).params == model.params


@pytest.mark.parametrize("name", ["relation", "stream", "stream file"])
def test_streams_without_pyarrow(name, table, monkeypatch):
    source = SOURCES[name](table)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    if name == "relation":
        table.write_parquet("rows.parquet")
        source = duckdb.read_parquet("rows.parquet")
    assert_allclose(fit(FORMULA, source).coef, fit(FORMULA, table).coef, rtol=1e-10)


def test_a_stream_keeps_its_categories(table):
    frame = table.to_pandas()
    frame["g"] = pd.Categorical(frame.g, ["mid", "lo", "hi"], ordered=True)
    frame["k"] = pd.Categorical(frame.k % 3, [2, 0, 1])
    reader = pa.Table.from_pandas(frame).to_reader(70)
    assert fit("y ~ g + k", reader).params == pytest.approx(fit("y ~ g + k", frame).params)


def test_a_stream_that_is_spent_broken_or_no_table(table):
    model = fit("y ~ x", reader := table.to_arrow().to_reader())
    with pytest.raises(InputError, match="read before"):
        model.predict(reader)

    def failing():
        yield from table.to_arrow().to_batches()
        raise ConnectionError("cut off")

    with pytest.raises(InputError, match="cut off"):
        fit("y ~ x", pa.RecordBatchReader.from_batches(table.to_arrow().schema, failing()))
    for column in (table["x"], pa.chunked_array([[1.0]]), pd.Series([1.0, 2.0])):
        with pytest.raises(InputError, match="table"):
            model.predict(column)
    Path("cut.arrows").write_bytes(Path(as_stream_file(table)).read_bytes()[:-100])
    with pytest.raises(InputError, match=r"Cannot read cut\.arrows"):
        fit("y ~ x", "cut.arrows")
    assert len(model.predict(duckdb.sql("select 1.0 as x where false"))) == 0


def test_a_lazy_frame_that_fails_late_gives_no_fit():
    rows = pl.LazyFrame({"x": [*map(str, range(300_000)), "oops"], "y": np.arange(300_001) % 7})
    with pytest.raises(InputError, match="Cannot read the lazy frame"):
        fit("y ~ x", rows.with_columns(pl.col("x").cast(int)))


def test_a_relation_runs_once_and_needs_an_order_for_a_result_a_row():
    noisy = duckdb.sql("select x, 1 + 2 * x as y from (select random() as x from range(5000))")
    model = fit("y ~ center(x)", noisy)
    assert model.predict({"x": 0.25}) == pytest.approx(1.5, abs=1e-12)
    grouped = duckdb.sql("select range % 50 as k, sum(range) as x from range(500) group by k")
    with pytest.raises(InputError, match="ORDER BY"):
        model.predict(grouped)
    assert_allclose(model.predict(grouped.order("k")), 1 + 2 * (2250 + 10 * np.arange(50)))


def test_arrays_refuse_what_is_not_in_memory(table):
    query = plumbfit.Query("select 1", "none.db")
    for X in (*(SOURCES[name](table[["x"]]) for name in ("relation", "stream", "dataset")), query):
        with pytest.raises(InputError, match="in memory"):
            plumbfit.fit_arrays(X, table["y"])


def test_json_lines_whose_keys_and_types_vary():
    rows = [
        {"y": k % 5, "x": k, "id": 2**62 + k % 2, "extra": [k, {"a": None}]} for k in range(400)
    ]
    rows[399] |= {"x": 0.5, "late": 1.5}
    rows[398] = dict(reversed(rows[398].items())) | {"late": 2}
    rows[200]["x"] = float("nan")
    lines = "\ufeff" + "\r\n".join(map(json.dumps, rows)).replace("\n", "\n\n", 3)
    Path("rows.jsonl").write_bytes(lines.encode())
    with pytest.warns(plumbfit.PlumbfitWarning, match=r"Dropped 1 row"):
        model, right = (
            fit("y ~ x + C(id)", data)
            for data in (
                "rows.jsonl",
                pl.DataFrame(
                    {name: [row[name] for row in rows] for name in ("y", "x", "id")}, strict=False
                ),
            )
        )
    assert model.params == pytest.approx(right.params)
    with pytest.warns(plumbfit.PlumbfitWarning, match=r"Dropped 398 rows"):
        assert fit("y ~ 0 + late", "rows.jsonl").coef == pytest.approx([(4 * 1.5 + 3 * 2) / 6.25])


@pytest.mark.parametrize("line", ['{"x": 1, "y"', "[1, 2]", "null", "[" * 5000])
def test_a_bad_line_of_json_is_named(line):
    Path("rows.jsonl").write_text('{"x": 1, "y": 2}\n' * 700 + line)
    with pytest.raises(InputError, match=r"Line 701 of rows\.jsonl"):
        fit("y ~ x", "rows.jsonl")


def test_a_folder_gives_rarer_formats_only_if_it_has_no_others(table):
    Path("d").mkdir()
    as_json_lines(table, "d/a.jsonl")
    assert fit("y ~ x", "d").n == 900
    table[:10].write_csv("d/a.csv")
    assert fit("y ~ x", "d").n == 10
    as_json_lines(table, "d/b.jsonl")
    with pytest.warns(plumbfit.PlumbfitWarning, match=r"Left out 'b\.jsonl'"):
        assert fit("y ~ x", "d").n == 10


def test_one_row_in_each_form(table):
    model, row = fit("y ~ x + g + day + C(k)", table), table.row(5, named=True)
    arrays = plumbfit.fit_arrays(table[["x", "k"]], table["y"])
    forms = row, [row], pd.Series(row), table.to_pandas().iloc[5], row | {"tags": ["a", "b"]}
    for form in (*forms, namedtuple("Row", row)(**row), row | {"x": np.float64(row["x"])}):
        assert model.predict(form) == pytest.approx(model.predict(table)[5:6])
    for form in forms:
        assert arrays.predict(form) == pytest.approx(arrays.predict(table)[5:6])
    for name in ("x", "g", "day", "k"):
        for nothing in (None, np.nan):
            assert np.isnan(model.predict(row | {name: nothing})).tolist() == [True]
    assert np.isnan(model.predict([row, {"x": 1.0}])).tolist() == [False, True]
    for bad in (row | {"x": [1, 2]}, row | {"x": np.ones(2)}, [row, "a.csv"], {"x": 1.0}):
        with pytest.raises(InputError):
            model.predict(bad)


def test_an_iterator_may_refill_one_record():
    def rows(row={}):  # noqa: B006
        for row["x"], row["y"] in [(1, 3), (2, 5), (4, 9)]:
            yield row

    assert fit("y ~ x", rows()).params == {"Intercept": 1.0, "x": 2.0}


def test_the_index_stays_out_of_the_dot_and_yields_to_a_column(table):
    frame = table.to_pandas().set_index(["g", "day"])
    assert fit("y ~ .", frame).terms == ["Intercept", "x", "k"]
    shadowed = frame.rename_axis(["x", None])
    assert fit("y ~ x", shadowed).params == fit("y ~ x", table).params


def test_the_index_of_a_dask_frame(table):
    dask = pytest.importorskip("dask.dataframe")
    frame = dask.from_pandas(table.to_pandas().set_index("k"), npartitions=3)
    assert fit("y ~ x + k", frame).params == pytest.approx(fit("y ~ x + k", table).params)


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("v", [1, 2, 3] * 100 + ["1", "2", "3"] * 100),
        ("v", [0.25, 2.5, float("nan")] * 100 + ["", 1.5] * 100),
        ("C(v)", [True, False] * 100 + ["unknown"] * 100),
        ("C(v)", [float("nan")] + [2**60, 2**60 + 1] * 100),
    ],
)
def test_where_batches_end_changes_no_reading(term, values, monkeypatch):
    monkeypatch.setattr(records, "_CELLS", 1)
    rows = [{"y": k % 7, "v": value} for k, value in enumerate(values)]
    assert fit(f"y ~ {term}", iter(rows)).params == pytest.approx(fit(f"y ~ {term}", rows).params)


def test_half_an_emoji_in_json():
    rows = [{"y": k, "note": "ab"[k % 2] + "\ud83d"} for k in range(4)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert fit("y ~ note", "rows.jsonl").coef == pytest.approx([1, 1])


@pytest.mark.parametrize("form", [list, iter])
def test_rows_that_each_bring_a_name(form):
    rows = [{"y": k, f"seen {k}": 1} for k in range(1020)]
    assert fit("y ~ 1", form(rows[:-1])).coef == pytest.approx([509])
    with pytest.raises(InputError, match="1,021 names"):
        fit("y ~ 1", form(rows))
