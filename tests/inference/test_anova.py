"""Sums of squares of types II and III, and tests of nested models."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import REFERENCE
from statsmodels.stats.anova import anova_lm

import plumbfit
from plumbfit import InputError, PlumbfitWarning


@pytest.fixture
def rows(rng):
    table = pd.DataFrame(rng.normal(2, 1, (150, 3)), columns=["x", "z", "y"])
    table["a"] = rng.choice(list("pqr"), 150, p=[0.5, 0.3, 0.2])
    table["b"], table["flag"] = rng.choice(list("uv"), 150), rng.random(150) < 0.3
    return table.assign(w=rng.uniform(1, 3, 150), k=rng.integers(1, 6, 150))


@pytest.mark.parametrize("kind", [2, 3])
@pytest.mark.parametrize(
    "terms", ["A * B", "A * B * x", "A * F + x * z", "F * x", "A + A:B", "x:A + B", "0 + A * B"]
)
def test_types_agree_with_sum_contrasts_whatever_the_coding(rows, terms, kind):
    def spelt(a, b, flag):
        return "y ~ " + terms.replace("A", a).replace("B", b).replace("F", flag)

    peer = smf.wls(spelt("C(a, Sum)", "C(b, Sum)", "C(flag, Sum)"), rows, weights=rows["w"]).fit()
    expected = anova_lm(peer, typ=kind).drop("Intercept", errors="ignore")
    for a in "a", "C(a, contr.treatment('r'))":
        model = plumbfit.fit(spelt(a, "b", "flag"), rows, weights="w", cov="HC1")
        with pytest.warns(plumbfit.PlumbfitWarning, match="are classical"):
            found = model.anova(kind)
        if kind == 3 or terms not in ("A + A:B", "0 + A * B"):
            assert_allclose(np.sort(found["sum_sq"]), np.sort(expected["sum_sq"]), rtol=1e-9)
            assert_allclose(np.sort(found["p"]), np.sort(expected["PR(>F)"]), rtol=1e-8)
        assert sorted(found["df"]) == sorted(expected["df"])


@pytest.mark.filterwarnings("ignore:Some columns depend")
def test_an_empty_cell_has_type_2_tests_but_none_of_type_3(rows):
    rows = rows[(rows["a"] != "r") | (rows["b"] != "v")]
    model = plumbfit.fit("y ~ a * b + x", rows)
    rss = [plumbfit.fit(f"y ~ x + {terms}", rows).mse * len(rows) for terms in ("b", "a + b")]
    assert model.anova(2)["sum_sq"][0] == pytest.approx(rss[0] - rss[1])
    with pytest.warns(PlumbfitWarning, match="no such test of a, b, a:b"):
        third = model.anova(3)
    assert third["f"].is_nan().to_list() == [True, True, False, True, True]


def test_on_arrays_the_types_are_t_tests(arrays):
    model = plumbfit.fit_arrays(*arrays)
    for kind in 2, 3:
        assert_allclose(model.anova(kind)["f"][:-1], model.t[1:] ** 2)
    with pytest.raises(InputError, match="1, 2 or 3"):
        model.anova("II")


@pytest.mark.needs_reference
def test_types_are_as_in_r():
    case = json.loads((REFERENCE / "effects/expected.json").read_text())["moore"]
    model = plumbfit.fit(case["formula"], REFERENCE / "effects" / case["data"])
    for kind in 2, 3:
        assert model.anova(type=kind)["term"].to_list() == [*case["terms"], "Residuals"]
        assert_allclose(model.anova(type=kind)["f"][:-1], case[f"f_type_{kind}"], rtol=1e-10)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["1", "x", "x * a"], None),
        (["x", "poly(x, 3)"], ["x", "x + I(x**2) + I(x**3)"]),
        (["k + I(k**2)", "C(k)"], None),
        (["C(k)", "poly(k, 4) + x"], ["C(k)", "C(k) + x"]),
        (["I(x + z)", "x + z"], None),
        (["a", "0 + a:b"], None),
    ],
)
def test_nested_models(rows, ours, theirs):
    found = plumbfit.anova(*(plumbfit.fit(f"y ~ {terms}", rows) for terms in ours))
    expected = anova_lm(*(smf.ols(f"y ~ {terms}", rows).fit() for terms in theirs or ours))
    assert_allclose(found[:, 1:6].to_numpy(), expected.to_numpy()[:, :5], rtol=1e-8)
    assert found["p"][-1] == pytest.approx(expected["Pr(>F)"].iloc[-1])


def test_models_must_share_their_rows_and_be_nested(rows):
    small = plumbfit.fit("y ~ x", rows)
    for cause, large in [
        ("150 and 149", plumbfit.fit("y ~ x + z", rows[1:])),
        ("target or their weights", plumbfit.fit("y ~ x + z", rows, weights="w")),
        ("target or their weights", plumbfit.fit("y ~ x + z", rows.assign(y=rows["y"] + 1e-6))),
        ("not nested", plumbfit.fit("y ~ a * b * z", rows)),
        ("not nested", plumbfit.fit("y ~ exp(x) + a * b * z", rows)),
    ]:
        with pytest.raises(InputError, match=cause):
            plumbfit.anova(small, large)


def test_models_without_rows_are_compared_by_their_moments(rows, arrays):
    small, large, curved = (
        pickle.loads(pickle.dumps(plumbfit.fit(f"y ~ {terms}", rows)))
        for terms in ("x", "x + a", "poly(x, 2)")
    )
    assert plumbfit.anova(large, small)["f"][1] == pytest.approx(large.test("a").f)
    with pytest.warns(PlumbfitWarning, match="Cannot check"):
        plumbfit.anova(small, curved)
    X, y = arrays
    whole = plumbfit.fit_arrays(X, y)
    found = plumbfit.anova(plumbfit.fit_arrays(X[:, 1:], y), whole)
    assert found["f"][1] == pytest.approx(whole.t["x0"] ** 2)


@pytest.mark.parametrize("kind", [2, 3])
def test_tables_need_no_robust_errors_after_an_update(rows, kind):
    updated = plumbfit.fit("y ~ x * a", rows[:100], cov="HC1").update(rows[100:])
    with pytest.warns(PlumbfitWarning, match="are classical"):
        table = updated.anova(type=kind)
    assert_allclose(table["f"], plumbfit.fit("y ~ x * a", rows).anova(type=kind)["f"])
