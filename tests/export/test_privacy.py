"""What a file gives away, found by trying to get a row back out of it."""

import json
import pickle
from collections import Counter
from dataclasses import replace
from itertools import combinations

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import DEPENDENT, NEARLY_DEPENDENT, quietly
from scipy import sparse
from staff_records import (
    AGE,
    LARGE,
    ROW,
    SALARY,
    SMALL,
    WITHHELD,
    check_secret_is_kept,
    numbers_in,
    recovered_row,
    saved_sums,
    staff,
)

import plumbfit
from plumbfit import InputError, PlumbfitWarning, fit, fit_arrays, load
from plumbfit.core.data.rows import Block
from plumbfit.core.disclosure.exposure import Exposure
from plumbfit.core.moments import Moments
from plumbfit.export.privacy import disclosure
from plumbfit.model import estimate_of


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


# How the row stands out, the terms, and the combination that is zero on every other row.
LEAKS = {
    "a lone level": (
        lambda t: t.assign(team=t.team.mask(t.rare > 0, "z")),
        "team",
        {"team[T.z]": 1},
    ),
    "a lone baseline": (
        lambda t: t.assign(team=t.team.mask(t.rare > 0, "a")),
        "team",
        {"Intercept": 1, "team[T.b]": -1, "team[T.c]": -1, "team[T.d]": -1},
    ),
    "a flag": (lambda t: t, "rare", {"rare": 1}),
    "a flag that is rarely off": (
        lambda t: t.assign(on=7 - 5 * t.rare),
        "on",
        {"Intercept": 7, "on": -1},
    ),
    "a square": (
        lambda t: t.assign(kids=t.kids.mask(t.rare > 0, 2)),
        "kids + I(kids ** 2)",
        {"kids": -1, "I(kids ** 2)": 1},
    ),
    "a value in the middle": (
        lambda t: t.assign(kids=(4 * t.kids).mask(t.rare > 0, 1)),
        "kids + I(kids ** 2)",
        {"kids": 4, "I(kids ** 2)": -1},
    ),
    "a cell": (
        lambda t: t.assign(
            kids=t.kids.mask(t.team == "d", 0).mask(t.rare > 0, 1),
            team=t.team.mask(t.rare > 0, "d"),
        ),
        "kids * team",
        {"kids:team[T.d]": 1},
    ),
    "a cell of two flags": (
        lambda t: t.assign(
            kids=t.kids * (1 - t.rare), old=((t.age > 40) | (t.kids == 0)) * (1 - t.rare)
        ),
        "kids * old",
        {"Intercept": 1, "kids": -1, "old": -1, "kids:old": 1},
    ),
    "two columns that differ once": (
        lambda t: t.assign(paid=t.age + 50.5 * t.rare),
        "paid",
        {"paid": 1, "age": -1},
    ),
    "an outlier": (
        lambda t: t.assign(wealth=np.sin(t.index) + 1e12 * t.rare),
        "wealth",
        {"wealth": 1},
    ),
}


@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize("weight", [None, 1e-3, 40.0])
@pytest.mark.parametrize("leak", LEAKS)
def test_a_row_that_could_be_recovered_is_kept_out(rng, path, leak, weight, n):
    change, terms, parts = LEAKS[leak]
    table = change(staff(rng, n))
    table.loc[ROW, "w"] = weight or 1.0
    model = fit(f"salary ~ age + {terms}", table, weights=weight and "w")

    model.save(path, moments=True)
    row = recovered_row(path, [parts.get(term, 0) for term in model.terms])
    assert_allclose(row[[1, -1]], [AGE, SALARY], rtol=1e-4)

    check_secret_is_kept(model, path, AGE, SALARY)
    assert_array_equal(load(path).predict(table[:20]), model.predict(table[:20]))


@pytest.mark.parametrize("store", [np.array, np.float32, sparse.csr_array])
@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize("level", ["a", "z"])
def test_arrays_of_indicators(rng, path, store, n, level):
    table = staff(rng, n)
    X = pd.get_dummies(table[["age", "team"]], dtype=float)
    fit_arrays(store(X.iloc[:, :-1]), table.salary, table.w).save(path)
    table.loc[ROW, "team"] = level
    X = pd.get_dummies(table[["age", "team"]], drop_first=True, dtype=float)
    check_secret_is_kept(fit_arrays(store(X), table.salary, table.w), path, AGE, SALARY)


