"""Robust covariances against their definitions in plain NumPy, on every route."""

import json
import pickle
from itertools import combinations

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import REFERENCE, needs_reference, quietly
from scipy import sparse, stats

from plumbfit import (
    Cluster,
    DriscollKraay,
    InputError,
    NeweyWest,
    PlumbfitWarning,
    UnavailableError,
    fit,
    fit_arrays,
    load,
)
from plumbfit.core import whitening
from plumbfit.inference.robust import serial

FORMULA = "y ~ x + z + kind"
WITHHELD = "No standard error is given"


@pytest.fixture(autouse=True)
def short_slices(monkeypatch):
    """So that small tables cross the seams between slices."""
    monkeypatch.setattr(whitening, "_VALUES_AT_ONCE", 400)
    monkeypatch.setattr(serial, "_VALUES_AT_ONCE", 400)


@pytest.fixture
def panel(rng):
    """Unbalanced and shuffled, with gaps in time, and a year that no firm has."""
    table = pd.MultiIndex.from_product(
        [range(24), [*range(2000, 2011), *range(2013, 2024)]], names=["firm", "year"]
    ).to_frame(index=False)
    table = table.sample(frac=0.8, random_state=1).reset_index(drop=True)
    n, (firms, years) = len(table), rng.standard_normal((2, 2, 2024))
    shared = firms[:, table.firm] + years[:, table.year]
    table["x"], table["y"] = shared + rng.standard_normal((2, n))
    return table.assign(
        z=rng.uniform(1e3, 1001, n),
        kind=rng.choice(list("abc"), n),
        city=rng.choice([f"c{k}" for k in range(30)], n),
        w=rng.uniform(0.5, 2, n),
    )


class Textbook:
    def __init__(self, table, X=None):
        if X is None:
            X = np.c_[np.ones(len(table)), table.x, table.z, table.kind == "b", table.kind == "c"]
        self.table, self.X, root = table, X, np.sqrt(table.w.to_numpy())
        self.A, self.b = X * root[:, None], table.y.to_numpy() * root
        self.coef = np.linalg.pinv(self.A) @ self.b
        self.pulls = np.linalg.pinv(self.A) * (self.b - self.A @ self.coef)

    def paired(self, weights):
        return self.pulls @ weights @ self.pulls.T

    def same(self, name):
        values = self.table[name].to_numpy()
        return values[:, None] == values

    def bartlett(self, lags, times):
        times = np.asarray(times)
        return np.maximum(1 - np.abs(times[:, None] - times) / (lags + 1), 0)

    def clustered(self, *ways):
        (n, k), fewest = self.X.shape, self.table[list(ways)].nunique().min()
        linked = np.any([self.same(way) for way in ways], axis=0)
        return self.paired(linked) * fewest / (fewest - 1) * (n - 1) / (n - k)

    def jackknife(self, *ways):
        total = 0
        for size in range(1, len(ways) + 1):
            for chosen in combinations(ways, size):
                cells = self.table.groupby(list(chosen)).ngroup().to_numpy()
                refits = [
                    np.linalg.lstsq(self.A[cells != g], self.b[cells != g])[0] for g in set(cells)
                ]
                moves = np.array(refits) - self.coef
                total -= (-1) ** size * moves.T @ moves * (1 - 1 / len(moves))
        return total


def check(model, expected):
    """Entries beside their own errors, so that a covariance near zero is not held to its digits."""
    units = np.outer(*[np.sqrt(expected.diagonal())] * 2)
    assert_allclose(model.covariance / units, expected / units, atol=1e-7)


