"""Means, contrasts and effects, against averages of predictions and textbook formulas."""

import itertools
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import REFERENCE, exact_fit
from scipy import stats
from statsmodels.stats.multitest import multipletests

import plumbfit
from plumbfit import InputError, PlumbfitWarning
from plumbfit.inference.margins.multiplicity import range_tail

FORMULAS = [
    "y ~ x * g + z",
    "y ~ g * h * flag + log(x):z",
    "y ~ 0 + g + x:g + I(x**2) + I(x * z) + I(g == 'b'):z",
    "y ~ ns(x, df=4) * g + poly(z, 3) + bs(log(x + z), df=4)",
    "y ~ x + C(k) * z + pmax(x - 5, 0) + fourier(z, 0.7, 2) + sqrt(x) / scale(z)",
]


@pytest.fixture
def rows(rng):
    n = 400
    table = pd.DataFrame({"x": rng.uniform(1, 9, n), "z": rng.uniform(0, 3, n)})
    table["g"], table["h"] = (
        rng.choice(list("abc"), n, p=[0.5, 0.3, 0.2]),
        rng.choice(list("uv"), n),
    )
    table["flag"], table["k"] = rng.random(n) < 0.4, rng.integers(1, 5, n)
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1400, n), "D")
    table["w"] = rng.uniform(1, 4, n)
    return table.assign(
        y=np.sin(table["x"]) + table["z"] * (table["g"] == "b") + rng.normal(size=n)
    )


def mean_prediction(model, rows, weights=None, **settings):
    return np.average(model.predict(rows.assign(**settings)), weights=weights)


def numbers(table):
    return table.select("estimate", "se").to_numpy()


