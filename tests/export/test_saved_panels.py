"""Models with absorbed effects or instruments, in files, expressions, pages and the command."""

import json
from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, quietly
from panel_data import panel
from saved_fits import SAVED
from typer.testing import CliRunner

import plumbfit
from plumbfit import Cluster, InputError, PlumbfitWarning, UnavailableError
from plumbfit.cli.main import app
from plumbfit.export.schema import checksum

NO_PREDICTION = "have no value for them", "cannot determine", "has not seen"
FORMULAS = [
    "y ~ x + u + town | worker + firm + kind:year",
    "y ~ x | d ~ z + z2",
    "y ~ x + kind | worker | d ~ z",
    "y ~ 1 | firm",
]


def fitted(text, **options):
    with quietly(DEPENDENT):
        return plumbfit.fit(text, panel(parts=2), **options)


def new_rows():
    """With an unconnected firm, a new worker, a changed town and a missing year."""
    rows = panel(parts=2)[:12]
    rows[0, "firm"], rows[1, "worker"] = (rows[0, "firm"] + 8) % 16, 999
    rows[2, "town"], rows[3, "year"] = 99, None
    return rows


def predictions(model):
    with quietly(*NO_PREDICTION):
        return model.predict(new_rows(), unseen="nan")


@pytest.mark.parametrize("text", FORMULAS)
@pytest.mark.parametrize("moments", [None, False])
def test_a_file_gives_the_same(text, moments, tmp_path):
    model = fitted(text, cov=Cluster("worker"), weights="w")
    model.save(tmp_path / "a.json", moments)
    plumbfit.load(tmp_path / "a.json").save(tmp_path / "b.json")
    loaded = plumbfit.load(tmp_path / "b.json")
    assert_allclose(predictions(loaded), predictions(model), atol=1e-12)
    assert_allclose([*loaded.coef, loaded.r2], [*model.coef, model.r2], rtol=1e-15)
    if text != FORMULAS[1]:
        assert_allclose(loaded.fixed_effects()["value"], model.fixed_effects()["value"], atol=1e-12)
    if moments is None:
        assert (loaded.summary(), loaded.df_resid) == (model.summary(), model.df_resid)
        assert loaded.with_cov("classical").summary() == model.with_cov("classical").summary()
    with pytest.raises(UnavailableError, match=r"Fit it again|no moments"):
        loaded.update(panel())


def test_a_file_of_this_format_opens():
    model, fresh = plumbfit.load(SAVED / "version_2_panel.json"), fitted(FORMULAS[2], cov="HC1")
    assert_allclose([model.se, model.coef], [fresh.se, fresh.coef], rtol=1e-9)
    assert_allclose(model.first_stage["f"], fresh.first_stage["f"], rtol=1e-9)
    assert_allclose(predictions(model), predictions(fresh), rtol=1e-9)


@pytest.mark.parametrize("field", ["levels", "counts", "values", "marks", "gaps"])
def test_a_damaged_effect_is_refused(field, tmp_path):
    fitted(FORMULAS[0]).save(path := tmp_path / "m.json")
    assert_refused_after(lambda structure: structure["effects"][0][field].pop(), path)


def assert_refused_after(damage, path):
    content = json.loads(path.read_text())
    damage(content["structure"])
    own = {k: v for k, v in content.items() if k not in ("format", "version", "checksum")}
    path.write_text(json.dumps(content | {"checksum": checksum(own)}))
    with pytest.raises(InputError, match="damaged"):
        plumbfit.load(path)


def test_the_privacy_rule_covers_effects(tmp_path):
    data, path = panel(), tmp_path / "m.json"
    rare = data[:3].with_columns(
        worker=pl.Series([700, 700, 800]), town=4321, y=98765.0 + pl.col("y")
    )
    with quietly(DEPENDENT):
        model = plumbfit.fit(
            "y ~ x + town | worker", pl.concat([data, rare], how="vertical_relaxed")
        )
    with pytest.warns(PlumbfitWarning, match="worker = 700 has only two rows.* predicts NaN"):
        model.save(path)
    content = json.loads(path.read_text())
    (effect,) = content["structure"]["effects"]
    values, gaps = (
        dict(zip(effect["levels"][0], effect[k], strict=True)) for k in ("values", "gaps")
    )
    assert (values[800], gaps[700], gaps[800]) == (0, [None], [None])
    model.save(path, moments=True)
    assert_allclose(plumbfit.load(path).predict(rare[:2]), model.predict(rare[:2]))
    flagged = data.with_columns(once=pl.int_range(pl.len()) == 5)
    with pytest.warns(PlumbfitWarning, match="once singles out"):
        plumbfit.fit("y ~ x + once | worker", flagged).save(path)
    (early := plumbfit.fit("y ~ x | firm", data[1:])).save(path)
    with pytest.raises(InputError, match="1 new row"):
        early.update(data[:1]).save(path)


@pytest.mark.parametrize("text", FORMULAS[:3])
def test_expressions(engine, text):
    model, rows = fitted(text), new_rows().drop("z", "z2")
    expected = predictions(model)
    assert np.isnan(expected).sum() == {FORMULAS[0]: 4, FORMULAS[1]: 0, FORMULAS[2]: 1}[text]
    assert_allclose(engine.scores(model, rows), expected, atol=1e-11)


@pytest.mark.parametrize("text", FORMULAS)
def test_the_report_and_the_explanation(text):
    model = fitted(text)
    line = "Two-stage" if "~ z" in text else "Absorbed"
    assert line in plumbfit.report(model, panel(parts=2)).html
    assert ("first stage" if "~ z" in text else "absorbed effects") in model.explain()


