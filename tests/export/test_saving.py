"""Updating, merging and saving."""

import json
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import DEPENDENT, quietly

import plumbfit
from plumbfit import InputError, PlumbfitWarning, UnavailableError, fit, fit_arrays, load
from plumbfit.export.schema import VERSION, checksum
from plumbfit.inference.provenance import MOST_FINGERPRINTS

FORMULA = "log(price) ~ mileage * make + I(age**2) + body + sold"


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


def test_a_merge_does_not_choose_between_two_columns_of_weights(cars):
    cars = cars.assign(early=1.0 + cars.age, late=1 / (1.0 + cars.age))
    first = fit("price ~ mileage", cars[:80], weights="early")
    mixed = first + fit("price ~ mileage", cars[80:160], weights="late")
    with pytest.raises(InputError, match="need weights too: weights="):
        mixed.update(cars[160:])
    all_rows = fit("price ~ mileage", cars, weights=np.r_[cars.early[:80], cars.late[80:]])
    assert_allclose(mixed.update(cars[160:], weights="late").coef, all_rows.coef, rtol=1e-12)
    alike = first + fit("price ~ mileage", cars[80:160], weights="early")
    all_rows = fit("price ~ mileage", cars, weights="early")
    assert_allclose(alike.update(cars[160:]).coef, all_rows.coef, rtol=1e-12)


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


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (("scores", "n"), "240", r"Expected `int`, got `str` - at `\$.scores.n`"),
        (("scores", "mse"), -1.0, r"Expected `float` >= 0"),
        (("solver", "status"), "bored", r"Invalid enum value 'bored'"),
        (("line", "colour"), 1, "unknown field `colour`"),
        (("line", "coef"), [1.0], r"line.coef has the shape \(1,\), not \(2,\)"),
        (("line", "coef"), [1.0, None], r"Expected `float`, got `null`"),
        (("moments", "scale"), [3.0] * 4, "other than powers of two"),
        (("moments", "order"), [1, 1], "its order is impossible"),
        (("inputs", "formula"), "price ~ age + I(age > 1)", "not those of its formula"),
    ],
)
def test_a_bad_field_is_named(cars, tmp_path, field, value, message):
    fit("price ~ age", cars).save(path := tmp_path / "m.json")
    content = json.loads(path.read_text())
    heading = {name: content.pop(name) for name in ("format", "version", "checksum")}
    content[field[0]][field[1]] = value
    path.write_text(json.dumps(content | heading | {"checksum": checksum(content)}))
    with pytest.raises(InputError, match=f"is damaged: .*{message}"):
        load(path)


def test_a_file_survives_being_reformatted(cars, tmp_path):
    model, path = fit(FORMULA, cars), tmp_path / "m.json"
    model.save(path)
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load(path).to_dict() == model.to_dict()


@pytest.mark.parametrize("formula", [FORMULA, "I(price > 15000) ~ make", "far ~ 0 + mileage:body"])
@pytest.mark.parametrize("weights", [None, "age"])
def test_rows_that_were_seen_before_are_noticed(cars, tmp_path, formula, weights):
    cars = cars.assign(far=1e12 + cars.price).sort_values("make", ascending=False)
    first, second, third = cars[:80], cars[80:160], cars[160:]  # the baseline changes twice
    first.sample(frac=1, random_state=0).to_csv(again := tmp_path / "again.csv", index=False)
    model = fit(formula, first, weights=weights).update(second).update(third)
    model.save(tmp_path / "m.json")
    for copy in (model, load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        for rows in (again, second[::-1], [third[:7], third[7:]]):
            with pytest.warns(PlumbfitWarning, match="seen these 80 rows before"):
                assert copy.update(rows).n == 320
        with pytest.warns(PlumbfitWarning, match="seen these 80 rows before"):
            copy + fit(formula, second, weights=weights)
        copy.update(second[1:])
        copy.update(pd.concat([second[1:], third[-1:]]))


def test_arrays_that_were_seen_before_are_noticed(arrays):
    X, y = arrays
    model = fit_arrays(X[:600] * 1e150, y[:600])
    for row in range(600, 700):
        model = model.update(X[[row]] * 1e150, y[[row]])
    with pytest.warns(PlumbfitWarning, match="seen this row before"):
        model.update(X[[650]] * 1e150, y[[650]])
    with pytest.warns(PlumbfitWarning, match="seen these 600 rows before"):
        model.update(X[:600] * 1e150, y[:600])
    model.update(X[:600] * 1e150, y[:600][::-1])


def test_the_first_fits_fingerprint_outlasts_any_number_of_updates(rng):
    X, y = rng.random((MOST_FINGERPRINTS + 20, 1)), rng.random(MOST_FINGERPRINTS + 20)
    model = fit_arrays(X[:10], y[:10])
    for row in range(10, len(y)):
        model = model.update(X[[row]], y[[row]])
    model.update(X[[10]], y[[10]])
    with pytest.warns(PlumbfitWarning, match="seen these 10 rows before"):
        model.update(X[:10], y[:10])


@pytest.mark.parametrize("path", [None, 3, "a\0b"])
def test_what_is_no_path_is_refused(cars, path):
    for use in load, fit("price ~ age", cars).save:
        with pytest.raises(InputError, match="Expected the path of a file"):
            use(path)
