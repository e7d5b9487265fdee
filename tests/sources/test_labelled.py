"""Stata, SPSS and SAS files, as another library writes them."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars_readstat
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import plumbfit
from plumbfit import InputError, fit

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")

LABELS = {1: "none", 2: "some", 3: "degree", 9: "refused"}
WRITERS = {".dta": pyreadstat.write_dta, ".sav": pyreadstat.write_sav}


@pytest.fixture
def frame(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, educ = rng.standard_normal(300), rng.choice(list(LABELS), 300)
    others = {"town": rng.choice(["Köln", "Bonn"], 300), "age": rng.integers(18, 90, 300)}
    return pd.DataFrame({"y": x + educ + rng.standard_normal(300), "x": x, "educ": educ} | others)


@pytest.fixture(params=WRITERS)
def file(frame, request):
    labels = {"educ": LABELS, "age": {89: "89 or older"}}
    WRITERS[request.param](frame, name := f"survey{request.param}", variable_value_labels=labels)
    return name


def named(frame):
    return frame.assign(educ=pd.Categorical(frame.educ.map(LABELS), list(LABELS.values())))


def test_labels_name_the_levels_in_the_order_of_their_codes(file, frame):
    formula = "y ~ x + educ + age + town"
    model, right = fit(formula, file, cov="HC1"), fit(formula, named(frame), cov="HC1")
    assert model.terms == right.terms
    assert_allclose([model.coef, model.se], [right.coef, right.se])
    assert_allclose(right.predict(file), right.predict(named(frame)))
    groups = plumbfit.fit_groups("y ~ x", file, "educ")
    assert set(groups["educ"]) == set(LABELS.values())
    assert fit("y ~ C(age)", file).terms[-1] == "C(age)[T.89 or older]"


def test_arithmetic_and_a_model_of_codes_take_the_codes(file, frame):
    for formula in ("educ ~ x", "y ~ log(educ)"):
        assert fit(formula, file).params == pytest.approx(fit(formula, frame).params)
    for formula in ("y ~ educ", "y ~ C(educ)"):
        assert_allclose(fit(formula, frame).predict(file), fit(formula, frame).predict(frame))


@pytest.mark.parametrize(
    "option",
    [{"where": "educ != 9"}, {"where": "educ != 'refused'"}, {"na": 9}, {"na": "refused"}],
    ids=str,
)
def test_rows_are_left_out_by_code_or_by_label(file, frame, option):
    kept = frame[frame.educ != 9]
    for formula, table in (("y ~ educ", named(kept)), ("y ~ I(educ)", kept)):
        assert fit(formula, file, **option).params == pytest.approx(fit(formula, table).params)


def test_one_late_code_without_a_label_makes_the_column_numbers(frame):
    long = pd.concat([frame] * 400 + [frame[:1].assign(educ=4)])
    pyreadstat.write_dta(long, "long.dta", variable_value_labels={"educ": LABELS})
    model = fit("y ~ educ + x", "long.dta")
    assert model.params == pytest.approx(fit("y ~ educ + x", long).params)
    assert_allclose(model.predict("long.dta"), model.predict(long))


def test_missing_values_of_each_kind_and_a_label_used_twice(frame):
    labels = {"educ": LABELS | {3: "some"}, "town": {"Bonn": "BN"}}
    pyreadstat.write_sav(frame, "a.sav", variable_value_labels=labels, missing_ranges={"educ": [9]})
    model = fit("y ~ educ + town", "a.sav")
    assert model.terms[1:] == ["educ[T.some (2)]", "educ[T.some (3)]", "town[T.Köln]"]
    assert model.n == (frame.educ != 9).sum()
    tagged = frame.assign(educ=frame.educ.astype(object).replace(9, "a"))
    labels = {"educ": LABELS | {"a": "no answer"}}
    pyreadstat.write_dta(
        tagged, "a.dta", variable_value_labels=labels, missing_user_values={"educ": ["a"]}
    )
    model = fit("y ~ educ", "a.dta")
    assert (model.terms[1:], model.n) == (
        ["educ[T.some]", "educ[T.degree]"],
        (frame.educ != 9).sum(),
    )


@pytest.mark.parametrize(
    ("unit", "step"), [("td", "D"), ("tm", "MS"), ("tq", "QS"), ("th", "6MS"), ("tw", "7D")]
)
def test_statas_dates_and_periods(frame, unit, step):
    dates = pd.date_range("1959-01-01", periods=52, freq=step).delete(7)
    dated = frame[:51].assign(t=dates)
    dated.to_stata("t.dta", convert_dates={"t": unit}, write_index=False)
    assert fit("y ~ t", "t.dta").params == pytest.approx(fit("y ~ t", dated).params)
    if unit != "td":  # a period that is left out is a gap
        counted, cov = dated.assign(t=np.delete(np.arange(52), 7)), plumbfit.NeweyWest(3)
        assert_allclose(*(fit("y ~ x", d, order="t", cov=cov).se for d in ("t.dta", counted)))


def test_statas_years_are_numbers(frame):
    dated = frame[:30].assign(t=pd.date_range("1990", periods=30, freq="YS"))
    dated.to_stata("t.dta", convert_dates={"t": "ty"}, write_index=False)
    years = dated.assign(t=np.arange(1990, 2020))
    assert fit("y ~ t", "t.dta").params == pytest.approx(fit("y ~ t", years).params)


def test_sas_with_a_catalog_beside_it(frame, monkeypatch):
    frame = frame.drop(columns="town")
    pyreadstat.write_xport(frame, "a.xpt", variable_format={"educ": "EDUC"})
    assert fit("y ~ .", "a.xpt").params == pytest.approx(fit("y ~ .", frame).params)
    Path("formats.sas7bcat").touch()  # which only SAS can write
    catalog = {"EDUC": {float(code): text for code, text in LABELS.items()}}
    monkeypatch.setattr(polars_readstat, "read_sas7bcat", lambda _: catalog)
    assert fit("y ~ .", "a.xpt").params == pytest.approx(fit("y ~ .", named(frame)).params)


@pytest.mark.parametrize("suffix", [".dta", ".sav", ".xpt"])
@pytest.mark.parametrize("kept", [30, -5003])
def test_a_file_that_is_cut_short(frame, suffix, kept):
    (WRITERS | {".xpt": pyreadstat.write_xport})[suffix](frame, path := Path(f"cut{suffix}"))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=f"Cannot read cut{suffix}"):
        fit("y ~ x", path)


@pytest.mark.parametrize("version", [114, 117, 118])
def test_accents_in_each_of_statas_formats(frame, version):
    towns = np.array(["Zürich 1", "Zürich 2", "Bogotá", "", "éééééééé"])[np.arange(300) % 5]
    frame = frame.assign(town=towns, mark=np.where(frame.x > 0, "é", "e"))
    frame = frame.astype({"educ": "int8", "age": "int16", "x": "float32"})
    long = {"convert_strl": ["note"]} if version > 114 else {}
    frame.assign(note="n").to_stata("towns.dta", version=version, **long)
    right = fit("y ~ age + town + mark", frame[frame.town != ""])
    assert fit("y ~ age + town + mark", "towns.dta").params == pytest.approx(right.params)


@pytest.mark.parametrize("step", [1, -1])
def test_labels_in_only_some_files(file, frame, step):
    frame.to_parquet("bare.parquet")
    right = fit("y ~ C(educ)", frame).coef
    assert_allclose(fit("y ~ C(educ)", [file, "bare.parquet"][::step]).coef, right)
