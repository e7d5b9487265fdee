"""The commands that draw conclusions give what the methods give."""

import dataclasses
import json

import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import CARS
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import plumbfit
from plumbfit.cli.main import app


def run(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plumbfit.fit("log(price) ~ age", CARS).save("small.json")
    plumbfit.fit("log(price) ~ age * make + mileage", CARS).save("m.json")
    return plumbfit.load("m.json")


def test_tables(model):
    for arguments, expected in [
        (["estimate", "m.json", "exp(age)", "--", "-age"], model.estimate(["exp(age)", "-age"])),
        (
            [
                "means",
                "m.json",
                "age",
                CARS,
                "--at",
                "1,2.5",
                "--at",
                "make=Birch",
                "--scale",
                "original",
            ],
            model.means("age", CARS, at={"age": [1, 2.5], "make": "Birch"}, scale="original"),
        ),
        (
            [
                "contrasts",
                "m.json",
                "make",
                CARS,
                "--against",
                "Birch",
                "--balanced",
                "--adjust",
                "holm",
            ],
            model.contrasts("make", CARS, against="Birch", balanced=True, adjust="holm"),
        ),
        (
            ["contrasts", "m.json", "age", CARS, "--at", "1,3", "--against", "3", "--by", "make"],
            model.contrasts("age", CARS, against=3, at=[1, 3], by="make"),
        ),
        (["effects", "m.json", CARS, "--level", "0.9"], model.effects(CARS, level=0.9)),
        (["anova", "m.json", "--type", "3"], model.anova(3)),
        (["anova", "small.json", "m.json"], plumbfit.anova(plumbfit.load("small.json"), model)),
    ]:
        assert run(*arguments).stdout == f"{expected}\n"
        assert (
            list(json.loads(run(arguments[0], "--json", *arguments[1:]).stdout)) == expected.columns
        )
        run(arguments[0], "-o", "table.parquet", *arguments[1:])
        assert_frame_equal(pl.read_parquet("table.parquet"), expected)
    assert "is an input" in run("effects", "m.json", CARS, "-o", "m.json", code=2).stderr


def test_the_serial_test(model):
    found = json.loads(run("serial-test", "m.json", CARS, "--lags", 2, "--json").stdout)
    assert found == pytest.approx(dataclasses.asdict(model.serial_test(CARS, lags=2)))


def test_the_original_scale(model):
    run("predict", "m.json", CARS, "--scale", "original", "-o", "plain.csv")
    run("predict", "m.json", CARS, "--scale", "original", "--interval", "prediction", "-o", "p.csv")
    expected = model.interval(CARS, scale="original")
    assert_allclose(pl.read_csv("plain.csv")["predicted_price"], expected["fit"])
    assert_allclose(pl.read_csv("p.csv")["predicted_price", "lower", "upper"], expected[:, :3])
    assert (
        run("sql", "m.json", "--scale", "original").stdout == f"{model.to_sql(scale='original')}\n"
    )


def test_joint_tests(model):
    found = json.loads(run("test", "m.json", "make", "mileage = 0", "--json").stdout)
    assert found == dataclasses.asdict(model.test(["make", "mileage = 0"]))


def test_an_offset_can_be_set_and_smearing_saved(model):
    text = "log(price) ~ make + offset(age / 10)"
    run("fit", text, CARS, "--smearing", "--save", "o.json")
    arguments = "make", CARS, "--at", "age=3", "--scale", "original", "--json"
    found = json.loads(run("means", "o.json", *arguments).stdout)
    expected = plumbfit.fit(text, CARS).means("make", CARS, at={"age": 3}, scale="original")
    assert_allclose(found["estimate"], expected["estimate"], rtol=1e-12)