@pytest.mark.parametrize("formula", FORMULAS)
def test_means_are_means_of_predictions(rows, formula):
    model = plumbfit.fit(formula, rows, weights="w")
    for column, at in ("x", [2, 4.5, 8]), ("z", 1.5), ("g", None), ("flag", None), ("k", None):
        if column in formula.replace("log", "").replace("max", ""):
            for weights in None, rows["w"]:
                found = model.means(column, rows, at=at, weights=weights)
                expected = [
                    mean_prediction(model, rows, weights, **{column: v}) for v in found[column]
                ]
                assert_allclose(found["estimate"], expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("formula", FORMULAS)
def test_effects_are_differences_of_predictions(rows, formula):
    model = plumbfit.fit(formula, rows)
    for column, level, found in model.effects(rows)[:, :3].rows():
        if level is None:
            ends, run = (rows[column] + 1e-6, rows[column] - 1e-6), 2e-6
        else:
            values = sorted(set(rows[column]))
            ends, run = (next(v for v in values if str(v) == level), values[0]), 1
        high, low = (mean_prediction(model, rows, **{column: end}) for end in ends)
        assert found == pytest.approx((high - low) / run, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("cov", ["classical", "HC3", plumbfit.Cluster("day")])
def test_errors_are_those_of_the_mean_row(rows, cov):
    terms = "g + x + I(x**2) + z + g:x + I(x * z)"
    model, info = (
        plumbfit.fit(f"y ~ {terms}", rows, cov=cov),
        patsy.dmatrix(terms, rows).design_info,
    )
    spelt = [name.replace(" ", "") for name in info.column_names]
    order = [spelt.index(term.replace(" ", "")) for term in model.terms]

    def row(**settings):
        return np.asarray(patsy.dmatrix(info, rows.assign(**settings))).mean(axis=0)[order]

    for table, weights in [
        (model.means("x", rows, at=3), row(x=3)),
        (model.contrasts("g", rows, against="b")[1], row(g="c") - row(g="b")),
        (model.effects(rows, "x"), row(x=rows["x"] + 0.5) - row(x=rows["x"] - 0.5)),
    ]:
        expected = [weights @ model.coef, np.sqrt(weights @ model.covariance @ weights)]
        assert_allclose(numbers(table)[0], expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("terms", "origin"), [("x + g", 2.0**40), ("x * g + I(x**2) + x:z + z", 2048)]
)
def test_neither_baseline_nor_centring_matters(rows, terms, origin):
    rows["x"] = np.round(rows["x"] * 64) / 64
    far, other = rows.assign(x=rows["x"] + origin), terms.replace("g", "C(g, contr.treatment('c'))")
    first, second = plumbfit.fit(f"y ~ {terms}", rows), plumbfit.fit(f"y ~ {other}", far)
    for one, two in [
        (first.means("g", rows), second.means("g", far)),
        (first.means("x", rows, at=[2, 7]), second.means("x", far, at=[origin + 2, origin + 7])),
        (first.contrasts("g", rows), second.contrasts("g", far)),
        (first.effects(rows, "x"), second.effects(far, "x")),
    ]:
        assert_allclose(numbers(one), numbers(two), rtol=1e-10, atol=1e-11)


def test_sum_contrasts_change_nothing(rows):
    rows["g"] = pd.Categorical(rows["g"], list("cab"))
    plain, summed = (
        plumbfit.fit(f"y ~ C(g{how}) * x + C(g{how}) * C(quarter(day){how})", rows)
        for how in ("", ", contr.sum")
    )
    for ask in (
        lambda m, _: m.means("g", rows, balanced=True),
        lambda m, how: m.contrasts(f"C(quarter(day){how})", rows),
        lambda m, _: m.effects(rows),
    ):
        assert_allclose(numbers(ask(summed, ", contr.sum")), numbers(ask(plain, "")), rtol=1e-10)
    assert_allclose(summed.anova(3)["sum_sq"], plain.anova(3)["sum_sq"], rtol=1e-10)


def test_long_integers_and_dates_as_levels(rows, rng):
    rows["x"], rows["day"] = 17 * 10**17 + rng.integers(0, 10**5, 400), rows["day"].dt.normalize()
    rows["day"] = rows["day"].min() + pd.to_timedelta(rows["k"], "D")
    model = plumbfit.fit("y ~ x + C(day)", rows)
    for column in "x", "day":
        found = model.means(column, rows, at=(value := rows[column][0]))["estimate"][0]
        assert found == pytest.approx(mean_prediction(model, rows, **{column: value}), rel=1e-12)


@pytest.mark.filterwarnings("ignore::plumbfit.PlumbfitWarning")
def test_absorbed_effects_give_what_their_indicators_do(rows):
    rows["firm"] = np.append(np.arange(399) % 30, 99)
    rows["size"] = np.sqrt(rows["firm"])
    model = plumbfit.fit("y ~ g * x + z * C(k) + size | firm + k", rows)
    whole = plumbfit.fit("y ~ g * x + z * C(k) + size + C(firm)", rows[:-1])
    found = model.effects(rows)
    assert found["column"].to_list() == ["g", "g", "x", "z", "size"]
    assert_allclose(numbers(found), numbers(whole.effects(rows[:-1], ["g", "x", "z", "size"])))
    assert np.isnan(found["estimate"][-1])
    with pytest.raises(plumbfit.UnavailableError, match="absorbed"):
        model.contrasts("k", rows)


def test_instruments(rows):
    rows["d"] = rows["x"] + rows["w"] + rows["y"]
    model = plumbfit.fit("y ~ g | d + I(d**2) ~ x + I(x**2) + w", rows, cov="HC1")
    slope = model.estimate(f"d + {2 * rows['d'].mean()} * I(d**2)")
    assert_allclose(numbers(model.effects(rows[["g", "d"]], "d")), numbers(slope), rtol=1e-10)
    mean = model.estimate("Intercept + 3 * d + 9 * I(d**2)")
    assert_allclose(numbers(model.means("g", rows, at={"d": 3, "g": "a"})), numbers(mean))


def test_every_source_gives_the_same(rows, tmp_path):
    rows.loc[::17, "x"] = np.nan
    rows = rows.sort_values("h")
    with pytest.warns(PlumbfitWarning, match="Dropped"):
        model = plumbfit.fit("y ~ ns(x, df=3) * g + I(x * z)", rows)
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    model.save(tmp_path / "model.json", moments=True)
    sources = [
        lambda: path,
        lambda: pl.scan_csv(path),
        lambda: dd.from_pandas(rows, npartitions=3, sort=False),
        lambda: (rows[k : k + 133] for k in range(0, 400, 133)),
    ]
    for ask in (
        lambda m, data: m.means("x", data, at=[2, 3], by="h"),
        lambda m, data: m.contrasts("g", data, balanced=True),
        lambda m, data: m.effects(data),
    ):
        expected = numbers(ask(model, rows.dropna()))
        for source in sources:
            found = numbers(ask(plumbfit.load(tmp_path / "model.json"), source()))
            assert_allclose(found, expected, rtol=1e-6)


def test_by_at_and_where(rows):
    model = plumbfit.fit("y ~ g * x * z + flag", rows, where="k > 1")
    found = model.means("g", rows, by=["k", "flag"], at={"z": [1, 2], "g": ["c", "a"]})
    assert found[:, :4].rows() == list(itertools.product([2, 3, 4], [False, True], [1, 2], "ca"))
    for k, flag, z, g, value in found[:, :5].rows():
        part = rows[(rows["k"] == k) & (rows["flag"] == flag)]
        assert value == pytest.approx(mean_prediction(model, part, z=z, g=g), rel=1e-11)
    slopes = model.effects(rows, "x", by="g")
    assert_allclose(numbers(slopes)[1], numbers(model.effects(rows[rows["g"] == "b"], "x"))[0])
    all_rows = model.means("g", rows.drop(columns="k"))["estimate"][0]
    assert all_rows == pytest.approx(mean_prediction(model, rows, g="a"))


def test_balanced_means_weigh_levels_alike_with_numbers_at_their_means(rows):
    rows["two"] = 5 * (rows["k"] == 1)
    model = plumbfit.fit("y ~ g * h + flag * x + I(x**2) + two", rows)
    grid = itertools.product("uv", [False, True], [0, 5])
    grid = pd.DataFrame(grid, columns=["h", "flag", "two"]).assign(x=rows["x"].mean())
    found = model.means("g", rows, balanced=True)
    assert_allclose(found["estimate"], [mean_prediction(model, grid, g=g) for g in "abc"])
    found = model.means("g", rows, by="h", balanced=True)
    assert_allclose(
        found["estimate"], [mean_prediction(model, grid, h=h, g=g) for h in "uv" for g in "abc"]
    )


@pytest.mark.filterwarnings("ignore:Dropped")
def test_a_column_is_set_in_its_lags_too(rows):
    rows["t"] = np.arange(400)
    model = plumbfit.fit(
        "y ~ x + lag(log(x)):z + diff(z) + lag(g) + lag(ns(z, df=2), 2)", rows, order="t"
    )

    def mean(**settings):
        return np.nanmean(model.predict(rows.assign(**settings)))

    assert model.means("x", rows, at=2)["estimate"][0] == pytest.approx(mean(x=2))
    slopes = [(mean(**{c: rows[c] + 1e-6}) - mean(**{c: rows[c] - 1e-6})) / 2e-6 for c in "xz"]
    levels = [mean(g=g) - mean(g="a") for g in "bc"]
    assert_allclose(model.effects(rows)["estimate"], slopes + levels, rtol=1e-6)


def test_dates_and_steps(rows):
    model = plumbfit.fit("y ~ year(day) + quarter(day) + x + I(x > 5) + cut(z, [0, 1, 3])", rows)
    found = model.effects(rows)
    assert_allclose(np.sort(numbers(found), 0), np.sort(model.table()[1:, 1:3].to_numpy(), 0))
    assert found["column"].to_list()[:2] == ["year(day)", "quarter(day)"]
    assert model.effects(rows, "x")["column"].to_list() == ["x", "I(x > 5)"]
    quarters = model.contrasts("quarter(day)", rows, against=1)
    assert_allclose(numbers(quarters), numbers(found[1:4]))
    on_day = model.means("day", rows, at="2021-05-01")
    assert on_day["day"].dtype == pl.Datetime
    assert on_day["estimate"][0] == pytest.approx(mean_prediction(model, rows, day="2021-05-01"))
    assert model.means("x", rows)["x"].to_list()[::4] == [rows["x"].min(), rows["x"].max()]


@pytest.mark.filterwarnings("ignore:Some columns depend")
def test_what_is_not_estimable_is_nan(rows):
    rows = rows[(rows["g"] != "c") | (rows["h"] != "v")].assign(double=lambda t: 2 * t["z"] + 1)
    for g in "g", "C(g, contr.treatment('c'))":
        model = plumbfit.fit(f"y ~ {g} * h + x + z + double", rows)
        with pytest.warns(PlumbfitWarning, match="cannot determine g c,"):
            assert model.means("g", rows)["estimate"].is_nan().to_list() == [False, False, True]
        with pytest.warns(PlumbfitWarning, match="cannot determine"):
            assert model.contrasts("g", rows)["p"].is_nan().to_list() == [False, True, True]
        with pytest.warns(PlumbfitWarning, match="cannot determine column z"):
            assert model.effects(rows, ["x", "z"])["se"].is_nan().to_list() == [False, True]


@pytest.mark.filterwarnings("ignore:No standard error")
def test_a_mean_has_a_robust_error_only_if_residuals_can_show_it(rows):
    rows.loc[0, "g"] = "lone"
    model = plumbfit.fit("y ~ x + g", rows, cov="HC1")
    assert model.means("g", rows)["se"].is_nan().to_list() == [False, False, False, True]
    assert model.means("x", rows, at=5)["se"].is_finite().all()
    rows["firm"], rows["x"] = np.arange(400) % 40, rows["x"] + 1000
    model = plumbfit.fit("y ~ x + h + C(firm)", rows, cov=plumbfit.Cluster("firm"))
    assert model.means("h", rows)["se"].is_nan().all()
    assert model.contrasts("h", rows)["se"][0] == pytest.approx(model.se["h[T.v]"])
    rows["arm"] = np.where(rows["firm"] < 2, "few", "many")
    model = plumbfit.fit("y ~ x + arm", rows, cov=plumbfit.Cluster("firm"))
    assert np.isnan(model.means("arm", rows, at="few")["se"][0])
    model = plumbfit.fit(
        "y ~ x + C(arm, contr.treatment('many'))", rows, cov=plumbfit.Cluster("firm")
    )
    assert model.means("arm", rows)["se"].is_nan().to_list() == [True, False]


def test_adjustments(rows):
    model, groups = plumbfit.fit("y ~ C(k)", rows), [part for _, part in rows.groupby("k")["y"]]
    found, expected = model.contrasts("k", rows, level=0.9), stats.tukey_hsd(*groups)
    pairs = np.tril_indices(4, -1)
    assert found["level", "against"].rows() == [(a + 1, b + 1) for a, b in zip(*pairs, strict=True)]
    assert_allclose(found["p"], expected.pvalue[pairs], rtol=1e-7)
    assert_allclose(found["lower"], expected.confidence_interval(0.9).low[pairs], rtol=1e-7)
    plain = plumbfit.fit("y ~ C(k) + z:g", rows)
    raw = plain.contrasts("k", rows, adjust="none")["p"]
    for how in "bonferroni", "holm":
        assert_allclose(
            plain.contrasts("k", rows, adjust=how)["p"], multipletests(raw, method=how)[1]
        )


@pytest.mark.parametrize("df", [1, 3, 39, 5000])
def test_the_studentized_range(df):
    t = np.array([0, 0.3, 2, 3.5, 5])
    for means in 3, 60:
        expected = stats.studentized_range.sf(t * np.sqrt(2), means, df)
        assert_allclose(range_tail(t, means, df), expected, rtol=2e-7, atol=1e-10)
    far = np.array([1, 10, 25.0])  # two means are a t test, which holds far into the tail
    assert_allclose(range_tail(far, 2, df), 2 * stats.t.sf(far, df), rtol=1e-7)


def test_arrays_and_penalties(arrays, rows):
    X, y = arrays
    model = plumbfit.fit_arrays(X, y)
    assert_allclose(numbers(model.effects(X)), model.table()[1:, 1:3].to_numpy(), rtol=1e-11)
    X[:, 1] = 45
    assert model.means("x1", X, at=45)["estimate"][0] == pytest.approx(model.predict(X).mean())
    ridge = plumbfit.fit("y ~ g * x", rows, l2=0.1)
    assert ridge.means("g", rows).row(0) == (
        "a",
        pytest.approx(mean_prediction(ridge, rows, g="a")),
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"column": "xx"}, "no column 'xx' to vary. Did you mean 'x'"),
        ({"column": "g", "at": ["d"]}, "has not seen"),
        ({"column": "g", "by": "g"}, "out of by"),
        ({"column": "g", "by": "nothing"}, "no column 'nothing'"),
        ({"column": "g", "against": "d"}, "no level 'd'"),
        ({"column": "g", "adjust": "scheffe"}, "adjust must be"),
        ({"column": "g", "level": 95}, "level must be"),
        ({"column": "x", "at": [0, 1]}, "undefined or infinite"),
        ({"column": "x", "at": [1, None]}, "none missing"),
        ({"column": "x", "at": []}, "no values"),
        ({"column": "x", "at": 2}, "needs two values"),
        ({"column": "x", "at": np.arange(1, 4000)}, "past the limit"),
    ],
)
def test_bad_requests(rows, options, cause):
    with pytest.raises(InputError, match=cause):
        plumbfit.fit("y ~ g + log(x)", rows).contrasts(data=rows, **options)