@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize(
    "formula",
    ["salary ~ age + C(rare)", "salary ~ age + rare", "rare ~ age", "salary ~ age + I(age + rare)"],
)
def test_two_rows_are_too_few_and_three_are_not(rng, path, formula, rows, n):
    table = staff(rng, n)
    table.loc[ROW : ROW + rows - 1, "rare"] = 1.0
    model = fit(formula, table)
    if rows < 3:
        check_secret_is_kept(model, path)
    else:
        model.save(path)
        assert_array_equal(load(path).se, model.se)


@pytest.mark.parametrize(("n", "weights"), [(SMALL, None), (SMALL, "w"), (LARGE, None)])
@pytest.mark.parametrize("values", [(120, 350), (-120, 350), (-350, -120), (-7, 7)])
@pytest.mark.parametrize("formula", ["salary ~ age + rare", "rare ~ age", "salary ~ age:flag"])
def test_an_amount_on_two_rows(rng, path, formula, values, weights, n):
    table = staff(rng, n)
    table.loc[[ROW, n // 2], "rare"] = values
    table["flag"] = 1.0 * (table.rare != 0)
    check_secret_is_kept(fit(formula, table, weights=weights), path)


@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize("weights", [None, "w"])
def test_two_rows_that_a_square_or_an_exact_target_singles_out(rng, path, n, weights):
    table = staff(rng, n)
    table.loc[[ROW, n // 2], "kids"] = 2, 3
    check_secret_is_kept(fit("salary ~ age + kids + I(kids**2)", table), path)
    table["salary"] = 2 * table.age
    fit("salary ~ age + team", table, weights=weights).save(path)
    table["salary"] += 3 * table.rare
    check_secret_is_kept(fit("salary ~ age + team", table, weights=weights), path)


def test_an_amount_on_two_rows_without_a_sample(rng, path):
    X, y = rng.normal(size=(500, 3)), rng.normal(size=500)
    X[3:, 0] = 0
    fit_arrays(sparse.csr_array(X), y).save(path)
    X[0, 0] = 0
    check_secret_is_kept(fit_arrays(sparse.csr_array(X), y), path)


@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_two_rows_that_a_cubic_singles_out(rng, path, n):
    table = staff(rng, n)
    table.loc[[ROW, ROW + 1], "kids"] = 2, 3
    check_secret_is_kept(fit("salary ~ age + poly(kids, 3)", table), path)


@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("route", ["sparse", "wide", "dask", "pickled"])
def test_a_power_singles_out_a_row_with_or_without_a_sample(rng, path, route, weighted, n):
    table = staff(rng, n if route != "wide" else n // 20 + 300)

    def fitted():
        X, w = np.c_[table.kids, table.age, table.kids**2], table.w if weighted else None
        if route == "dask":
            parts = dask.dataframe.from_pandas(table, npartitions=3)
            return fit("salary ~ kids + age + I(kids**2)", parts, weights="w" if weighted else None)
        if route == "wide":
            X = np.c_[X, rng.standard_normal((len(X), 120))]
        model = fit_arrays(sparse.csr_array(X) if route == "sparse" else X, table.salary, w)
        return pickle.loads(pickle.dumps(model)) if route == "pickled" else model

    table.loc[ROW, "kids"] = 2
    check_secret_is_kept(fitted(), path, AGE, SALARY)
    table.loc[:200, "kids"] = 2
    fitted().save(path)


def test_light_flags_beside_a_heavy_row_are_told_from_a_pair(rng, path):
    X, weights = (rng.random((2000, 40)) < 0.02) * 1.0, rng.uniform(1, 2, 2000)
    weights[0], y = 200, rng.standard_normal(2000)
    fit_arrays(sparse.csr_array(X), y, weights).save(path)
    X[:, 0], X[5, :3], X[9, [0, 2, 3]] = 0, 1, 1
    check_secret_is_kept(fit_arrays(sparse.csr_array(X), y, weights), path)


def test_a_row_with_nearly_all_the_weight(rng, path):
    table = staff(rng, LARGE)
    table.loc[ROW, "w"] = 1e13
    model = fit("salary ~ age", table, weights="w")
    model.save(path, moments=True)
    assert_allclose(recovered_row(path, [1, 0]), [1, AGE, SALARY], rtol=1e-6)
    check_secret_is_kept(model, path, AGE, SALARY)


def test_too_few_rows_for_the_terms(rng, path):
    X, y = rng.standard_normal((7, 4)), rng.standard_normal(7)
    fit_arrays(X, y).save(path)
    check_secret_is_kept(fit_arrays(X[:6], y[:6]), path)
    check_secret_is_kept(fit_arrays(X[:3], y[:3], l2=1), path)
    table = staff(rng, LARGE)
    table.loc[:2, "team"] = "z"
    check_secret_is_kept(fit("salary ~ age * team", table), path)


def test_the_rule_is_that_of_brute_force(rng):
    """A row or two are singled out exactly when the rank falls without them."""
    verdicts = []
    for _ in range(150):
        X = rng.choice([0.0, 1, 2], (rng.integers(7, 14), 3), p=[0.5, 0.4, 0.1])
        full = np.c_[np.ones(len(X)), X]
        rank = np.linalg.matrix_rank(full)
        pairs = combinations(range(len(X)), 2)
        verdicts.append(any(np.linalg.matrix_rank(np.delete(full, p, 0)) < rank for p in pairs))
        block = Block(len(X), 5, (X, np.zeros(len(X))), rng.uniform(1, 3, len(X)))
        found = Exposure(Moments.of(block), list(block.slices(5))).column()
        assert (found is not None) == verdicts[-1]
    assert 30 < sum(verdicts) < 120


@pytest.mark.parametrize("n", [60, SMALL, LARGE])
@pytest.mark.parametrize("weights", [None, "w"])
def test_ordinary_models_keep_their_moments(rng, path, n, weights):
    table = staff(rng, n).assign(income=rng.lognormal(size=n), far=1e15 + np.arange(n))
    table["town"] = np.where(table.index < 5, "hamlet", "city")
    table["claim"] = np.where(table.index < 12, rng.standard_normal(n), 0)
    for formula in (
        "salary ~ poly(age, 3) + kids * team",
        "income ~ age * town + far",
        "kids ~ claim + log(income) + I(age + claim)",
        "salary ~ 0 + income + team + I(2 * income)",
    ):
        with quietly(DEPENDENT):
            model = fit(formula, table, weights=weights, cov="classical")
        model.save(path)
        assert_array_equal(load(path).se, model.se)


@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize("level", ["a", "z"])
@pytest.mark.parametrize("moments", [None, False])
def test_relations_among_columns_hold_no_rows_values(rng, path, n, level, moments):
    """On a level of one row, age:team is that row's age times team."""
    table = staff(rng, n)
    table.loc[ROW, "team"] = level
    with quietly(DEPENDENT, WITHHELD):
        model = fit("salary ~ age * team + I(2 * age)", table)
        model.save(path, moments=True)
        relations = json.loads(path.read_text())["constraints"]["relations"]
        assert np.isclose(np.abs(relations), AGE).any()
        model.save(path, moments)
    assert not np.isclose(np.abs(numbers_in(json.loads(path.read_text()))), AGE).any()
    assert_array_equal(load(path).coef, model.coef)
    assert_array_equal(load(path).predict(table[:ROW]), model.predict(table[:ROW]))
    with pytest.warns(PlumbfitWarning, match="cannot determine"):
        assert np.isnan(load(path).predict({"age": [AGE, 0, 30], "team": [level] * 3})).all()


def test_a_history_goes_with_the_moments(rng, path):
    """From zero, the first step of gradient descent is a multiple of Xᵀy."""
    table = staff(rng, SMALL)
    solver = plumbfit.solvers.GradientDescent(1e-4, max_epochs=2)
    with quietly("did not converge"):
        model = fit("salary ~ age + rare", table, solver=solver)
    assert model.history.coef[1, -1] * SMALL / 2e-4 == pytest.approx(SALARY)
    check_secret_is_kept(model, path)


def test_a_robust_covariance_that_is_one_rows_score(rng, path):
    table = staff(rng, LARGE)
    table["salary"] = 1000 * table.age + 1e-3 * rng.standard_normal(LARGE) + 5000 * table.rare
    fit("salary ~ age", table).save(path)
    model = fit("salary ~ age", table, cov="HC0")
    model.save(path, moments=True)
    sums = saved_sums(path)[:-1, :-1]
    meat = sums @ load(path).covariance @ sums
    assert meat[0, 1] / meat[0, 0] == pytest.approx(AGE, rel=1e-3)
    check_secret_is_kept(model, path)


@pytest.mark.parametrize("formula", ["y ~ x + C(s)", "y ~ 0 + x + C(s)", "y ~ I(s == 0)"])
def test_a_covariance_that_is_one_square_by_design_is_saved(rng, path, formula):
    table = {"s": np.arange(1000) // 20, "x": rng.normal(size=1000), "y": rng.normal(size=1000)}
    with quietly("No standard error is given"):
        model = fit(formula, table, cov=plumbfit.Cluster("s"))
    model.save(path)
    assert np.isfinite(model.se).sum() == 1
    assert_array_equal(load(path).se, model.se)
    if "x" in formula:  # as from version 1, which gave every term an error
        estimate = estimate_of(load(path))
        every = replace(estimate, covariance=replace(estimate.covariance, unsupported={}))
        assert disclosure(every, None).moments


def test_ranges_and_shifts_are_no_rows_values(rng, path):
    table = pd.DataFrame({"y": 5 + rng.random(50), "x": 1e6 + rng.random(50), "secret": "hush"})
    fit("y ~ . - secret", table).save(path)
    assert "hush" not in path.read_text()
    numbers = np.array(numbers_in(json.loads(path.read_text())))[:, None]
    assert np.abs(numbers - table[["x", "y"]].to_numpy().ravel()).min() > 1e-7
    lowest, highest = load(path).objective.moments.ranges[:, -1]
    assert (lowest * 8 % 1, highest * 8 % 1) == (0, 0)


def test_a_model_that_is_its_rows_is_not_saved_unasked(path):
    model = fit_arrays([AGE, 30], [SALARY, 5e4])
    with pytest.raises(InputError, match=r"one or two rows shows them.*moments=True"):
        model.save(path)
    assert not path.exists()


def test_any_awkward_problem_saves_or_says_why_and_predicts_nothing_new(rng, path):
    outcomes = Counter()
    for _ in range(200):
        n, width = rng.choice([3, 6, 40, 3000]), rng.integers(1, 6)
        X = rng.integers(3, size=(n, width)) * (rng.random((n, width)) < rng.choice([2 / n, 0.7]))
        X = X[:, rng.integers(width, size=width)] + rng.choice([0, 0, 1e9], width)
        X = X * rng.choice([1, 1, 1e-140, 1e140], width)
        weights = rng.choice([1, 1e-100, 1e100]) * np.append(1, rng.integers(3, size=n - 1))
        weights = weights if rng.random() < 0.5 else None
        store = sparse.csr_array if rng.random() < 0.3 else np.array
        with quietly(DEPENDENT, NEARLY_DEPENDENT, WITHHELD):
            model = fit_arrays(store(X), rng.random(n), weights, intercept=rng.random() < 0.7)
            if model.n <= 2:
                continue
            model.save(path)
        outcomes[json.loads(path.read_text())["moments"] is None] += 1
        new = np.vstack([X, rng.permuted(X, axis=0)])
        with quietly("cannot determine"):
            before, after = model.predict(new), load(path).predict(new)
        assert_array_equal(after[~np.isnan(after)], before[~np.isnan(after)])
    assert min(outcomes[True], outcomes[False]) > 30


@pytest.mark.parametrize("term", ["ns(x, 3)", "bs(x, knots=[4])", "cut(x, 2)"])
def test_saving_says_when_a_boundary_is_a_rare_value(rng, tmp_path, term):
    table, path = {"x": np.arange(300.0) % 10, "y": rng.normal(size=300)}, tmp_path / "model.json"
    table["x"][:3] = 9.25
    fit(f"y ~ {term}", table).save(path)
    table["x"][0] = 0
    with pytest.warns(PlumbfitWarning, match="exact lowest and highest value in " + term[:2]):
        (model := fit(f"y ~ {term}", table)).save(path)
    load(path).update({"x": table["x"][5:], "y": table["y"][:-5]}).save(path)
    model.save(path, moments=True)
    fit("y ~ ns(x, 3, Boundary.knots=[-1, 10])", table).save(path)
    assert "9.25" not in str(json.loads(path.read_text())["inputs"]["states"])
