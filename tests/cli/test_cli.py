import io
import json
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import CARS
from statsmodels.stats.outliers_influence import variance_inflation_factor
from typer.core import TyperOption
from typer.main import get_command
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
        ("--cluster sold --cluster age", {"cov": plumbfit.Cluster("sold", "age")}),
        ("--cluster age --jackknife", {"cov": plumbfit.Cluster("age", jackknife=True)}),
        ("--driscoll-kraay 3 --order sold", {"cov": plumbfit.DriscollKraay(3), "order": "sold"}),
        ("--newey-west 3", {"cov": plumbfit.NeweyWest(3)}),
        ("--solver sgd --seed 3 --l2 0.1", {"solver": plumbfit.solvers.SGD(seed=3), "l2": 0.1}),
        ("--l1 0.01 --positive", {"l1": 0.01, "positive": True}),
    ],
)
def test_options_mirror_python(flags, options):
    assert (
        json.loads(run("fit", FORMULA, CARS, "--json", *flags.split()).stdout)
        == plumbfit.fit(FORMULA, CARS, **options).to_dict()
    )


def test_newey_west_within_a_panel(cars):
    table = cars.assign(year=cars.groupby("make").cumcount())
    flags = "--newey-west", 2, "--order", "year", "--json"
    found = run("fit", FORMULA, "-", *flags, "--panel", "make", stdin=table.to_csv(index=False))
    model = plumbfit.fit(FORMULA, table, cov=plumbfit.NeweyWest(2), order="year", panel="make")
    assert json.loads(found.stdout)["se"] == model.se.tolist()
    assert "panel" in run("fit", FORMULA, "-", *flags, stdin=table.to_csv(), code=2).stderr


@pytest.mark.parametrize(("noise", "kind"), [("auto", "uneven"), ("even", "even")])
def test_predict_follows_the_noise_unless_told_not_to(tmp_path, noise, kind):
    model, path = plumbfit.fit("price ~ age", CARS, cov="HC1"), tmp_path / "m.json"
    model.save(path)
    result = run("predict", path, CARS, "--interval", "prediction", "--noise", noise)
    found = pl.read_csv(io.StringIO(result.stdout))
    assert set(found["noise"]) == {kind}
    assert_allclose(found["upper"], model.interval(CARS, noise=noise)["upper"], rtol=1e-14)


@pytest.mark.parametrize(
    "flags", ["--cov HC1", "--by body", "--window 30 --order sold", "--cv l2 --folds body"]
)
def test_where_and_an_expression_for_weights(cars, flags):
    kept = cars.query("age < 9 and make != 'Alder'").assign(w=1 / cars.age**2)
    common = "--json", *flags.split()
    where = "--where", "age < 9 & make != 'Alder'", "--weights", "1 / age^2"
    found = run("fit", "price ~ age", CARS, *where, *common)
    expected = run("fit", "price ~ age", "-", "--weights", "w", *common, stdin=kept.to_csv())
    key = "age" if "--by" in flags or "--window" in flags else "coef"
    slopes = [np.array(json.loads(result.stdout)[key], float) for result in (found, expected)]
    slopes = [values[~np.isnan(values)] for values in slopes]  # left-out rows have no window
    assert slopes[1].size
    assert_allclose(*slopes, rtol=1e-10)


def test_where_reaches_the_lab_and_the_report(cars, tmp_path):
    cars.loc[cars.age >= 9, "price"] = 987654
    where, page = ("--where", "age < 9"), tmp_path / "page.html"
    for command, output in ("lab", "-o"), ("fit", "--report"):
        run(command, "price ~ age", "-", output, page, stdin=cars.to_csv())
        assert "240 rows" in page.read_text()
        run(command, "price ~ age", "-", *where, output, page, stdin=cars.to_csv())
        assert f"{sum(cars.age < 9)} rows" in page.read_text()
        assert "987654" not in page.read_text()


def test_a_small_fit_imports_little():
    code = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from plumbfit.cli.main import main