@pytest.mark.needs_reference
def test_as_in_r():
    cases = json.loads((REFERENCE / "effects/expected.json").read_text())
    case, path = cases["moore"], REFERENCE / "effects/moore.csv"
    model = plumbfit.fit(case["formula"], path)
    for kind in "balanced", "observed":
        found = model.means(case["column"], path, balanced=kind == "balanced")
        assert found[case["column"]].to_list() == case["levels"]
        assert_allclose(found["estimate"], case[f"{kind}_means"], rtol=1e-12)
        # R's of the observed means are from numerical derivatives: see the exact ones below.
        assert_allclose(found["se"], case[f"{kind}_se"], rtol=2e-7 if kind == "observed" else 1e-12)
    found = model.contrasts(case["column"], path, balanced=True)
    assert [" - ".join(pair) for pair in found[:, :2].rows()] == case["balanced_contrasts"]
    assert_allclose(found["estimate"], case["contrast_estimates"], rtol=1e-10)
    assert_allclose(found["p"], case["contrast_p_tukey"], rtol=1e-7)
    case, path = cases["wages"], REFERENCE / "effects/wage1.csv"
    found = plumbfit.fit(case["formula"], path).effects(path, columns=case["columns"])
    assert_allclose(found["estimate"], case["effects"], rtol=1e-7)
    assert_allclose(found["se"], case["effects_se"], rtol=2.5e-5)  # likewise


