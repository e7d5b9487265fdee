"""Event studies, and the design matrix."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, REFERENCE, ROOT, quietly
from term_checks import check_travels, least_squares

from plumbfit import InputError, PlumbfitWarning, fit, fit_arrays, fit_groups, load

PERIOD = "C(period, contr.treatment(-1))"
OTHERS = [-3, -2, 0, 1, 2]


@pytest.fixture
def study(rng):
    unit, period = np.divmod(np.arange(240), 6)
    table = pd.DataFrame({"unit": unit, "period": period - 3, "treated": unit % 2})
    return table.assign(y=unit / 9 + table.treated * (period > 2) + rng.normal(size=240))


def effects_by_hand(study):
    gaps = study.pivot_table("y", "period", "treated").diff(axis=1)[1]
    return (gaps - gaps[-1])[OTHERS]


@pytest.mark.parametrize("kind", [int, bool])
@pytest.mark.parametrize("controls", ["C(unit) + C(period)", "treated + C(period)"])
def test_the_baseline_is_left_out(study, kind, controls):
    model = fit(f"y ~ {controls} + treated:{PERIOD}", study.astype({"treated": kind}))
    assert model.terms[-5:] == [f"treated:{PERIOD}[T.{period}]" for period in OTHERS]
    assert_allclose(model.coef[-5:], effects_by_hand(study))


@pytest.mark.needs_reference
def test_absorbed_effects_equal_fixest():
    case = json.loads((REFERENCE / "panel" / "expected.json").read_text())["event_study"]
    model = fit(case["formula"], REFERENCE / "panel" / case["data"])
    assert_allclose([model.coef, model.se], [case["coef"], case["se"]], rtol=1e-9)


def test_with_no_other_term(study, tmp_path, engine):
    model = fit(f"y ~ {PERIOD}:treated", study)
    columns = (study.treated * (study.period == period) for period in OTHERS)
    assert_allclose(model.coef, least_squares(study.y, *columns))
    check_travels(model, study, tmp_path, engine)


@pytest.mark.parametrize(
    "terms",
    [
        "treated:C(period)",
        f"unit:{PERIOD}",
        f"I(unit / 39):{PERIOD}",
        f"{PERIOD} / treated",
        f"0 + {PERIOD}",
    ],
)
def test_other_terms_keep_every_level(study, terms):
    assert sum("[-1]" in term for term in fit(f"y ~ {terms}", study).terms) == 1


@pytest.mark.parametrize("controls", ["+ C(unit) + C(period)", "| unit + period"])
def test_a_dose_gives_the_same_differences(study, controls):
    with pytest.warns(PlumbfitWarning, match="NaN"):
        model = fit(f"y ~ I(2 * treated):{PERIOD} {controls}", study)
    assert_allclose(2 * model.coef[-6:], np.insert(effects_by_hand(study), 2, np.nan))


def test_groups_and_updates_leave_out_what_a_fit_would(study):
    formula, dosed = f"y ~ treated:{PERIOD}", study.assign(treated=study.unit / 9)
    model = fit(formula, study)
    assert_allclose(fit_groups(formula, study.assign(k=1), "k").row(0)[3:], model.coef)
    assert model.update(dosed).params == pytest.approx(fit(formula, [study, dosed]).params)


def test_an_earlier_file_keeps_its_terms():
    model = load(ROOT / "tests" / "saved_models" / "earlier" / "slope_in_every_level.json")
    new = {"x": [1.0, 1.0], "g": ["a", "b"], "pi": [0.0, 2.0]}
    more = model.update({"x": [0.0, 1.0], "g": ["a", "b"], "pi": [1.0, 0.0], "y": [5.0, 4.0]})
    assert more.terms == model.terms
    assert_allclose(model.predict(new), [1 + 2, 1 + 3 + 4 * 2**2])


def test_the_plot_shows_the_baseline(study):
    plot = pytest.importorskip("plumbfit.plot")
    model = fit(f"y ~ C(unit) + C(period) + treated:{PERIOD}", study)
    points, baseline = plot.event_study(model, level=0.9).data
    assert (list(points.x), baseline.x, baseline.y) == (OTHERS, (-1,), (0,))
    assert_allclose(points.y + points.error_y.array, model.conf_int(0.9)[-5:, 1])
    with quietly(DEPENDENT):
        shared = fit(f"y ~ C(unit) + {PERIOD} + treated:{PERIOD}", study)
    assert_allclose(plot.event_study(shared).data[0].y, effects_by_hand(study))
    absorbed = fit(f"y ~ treated:{PERIOD} | unit + period", study)
    assert_allclose(plot.event_study(absorbed).data[0].y, effects_by_hand(study))
    words = study.assign(period="<b>" + (study.period + 3).astype(str))
    figure = plot.event_study(fit("y ~ treated * period", words))
    assert figure.layout.xaxis.ticktext[0] == "&lt;b&gt;0"
    for formula, message in {
        "y ~ unit": "one coefficient for each period",
        "y ~ C(unit) + C(period)": "Say which term",
        "y ~ treated:C(period)": "no baseline",
    }.items():
        with pytest.raises(InputError, match=message):
            plot.event_study(fit(formula, study))


def test_the_design_has_a_column_for_each_term(study, arrays):
    model = fit("y ~ I(unit**2) + C(treated):unit", study)
    design = model.design({"unit": [3, 2, None], "treated": [0, 1, 1]})
    assert design.columns == model.terms
    assert_allclose(design, [[1, 9, 3, 0], [1, 4, 0, 2], [np.nan] * 4])
    model = fit("y ~ 0 + C(period) + ns(unit, 3)", study)
    assert_allclose(np.linalg.lstsq(model.design(study), study.y)[0], model.coef)
    X, y = arrays
    assert (fit_arrays(X, y).design(X).to_numpy() == np.c_[np.ones(len(y)), X]).all()


def test_each_term_decides_for_itself(study, rng, tmp_path, engine):
    study["x"] = rng.normal(size=240)
    model = fit(f"y ~ treated:{PERIOD} + x:{PERIOD}", study)
    effects = [study.treated * (study.period == period) for period in OTHERS]
    slopes = [study.x * (study.period == period) for period in range(-3, 3)]
    assert_allclose(model.coef, least_squares(study.y, *effects, *slopes))
    check_travels(model, study, tmp_path, engine)


@pytest.mark.parametrize("controls", ["+ C(unit) + C(year)", "| unit + year"])
@pytest.mark.parametrize("terms", [f"arm * {PERIOD}", f"arm:{PERIOD}", f"C(treated):{PERIOD}"])
def test_the_plot_draws_the_gap_between_two_arms(study, terms, controls):
    plot = pytest.importorskip("plumbfit.plot")
    study = study.assign(arm=np.where(study.treated, "pill", "none"), year=study.period)
    with quietly(DEPENDENT):
        points = plot.event_study(fit(f"y ~ {terms} {controls}", study)).data[0]
    assert list(points.x) == OTHERS
    assert_allclose(points.y, effects_by_hand(study))


@pytest.mark.parametrize("never", [-1, -1000, -np.inf])
def test_staggered_starts(study, never):
    plot = pytest.importorskip("plumbfit.plot")
    since = (study.period + study.unit % 4 // 2).where(study.treated == 1, never)
    with quietly(DEPENDENT):
        model = fit("y ~ C(s, contr.treatment(-1)) | unit + period", study.assign(s=since))
    points, times = plot.event_study(model).data[0], [*OTHERS, 3]
    effects = (pd.get_dummies(study[name]).iloc[:, 1:] for name in ("unit", "period"))
    expected = least_squares(study.y, *effects, *(since == time for time in times))
    assert list(points.x) == times
    assert_allclose(points.y, expected[-6:])
