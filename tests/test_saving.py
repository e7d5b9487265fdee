"""Updating, merging, saving, and SQL."""

import json
import os
import pickle
import sqlite3
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlglot
from numpy.testing import assert_allclose, assert_array_equal
from oracles import DEPENDENT, quietly

import plumbfit
from plumbfit import InputError, PlumbfitWarning, UnavailableError, fit, fit_arrays, load
from plumbfit.export.saving import VERSION, checksum

FORMULA = "log(price) ~ mileage * make + I(age**2) + body + sold"
SAVED = Path(__file__).with_name("saved_models")


@pytest.mark.parametrize("weights", [None, "age"])
def test_any_split_gives_the_whole_fit(cars, tmp_path, weights):
    whole = fit(FORMULA, cars, weights=weights)
    cars = cars.sort_values("make", ascending=False)  # so the baseline arrives last
    parts = [cars[:1], cars[1:90], cars[90:]]
    with quietly(DEPENDENT, "has only one level"):
        models = [fit(FORMULA, part, weights=weights) for part in parts]
        models[1].save(tmp_path / "m.json", moments=True)
        updated = load(tmp_path / "m.json").update(parts[0]).update(parts[2])
        for model in (sum(models), updated, fit(FORMULA, iter(parts), weights=weights)):
            assert (model.terms, model.n) == (whole.terms, whole.n)
            assert_allclose(
                [*model.coef, *model.se, model.aic], [*whole.coef, *whole.se, whole.aic], rtol=1e-13
            )


def test_arrays_update_too(arrays):
    X, y = arrays
    first = fit_arrays(X[:99], y[:99], l2=0.1)
    for model in (first.update(X[99:], y[99:]), first + fit_arrays(X[99:], y[99:], l2=0.1)):
        assert_allclose(model.coef, fit_arrays(X, y, l2=0.1).coef, rtol=1e-14)
    assert first.n == 99


def test_an_update_keeps_the_state_of_transforms(cars):
    first = fit("price ~ center(age)", cars[:100])
    expected = fit("price ~ a", cars.assign(a=cars.age - cars.age[:100].mean()))
    assert_allclose(first.update(cars[100:]).coef, expected.coef, rtol=1e-12)
    with pytest.raises(InputError, match=r"center\(age\) was learned from different rows"):
        first + fit("price ~ center(age)", cars[100:])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("price ~ mileage", {}, "formulas differ"),
        ("price ~ age", {"l2": 1}, "penalties"),
        ("price ~ age", {"weights": "age"}, "weighted"),
    ],
)
def test_models_that_cannot_merge_say_why(cars, formula, options, message):
    with pytest.raises(InputError, match=message):
        fit("price ~ age", cars) + fit(formula, cars, **options)


