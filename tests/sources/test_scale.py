"""Many files, and a real Dask cluster on this machine."""

import json
import os
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from oracles import CARS

from plumbfit import Cluster, InputError, NeweyWest, cross_validate, fit, fit_arrays, fit_groups
from plumbfit.core.parallel import progress

FORMULA = "log(price) ~ mileage + I(age**2) + make * body + sold"


def check(model, expected):
    assert (model.terms, model.n) == (expected.terms, expected.n)
    assert_allclose(model.coef, expected.coef, rtol=1e-12, atol=1e-17)
    assert_allclose(
        np.array(model.to_dict()["se"], float),
        np.array(expected.to_dict()["se"], float),
        rtol=1e-12,
    )


@pytest.fixture
def folder(tmp_path):
    """Files that differ in format, column order, number width and levels."""
    table = pl.read_csv(CARS, try_parse_dates=True).sort("make")
    table[:50].write_parquet(tmp_path / "0.parquet")
    table[50:50].write_parquet(tmp_path / "1.parquet")
    table[50:130, ::-1].cast(
        {"mileage": pl.Float32, "price": pl.UInt16, "body": pl.Categorical}
    ).write_parquet(tmp_path / "2.parquet")
    table[130:].write_csv(tmp_path / "3.csv", separator=";")
    (tmp_path / "_SUCCESS").touch()
    return tmp_path


def test_folders_globs_lists_and_iterators(folder):
    paths = sorted(folder.glob("?.*"))
    for data in (folder, str(folder / "?.*"), paths, iter(paths)):
        check(fit(FORMULA, data), fit(FORMULA, CARS))


def test_hive_partitions(tmp_path):
    table = pl.read_csv(CARS).with_columns(
        years=pl.col("age").cast(int) // 4, make=pl.col("make") + " & co/1"
    )
    table.write_parquet(tmp_path / "with", partition_by=["make", "years"])
    for (make, years), part in table.group_by("make", "years"):
        place = tmp_path / "without" / f"make={make.replace('/', '%2F')}" / f"years={years}"
        place.mkdir(parents=True)
        part.drop("make", "years").write_parquet(place / "part.parquet")
        part.drop("make", "years").write_csv(place / "part.txt")
    for data in (tmp_path / "with", tmp_path / "without", tmp_path / "without" / "**" / "*.txt"):
        check(
            fit("price ~ make + years + mileage", data),
            fit("price ~ make + years + mileage", table),
        )


def test_a_bad_file_is_named(folder):
    pl.read_parquet(folder / "0.parquet").drop("age").write_parquet(folder / "4.parquet")
    with pytest.raises(InputError, match=r"4\.parquet has no column 'age'"):
        fit(FORMULA, folder)
    (folder / "2.parquet").write_bytes((folder / "2.parquet").read_bytes()[:900])
    with pytest.raises(InputError, match=r"2\.parquet.*cut short"):
        fit(FORMULA, folder)


def test_a_late_irregularity_in_a_long_file_repeats_no_row(tmp_path):
    header, rows = CARS.read_text().split("\n", 1)
    stray_quote = rows.replace("estate", '15" estate', 1)
    (tmp_path / "long.csv").write_text(f"{header}\n{rows * 1200}\n{rows * 1200}{stray_quote}{rows}")
    model = fit("price ~ age + make", tmp_path / "long.csv")
    assert (model.n, model.n_dropped) == (2402 * 240, 0)
    assert_allclose(model.coef, fit("price ~ age + make", CARS).coef, rtol=1e-14)


def test_progress_shows_only_on_a_terminal(folder, monkeypatch, capsys):
    fit(FORMULA, folder)
    capsys.readouterr()
    monkeypatch.setattr(progress, "_DELAY", 0)
    fit(FORMULA, folder)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    fit(FORMULA, folder)
    assert "240 rows" in capsys.readouterr().err


@pytest.fixture(scope="module")
def client():
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        yield client


def partitioned(cars):
    cars = cars.sort_values("make", ascending=False, ignore_index=True)
    ends = [0, 0, 1, 60, 60, *range(70, 241, 10)]
    return cars, dd.from_map(lambda a, b: cars[a:b], ends[:-1], ends[1:], meta=cars[:0])


