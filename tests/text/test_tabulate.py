import json
import re
import sys

import docx
import lxml.html
import maketables
import numpy as np
import pytest
import statsmodels.formula.api as smf
from markdown_it import MarkdownIt
from oracles import CARS
from typer.testing import CliRunner

import plumbfit
from plumbfit import InputError, fit, tabulate
from plumbfit.cli.main import app

FORMULAS = ["price ~ age", "log(price) ~ mileage + age * make"]
AWKWARD = [
    r"\input{x} $a$ 5% & #1 ~^",
    "<script>&amp;</script>",
    "[a](b) *c* _d_ `e` | f",
    "[x] a--b",
]


@pytest.fixture
def models(cars):
    return [fit(FORMULAS[0], cars), fit(FORMULAS[1], cars, cov="HC1")]


def rows_in(page):
    cells = (row.xpath("th|td") for row in lxml.html.fromstring(page).xpath("//tr"))
    return [[cell.text_content().strip() for cell in row] for row in cells]


def rows_of(table):
    return rows_in(MarkdownIt().enable("table").render(table.to_markdown()))


def test_figures_are_those_of_statsmodels(cars, models):
    rows = rows_of(tabulate(models))
    assert rows[:2] == [["", "(1)", "(2)"], ["", "price", "log(price)"]]
    places = {row[0]: k for k, row in enumerate(rows)}
    peers = (
        smf.ols(FORMULAS[0], cars).fit(),
        smf.ols("y ~ mileage + age * make", cars.assign(y=np.log(cars.price))).fit(
            cov_type="HC1", use_t=True
        ),
    )
    for column, peer in enumerate(peers, 1):
        for term, coef in peer.params.items():
            cell, error = (rows[places[term] + k][column] for k in (0, 1))
            for text, value in ((cell.rstrip("*"), coef), (error.strip("()"), peer.bse[term])):
                assert abs(float(text) - value) <= min(5e-4, 0.05 * abs(value))
            assert cell.count("*") == sum(peer.pvalues[term] < p for p in (0.1, 0.05, 0.01))
        assert rows[places["R²"]][column] == f"{peer.rsquared:.3f}"
    assert rows[places["mileage"]][1] == ""
    assert rows[places["Standard errors"]][1:] == ["classical", "HC1"]
    assert rows[places["Observations"]][1:] == ["240", "240"]


def test_keep_drop_labels_and_stars(models):
    def names(**options):
        return [row[0] for row in rows_of(tabulate(models, **options))[2:-3] if row[0]]

    assert names(keep=["mileage", "age"]) == ["mileage", "age"]
    assert names(drop=["make", "^age:"]) == ["Intercept", "age", "mileage"]
    assert names(keep=":make.T.B", labels={"age": "Age", "make": "Maker"}) == ["Age:Maker[T.Birch]"]
    assert "*" not in str(tabulate(models, stars=False))
    text = str(tabulate({"short": models[0]}, stars=[0.001], labels={"price": "Cost"}))
    assert text.split()[:2] == ["short", "Cost"]
    assert "* p < 0.001" in text
    assert "**" not in text


def test_withheld_errors_have_no_stars_and_a_reason(cars):
    chosen = plumbfit.select("price ~ age + mileage", cars).model
    table = tabulate([chosen, fit("price ~ age", cars, l2=1)])
    assert not re.search(r"\*|\(\d+\.", str(table))
    assert re.search(r"\(1\): .* selected(.|\n)*\(2\): .* penalised", str(table))
    assert "*" not in "".join(maketables.ETable([chosen]).df.iloc[:, 0])


def test_absorbed_effects_and_instruments(cars, tmp_path):
    models = [
        fit("price ~ age", cars),
        fit("price ~ age | make + body", cars, cov="HC1"),
        fit("price ~ 1 | make | age ~ mileage", cars),
    ]
    models[1].save(tmp_path / "m.json")
    models[1] = plumbfit.load(tmp_path / "m.json")
    table = tabulate(models, labels={"make": "Maker"})
    rows = {name: cells for name, *cells in rows_of(table)}
    assert rows["Maker effects"] == ["no", "yes", "yes"]
    assert rows["body effects"] == ["no", "yes", "no"]
    long, short = (smf.ols(f"price ~ make + body {more}", cars).fit() for more in ("+ age", ""))
    assert rows["R²"][1] == f"{long.rsquared:.3f}"
    assert rows["Within R²"][:2] == ["", f"{1 - long.ssr / short.ssr:.3f}"]
    first = smf.ols("age ~ make + mileage", cars).fit().tvalues["mileage"] ** 2
    assert rows["First-stage F"] == ["", "", f"{first:.3f}"]
    assert "(3): Instruments for age: mileage." in str(table)
    assert "uncentred" not in str(table)
    theirs = maketables.ETable(models).df
    assert theirs.loc[("fe", "body")].to_numpy().ravel().tolist() == ["-", "x", "-"]