CASES = {
    "one way": (Cluster("firm"), {}, lambda t: t.clustered("firm")),
    "two ways": (Cluster("firm", "year"), {}, lambda t: t.clustered("firm", "year")),
    "three ways": (
        Cluster("firm", "year", "city"),
        {},
        lambda t: t.clustered("firm", "year", "city"),
    ),
    "jackknife": (Cluster("firm", jackknife=True), {}, lambda t: t.jackknife("firm")),
    "two-way jackknife": (
        Cluster("firm", "city", jackknife=True),
        {},
        lambda t: t.jackknife("firm", "city"),
    ),
    "within units": (
        NeweyWest(3),
        {"order": "year", "panel": "firm"},
        lambda t: t.paired(t.same("firm") * t.bartlett(3, t.table.year)),
    ),
    "within units, as they come": (
        NeweyWest(2),
        {"panel": "firm"},
        lambda t: t.paired(t.same("firm") * t.bartlett(2, t.table.groupby("firm").cumcount())),
    ),
    "as they come": (NeweyWest(90), {}, lambda t: t.paired(t.bartlett(90, t.table.index))),
    "across units": (
        DriscollKraay(3),
        {"order": "year", "panel": "firm"},
        lambda t: t.paired(t.bartlett(3, t.table.year)),
    ),
}


@pytest.mark.parametrize("route", ["table", "files", "dask", "saved", "arrays", "sparse", "chunks"])
@pytest.mark.parametrize("case", CASES)
def test_each_covariance_on_each_route(panel, case, route, tmp_path):
    cov, roles, definition = CASES[case]
    textbook = Textbook(panel)
    if route in ("arrays", "sparse", "chunks"):
        forms = {"sparse": sparse.csr_array, "chunks": lambda X: dask.array.from_array(X, 90)}
        X = forms.get(route, np.asarray)(textbook.X[:, 1:])
        if isinstance(cov, Cluster):
            cov = Cluster(*(panel[way].to_numpy() for way in cov.ways), jackknife=cov.jackknife)
        given = {role: panel[name].to_numpy() for role, name in roles.items()}
        y, w = panel.y.to_numpy(), panel.w.to_numpy()
        model = fit_arrays(X, y, w).with_cov(cov, X, y, w, **given)
    elif route == "saved":
        fit(FORMULA, panel, weights="w").with_cov(cov, panel, **roles).save(tmp_path / "m.json")
        model = load(tmp_path / "m.json")
    else:
        data = panel
        if route == "files":
            for k, start in enumerate(range(0, len(panel), 50)):
                panel[start : start + 50].to_csv(tmp_path / f"{k}.csv", index=False)
            data = str(tmp_path / "*.csv")
        elif route == "dask":
            data = dask.dataframe.from_pandas(panel, 10)
        model = fit(FORMULA, data, weights="w", cov=cov, **roles)
    check(model, definition(textbook))


@needs_reference
def test_petersen_as_fixest_gives_it():
    case = json.loads((REFERENCE / "panel" / "expected.json").read_text())["petersen"]
    for name, cov in {
        "se_hc1": "HC1",
        "se_cluster_panel": Cluster("firm"),
        "se_cluster_both": Cluster("firm", "year"),
        "se_newey_west_2": NeweyWest(2),
        "se_driscoll_kraay_2": DriscollKraay(2),
    }.items():
        data = REFERENCE / "panel" / case["data"]
        model = fit(case["formula"], data, cov=cov, order="year", panel="firm")
        assert_allclose(model.se, case[name], rtol=1e-7)
        if name == "se_cluster_panel":
            assert_allclose(model.p, case["p_cluster_panel"], rtol=1e-7)


def test_degrees_of_freedom(panel):
    for cov, df in (Cluster("city", "year"), 21), (DriscollKraay(1), 21), (Cluster("city"), 29):
        model = fit("y ~ x", panel, cov=cov, order="year")
        assert_allclose(model.p, 2 * stats.t.sf(np.abs(model.t), df))
        assert model.test("x").df_resid == df