@pytest.mark.needs_reference
def test_errors_that_r_takes_by_differences_are_exact():
    """With the other columns centred, in whole numbers, each is the error of one coefficient."""

    def centred(column):
        return len(column) * column - column.sum()

    rows = pd.read_csv(REFERENCE / "effects/wage1.csv")
    exper, educ, female = rows["exper"], rows["educ"], centred(rows["female"] * 1)
    columns = np.column_stack([exper, educ, centred(exper) ** 2, female, educ * female])
    coef, errors = exact_fit(columns, np.log(rows["wage"]))
    model = plumbfit.fit("log(wage) ~ exper + I(exper**2) + educ * female", rows)
    found = model.effects(rows, ["exper", "educ"])
    assert_allclose(found["estimate", "se"], np.c_[coef, errors][1:3], rtol=1e-13)

    rows = pd.read_csv(REFERENCE / "effects/moore.csv")
    levels, status = pd.get_dummies(rows["fcategory"], dtype=int), rows["status"] == "low"
    columns = np.hstack([levels, levels.mul(centred(status * 1), axis=0)])
    coef, errors = exact_fit(columns, rows["conformity"], intercept=False)
    found = plumbfit.fit("conformity ~ fcategory * status", rows).means("fcategory", rows)
    assert_allclose(found["estimate", "se"], np.c_[coef, errors][:3], rtol=1e-13)