def test_the_command(tmp_path):
    panel().write_csv(data := str(tmp_path / "panel.csv"))
    saved, text = str(tmp_path / "m.json"), FORMULAS[2]
    model = plumbfit.fit(text, data, cov=Cluster("worker"))

    def run(*arguments):
        result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    assert "within R²" in run("fit", text, data, "--cluster", "worker", "--save", saved)
    shown = json.loads(run("show", saved, "--json"))
    assert_allclose([*shown["se"], shown["r2_within"]], [*model.se, model.r2_within], rtol=1e-12)
    assert_allclose(shown["first_stage"]["f"], model.first_stage["f"], rtol=1e-12)
    scored = pl.read_csv(run("predict", saved, data).encode())
    assert_allclose(scored["predicted_y"], model.predict(data), atol=1e-12)


def two_periods(workers):
    rng = np.random.default_rng(0)
    worker, after = np.divmod(np.arange(2 * workers), 2)
    x, y, w = rng.uniform(1, 2, (3, 2 * workers))
    union = np.where(worker == 7, after, worker % 2)  # many are in it, but only one joins
    columns = {"worker": worker, "after": after, "treated": worker % 2, "union": union}
    return pl.DataFrame(columns | {"x": x, "y": y, "w": w})


@pytest.mark.parametrize("workers", [40, 20_000])
def test_a_two_period_panel_keeps_its_errors(workers, tmp_path):
    data, path, text = two_periods(workers), tmp_path / "m.json", "y ~ treated:after + x | worker"
    whole = plumbfit.fit(f"{text} + after", data, cov=Cluster("worker"))
    merged = plumbfit.fit(text, data[:30]) + plumbfit.fit(text, data[30:])
    for model in whole, merged:
        with pytest.warns(PlumbfitWarning, match="worker = 0 has only two rows, and its saved"):
            model.save(path)
        plumbfit.load(path).save(path)
        loaded = plumbfit.load(path)
        assert str(plumbfit.tabulate([loaded])) == str(plumbfit.tabulate([model]))
        assert_allclose(loaded.predict(data), model.predict(data), atol=1e-12)


@pytest.mark.parametrize(("workers", "weights"), [(40, None), (40, "w"), (20_000, None)])
@pytest.mark.parametrize(
    "text",
    [
        "y ~ x + union | worker",
        "y ~ x + I(x + union) | worker + after",
        "union ~ x | worker",
        "y ~ 1 | worker | x ~ union + after",
    ],
)
def test_the_sums_of_one_worker_who_changes_are_not_saved(text, workers, weights, tmp_path):
    with quietly("instruments are weak"):
        model = plumbfit.fit(text, two_periods(workers), weights=weights)
    with pytest.warns(PlumbfitWarning, match="without moments.* mostly within one such level"):
        model.save(path := tmp_path / "m.json")
    assert json.loads(path.read_text())["moments"] is None


def test_more_parts_than_levels_are_refused(tmp_path):
    fitted(FORMULAS[0]).save(path := tmp_path / "m.json")
    assert_refused_after(lambda structure: structure.update(parts=[999] * 3), path)


@pytest.mark.parametrize("level", ["text", 0], ids=["of another type", "repeated"])
def test_impossible_levels_are_refused(level, tmp_path):
    def damage(structure):
        structure["effects"][0]["levels"][0][:2] = 0, level

    fitted("y ~ x | firm").save(path := tmp_path / "m.json")
    assert_refused_after(damage, path)


@pytest.mark.parametrize("workers", [40, 20_000])
@pytest.mark.parametrize("moments", [None, False])
@pytest.mark.parametrize("terms", ["treated * after", "treated * after + x + I(2 * x)"])
def test_a_difference_in_differences_opens_whole(terms, moments, workers, tmp_path):
    data, path = two_periods(workers), tmp_path / "m.json"
    with quietly(DEPENDENT, "shows their mean target, less the terms. If"):
        model = plumbfit.fit(f"y ~ {terms} | worker + after", data)
        model.save(path, moments)
    plumbfit.load(path).save(path)
    loaded = plumbfit.load(path)
    assert_allclose(loaded.predict(data), model.predict(data), atol=1e-12, equal_nan=False)
    with pytest.warns(PlumbfitWarning, match="cannot determine"):
        assert np.isnan(loaded.predict(data.with_columns(treated=1 - pl.col("treated")))).all()


@pytest.mark.parametrize(("sharing", "lost"), [(2, 40), (3, 0)])
def test_a_rare_combination_of_determined_columns_is_omitted(sharing, lost, tmp_path):
    # Many are treated and many are old, but few are both. Omitting those alone would mark them.
    worker = pl.col("worker")
    data = two_periods(40).with_columns(old=(pl.col("treated") == 0) | (worker < 2 * sharing))
    data = data.with_columns(old=pl.col("old") & (worker < 30))
    with quietly(DEPENDENT):
        model = plumbfit.fit("y ~ x + treated + old | worker", data)
    expected = (
        pytest.warns(PlumbfitWarning, match="predicts NaN for 40 of") if lost else nullcontext()
    )
    with expected:
        model.save(path := tmp_path / "m.json", moments=False)
    (effect,) = json.loads(path.read_text())["structure"]["effects"]
    pairs = zip(effect["levels"][0], effect["gaps"], strict=True)
    assert sorted(level for level, gaps in pairs if None in gaps) == list(range(lost))
