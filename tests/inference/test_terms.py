"""Which columns give way to which, and tests of whole terms."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, REFERENCE, ROOT, needs_reference, quietly

from plumbfit import Cluster, InputError, PlumbfitWarning, fit, load


@pytest.fixture
def people(rng):
    person, year = np.divmod(np.arange(8 * 10), 10)
    table = pd.DataFrame({"person": [f"p{k}" for k in person], "year": year})
    return table.assign(
        educ=rng.normal(12, 2, 8)[person],
        town=np.array(list("aabbbccc"))[person],
        sex=np.array(list("mf"))[person % 2],
        treated=1.0 * (person < 3),
        group=np.where(person < 3, "treated", "control"),
        x=rng.normal(size=80),
        z=rng.normal(size=80),
        y=rng.normal(size=80) + person,
    )


def left_out(formula, table, **options):
    with quietly(DEPENDENT):
        model = fit(formula, table, **options)
    return model, [term for term, value in model.params.items() if np.isnan(value)]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        (["educ", "x", "person"], ["educ"]),
        (["0", "educ", "person"], ["educ"]),
        (["town", "person"], ["town[T.b]", "town[T.c]"]),
        (["treated", "group"], ["treated"]),
        (["poly(educ, 2)", "person"], ["poly(educ, 2)[1]", "poly(educ, 2)[2]"]),
        (["educ*C(year)", "person"], ["educ"]),
        (["group*C(year)", "person"], ["group[T.treated]"]),
        (["x", "x:educ", "x:person"], ["x:educ"]),
        (["I(treated*(year > 4))", "group*C(year)"], ["I(treated * (year > 4))"]),
    ],
)
def test_what_a_category_determines_gives_way_in_any_order(people, terms, expected):
    for order in permutations(terms):
        if "0" not in order[1:]:
            names = left_out(f"y ~ {' + '.join(order)}", people)[1]
            assert [sorted(n.split(":")) for n in names] == [sorted(n.split(":")) for n in expected]


def test_numbers_give_way_to_earlier_numbers(people):
    table = people.assign(twice=2 * people.x)
    assert left_out("y ~ twice + x + town", table)[1] == ["x"]
    assert left_out("y ~ x + poly(twice, 2) + town", table)[1] == ["poly(twice, 2)[1]"]
    assert left_out("y ~ twice + x * town", table)[1] == ["x"]


@pytest.mark.parametrize("treated", ["treated", "group"])
def test_an_event_study_loses_its_baseline(people, treated):
    """There are fewer people than years, and still it is the interaction that gives way."""
    period = "C(year, contr.treatment(3))"
    model, names = left_out(f"y ~ {treated}:{period} + person + {period}", people)
    assert [name[-3:] for name in names] == ["[3]"]
    means = people.pivot_table("y", "year", "treated")
    gaps = means[1] - means[0]
    assert_allclose(np.nan_to_num(model.coef[-10:]), gaps - gaps[3], atol=1e-12)


@pytest.mark.parametrize("cov", ["classical", "HC3", Cluster("year")], ids=str)
def test_the_rest_is_the_fit_without_that_column(people, cov, tmp_path):
    with pytest.warns(PlumbfitWarning, match=r"educ = .*person\[T.p1\]"):
        fitted = fit("y ~ educ + x + person", people, cov=cov)
    without = fit("y ~ x + person", people, cov=cov)
    fitted.save(tmp_path / "m.json")
    for model in fitted, load(tmp_path / "m.json"):
        assert_allclose(np.delete([model.coef, model.se], 1, axis=1), [without.coef, without.se])
        assert model.f == pytest.approx(without.f)
        assert_allclose(model.interval(people)[:, :3], without.interval(people)[:, :3])
        assert_allclose(model.diagnostics(people), without.diagnostics(people))
        with pytest.warns(PlumbfitWarning, match="cannot determine 80"):
            assert np.isnan(model.predict(people.assign(educ=1))).all()
    assert fitted.anova()["df"].to_list() == [1, 1, 6, 71]


def test_other_solvers_and_updates_leave_out_the_same(people):
    exact = left_out("y ~ educ + x + person", people)[0]
    iterative = left_out("y ~ educ + x + person", people, solver="gd")[0]
    with quietly(DEPENDENT):
        updated = fit("y ~ educ + x + person", people[:35]).update(people[35:])
    assert_allclose([iterative.coef, updated.coef], [exact.coef] * 2, rtol=1e-5)
    assert iterative.digits > 4


def type_two(table, rest, term, whole):
    """From the residual sums of three fits."""
    with quietly(DEPENDENT):
        small, large, full = (fit(f"y ~ {f}", table) for f in (rest, f"{rest} + {term}", whole))
    df = large.rank - small.rank
    return pytest.approx((df, (small.mse - large.mse) * full.n / df / full.sigma**2), rel=1e-8)


@pytest.mark.parametrize("empty", [[], ["au"], ["cw"], ["av", "bu"]])
def test_type_two_tests_with_and_without_empty_cells(rng, empty):
    table = pd.DataFrame({"a": rng.choice(list("abc"), 150), "b": rng.choice(list("uvw"), 150)})
    table = table.assign(x=rng.normal(50, 3, 150), y=rng.normal(size=150))
    table, whole = table[~(table.a + table.b).isin(empty)], "a*b + a*x"
    model, names = left_out(f"y ~ {whole}", table)
    assert all(":" in name for name in names)
    for term, rest in (
        ("a", "b + x"),
        ("b", "a*x"),
        ("x", "a*b"),
        ("b:a", "b + a*x"),
        ("a : x", "a*b + x"),
    ):
        test = model.test(term)
        assert (test.df, test.f) == type_two(table, rest, term, whole)
    both = model.test(["a", "b"])
    assert (both.df, both.f) == type_two(table, "x", "a + b", whole)
    assert model.test("x = 0").p == pytest.approx(model.p[model.terms.index("x")])


def test_a_robust_type_two_test_does_not_depend_on_the_baseline(people):
    tests = [
        fit(f"y ~ town * C(year > 4, contr.treatment({base}))", table, cov="HC3").test("town").f
        for base, table in ((False, people), (True, people))
    ]
    assert tests[0] == pytest.approx(tests[1])


@needs_reference
def test_type_two_as_car_gives_it():
    model = fit("conformity ~ fcategory * status", REFERENCE / "effects" / "moore.csv")
    assert model.test("status").f == pytest.approx(10.1206921895)


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("I(x**2) = 0", "I(x ** 2)"),
        ("I( x^2 )", "I(x ** 2)"),
        ("z:x", "x:z"),
        ("`z` : `x` == 0", "x:z"),
        ("z = +2", "z - 2"),
        ("2*z:x = 1e-1*I(x**2)", "20 * x:z = I(x ** 2)"),
        ("poly(educ,2)", "poly(educ, 2)[1], poly(educ, 2)[2]"),
        ("poly(educ,2)[2]", "poly(educ, 2)[2]"),
        ("`a b`[T.it's:1, 2]:x = 0", "x:a b[T.it's:1, 2]"),
        ("`a b`:x = 0", "x:a b"),
    ],
)
def test_spellings(people, text, same):
    people["a b"] = np.where(people.year % 3, "it's:1, 2", "he")
    model = fit("y ~ x*z + I(x**2) + poly(educ, 2) + x*`a b`", people)
    assert (model.test(text).f, model.test(text).df) == (
        pytest.approx(model.test(same).f),
        model.test(same).df,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("educ", "educ depends on other columns"),
        ("educ = 1", "educ depends on other columns"),
        ("person = 1", "Cannot read"),
        ("x:person", "Cannot read"),
        ("log(x", "Cannot read"),
        ("x = 1e999", "Cannot read"),
        ("_0", "Cannot read"),
        ("", "Cannot read"),
    ],
)
def test_what_cannot_be_tested(people, text, message):
    with pytest.raises(InputError, match=message):
        left_out("y ~ educ + x + person", people)[0].test(text)


def test_a_version_1_file_keeps_the_column_that_it_chose(tmp_path):
    person = np.arange(24) // 6
    X = np.c_[np.ones(24), np.array([9, 12, 16, 11])[person], person == 1, person == 2]
    y = np.arange(24) ** 2 % 7
    coef = np.linalg.lstsq(X, y)[0]
    se = np.linalg.norm(np.linalg.pinv(X) * (y - X @ coef), axis=1) * (24 / 20) ** 0.5
    old = load(ROOT / "tests" / "saved_models" / "version_1_determined.json")
    old.save(tmp_path / "m.json", moments=True)
    for model in old, load(tmp_path / "m.json"):
        assert_allclose([model.coef, model.se], [[*coef, np.nan], [*se, np.nan]])


@pytest.mark.parametrize("extra", ["", " + z:x"])
def test_a_term_whose_twin_was_left_out(rng, extra):
    table = dict(zip("xzy", rng.normal(size=(3, 60)), strict=True))
    with pytest.warns(PlumbfitWarning, match="depend"):
        model = fit(f"y ~ z + z2 + x{extra}", table | {"z2": 2 * table["z"]})
    assert model.test("z").f == pytest.approx(fit(f"y ~ z + x{extra}", table).test("z").f)
    with pytest.raises(InputError, match="z2 depends on other columns"):
        model.test("z2")


def test_a_matrix_without_rows_is_refused(people):
    with pytest.raises(InputError, match="nothing to test"):
        fit("y ~ x", people).test(np.zeros((0, 2)))