def test_a_wild_first_row_costs_other_groups_no_digits(rows):
    model, wild = plumbfit.fit("y ~ x * g + z", rows), rows.copy()
    wild.loc[0, ["z", "x", "h"]] = 1e15, 1e15, "v"
    expected = [mean_prediction(model, wild[wild["h"] == "u"], g=level) for level in "abc"]
    assert_allclose(model.means("g", wild, by="h")["estimate"][:3], expected, rtol=1e-12)


@pytest.mark.parametrize(
    "term", ["ns(x, df=4)", "bs(log(x), df=5)", "poly(x, 5)", "fourier(x, 3, 2)", "scale(x)"]
)
@pytest.mark.parametrize("other", [3 + 1e-9, 1e8])
def test_a_slope_does_not_depend_on_the_range_of_the_rows(rows, term, other):
    model = plumbfit.fit(f"y ~ {term} + poly(x + 1, 3, raw=True):z", rows)
    two = pd.DataFrame({"x": [3, other], "z": 1.0, "h": ["u", "v"]})
    near = model.predict({"x": 3 + 1e-3 * np.array([-2, -1, 1, 2]), "z": np.ones(4)})
    expected = np.dot(near, [1, -8, 8, -1]) / 12e-3
    assert model.effects(two, "x", by="h")["estimate"][0] == pytest.approx(expected, rel=1e-8)