@pytest.mark.parametrize("lags", [0, 1, 5, 400])
def test_newey_west_counts_gaps_in_whole_numbers_only(panel, rng, lags):
    textbook, steps = Textbook(panel), rng.permutation(rng.integers(1, 9, len(panel)).cumsum())
    ranks = stats.rankdata(steps)
    for times, expected in (steps + 10**15, steps), (steps / 7, ranks):
        model = fit(FORMULA, panel.assign(t=times), weights="w", cov=NeweyWest(lags), order="t")
        check(model, textbook.paired(textbook.bartlett(lags, expected)))
    arrays = textbook.X[:, 1:], panel.y, panel.w
    model = fit_arrays(*arrays, cov=NeweyWest(lags), order=steps + 10**18)
    check(model, textbook.paired(textbook.bartlett(lags, steps)))


def test_times_that_allow_no_correlation_are_pointed_out(panel):
    with pytest.warns(PlumbfitWarning, match="No two times lie within 2 steps"):
        model = fit("y ~ x", panel.assign(t=5 * panel.index), cov=NeweyWest(2), order="t")
    assert_allclose(model.se, fit("y ~ x", panel, cov="HC0").se)


def test_a_matrix_that_is_not_positive_takes_the_larger_one_way_variance(rng):
    """A checkerboard of residuals nearly cancels in each row and column, but not in a cell."""
    a, b = np.divmod(np.arange(36), 6)
    table = pd.DataFrame({"a": a, "b": b, "y": (-1.0) ** (a + b) + rng.normal(0, 0.1, 36), "w": 1})
    textbook = Textbook(table, np.ones((36, 1)))
    assert textbook.clustered("a", "b") < 0
    with pytest.warns(PlumbfitWarning, match="not positive"):
        model = fit("y ~ 1", table, cov=Cluster("a", "b"))
    check(model, np.maximum(textbook.clustered("a"), textbook.clustered("b")))
    assert "not positive" in model.summary()


@pytest.mark.parametrize("jackknife", [False, True])
def test_indicators_of_the_clusters_leave_the_slope_its_error(panel, jackknife):
    ways = ["firm"] if jackknife else ["firm", "year"]
    indicators = pd.get_dummies(panel[["firm", "year"]].astype(str), drop_first=True)
    textbook = Textbook(panel, np.c_[np.ones(len(panel)), panel.x, indicators])
    with quietly(WITHHELD):
        cov = Cluster(*ways, jackknife=jackknife)
        model = fit("y ~ x + C(firm) + C(year)", panel, weights="w", cov=cov)
    expected = (textbook.jackknife if jackknife else textbook.clustered)(*ways)
    assert model.se[1] == pytest.approx(expected[1, 1] ** 0.5, rel=1e-7)
    assert np.isnan(model.se[2:25]).all()


@pytest.mark.parametrize("cov", ["HC0", "HC3", NeweyWest(2), Cluster("city")], ids=str)
def test_a_lone_row_costs_only_its_own_term(panel, cov, tmp_path):
    panel.loc[len(panel) - 1, "kind"] = "lone"
    with pytest.warns(PlumbfitWarning, match=r"given for kind\[T.lone\], as"):
        fitted = fit(FORMULA, panel, cov=cov)
    without = fit(FORMULA, panel[:-1], cov=cov)
    fitted.save(tmp_path / "m.json", moments=True)
    for model in fitted, load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fitted)):
        assert_allclose(model.se[:-1], without.se, rtol=2e-3 if isinstance(cov, Cluster) else 1e-9)
        assert np.isnan([model.se[-1], model.p[-1], *model.conf_int()[-1], model.f]).all()
        assert np.isnan(model.covariance).sum() == 2 * 6 - 1
        assert model.test("x").p == pytest.approx(model.p[1])
        with pytest.raises(UnavailableError, match=r"kind\[T.lone\] would rest on"):
            model.test("kind")
        assert model.interval(panel[-2:], "confidence")["lower"].is_nan().to_list() == [0, 1]
        assert model.interval(panel[-2:])["lower"].is_finite().all()
        assert "\nF " not in model.summary()
        assert "no overall F test" in model.summary()


