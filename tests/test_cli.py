import io
import json
import shutil
import subprocess
import sys

import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import CARS
from typer.testing import CliRunner

import plumbfit
from plumbfit.cli.main import app

FORMULA = "log(price) ~ mileage + make"


def run(*arguments, stdin=None, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.fixture
def saved(tmp_path):
    run("fit", FORMULA, CARS, "--save", tmp_path / "model.json")
    return tmp_path / "model.json"


def test_as_a_process():
    def process(*arguments, **options):
        return subprocess.run(
            [sys.executable, "-m", "plumbfit", *arguments], capture_output=True, **options
        )

    assert process("--version").stdout.split() == [b"plumbfit", plumbfit.__version__.encode()]
    assert b"predict" in process("--help").stdout
    assert b"make[T.Birch]" in process("fit", FORMULA, "-", input=CARS.read_bytes()).stdout


def test_json_and_warnings_keep_to_their_streams():
    result = run("fit", "y ~ x + z", "-", "--json", stdin="y,x,z\n1,1,2\n2,2,4\n4,3,6\n,1,1\n")
    found = json.loads(result.stdout)
    assert (found["coef"][1:], found["n_dropped"], found["params"]["z"]) == ([1.5, None], 1, None)
    assert result.stderr.count("plumbfit: warning:") == 2


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--cluster body --weights age", {"cov": plumbfit.Cluster("body"), "weights": "age"}),
        ("--newey-west 3 --order sold", {"cov": plumbfit.NeweyWest(3), "order": "sold"}),
        ("--solver sgd --seed 3 --l2 0.1", {"solver": plumbfit.solvers.SGD(seed=3), "l2": 0.1}),
        ("--l1 0.01 --positive", {"l1": 0.01, "positive": True}),
    ],
)
def test_options_mirror_python(flags, options):
    assert (
        json.loads(run("fit", FORMULA, CARS, "--json", *flags.split()).stdout)
        == plumbfit.fit(FORMULA, CARS, **options).to_dict()
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ("fit", "price ~ milage", CARS),
        ("fit", FORMULA, "absent.csv"),
        ("fit", FORMULA, CARS, "--solver", "gd", "--learning-rate", "1"),
        ("fit", FORMULA, CARS, "--seed", "1"),
        ("fit", FORMULA, CARS, "--solver", "grid", "--bounds", "a:b"),
        ("fit", FORMULA, CARS, "--save", "absent/model.json"),
        ("fit", FORMULA, CARS, "--encoding", "klingon"),
        ("fit", FORMULA, CARS, "--by", "body", "--cov", "HC1"),
        ("fit", FORMULA, CARS, "--folds", "3"),
        ("fit", FORMULA, CARS, "--window", "wide"),
        ("show", CARS),
    ],
)
def test_bad_input_exits_2_with_one_message(arguments):
    result = run(*arguments, code=2)
    assert (result.stdout, result.stderr.count("plumbfit: error:")) == ("", 1)


def test_groups_windows_and_cross_validation():
    by_body = pl.read_csv(
        io.StringIO(run("fit", "price ~ age", CARS, "--by", "body", "--se").stdout)
    )
    assert by_body.equals(plumbfit.fit_groups("price ~ age", CARS, "body", se=True, r2=True))
    rolling = json.loads(
        run("fit", "price ~ age", CARS, "--window", 50, "--order", "sold", "--json").stdout
    )
    assert (
        rolling["age"]
        == plumbfit.fit_rolling("price ~ age", CARS, 50, order="sold")["age"]
        .fill_nan(None)
        .to_list()
    )
    chosen = json.loads(run("fit", FORMULA, CARS, "--cv", "l2", "--folds", "body", "--json").stdout)
    assert (
        chosen["coef"]
        == plumbfit.cross_validate(FORMULA, CARS, penalty="l2", folds="body").model.coef.tolist()
    )


def test_predict_keeps_the_columns_as_they_were(saved):
    text = 'id;Make; mileage;note\n007;Alder;1000,50;"a;b"\n008;BIRCH;NA; =1+1\n'
    lines = run("predict", saved, "-", "--interval", "prediction", stdin=text).stdout.splitlines()
    assert lines[0] == "id;Make; mileage;note;predicted_log(price);lower;upper;extrapolated"
    assert lines[2] == "008;BIRCH;NA; =1+1;;;;"
    expected = plumbfit.load(saved).interval({"make": ["Alder"], "mileage": [1000.5]}).row(0)
    assert (
        lines[1]
        == '007;Alder;1000,50;"a;b";' + ";".join(map(str, expected)).replace(".", ",").lower()
    )


def test_predict_between_formats(saved, tmp_path):
    table = pl.read_csv(CARS, try_parse_dates=True).with_columns(note=pl.lit("=1+1"))
    table.write_parquet(tmp_path / "in.parquet")
    run("predict", saved, tmp_path / "in.parquet", "-o", tmp_path / "out.parquet")
    scored = pl.read_parquet(tmp_path / "out.parquet")
    assert scored[:, :-1].equals(table)
    assert_allclose(scored[:, -1], plumbfit.load(saved).predict(table))
    assert (
        pl.read_csv(io.StringIO(run("predict", saved, tmp_path / "in.parquet").stdout))["note"][0]
        == "'=1+1"
    )


def test_nothing_is_damaged_or_half_written(saved, tmp_path):
    data, output = shutil.copy(CARS, tmp_path / "cars.csv"), tmp_path / "out.csv"
    (tmp_path / "link.csv").symlink_to(data)
    for target in (data, saved, tmp_path / "link.csv"):
        assert (
            "is an input"
            in run("predict", saved, tmp_path / "car*.csv", "-o", target, code=2).stderr
        )
    assert "is an input" in run("fit", FORMULA, data, "--save", data, code=2).stderr
    header, rows = CARS.read_text().split("\n", 1)
    data.write_text(f"{header}\n{rows * 600}1,2,3,Yew,estate,2025-01-01\n")
    output.write_text("before")
    assert "data row 144001" in run("predict", saved, data, "-o", output, code=2).stderr
    assert run("predict", saved, data, code=2).stdout == ""
    assert output.read_text() == "before"
    assert len(list(tmp_path.iterdir())) == 4


def test_show_update_merge_and_sql(saved, tmp_path):
    assert run("show", saved).stdout == run("fit", FORMULA, CARS).stdout
    assert (
        "Residuals" in run("show", saved, "--anova", "--vif", "--test", "make", "--explain").stdout
    )
    run("merge", saved, saved, "-o", tmp_path / "merged.json")
    run("update", saved, CARS)
    assert plumbfit.load(saved).n == plumbfit.load(tmp_path / "merged.json").n == 480
    assert run("sql", saved, "--dialect", "mysql").stdout.strip() == plumbfit.load(saved).to_sql(
        "mysql"
    )
    run("sql", saved, "--dialect", "klingon", code=2)