def test_the_slope_of_short_waves_over_a_long_time(rows):
    rows["t"] = rows["x"] * 1e5
    model, angles = plumbfit.fit("y ~ fourier(t, 1, 1)", rows), 2 * np.pi * (rows["t"] % 1)
    row = 2 * np.pi * np.array([0, np.cos(angles).mean(), -np.sin(angles).mean()])
    expected = row @ model.coef, np.sqrt(row @ model.covariance @ row)
    assert_allclose(numbers(model.effects(rows))[0], expected, rtol=1e-11)


def test_the_slope_at_a_corner_is_the_mean_of_its_sides(rows):
    model = plumbfit.fit("y ~ bs(k, knots=[2], degree=1)", rows)
    first, second, third = np.diff(model.predict({"k": [1, 2, 3, 4]}))
    expected = first, (first + second) / 2, second, third
    assert_allclose(model.effects(rows, by="k")["estimate"], expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("sqrt(pmax(x - 5, 0))", lambda x, flag: (x > 5) * 0.5 / np.sqrt(abs(x - 5))),
        ("I(((x > 5) * (x - 5))**0.5)", lambda x, flag: (x > 5) * 0.5 / np.sqrt(abs(x - 5))),
        ("sqrt(flag * x)", lambda x, flag: flag * 0.5 / np.sqrt(x)),
        ("I((2 * flag)**x)", lambda x, flag: flag * 2**x * np.log(2)),
    ],
)
def test_a_term_has_no_slope_where_it_is_flat(rows, term, slope):
    model = plumbfit.fit(f"y ~ {term}", rows)
    expected = model.coef[1] * slope(rows["x"], rows["flag"]).mean()
    assert model.effects(rows, "x")["estimate"][0] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("term", ["sqrt(pmax(k - 2, 0))", "I(((k - 1)**2)**0.25)", "sqrt(k - 1)"])
def test_an_infinite_slope_is_refused(rows, term):
    with pytest.raises(InputError, match="slope in k is undefined or infinite"):
        plumbfit.fit(f"y ~ {term}", rows).effects(rows)


@pytest.mark.parametrize("test", ["dose == 0.1", "dose in [0.1, 0.7]"])
def test_the_values_of_a_float32_column_pass_its_tests(rows, test):
    doses = np.float32([0.1, 0.2])
    rows["dose"] = doses[rows["k"] % 2]
    model = plumbfit.fit(f"y ~ I({test}) + g", rows)
    expected = [mean_prediction(model, rows, dose=np.full(len(rows), dose)) for dose in doses]
    assert expected[0] - expected[1] == pytest.approx(model.coef[1])
    assert_allclose(model.means("dose", [rows[:99], rows[99:]])["estimate"], expected, rtol=1e-12)
    balanced = model.means("g", rows, balanced=True)["estimate"][0]
    assert balanced == pytest.approx(model.coef[0] + model.coef[1] / 2, rel=1e-12)

    model = plumbfit.fit(f"y ~ C(dose) + x:I({test})", rows)
    expected = [mean_prediction(model, rows, dose=np.full(len(rows), dose)) for dose in doses]
    assert_allclose(model.means("dose", rows)["estimate"], expected, rtol=1e-12)
    assert model.effects(rows, "dose")["estimate"][0] == pytest.approx(expected[1] - expected[0])