@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + x + kind", "y ~ x + I(2*x) + kind"])
@pytest.mark.parametrize("cov", ["HC2", Cluster("firm", "year"), NeweyWest(3)], ids=str)
def test_f_is_the_wald_test(panel, formula, cov):
    with quietly("depend on"):
        model = fit(formula, panel.assign(y=panel.y + 1e6), cov=cov)
    slopes = np.flatnonzero(np.isfinite(model.coef) & (np.array(model.terms) != "Intercept"))
    coef, matrix = model.coef[slopes], model.covariance[np.ix_(slopes, slopes)]
    f = coef @ np.linalg.solve(matrix, coef) / len(slopes)
    assert model.f == pytest.approx(f, rel=1e-7)
    assert model.f_p == pytest.approx(model.test(np.eye(len(model.coef))[slopes]).p, rel=1e-6)
    assert f"F {f:.5g} on {len(slopes)} and" in model.summary()


@pytest.mark.parametrize("units", [1e-150, 1e150])
@pytest.mark.parametrize("case", CASES)
def test_units_and_weightless_rows_change_nothing(panel, case, units):
    cov, roles, _ = CASES[case]
    plain = fit(FORMULA, panel, weights="w", cov=cov, **roles)
    extra = panel[:30].assign(w=0.0, firm=99, year=1990, city="none")
    table = pd.concat([extra, panel.assign(y=panel.y * units, w=panel.w / units, x=panel.x * 1e90)])
    assert_allclose(fit(FORMULA, table, weights="w", cov=cov, **roles).t, plain.t, rtol=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"cov": NeweyWest(2), "order": "year"}, "panel="),
        (lambda: {"cov": NeweyWest(2), "order": "year", "panel": "kind"}, "within a unit"),
        (lambda: {"cov": DriscollKraay(2)}, "order="),
        (lambda: {"cov": DriscollKraay(24), "order": "year"}, "fewer lags than the 24"),
        (lambda: {"cov": DriscollKraay(0), "order": "one"}, "two times"),
        (lambda: {"cov": DriscollKraay(-1)}, "lags must be"),
        (lambda: {"cov": NeweyWest(10**30)}, "fewer lags"),
        (lambda: {"cov": Cluster("firm", "one")}, "two clusters"),
        (lambda: {"cov": Cluster("a", "b", "c", "d")}, "at most three"),
        (lambda: {"cov": Cluster(["firm", "year"])}, r"Cluster\('firm', 'year'\)"),
        (lambda: {"cov": Cluster("firm", True)}, "not True"),
        (lambda: {"cov": "HC9"}, "cov must be"),
    ],
)
def test_refusals(panel, options, message):
    with pytest.raises(InputError, match=message):
        fit("y ~ x", panel.assign(one=1), **options())


def test_other_rows_are_refused(panel):
    model = fit("y ~ x", panel)
    for other, message in (panel[1:], "now has"), (panel.assign(y=panel.y * 1.01), "not the rows"):
        with pytest.raises(InputError, match=message):
            model.with_cov("HC1", other)


@pytest.mark.parametrize("spread", [1.0, 1e-2, 1e-5])
@pytest.mark.parametrize("parts", [1, 3])
def test_hc1_beside_many_levels_keeps_its_digits(rng, spread, parts):
    """The levels all but determine x when its spread within them is small."""
    levels, rows = 60, 3000
    g, w = np.arange(rows) % levels, rng.uniform(0.5, 2, rows)
    x = rng.normal(size=levels)[g] + spread * rng.normal(size=rows)
    y = x + rng.normal(size=rows) * (1 + g % 4)

    def within(values):
        return values - (np.bincount(g, w * values) / np.bincount(g, w))[g]

    dx, dy = within(within(x)), within(y)
    residuals = dy - dx * (w * dx @ dy) / (w * dx @ dx)
    variance = np.square(w * dx * residuals).sum() / (w * dx @ dx) ** 2 * rows / (rows - levels - 1)
    table = pd.DataFrame({"y": y, "x": x, "g": g, "w": w})
    pieces = [table.iloc[run] for run in np.array_split(np.argsort(g), parts)]
    model = fit("y ~ x + C(g)", pieces, weights="w", cov="HC1")
    assert_allclose(model.se[1], variance**0.5, rtol=1e-10)