class TestCluster:
    @pytest.mark.parametrize(
        "options",
        [
            {},
            {"cov": "HC3", "weights": "age"},
            {"cov": Cluster("body")},
            {"cov": NeweyWest(12)},
            {"l1": 0.001},
            {"cov": NeweyWest(2), "order": "mileage"},
        ],
        ids=["classical", "HC3", "cluster", "Newey-West", "l1", "ordered"],
    )
    def test_frames(self, client, cars, options):
        cars, frame = partitioned(cars)
        formula = "log(price) ~ mileage + I(age**2) + make + sold"
        check(fit(formula, frame, **options), fit(formula, cars, **options))

    def test_absorbed_effects_and_instruments(self, client, cars):
        cars, frame = partitioned(cars.assign(dealer=cars.index % 20))
        formula, cov = "log(price) ~ 1 | make + dealer | mileage ~ age", Cluster("dealer")
        model, expected = fit(formula, frame, cov=cov), fit(formula, cars, cov=cov)
        check(model, expected)
        assert_allclose(model.first_stage["f"], expected.first_stage["f"])
        assert_allclose(model.predict(frame).compute(), expected.predict(cars))

    def test_prediction_is_lazy(self, client, cars):
        cars, frame = partitioned(cars)
        model = fit("price ~ scale(age) + make", frame, weights=frame["mileage"] + 1)
        predicted = model.predict(frame)
        assert dask.is_dask_collection(predicted)
        assert_allclose(
            predicted.compute(),
            fit("price ~ age + make", cars, weights=cars.mileage + 1).predict(cars),
        )
        assert_allclose(model.interval(frame, "confidence"), model.interval(cars, "confidence"))
        assert model.score(frame) == pytest.approx(model.score(cars))

    def test_groups_and_folds(self, client, cars):
        cars, frame = partitioned(cars)
        assert_allclose(*(fit_groups("price ~ age", data, "body")["age"] for data in (frame, cars)))
        assert_allclose(
            *(cross_validate("price ~ age", data, folds="body").mse for data in (frame, cars))
        )

    def test_paths_are_read_on_the_workers(self, client, folder, monkeypatch):
        expected = fit(FORMULA, CARS, cov="HC1")
        monkeypatch.setattr("plumbfit.sources.files.open_file", None)  # only in this process
        check(fit(FORMULA, folder, cov="HC1", client=client), expected)

    def test_the_command(self, client, folder):
        command = [sys.executable, "-m", "plumbfit", "fit", FORMULA, str(folder), "--json"]
        remote = subprocess.run(
            [*command, "--scheduler", client.scheduler.address], capture_output=True
        )
        assert_allclose(json.loads(remote.stdout)["se"], fit(FORMULA, CARS).se, rtol=1e-12)

    def test_arrays(self, client, arrays):
        X, y = arrays
        chunked, ids = da.from_array(X, ((0, 3, 400, 0, 297), 3)), np.arange(700) % 9
        for cov in ("classical", "HC2", Cluster(ids)):
            model = fit_arrays(chunked, da.from_array(y, 128), y**2, cov=cov)
            check(model, fit_arrays(X, y, y**2, cov=cov))
        assert_allclose(model.residuals(chunked, y).compute(), model.residuals(X, y))
        with pytest.raises(InputError, match="bring the rows"):
            fit_arrays(chunked, y, solver="sgd")
        with pytest.raises(InputError, match=r"partition 2: y\[1\] is missing"):
            fit_arrays(chunked, np.where(np.arange(700) == 4, np.nan, y))

    def test_a_worker_killed_during_a_fit(self, client, cars, tmp_path):
        cars, frame = partitioned(cars)

        def die_once(part):
            if 200 in part.index and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            return part

        check(fit(FORMULA, frame.map_partitions(die_once, meta=frame._meta)), fit(FORMULA, cars))
        assert (tmp_path / "died").exists()


def test_dask_frames_must_share_an_index(cars):
    frame = dd.from_pandas(cars, 5)
    with dask.config.set(scheduler="threads"):
        check(
            fit_arrays(frame[["age"]], frame.price, cars.age),
            fit_arrays(cars[["age"]], cars.price, cars.age),
        )
        for y, weights in (
            (dd.from_pandas(cars.sort_values("age").price, 5, sort=False), None),
            (frame.price, cars.age[::-1]),
        ):
            with pytest.raises(InputError, match="different indexes"):
                fit_arrays(frame[["age"]], y, weights)


def test_dask_needs_no_cluster(cars):
    with dask.config.set(scheduler="threads"):
        check(fit(FORMULA, partitioned(cars)[1]), fit(FORMULA, cars))