main()
"""
    command = [sys.executable, "-c", code, "fit", FORMULA, CARS]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert "polars" in loaded
    heavy = {"pandas", "formulaic", "pyarrow", "sqlglot", "rich", "plotly", "dask", "scipy.stats"}
    assert not loaded & (heavy | {"msgspec", "filelock"})


@pytest.mark.parametrize("names", [['y, "x,1",z'], ["y", '"x,1"', "z"], ['y,"x,1"', "z"]])
def test_names_for_a_file_with_no_header(tmp_path, names):
    flags, path = [part for name in names for part in ("--names", name)], tmp_path / "m.json"
    rows = "".join(f"{3 + 2 * x},{x},0\n" for x in range(6))
    result = run("fit", "y ~ `x,1`", "-", *flags, "--json", "--save", path, stdin=rows)
    assert (json.loads(result.stdout)["coef"], json.loads(result.stdout)["n"]) == ([3, 2], 6)
    scored = run("predict", path, "-", *flags, stdin="0,10,0\n").stdout
    assert float(scored.splitlines()[-1].split(",")[-1]) == 23


def check_refused(message, *arguments):
    result = run(*arguments, code=2)
    assert (result.stdout, result.stderr.count("plumbfit: error:")) == ("", 1)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--solver gd --learning-rate 1", "diverges at learning_rate=1"),
        ("--seed 1", "--seed does not apply to --solver auto"),
        ("--solver grid --bounds a:b", "bounds must hold only numbers"),
        ("--save absent/model.json", "there is no folder absent"),
        ("--encoding klingon", "klingon"),
        ("--by body --l1 1", "--l1 does not apply with --by"),
        ("--by body --half-life 9 --cov HC1", "--cov does not apply with --half-life"),
        ("--select forward --max-branches 9", "--max-branches goes with --select best"),
        ("--cv l1 --l1 3", "give it no fixed value"),
        ("--folds 3", "--folds goes with --cv"),
        ("--window wide", "'wide', but must be a number of rows, or a time"),
        ("--cov HC1 --cluster body", "Choose one of --cov"),
        ("--newey-west 1 --driscoll-kraay 1", "Choose one of --cov"),
        ("--cluster age --cluster body --cluster make --cluster sold", "at most three ways"),
        ("--jackknife", "--jackknife goes with --cluster"),
        ("--driscoll-kraay 2", "order"),
    ],
)
def test_a_bad_option_exits_2_with_its_cause(flags, message):
    check_refused(message, "fit", FORMULA, CARS, *flags.split())


def test_bad_arguments_exit_2_with_their_cause(saved, tmp_path):
    check_refused("no column 'milage'. Did you mean 'mileage'?", "fit", "price ~ milage", CARS)
    check_refused("There is no file absent.csv", "fit", FORMULA, "absent.csv")
    check_refused("is not a plumbfit model", "show", CARS)
    check_refused("Unknown dialect 'klingon'", "sql", saved, "--dialect", "klingon")
    check_refused("--noise goes with", "predict", saved, CARS, "--noise", "even")
    check_refused("--level goes with", "predict", saved, CARS, "--level", 0.9)
    check_refused("'loud'", "predict", saved, CARS, "--interval", "prediction", "--noise", "loud")
    check_refused("two models or more", "merge", saved)
    check_refused("go with --output", "merge", saved, saved, "--moments")
    check_refused("Cannot read", "update", tmp_path / "absent.json", CARS)
    check_refused("No such file", "update", tmp_path / "absent" / "model.json", CARS)
    assert list(tmp_path.iterdir()) == [saved]


@pytest.mark.parametrize("name", get_command(app).commands)
def test_no_option_given_twice_keeps_the_last(name):
    parameters = get_command(app).commands[name].params
    single = [p for p in parameters if isinstance(p, TyperOption) and not p.multiple]
    assert single
    for option in single:
        spellings = [*option.opts, *option.secondary_opts]
        first, last = ([] if option.is_flag else [value] for value in "12")
        check_refused("is given 2 times", name, spellings[0], *first, spellings[-1], *last)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--by body --cov HC1 --se", {"cov": "HC1", "r2": True}),
        ("--by body --l2 0.5", {"l2": 0.5}),
        (
            "--window 90d --min-rows 9 --order sold",
            {"window": "90d", "min_rows": 9, "order": "sold"},
        ),
        ("--half-life 7.5 --predictions", {"half_life": 7.5, "predictions": True}),
        ("--half-life 2w --order sold", {"half_life": "2w", "order": "sold"}),
    ],
)
def test_the_options_of_groups_and_windows(flags, options):
    found = pl.read_csv(io.StringIO(run("fit", "price ~ age", CARS, *flags.split()).stdout))
    if "--by" in flags:
        expected = plumbfit.fit_groups("price ~ age", CARS, "body", **options)
    else:
        expected = plumbfit.fit_rolling("price ~ age", CARS, **options)
    assert found.fill_nan(None).equals(expected.fill_nan(None))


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
    assert lines[0] == "id;Make; mileage;note;predicted_log(price);lower;upper;extrapolated;noise"
    assert lines[2] == "008;BIRCH;NA; =1+1;;;;;even"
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


def printed_rows(*arguments):
    """What these options add to `show`, as the words of each line."""
    plain, full = run("show", arguments[0]).stdout, run("show", *arguments).stdout
    assert full.startswith(plain)
    return [line.split() for line in full.removeprefix(plain).splitlines() if line]


def test_show_prints_the_tables_that_statsmodels_gives(saved, cars):
    assert run("show", saved).stdout == run("fit", FORMULA, CARS).stdout
    cars["y"] = np.log(cars.price)
    theirs, small = (smf.ols(f"y ~ mileage{t}", cars).fit() for t in (" + make", ""))

    header, *rows = printed_rows(saved, "--vif")
    assert header == ["term", "vif"]
    names, X = theirs.model.exog_names, theirs.model.exog
    expected = {names[j]: variance_inflation_factor(X, j) for j in range(1, len(names))}
    assert {term: float(value) for term, value in rows} == pytest.approx(expected, rel=1e-5)

    f, p, _ = theirs.compare_f_test(small)
    line = f"F {f:.5g} on 3 and 235 degrees of freedom, p {p:.3g}"
    assert printed_rows(saved, "--test", "make") == [line.split()]

    _, _, make, residuals = printed_rows(saved, "--anova")
    assert (make[:2], residuals[:2]) == (["make", "3"], ["Residuals", "235"])
    assert_allclose([float(make[4]), float(residuals[2])], [f, theirs.ssr], rtol=1e-5)


def test_explain_prints_the_normal_equations(tmp_path):
    rows = "x,y\n0,1\n1,3\n2,2\n3,5\n4,9\n"
    run("fit", "y ~ x", "-", "--save", tmp_path / "m.json", stdin=rows)
    lines = list(map(" ".join, printed_rows(tmp_path / "m.json", "--explain")))
    assert {"N = 5, yᵀy = 120", "5·θ₀ + 10·θ₁ = 20", "10·θ₀ + 30·θ₁ = 58"} <= set(lines)
    assert lines[-8:-5] == ["θ = [ 0.4 ]", "[ 1.8 ]", "J(θ) = 1.52"]
    assert lines[-3] == "θ = (0, 0), J(θ) = 24, ∇J(θ) = (-8, -23.2)"


def test_update_merge_and_sql(saved, tmp_path):
    for arguments in (
        ("merge", saved, saved, "-o", tmp_path / "merged.json"),
        ("update", saved, CARS),
    ):
        assert "warning: The model has seen these 240 rows before" in run(*arguments).stderr
    assert plumbfit.load(saved).n == plumbfit.load(tmp_path / "merged.json").n == 480
    assert run("sql", saved, "--dialect", "mysql").stdout.strip() == plumbfit.load(saved).to_sql(
        "mysql"
    )


@pytest.mark.parametrize("weights", [None, "age"])
def test_update_says_how_well_the_new_rows_were_predicted(cars, tmp_path, weights):
    cars["price"] += 1e12
    old, new, path = (
        plumbfit.fit("price ~ age + make", cars[:150], weights=weights),
        cars[150:],
        tmp_path / "m.json",
    )
    old.save(path)
    w = new[weights] if weights else None
    mse = np.average(old.residuals(new) ** 2, weights=w)
    r2 = 1 - mse / np.cov(new.price - 1e12, aweights=w, ddof=0)
    result = run("update", path, "-", "-o", tmp_path / "new.json", stdin=new.to_csv(index=False))
    assert result.stdout.startswith(
        f"The old model predicted the 90 new rows with RMSE {mse**0.5:.6g} and R² {r2:.4f}."
    )
    assert not result.stderr
    result = run(
        "update", path, "-", "--json", stdin=new.replace("Birch", "Yew").to_csv(index=False)
    )
    assert json.loads(result.stdout)["n"] == 240
    assert "cannot be scored on the 90 new rows, as some have a level" in result.stderr


def test_update_stops_rather_than_reveal_a_row_or_lose_the_moments(saved, tmp_path):
    (new := tmp_path / "new.csv").write_text("price,mileage,make\n9876,54321,Yew\n")
    before = saved.read_bytes()
    check_refused("make = 'Yew' has only one or two rows", "update", saved, new)
    assert saved.read_bytes() == before
    run("update", saved, new, "--moments")
    run("update", saved, "-", stdin="price,mileage,make\n9000,50000,Alder\n")
    assert plumbfit.load(saved).n == 242
    assert np.isfinite(plumbfit.load(saved).se).all()


def test_sql_keeps_its_levels_whatever_the_consoles_encoding(cars, tmp_path):
    plumbfit.fit("price ~ make", cars.replace("Birch", "東京")).save(tmp_path / "m.json")
    result = CliRunner(charset="cp1252").invoke(app, ["sql", str(tmp_path / "m.json")])
    assert "'東京'".encode() in result.stdout_bytes


@pytest.mark.parametrize("suffix", [".tsv", ".tab"])
def test_a_suffix_for_tabs_gets_tabs(saved, suffix):
    run("predict", saved, CARS, "-o", output := saved.with_suffix(suffix))
    assert output.read_text().startswith("price\tmileage\t")


def test_the_home_of_no_user_is_no_folder():
    check_refused("there is no folder ~no-one", "fit", FORMULA, CARS, "--save", "~no-one/m.json")