@pytest.mark.parametrize("case", ["within units", "across units"])
def test_with_cov_remembers_order_and_panel(panel, case, tmp_path):
    cov, roles, definition = CASES[case]
    whole, first, second = (
        fit(FORMULA, rows, weights="w", **roles) for rows in (panel, panel[:200], panel[200:])
    )
    whole.save(tmp_path / "m.json")
    later = fit(FORMULA, panel, weights="w").with_cov(cov, panel, **roles)
    for model in whole, load(tmp_path / "m.json"), first + second, first.update(panel[200:]), later:
        check(model.with_cov(cov, panel), definition(Textbook(panel)))


def test_with_cov_asks_again_for_times_that_came_as_values(rng):
    x, y, times = rng.normal(size=50), rng.normal(size=50), rng.permutation(50)
    model = fit_arrays(x, y, order=times, cov=NeweyWest(3))
    with pytest.raises(InputError, match="Pass order= again"):
        model.with_cov(NeweyWest(3), x, y)
    assert_allclose(model.with_cov(NeweyWest(3), x, y, order=times).se, model.se)
    assert_allclose(model.with_cov("HC0", x, y).se, fit_arrays(x, y, cov="HC0").se)


def with_noisy_arm(panel, arm, times, /, **options):
    noise = np.where(panel.kind == arm, np.random.default_rng(5).normal(size=len(panel)), 0.0)
    with quietly(f"{WITHHELD}|depend on|not positive"):
        return fit("y ~ kind + kind:x", panel.assign(y=panel.y + times * noise), **options)


OF_QUIET_ARMS = {"a": ["kind[T.b] - kind[T.c]", "kind[b]:x"], "b": ["kind[T.c]", "kind[a]:x"]}


@pytest.mark.parametrize("arm", OF_QUIET_ARMS)
@pytest.mark.parametrize("case", [*CASES, "HC0", "HC3", "few clusters"])
def test_a_noisy_arm_costs_the_others_no_digits(panel, case, arm, tmp_path):
    """With an intercept and a slope of its own, an arm is fitted as if it were alone."""
    few = Cluster(panel.index.to_numpy() % 5)
    cov, roles, _ = CASES.get(case) or (few if case == "few clusters" else case, {}, None)
    # A repair mixes the arms, but less and less differently as one grows.
    calm, rtol = (1e6, 1e-4) if case in ("two ways", "three ways") else (0, 1e-6)
    expected = with_noisy_arm(panel, arm, calm, cov=cov, **roles).estimate(OF_QUIET_ARMS[arm])
    for times in 1e6, 1e9:
        fitted = with_noisy_arm(panel, arm, times, cov=cov, **roles)
        fitted.save(tmp_path / "m.json", moments=True)
        for model in fitted, load(tmp_path / "m.json"):
            assert_allclose(model.estimate(OF_QUIET_ARMS[arm])["se"], expected["se"], rtol=rtol)


@pytest.mark.parametrize("cov", ["HC0", Cluster("firm", "year")], ids=str)
def test_a_noisy_arm_costs_no_digits_beside_a_term_without_an_error(panel, cov):
    panel.loc[0, "kind"] = "lone"
    calm, wild = (with_noisy_arm(panel, "b", times, cov=cov) for times in (1e5, 1e10))
    asked = OF_QUIET_ARMS["b"]
    assert_allclose(wild.estimate(asked)["se"], calm.estimate(asked)["se"], rtol=1e-4)


def test_other_rows_are_refused_where_the_fit_is_close(panel):
    close = panel.assign(y=panel.y + 1e5 * panel.x)
    model = fit("y ~ x", close)
    assert_allclose(model.with_cov("HC1", close).se, fit("y ~ x", panel, cov="HC1").se)
    with pytest.raises(InputError, match="not the rows"):
        model.with_cov("HC1", close.assign(y=close.y + 5 * panel.y))