def test_robust_errors_are_never_stale(cars):
    model = fit(FORMULA, cars[:120], cov="HC1").update(cars[120:])
    with pytest.raises(UnavailableError, match="updated"):
        _ = model.se
    assert_allclose(model.with_cov("HC1", cars).se, fit(FORMULA, cars, cov="HC1").se)
    with pytest.raises(InputError, match="240 rows that were fitted"):
        model.with_cov("HC1", cars[120:])
    with pytest.raises(InputError, match="not the rows"):
        model.with_cov("HC1", cars.assign(price=cars.price * 2))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {"cov": plumbfit.Cluster("sold"), "weights": "age"}),
        ("price ~ . - sold", {"solver": "sgd"}),
        ("price ~ poly(age, 3):body + scale(mileage) + C(age > 5)", {"l1": 1.0}),
        ("price ~ 0 + age + I(2 * age) + make", {}),
    ],
)
def test_saving_and_pickling_change_nothing(cars, tmp_path, formula, options):
    with quietly(DEPENDENT):
        model = fit(formula, cars, **options)
    model.save(tmp_path / "m.json")
    for copy in (load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        assert (copy.to_dict(), copy.summary(), copy.to_sql()) == (
            model.to_dict(),
            model.summary(),
            model.to_sql(),
        )
        assert_array_equal(copy.predict(cars), model.predict(cars))
        if not {"solver", "l1"} & set(options):
            assert copy.interval(cars).equals(model.interval(cars))


def test_a_file_holds_no_rows_and_no_unused_columns(rng, tmp_path):
    table = pd.DataFrame({"y": rng.random(50), "x": 1e6 + rng.random(50), "secret": "hush"})
    model = fit("y ~ . - secret", table)
    model.save(tmp_path / "m.json")
    text, pickled = (tmp_path / "m.json").read_text(), pickle.dumps(model)
    assert "hush" not in text
    assert not any(repr(value) in text for value in [*table.x, *table.y])
    assert sum(np.float64(value).tobytes() in pickled for value in table.x) <= 2  # its range


@pytest.mark.parametrize("formula", ["price ~ age + make", "price ~ age + I(make == 'Yew')"])
def test_a_rare_level_is_not_revealed(cars, tmp_path, formula):
    cars.loc[:1, "make"] = "Yew"
    model, path = fit(formula, cars), tmp_path / "m.json"
    with pytest.warns(PlumbfitWarning, match="Yew.*one or two rows"):
        model.save(path)
    assert json.loads(path.read_text())["moments"] is None
    assert_array_equal(load(path).predict(cars), model.predict(cars))
    assert "no moments" in load(path).summary()
    with pytest.raises(UnavailableError, match="moments=True"):
        load(path).update(cars)
    model.save(path, moments=True)
    load(path).save(path)
    assert_array_equal(load(path).se, model.se)


@pytest.mark.parametrize(
    "formula", ["rare ~ age", "price ~ age + body * odd", "price ~ age + body * I(1 - odd)"]
)
def test_a_rare_target_or_cell_is_not_revealed(cars, tmp_path, formula):
    cars["rare"] = cars.index == 5
    cars["odd"] = np.where(cars.body == cars.body[5], cars.rare, cars.index % 2)
    with pytest.warns(PlumbfitWarning, match="a value of .*one or two rows"):
        fit(formula, cars).save(tmp_path / "m.json")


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


def test_damaged_and_newer_files(cars, tmp_path):
    path = tmp_path / "m.json"
    fit("price ~ age", cars).save(path)
    text = path.read_text()
    hostile = json.loads(text)
    hostile["inputs"]["formula"] = f"price ~ I(__import__('os').mkdir({str(tmp_path / 'ran')!r}))"
    hostile["checksum"] = checksum(
        {k: v for k, v in hostile.items() if k not in ("format", "version", "checksum")}
    )
    changes = {
        text[:-40]: "not valid JSON",
        text.replace('"n": 240', '"n": 241'): "checksum",
        text.replace(f'"version": {VERSION}', '"version": 99'): "Upgrade plumbfit",
        json.dumps(hostile): "not allowed",
        "price,age\n1,2\n": "not a plumbfit model",
    }
    for changed, message in changes.items():
        path.write_text(changed)
        with pytest.raises(InputError, match=message):
            load(path)
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_loses_nothing(cars, tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "m.json").write_text("before")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(plumbfit.OutputError, match="No space"):
        fit("price ~ age", cars).save(tmp_path / "m.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


SAVED_FITS = {
    "formula": lambda cars: fit(
        "log(price) ~ poly(age, 2) + mileage * make + sold", cars, weights="age", cov="HC3"
    ),
    "arrays": lambda cars: fit_arrays(cars[["age", "mileage"]], cars["price"], solver="gd", l2=0.5),
    "no_moments": lambda cars: fit("price ~ age + I(12 * age) + body", cars),
}


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("name", SAVED_FITS)
def test_every_format_version_opens(cars, version, name):
    """The files are what each version wrote. They are never written again."""
    model = load(SAVED / f"version_{version}_{name}.json")
    with quietly(DEPENDENT):
        fresh = SAVED_FITS[name](cars)
    assert model.terms == fresh.terms
    assert_allclose(model.predict(cars), fresh.predict(cars), rtol=1e-9)
    assert model.r2 == pytest.approx(fresh.r2)
    if name == "formula":
        assert_allclose(model.se, fresh.se, rtol=1e-9)
        assert_allclose(model.update(cars).coef, fresh.coef, rtol=1e-9)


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
