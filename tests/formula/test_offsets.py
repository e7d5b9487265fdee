"""offset(), against the fit of the target less it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import DROPPED, quietly
from term_checks import check_travels
from typer.testing import CliRunner

import plumbfit
from plumbfit import InputError, fit
from plumbfit.cli.main import app

WITH, LESS = "log(y) ~ x + g + offset(log(size))", "I(log(y) - log(size)) ~ x + g"


@pytest.fixture
def table(rng):
    x, size, g = rng.normal(size=300), rng.gamma(4, size=300), rng.choice(["a", "b", "c"], 300)
    y = size * np.exp(x / 2 + (g == "a") + rng.normal(size=300) / 4)
    return pd.DataFrame({"x": x, "size": size, "g": g, "y": y, "t": range(300)})


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_the_fit_is_of_the_difference_and_predictions_add_it_back(table, cov):
    table.loc[0, "size"] = np.nan
    with quietly(DROPPED):
        model, less = (fit(formula, table, cov=cov) for formula in (WITH, LESS))
    assert (model.terms, model.n, model.target) == (less.terms, 299, "log(y)")
    assert_allclose([*model.coef, *model.se, model.r2], [*less.coef, *less.se, less.r2])
    assert "offset(log(size)) has a coefficient of 1" in str(model.summary())
    offset, new = np.log(table["size"]).to_numpy(), table.drop(columns="y")
    assert_allclose(model.predict(new), less.predict(new) + offset)
    assert_allclose(model.residuals(table), np.log(table.y) - model.predict(table))
    assert_allclose(
        model.interval(new)[:, :3], less.interval(new)[:, :3].to_numpy() + offset[:, None]
    )
    assert model.score(table) == pytest.approx(model.r2)
    smearing = np.nanmean(np.exp(model.residuals(table)))
    assert_allclose(model.predict(new, scale="original"), np.exp(model.predict(new)) * smearing)


def test_offsets_add_and_may_lag(table):
    with quietly(DROPPED):
        model = fit("y ~ offset(lag(y)) + offset(2 * x)", table, order="t")
    assert_allclose(model.coef, [(table.y.diff() - 2 * table.x).mean()])


def test_files_and_sql(table, tmp_path, engine):
    model = fit(WITH, table)
    table.loc[0, "size"] = np.nan
    check_travels(model, table, tmp_path, engine)


def test_the_command_scores_the_same(table, tmp_path):
    table.to_csv(data := tmp_path / "t.csv", index=False)
    scores = []
    for formula in (WITH, LESS):
        fit(formula, table).save(path := tmp_path / "m.json")
        scores.append(CliRunner().invoke(app, ["score", str(path), str(data)]).output)
    assert scores[0] == scores[1]
    assert "Within the 95% interval" in scores[0]


def test_means_and_effects(table):
    model = fit(WITH, table)
    for column, values in (("g", ["a", "c"]), ("size", [1.0, 3.0])):
        for scale in ("target", "original"):
            set_to = (model.predict(table.assign(**{column: v}), scale=scale) for v in values)
            found = model.means(column, table, at=values, scale=scale)["estimate"]
            assert_allclose(found, list(map(np.mean, set_to)))
    assert_allclose(model.contrasts("g", table)["se"], fit(LESS, table).contrasts("g", table)["se"])
    both = fit("y ~ x + offset(3 * x)", table).effects(table)
    assert_allclose(both[0, 2:4], fit("y ~ x", table).effects(table)[0, 2:4])


def test_other_ways_to_fit(table):
    for run in (
        lambda f: (fit(f, table[:99]) + fit(f, table[99:200])).update(table[200:]).coef,
        lambda f: plumbfit.fit_groups(f.replace("+ g", ""), table, "g")[:, 2:],
        lambda f: plumbfit.fit_rolling(f, table, 50)[:, 1:],
        lambda f: plumbfit.cross_validate(f, table).mse,
        lambda f: fit(f.replace("+ g", "") + " | g", table).coef,
    ):
        assert_allclose(run(WITH), run(LESS), rtol=1e-8)
    chosen = plumbfit.select(f"{WITH} + t", table).model
    assert_allclose(chosen.predict(table), fit(WITH, table).predict(table))
    absorbed = fit("log(y) ~ x + offset(log(size)) | g", table)
    assert_allclose(absorbed.predict(table), fit(WITH, table).predict(table))


def test_pictures_say_what_they_draw(table):
    plot = pytest.importorskip("plumbfit.plot")
    model = fit("y ~ x + offset(size)", table)
    figure = plot.fit(model, table)
    assert figure.layout.yaxis.title.text == "y less offset(size)"
    assert_allclose(next(t.y for t in figure.data if t.mode == "markers"), table.y - table["size"])
    assert "+ offset(size)" in plumbfit.report(model, table).html


def test_refusals(table):
    for message, call in {
        "a term of its own": lambda: fit("y ~ x:offset(size)", table),
        "before any": lambda: fit("y ~ 1 | x ~ offset(size)", table),
        "stand on its own": lambda: fit("y ~ I(offset(x) + 1)", table),
        r"offset\(log\(x\)\) is undefined at row": lambda: fit("y ~ offset(log(x))", table),
        "formulas differ": lambda: fit(WITH, table) + fit("log(y) ~ x + g", table),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
