import sqlite3
import threading
import warnings
from contextlib import closing
from functools import cached_property, partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import plumbfit
from plumbfit import InputError, fit, fit_many
from plumbfit.design.formula_table import FormulaTable
from plumbfit.design.roles import Roles
from plumbfit.sources.sharing import share
from plumbfit.sources.source import LocalTable
from plumbfit.sources.text import file as text_file

ONE_PASS = [
    "y ~ a",
    "y ~ b + g",
    "log(w) ~ C(k) * a",
    "y ~ k + I(2 * k)",
    "a ~ . - t",
    "y ~ a + offset(b)",
]
LEARNED = ["y ~ scale(a) + poly(b, 2)", "y ~ ns(b, df=3) + g"]


@pytest.fixture
def data(rng):
    data = pd.DataFrame(rng.standard_normal((1500, 3)).round(4), columns=["y", "a", "b"])
    data = data.assign(g=rng.choice(list("pqr"), 1500), k=rng.integers(0, 30, 1500) % 7)
    data.loc[[3, 1400], "b"] = np.nan
    data.loc[3, "g"] = "only where b is missing"
    return data.assign(w=rng.random(1500).round(3) + 1, t=np.arange(1500))


def recorded(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(), [(str(w.message), w.category, w.filename) for w in caught]


def assert_as_alone(formulas, source, **options):
    models, told = recorded(lambda: fit_many(formulas, source(), **options))
    due = []
    for model, formula in zip(models, formulas, strict=True):
        alone, own = recorded(lambda formula=formula: fit(formula, source(), **options))
        due += [(f"{message} (In {formula!r}.)", *rest) for message, *rest in own]
        assert_allclose(model.coef, alone.coef, rtol=1e-12)
        assert model.summary() == alone.summary()
    assert told == due


@pytest.mark.parametrize("kind", ["pandas", "lazy", "csv", "parquet", "iterator", "dask"])
def test_each_model_is_its_own_fit(data, tmp_path, kind):
    data.to_csv(tmp_path / "d.csv", index=False)
    data.to_parquet(tmp_path / "d.parquet")
    sources = {
        "pandas": lambda: data,
        "lazy": lambda: pl.from_pandas(data).lazy(),
        "iterator": lambda: (data[k : k + 400] for k in range(0, 1500, 400)),
        "dask": lambda: dd.from_pandas(data, npartitions=2),
    }
    source = sources.get(kind, lambda: tmp_path / f"d.{kind}")
    assert_as_alone(ONE_PASS if kind == "iterator" else ONE_PASS + LEARNED, source)


@pytest.mark.parametrize(
    "options",
    [
        {"cov": plumbfit.Cluster("k"), "weights": "1 / w", "where": "g != 'p'"},
        {"cov": plumbfit.NeweyWest(2), "order": "t", "weights": np.linspace(1, 2, 1500)},
        {"l1": 0.01, "na": ["q"]},
        {"solver": "sgd"},
    ],
)
def test_with_the_options_of_fit(data, options):
    assert_as_alone(["y ~ a", "y ~ scale(b) + g"], lambda: data, **options)


def test_with_lags(data):
    formulas = ["y ~ lag(a) + diff(b)", "y ~ a", "y ~ scale(lag(y, 2)) + C(g, contr.sum)"]
    assert_as_alone(
        formulas, lambda: data.assign(t=data.t // 2, k=data.t % 2), order="t", panel="k"
    )


@pytest.mark.parametrize("cov", ["classical", plumbfit.Cluster("k")])
def test_with_absorbed_effects_and_instruments(data, cov):
    formulas = ["y ~ a | k + g", "y ~ a", "y ~ 1 | k | a ~ b + w", "log(w) ~ b | g:k"]
    once = cov == "classical"
    assert_as_alone(formulas, lambda: iter([data[:700], data[700:]]) if once else data, cov=cov)


def test_a_connection_stays_on_its_thread(data):
    with closing(sqlite3.connect(":memory:")) as connection:
        data.to_sql("t", connection, index=False)
        query = plumbfit.Query("select * from t", connection)
        assert_as_alone(ONE_PASS[:2] + LEARNED, lambda: query, cov="HC1")
        assert_as_alone(ONE_PASS[:1], lambda: query, solver="sgd")


def test_one_formula_starts_again_while_another_does_not(data, tmp_path, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 1 << 12)
    data["code"] = np.where(data.t < 1100, data.k.astype(str), "0" + data.k.astype(str))
    data["late"] = np.where(data.t < 1200, None, data.g)
    data.to_csv(tmp_path / "d.csv", index=False)
    formulas = ["y ~ code", "y ~ C(code)", "y ~ late", "y ~ a"]
    assert_as_alone(formulas, lambda: tmp_path / "d.csv")


def test_the_file_is_read_once(data, tmp_path, monkeypatch):
    data.dropna().to_csv(tmp_path / "d.csv", index=False)
    reads, read_cells = [], text_file.read_cells
    monkeypatch.setattr(text_file, "read_cells", lambda *a: reads.append(1) or read_cells(*a))
    fit("y ~ a + g", tmp_path / "d.csv")
    alone = len(reads)
    fit_many(ONE_PASS[:3], tmp_path / "d.csv")
    assert len(reads) == 2 * alone > 0


@pytest.mark.parametrize(
    ("formula", "message"),
    [("y ~ nope", "nope"), ("y ~ +", "Cannot parse"), ("y ~ log(a)", "undefined at row")],
)
def test_an_error_names_its_formula_and_leaves_no_thread(data, formula, message):
    fit("y ~ a", data)
    before = set(threading.enumerate())
    with pytest.raises(InputError, match=message) as caught:
        fit_many(["y ~ a", formula, "y ~ k"], data)
    assert str(caught.value).startswith(f"In {formula!r}: ")
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_bad_requests_to_fit_many(data):
    with pytest.raises(InputError, match="must be a list"):
        fit_many("y ~ a", data)
    with pytest.raises(InputError, match="second pass"):
        fit_many(LEARNED, iter([data]))
    assert fit_many([], data) == []


def test_a_pass_inside_a_cached_property_does_not_hang(data):
    class Lazy:
        def __init__(self, work):
            self.work = work

        @cached_property
        def value(self):
            return self.work()

    def count(source):
        table = FormulaTable.open("y ~ scale(a)", source, Roles(), None)
        return Lazy(table.tallied).value[1].moments.n

    assert share(data, [count] * 3) == [1500] * 3
    assert share(data, [lambda source: Lazy(lambda: count(source)).value] * 3) == [1500] * 3


def test_a_failure_unwinds_the_jobs_that_wait(data):
    ended = []

    def job(formula, source):
        try:
            FormulaTable.open(formula, source, Roles(), None).tallied()
        finally:
            ended.append(formula)

    with pytest.raises(InputError, match="undefined"):
        share(data, [partial(job, formula) for formula in ("y ~ scale(a)", "y ~ log(a)", "y ~ k")])
    assert ended == ["y ~ log(a)", "y ~ scale(a)", "y ~ k"]


def test_an_interruption_ends_every_thread(data, monkeypatch):
    fit("y ~ a", data, solver="sgd")
    before, chunks, calls = set(threading.enumerate()), LocalTable.chunks, []

    def interrupted(*arguments):
        assert threading.current_thread() is threading.main_thread()
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        yield from chunks(*arguments)

    monkeypatch.setattr(LocalTable, "chunks", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit_many(["y ~ a", "y ~ k"], data, solver="sgd")
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
