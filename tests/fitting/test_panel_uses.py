"""What can be done with a model that has absorbed effects, and what is refused."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, quietly
from panel_data import Textbook, batches, panel

import plumbfit
from plumbfit import Cluster, InputError, UnavailableError
from plumbfit.core.absorbing import sums

NO_VALUE = "have no value for them"


def test_fixed_effects_add_up_to_the_predictions():
    data = panel(parts=2).with_columns(pl.col("x") + 1000, worker=pl.format("w{}", "worker"))
    model = plumbfit.fit("y ~ x | worker + firm + kind^year", batches(data))
    table = model.fixed_effects()
    assert table.columns == ["effect", "level", "n", "value"]
    assert table.group_by("effect").agg(pl.col("n").sum())["n"].to_list() == [len(data)] * 3
    values = {(effect, level): value for effect, level, _, value in table.rows()}
    assert values["firm", "0"] == values["firm", "8"] == values["kind:year", "a:0"] == 0
    totals = [
        values["worker", w] + values["firm", str(f)] + values["kind:year", f"{k}:{t}"]
        for w, f, k, t in data["worker", "firm", "kind", "year"].rows()
    ]
    assert_allclose(totals + model.coef[0] * data["x"].to_numpy(), model.predict(data), atol=1e-9)
    assert "2 unconnected parts" in str(model)
    assert "worker (60 levels), firm (16 levels), kind:year (15 levels); within R²" in str(model)


def test_new_and_unconnected_levels_are_never_scored():
    data = panel(parts=2)
    model = plumbfit.fit("y ~ x | worker + firm", data)
    rows = {"x": [1.0] * 4, "worker": [0, 0, None, 1], "firm": [1, 9, 1, 9]}
    with pytest.warns(plumbfit.PlumbfitWarning, match=NO_VALUE):
        assert np.isnan(model.predict(rows)).tolist() == [False, True, True, False]
    rows = {"x": [1.0, 1.0], "worker": [0, 60], "firm": [1, 1]}
    with pytest.raises(InputError, match="worker has the level 60 at row 1"):
        model.predict(rows)
    with pytest.warns(plumbfit.PlumbfitWarning, match="1 row has a level"):
        assert np.isnan(model.predict(rows, unseen="nan")).tolist() == [False, True]


def test_age_period_and_cohort_must_agree():
    data = panel().with_columns(age=pl.col("year") - pl.col("firm"))
    data = data.filter(pl.len().over("age") > 1)
    model = plumbfit.fit("y ~ x | age + year + firm", data)
    assert_allclose(
        model.residuals(data), Textbook(data, ["x"], ["age", "year", "firm"]).residuals, atol=1e-11
    )
    with pytest.warns(plumbfit.PlumbfitWarning, match=NO_VALUE):
        assert np.isnan(model.predict({"x": [0], "age": [0], "year": [1], "firm": [2]})).all()


@pytest.mark.parametrize("loose_parts", [2, 256])
def test_updates_merges_files_and_pickles(loose_parts, monkeypatch, tmp_path):
    monkeypatch.setattr(sums, "_LOOSE_PARTS", loose_parts)
    data = panel().with_columns(firm=pl.format("f{}", "firm")).sort("kind", descending=True)
    text = "y ~ x + kind | worker + firm"
    whole, (first, second) = plumbfit.fit(text, data), (data[:150], data[150:])
    data.write_csv(tmp_path / "panel.csv")
    with quietly(DEPENDENT, "only one level"):
        early, late = plumbfit.fit(text, first), plumbfit.fit(text, second)
    others = [early.update(second), early + late, pickle.loads(pickle.dumps(early)).update(second)]
    others += [
        plumbfit.fit(text, source) for source in (tmp_path / "panel.csv", iter(batches(data)))
    ]
    for model in others:
        assert (model.terms, model.df_resid) == (whole.terms, whole.df_resid)
        assert_allclose([model.coef, model.se], [whole.coef, whole.se], rtol=1e-12)
        assert_allclose(model.predict(data), whole.predict(data), atol=1e-11)
    with pytest.raises(InputError, match="formulas differ"):
        whole + plumbfit.fit("y ~ x + kind | worker", data)


def test_weights_may_come_with_an_update():
    data = panel()
    weights = np.where(np.arange(len(data)) < 100, 1.0, data["w"])
    model = plumbfit.fit("y ~ x | worker + firm", data[:100]).update(
        data[100:], weights=weights[100:]
    )
    expected = Textbook(data.with_columns(w=weights), ["x"], ["worker", "firm"], "w")
    assert_allclose([model.coef, model.se], [expected.coef, expected.se], rtol=1e-12)


def test_missing_levels_zero_weights_and_where():
    data = panel().with_row_index("row")
    holed = data.with_columns(
        firm=pl.when(pl.col("row") != 3).then("firm"), w=pl.col("w") * (pl.col("row") != 4)
    )
    with pytest.warns(plumbfit.PlumbfitWarning, match=r"firm: 1"):
        model = plumbfit.fit(
            "y ~ x | worker + firm", holed, weights="w", where="row > 2", cov="HC1"
        )
    expected = plumbfit.fit("y ~ x | worker + firm", data[5:], weights="w", cov="HC1")
    assert_allclose([model.coef, model.se], [expected.coef, expected.se], rtol=1e-12)


@pytest.mark.parametrize(
    "term", ["treated:C(year, contr.treatment(2))", "C(year, contr.treatment(2)):treated"]
)
@pytest.mark.parametrize("dtype", [pl.Int64, pl.Boolean])
def test_an_event_study_has_no_term_for_its_baseline(term, dtype):
    data = panel().with_columns(treated=(pl.col("worker") < 25).cast(dtype))
    leads = {f"t{t}": pl.col("treated") * 1.0 * (pl.col("year") == t) for t in (0, 1, 3, 4)}
    expected = Textbook(data.with_columns(**leads), list(leads), ["worker", "year"])
    model = plumbfit.fit(f"y ~ {term} | worker + year", data)
    assert_allclose([model.coef, model.se], [expected.coef, expected.se], rtol=1e-11)


def test_effects_alone_and_the_dot():
    data = panel()
    model, expected = (
        plumbfit.fit("y ~ 1 | worker + firm", data),
        Textbook(data, ["x"], ["worker", "firm"]),
    )
    with quietly(DEPENDENT):
        plain = plumbfit.fit("y ~ C(worker) + C(firm)", data)
    assert (model.terms, model.df_resid) == ([], expected.df + 1)
    assert_allclose(model.predict(data), plain.predict(data), atol=1e-11)
    assert_allclose(model.to_dict()["r2"], plain.r2)
    assert plumbfit.fit("y ~ . | worker", data["y", "x", "worker", "u"]).terms == ["x", "u"]


def test_penalties_and_solvers_leave_the_effects_free():
    data = panel()
    within = data.with_columns(pl.col("x", "u", "y") - pl.col("x", "u", "y").mean().over("worker"))
    for options in {"l2": 0.3}, {"l1": 0.5}, {"solver": "gd"}, {"solver": "sgd"}:
        with quietly("converge"):
            model = plumbfit.fit("y ~ x + u | worker", data, **options)
            expected = plumbfit.fit("y ~ 0 + x + u", within, **options)
        assert_allclose(model.coef, expected.coef, rtol=1e-5)
        assert_allclose(model.residuals(data), expected.residuals(within), atol=1e-4)


def test_conclusions_are_those_of_the_indicator_columns():
    data = panel().with_columns(wage=(pl.col("y") / 5).exp())
    model = plumbfit.fit("log(wage) ~ x * kind + I(u**2) | worker + year", data)
    plain = plumbfit.fit("log(wage) ~ x * kind + I(u**2) + C(worker) + C(year)", data)
    for figures in (
        lambda m: m.estimate("x / I(u**2)")["estimate", "se", "p"],
        lambda m: m.contrasts("kind", data)["estimate", "se", "p"],
        lambda m: m.effects(data, ["x", "u", "kind"])["estimate", "se"],
        lambda m: m.anova(2).filter(~pl.col("term").str.starts_with("C("))["df", "sum_sq", "f"],
        lambda m: m.anova(3).filter(~pl.col("term").str.starts_with("C("))["df", "sum_sq", "f"],
        lambda m: m.predict(data, scale="original"),
    ):
        assert_allclose(figures(model), figures(plain), rtol=1e-9)
    small = plumbfit.fit("log(wage) ~ x + kind + I(u**2) | worker + year", data)
    assert_allclose(plumbfit.anova(small, model)["f"][1], model.test("x:kind").f, rtol=1e-9)
    for fewer, written in ("x | worker", "x + C(worker)"), ("x", "x"):
        pairs = (fewer, model), (written, plain)
        tables = [plumbfit.anova(plumbfit.fit(f"log(wage) ~ {f}", data), m) for f, m in pairs]
        assert_allclose(tables[0][:, 1:], tables[1][:, 1:], rtol=1e-9)
    with pytest.raises(InputError, match="different effects"):
        plumbfit.anova(plumbfit.fit("log(wage) ~ x | firm", data), model)
    with pytest.raises(InputError, match="not nested"):
        plumbfit.anova(*(plumbfit.fit(f"y ~ {f} | worker", data) for f in ("u", "x * kind")))
    for scale in "target", "original":
        means = [m.means("kind", data[::3], by="year", scale=scale) for m in (model, plain)]
        assert means[0].columns == ["year", "kind", "estimate"]
        assert_allclose(means[0]["estimate"], means[1]["estimate"], rtol=1e-9)
    with pytest.raises(UnavailableError, match="absorbed effects"):
        model.means("kind", data, balanced=True)
    assert_allclose(model.design(data)["x"], data["x"])


def test_serial_correlation_and_smearing_beyond_the_sample(rng):
    worker, year = np.divmod(np.arange(18_000), 30)
    x, steps = rng.normal(size=(2, 18_000))
    wage = np.exp(x / 4 + worker / 150 + steps.reshape(-1, 30).cumsum(axis=1).ravel() / 10)
    data = {"wage": wage, "x": x, "worker": worker, "year": year}
    model = plumbfit.fit("log(wage) ~ x | worker", data, panel="worker", order="year")
    assert "serial correlation (0." in str(model)
    expected = np.exp(model.predict(data)) * np.exp(model.residuals(data)).mean()
    assert_allclose(model.predict(data, scale="original"), expected, rtol=0.004)


def test_several_formulas_side_by_side():
    texts = ["y ~ x", "y ~ x | worker + year", "y ~ x | worker | d ~ z"]
    models = plumbfit.fit_many(texts, panel(), cov=Cluster("worker"))
    for text, model in zip(texts, models, strict=True):
        assert model.summary() == plumbfit.fit(text, panel(), cov=Cluster("worker")).summary()
    table = str(plumbfit.tabulate(models))
    assert f"{models[1].r2_within:.3f}" in table
    assert "uncentred" not in table


def test_what_cannot_be_right_is_refused():
    data, text = panel(), "y ~ x | worker + firm"
    for call in (
        lambda: plumbfit.fit_groups(text, data, "kind"),
        lambda: plumbfit.fit_rolling(text, data, 30),
        lambda: plumbfit.cross_validate(text, data),
        lambda: plumbfit.objective(text, data),
        lambda: plumbfit.select(text, data),
    ):
        with pytest.raises(InputError, match=r"after a \|"):
            call()
    model = plumbfit.fit(text, data)
    for method in model.interval, model.diagnostics:
        with pytest.raises(UnavailableError, match="absorbed effects"):
            method(data)
    with pytest.raises(UnavailableError, match="needs absorbed effects"):
        plumbfit.fit("y ~ x", data).fixed_effects()


@pytest.mark.parametrize(
    "end", ["", "a |", "a | b", "a * b", "a - b", "1", ".", "a[x]", "d ~ z | a", "a +"]
)
def test_bad_effects_are_refused(end):
    with pytest.raises(InputError, match=r"absorbed effect"):
        plumbfit.fit(f"y ~ x | {end}", panel())