def test_names_stay_text(rng, tmp_path):
    data = {name: rng.standard_normal(20) for name in "yabcd"}
    labels = dict(zip("abcd", AWKWARD, strict=True)) | {"y": AWKWARD[1], "Intercept": "\x1b[2J\n"}
    table, expected = tabulate(fit("y ~ .", data), labels=labels), {*AWKWARD, r"\x1b[2J\n"}
    for suffix in ("html", "docx", "tex", "txt"):
        table.save(tmp_path / f"t.{suffix}")
    page = (tmp_path / "t.html").read_text("utf-8")
    word = [
        [cell.text for cell in row.cells]
        for row in docx.Document(tmp_path / "t.docx").tables[0].rows
    ]
    for rows in (rows_of(table), rows_in(table._repr_html_()), rows_in(page), word):
        assert expected <= {row[0] for row in rows}
        assert any(row[-1].endswith(AWKWARD[1]) for row in rows[:2])
    assert all(name in (tmp_path / "t.txt").read_text("utf-8") for name in expected)
    latex = (tmp_path / "t.tex").read_text("utf-8")
    assert (
        r"\textbackslash{}input\{x\} \$a\$ 5\% \& \#1 \textasciitilde{}\textasciicircum{} &"
        in latex
    )
    assert "\n{}[x] a-{}-b &" in latex
    assert "<" not in latex


def test_etable_takes_our_models(cars, models):
    options = {
        "model_stats": ["N", "r2", "adj_r2", "ll", "fvalue"],
        "coef_fmt": "b* (se) t ci95l ci95u",
    }
    ours, theirs = maketables.ETable(
        [models[0], smf.ols(FORMULAS[0], cars).fit()], **options
    ).df.T.to_numpy()
    assert list(ours) == list(theirs)
    assert "HC1" in maketables.ETable(models).make("tex")


def test_the_base_install_says_what_latex_needs(models, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "maketables", None)
    table = tabulate(models)
    table.save(tmp_path / "t.md")
    assert (tmp_path / "t.md").read_text("utf-8") == table.to_markdown()
    with pytest.raises(plumbfit.MissingExtraError, match="'tables' extra"):
        table.save(tmp_path / "t.tex")
    assert not (tmp_path / "t.tex").exists()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda models: tabulate([]), "no models"),
        (lambda models: tabulate("a.json"), "plumbfit.load"),
        (lambda models: tabulate(models, keep="milage"), "mileage"),
        (lambda models: tabulate(models, drop="make["), "no term"),
        (lambda models: tabulate(models, stars=[5]), "below 1"),
        (lambda models: tabulate(models, stars=0.05), "list of p-values"),
        (lambda models: tabulate(models).save("t.pdf"), "format"),
    ],
)
def test_bad_requests_to_tabulate(models, call, message):
    with pytest.raises(InputError, match=message):
        call(models)


def run(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_the_table_command(models, tmp_path):
    paths = [tmp_path / "a.json", tmp_path / "b.json"]
    for model, path in zip(models, paths, strict=True):
        model.save(path)
    expected = tabulate(models, ["age"], labels={"age": "Age (a=b)"}, stars=[0.05], digits=1)
    options = "--keep", "age", "--label", "age=Age (a=b)", "--stars", "0.05", "--digits", 1
    assert run("table", *paths, *options).stdout == f"{expected}\n"
    run("table", *paths, *options, "-o", tmp_path / "t.tex")
    assert (tmp_path / "t.tex").read_text("utf-8") == expected.to_latex()
    assert "is an input" in run("table", *paths, "-o", paths[0], code=2).stderr


def test_the_fit_command_compares_and_chooses(tmp_path):
    beside = run("fit", FORMULAS[0], CARS, "--beside", FORMULAS[1], "--table", tmp_path / "t.txt")
    expected = tabulate([fit(formula, CARS) for formula in FORMULAS])
    assert beside.stdout == (tmp_path / "t.txt").read_text("utf-8") == f"{expected}\n"
    for options, found in (
        (
            "--select backward --criterion cv --folds 3",
            plumbfit.select(FORMULAS[1], CARS, "backward", "cv", folds=3),
        ),
        (
            "--cv l1 --one-se --standardize --order sold",
            plumbfit.cross_validate(
                FORMULAS[1], CARS, rule="one-se", standardize=True, order="sold"
            ),
        ),
    ):
        figures = json.loads(run("fit", FORMULAS[1], CARS, "--json", *options.split()).stdout)
        assert (figures["params"], figures["p"]) == (found.model.params, None)
    assert (
        "does not apply"
        in run("fit", FORMULAS[1], CARS, "--select", "best", "--l1", 1, code=2).stderr
    )
