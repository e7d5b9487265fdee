"""Unseen levels, and the command that scores files."""

import io
import json

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import CARS
from typer.testing import CliRunner

from plumbfit import InputError, PlumbfitWarning, fit, fit_arrays
from plumbfit.cli.main import app

FORMULA = "log(price) ~ mileage + make + body:age"
OLD, NEW = pl.read_csv(CARS)[:150], pl.read_csv(CARS)[150:]
STRANGE = NEW.clone()
STRANGE[1, "make"], STRANGE[2, "make"], STRANGE[2, "body"] = "Yew", "Oak", "van"
STRANGE[4, "body"], STRANGE[0, "mileage"] = "van", None
SKIPPED = np.isin(np.arange(len(NEW)), [0, 1, 2, 4])


@pytest.fixture
def run(tmp_path):
    def command(name, model, table, *options, code=0):
        model.save(path := tmp_path / "model.json", moments=True)
        arguments = [name, str(path), "-", *options]
        result = CliRunner().invoke(app, arguments, table.write_csv(), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return command


def test_unseen_levels_get_nan_and_are_counted():
    model = fit(FORMULA, OLD)
    expected = model.interval(NEW).select("fit", "lower", "upper").to_numpy(writable=True)
    expected[SKIPPED] = np.nan
    with pytest.raises(InputError, match=r"'Yew' at row 1.*unseen"):
        model.predict(STRANGE)
    with pytest.warns(PlumbfitWarning, match="^3 rows have a level"):
        assert_allclose(model.predict(STRANGE, unseen="nan"), expected[:, 0])
    with pytest.warns(PlumbfitWarning, match="^3 rows have a level"):
        assert_allclose(model.interval(STRANGE, unseen="nan")[:, :3], expected)
    with pytest.warns(PlumbfitWarning, match="^1 row has"):
        assert np.isnan(model.predict(STRANGE[1], unseen="nan")).all()
    lazy = model.predict(dd.from_pandas(STRANGE.to_pandas(), npartitions=3), unseen="nan")
    assert_allclose(lazy.compute(), expected[:, 0])
    assert_allclose(model.predict(NEW, unseen="nan"), model.predict(NEW))
    with pytest.raises(InputError, match="unseen"):
        model.predict(NEW, unseen="skip")


def test_the_command_writes_every_row_and_counts_the_unseen(run):
    model, options = fit(FORMULA, OLD), ["--unseen", "nan", "--interval", "prediction"]
    assert "--unseen nan" in run("predict", model, STRANGE, code=2).stderr
    result = run("predict", model, STRANGE, *options)
    written = pl.read_csv(io.StringIO(result.stdout))
    assert "3 rows have a level" in result.stderr
    assert written["make"].equals(STRANGE["make"])
    assert written["extrapolated"].is_null().to_list() == SKIPPED.tolist()
    assert_allclose(written["upper"], np.where(SKIPPED, np.nan, model.interval(NEW)["upper"]))


@pytest.mark.parametrize("weights", [None, "age + 1"])
def test_score_gives_the_textbooks_figures(run, weights):
    model, kept = fit(FORMULA, OLD, weights=weights), NEW.filter(~SKIPPED)
    result = run("score", model, STRANGE, "--json", "--unseen", "nan", "--level", "0.5")
    found, y, band = json.loads(result.stdout), kept["price"].log(), model.interval(kept, level=0.5)
    w, errors = kept["age"] + 1 if weights else None, (y - band["fit"]).to_numpy()
    mse, spread = np.average(errors**2, weights=w), np.cov(y, aweights=w, ddof=0)
    assert found.pop("training") == pytest.approx(
        {"n": 150, "r2": model.r2, "rmse": model.mse**0.5}
    )
    assert (found.pop("missed"), found.pop("target")) == ([], "log(price)")
    assert found == pytest.approx(
        {
            "n": 86,
            "n_dropped": 1,
            "n_unseen": 3,
            "r2": 1 - mse / spread,
            "rmse": mse**0.5,
            "mae": np.average(abs(errors), weights=w),
            "bias": np.average(errors, weights=w),
            "coverage": y.is_between(band["lower"], band["upper"]).mean(),
            "level": 0.5,
        }
    )


def test_thresholds_set_the_exit_status(run):
    model = fit(FORMULA, OLD)
    easy = ["--min-r2", "0.1", "--max-rmse", "9", "--min-coverage", "0.5"]
    assert f"{model.score(NEW):.4f}" in run("score", model, NEW, *easy).stdout
    for option, value in ("--min-r2", "0.999"), ("--max-rmse", "0"), ("--min-coverage", "1"):
        result = run("score", model, NEW, "--json", "--level", "0.5", option, value, code=1)
        assert json.loads(result.stdout)["missed"] == [option]
    run("score", model, NEW[0], "--min-r2", "-9", code=1)  # one row has no R²
    assert "no complete rows" in run("score", model, STRANGE[0], code=2).stderr


@pytest.mark.parametrize(
    "formula", ["price ~ age | make", "price ~ 0 + age", "price ~ age + offset(mileage / 9)"]
)
def test_on_the_fitted_rows_score_gives_the_training_figures(run, formula):
    found = json.loads(run("score", fit(formula, OLD), OLD, "--json").stdout)
    assert {name: found[name] for name in found["training"]} == pytest.approx(found["training"])


def test_score_without_an_interval(run):
    ridge = fit(FORMULA, OLD, l2=0.01)
    assert json.loads(run("score", ridge, NEW, "--json").stdout)["coverage"] is None
    assert "withheld" in run("score", ridge, NEW, "--min-coverage", "0.9", code=2).stderr
    absorbed = fit("price ~ age | make", OLD)
    assert "absorbed" in run("score", absorbed, NEW, "--min-coverage", "0.9", code=2).stderr
    arrays = fit_arrays(OLD["mileage", "age"], OLD["price"], weights=OLD["mileage"])
    table = NEW.with_columns(NEW["price"].alias(arrays.target))
    assert "--weights" in run("score", arrays, table, "--min-coverage", "0.9", code=2).stderr
    found = json.loads(run("score", arrays, table, "--json", "--weights", "mileage").stdout)
    assert found["r2"] == pytest.approx(arrays.score(NEW, NEW["price"], NEW["mileage"]))
    assert found["coverage"] > 0.5


def test_a_missed_threshold_keeps_its_warnings(run):
    twice = pl.col("age") * 2
    with pytest.warns(UserWarning, match="twice"):
        model = fit("price ~ age + twice", OLD.with_columns(twice=twice))
    rows = NEW.with_columns(twice=twice + (pl.int_range(pl.len()) == 0))
    said = run("score", model, rows, "--min-r2", "1", code=1).stderr
    assert "warning: The fit cannot determine 1 of these rows" in said
    assert said.endswith("plumbfit: failed: The model misses --min-r2.\n")
