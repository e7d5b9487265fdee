"""Absorbed effects, against fixest's figures and against fits with indicator columns."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import DEPENDENT, DROPPED, REFERENCE, quietly, reference_cases
from panel_data import Textbook, batches, formula, panel

import plumbfit
from plumbfit import Cluster, DriscollKraay, InputError, NeweyWest
from plumbfit.core.absorbing import equations

NO_VALUE = "have no value for them"
EFFECTS = [
    ["worker"],
    ["worker", "firm"],
    ["year", "worker", "firm"],
    ["worker", "kind:year"],
    ["year", "kind:year", "town", "worker"],
]


@pytest.mark.parametrize(("name", "case"), reference_cases("panel/expected.json"))
def test_fixest(name, case):
    unit, time, path = case["panel"], case["order"], REFERENCE / "panel" / case["data"]

    def fit(cov="classical"):
        with quietly(DROPPED, "was not positive", "instruments are weak"):
            options = {"weights": case["weights"], "panel": unit, "order": time, "cov": cov}
            return plumbfit.fit(case["formula"], path, **options)

    model = fit()
    assert model.n == case["n"]
    found = {"coef": lambda: model.coef, "se": lambda: model.se, "se_hc1": lambda: fit("HC1").se}
    found |= {
        "r2_within": lambda: model.r2_within,
        "se_cluster_panel": lambda: fit(Cluster(unit)).se,
        "p_cluster_panel": lambda: fit(Cluster(unit)).p,
        "se_cluster_both": lambda: fit(Cluster(unit, time)).se,
        "se_newey_west_2": lambda: fit(NeweyWest(2)).se,
        "se_driscoll_kraay_2": lambda: fit(DriscollKraay(2)).se,
        "first_stage_f": lambda: model.first_stage["f"],
    }
    for figure in case.keys() - {"data", "formula", "weights", "panel", "order", "n", "terms"}:
        assert_allclose(found[figure](), case[figure], rtol=1e-7, err_msg=figure)


@pytest.mark.parametrize("effects", EFFECTS, ids="+".join)
@pytest.mark.parametrize(("weights", "parts"), [(None, 1), ("w", 3)])
def test_the_same_as_indicator_columns(effects, weights, parts):
    data = panel(parts=parts)
    expected = Textbook(data, ["x", "u"], effects, weights)
    for source in data, batches(data):
        model = plumbfit.fit(formula(effects), source, weights=weights)
        assert (model.n, model.df_resid, model.terms) == (len(data), expected.df, ["x", "u"])
        assert_allclose(model.coef, expected.coef, rtol=1e-12)
        assert_allclose(model.se, expected.se, rtol=1e-12)
        assert_allclose(model.residuals(source), expected.residuals, atol=1e-11)
        robust = model.with_cov("HC1", source).covariance
        assert_allclose(robust, expected.robust("HC1"), rtol=1e-11)
    terms = " + ".join(":".join(f"C({c})" for c in effect.split(":")) for effect in effects)
    with quietly(DEPENDENT):
        plain = plumbfit.fit(f"y ~ x + u + {terms}", data, weights=weights)
    for name in "r2", "adj_r2", "mse", "sigma", "loglik", "aic", "bic":
        assert_allclose(getattr(model, name), getattr(plain, name), rtol=1e-12)
    assert_allclose(model.f, plain.test("x = 0, u = 0").f, rtol=1e-11)
    assert_allclose(model.score(data), plain.r2, rtol=1e-11)
    assert model.digits > 12


@pytest.mark.parametrize("effects", EFFECTS[:3], ids="+".join)
@pytest.mark.parametrize("far", ["1e12", "1e7 * worker", "1e6 * (worker + firm)"])
def test_far_from_the_origin_and_beside_huge_effects(effects, far):
    data = panel(parts=2)
    if "firm" in far and "firm" not in effects:
        far = far.replace("firm", "town")
    offset = pl.sql_expr(far.replace("1e", "1.0e"))
    moved = data.with_columns(x=pl.col("x") + offset, y=pl.col("y") - 2 * offset)
    expected = Textbook(data, ["x", "u"], effects, "w")
    model = plumbfit.fit(formula(effects), batches(moved), weights="w")
    assert_allclose(model.coef, expected.coef, rtol=1e-12)
    assert_allclose(model.se, expected.se, rtol=1e-12)
    assert_allclose(
        model.residuals(moved), expected.residuals, atol=1e-10 if far == "1e12" else 1e-5
    )
    assert -np.log10(np.abs(model.coef / expected.coef - 1).max() + 1e-14) >= min(model.digits, 13)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_extreme_units(unit):
    data = panel()
    scaled = data.with_columns(pl.col("x", "y", "w") * unit)
    expected = plumbfit.fit(formula(EFFECTS[1]), data, weights="w", cov="HC1")
    model = plumbfit.fit(formula(EFFECTS[1]), scaled, weights="w", cov="HC1")
    assert_allclose(model.se, expected.se * [1, unit], rtol=1e-11)
    assert_allclose(model.predict(scaled), expected.predict(data) * unit, rtol=1e-10)


@pytest.mark.parametrize("others", [[], ["year"], ["shift"]])
def test_a_long_ring_of_firms(others, rng):
    rows = np.arange(1200)
    columns = {
        "worker": rows // 4,
        "firm": (rows + 2) // 4 % 300,
        "year": rng.integers(3, size=1200),
    }
    x, u, noise = rng.normal(size=(3, 1200))
    data = pl.DataFrame(
        columns | {"x": x, "u": u, "y": x + noise, "shift": rng.integers(40, size=1200)}
    )
    effects = ["worker", "firm", *others]
    model, expected = plumbfit.fit(formula(effects), data), Textbook(data, ["x", "u"], effects)
    assert model.df_resid == expected.df
    assert_allclose(model.coef, expected.coef, rtol=1e-11)
    assert_allclose(model.residuals(data), expected.residuals, atol=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_sparse_graphs_with_uneven_weights(seed):
    """Most levels have few rows, so there are singletons, bridges and many parts."""
    rng, rows = np.random.default_rng(seed), 600
    sizes = {"a": 150, "b": 120, "c": 40 if seed % 3 else 3}
    columns = {name: rng.integers(size, size=rows) for name, size in sizes.items()}
    columns["b"] = (columns["a"] + rng.integers(2 + seed, size=rows)) % 120
    x, u, y = rng.normal(size=(3, rows))
    data = pl.DataFrame(columns | {"x": x, "u": u, "y": y, "w": 10 ** rng.uniform(-3, 3, rows)})
    effects, weights = ["a", "b", "c"][: 2 + seed % 2], "w" if seed % 4 < 2 else None
    model = plumbfit.fit(formula(effects), batches(data, 250), weights=weights)
    expected = Textbook(data, ["x", "u"], effects, weights)
    assert model.df_resid == expected.df
    assert_allclose([model.coef, model.se], [expected.coef, expected.se], rtol=1e-9)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_many_rows_and_text_ids(order, rng):
    """Enough for several threads, repeated cells, and more than one register of columns."""
    worker, year = np.divmod(np.arange(120_000), 12)
    X = rng.normal(size=(9, len(year))) + np.sin(worker)
    data = pl.DataFrame({f"x{j}": x for j, x in enumerate(X)} | {"y": X.sum(axis=0) + X[0] ** 2})
    data = data.with_columns(worker=pl.format("w{}", pl.Series(worker)), half=year // 6)
    data = data.sample(fraction=1, shuffle=True, seed=0) if order == "shuffled" else data
    values = pl.exclude("worker", "half")  # in a balanced panel, the means come out in turn
    within = data.with_columns(values - values.mean().over("worker"))
    within = within.with_columns(values - values.mean().over("half"))
    model = plumbfit.fit("y ~ . | worker + half", batches(data, 50_000), cov=Cluster("worker"))
    expected = plumbfit.fit("y ~ 0 + . - half", within, cov=Cluster("worker"))
    assert_allclose(model.coef, expected.coef, rtol=1e-12)
    assert_allclose(model.se, expected.se * np.sqrt((120_000 - 9) / (120_000 - 11)), rtol=1e-11)


@pytest.mark.parametrize("seed", [0, 3, 9])
def test_digits_are_honest_with_wild_weights(seed):
    rng, effects = np.random.default_rng(seed), ["a", "b", "c"][: 2 + seed % 2]
    a = rng.integers(100, size=500)
    b, c = (a + rng.integers(3 + 3 * seed, size=500)) % 60, rng.integers(40, size=500)
    x, u, y = rng.normal(size=(3, 500))
    data = {"a": a, "b": b, "c": c, "x": x + np.sin(b) * 10 ** (seed % 4), "u": u, "y": y}
    weights = 10 ** rng.uniform(-9, 9, 500)
    model = plumbfit.fit(formula(effects), data, weights=weights)
    with quietly("depend"):
        text = " + ".join(["y ~ x + u", *(f"C({name})" for name in effects)])
        plain = plumbfit.fit(text, data, weights=weights)
    error = np.abs(model.coef - plain.coef[1:3]).max() / np.abs(model.coef).max()
    assert error <= 10 ** -min(model.digits, plain.digits) <= 1e-3


def test_a_solve_that_does_not_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(equations, "MOST_STEPS", 2)
    with pytest.raises(InputError, match="did not converge"):
        plumbfit.fit(formula(EFFECTS[2]), panel())


def with_singletons(data):
    """The last row is alone in its firm, which then leaves the one before alone in its worker."""
    lone = data[:3].with_columns(
        worker=pl.Series([900, 901, 901]), firm=pl.Series([0, 1, 77]), y=pl.Series([1e9, 5.0, -7.0])
    )
    return pl.concat([data, lone])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("effects", "count"), [(["firm"], 1), (["worker", "firm"], 3)])
def test_singletons_are_left_out_and_counted(weights, effects, count):
    data, options = with_singletons(panel()), {"weights": weights, "cov": Cluster("worker")}
    if count == 1:
        data = data.filter(pl.col("worker") != 900)
    model = plumbfit.fit(formula(effects), batches(data), **options)
    expected = plumbfit.fit(formula(effects), data[:-count], **options)
    assert (model.n_singletons, model.n, model.n_dropped) == (count, expected.n, 0)
    for name in "coef", "se", "df_resid", "r2", "r2_within", "mse", "loglik":
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-11, err_msg=name)
    assert f"Left out {count} row" in str(model)
    assert model.fixed_effects().drop("value").equals(expected.fixed_effects().drop("value"))
    with pytest.warns(plumbfit.PlumbfitWarning, match=NO_VALUE):
        assert np.isnan(model.predict(data)).tolist() == [False] * expected.n + [True] * count
    with pytest.raises(InputError, match="each is alone"):
        plumbfit.fit("y ~ x | row", data.with_row_index("row"))


@pytest.mark.parametrize("effects", EFFECTS[:3], ids="+".join)
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_a_column_that_the_effects_determine(effects, dtype):
    fixed = sum(np.sqrt(k + 2) * pl.col(name).sin() for k, name in enumerate(effects))
    data = panel().with_columns(educ=fixed.cast(dtype), age=(pl.col("x") / 3 + fixed).cast(dtype))
    with pytest.warns(plumbfit.PlumbfitWarning, match="absorbed effects.*educ = 0; age = 0.333"):
        model = plumbfit.fit(formula(effects, "educ + x + age + u"), data)
    expected = Textbook(data, ["x", "u"], effects)
    assert_allclose(model.coef, [np.nan, expected.coef[0], np.nan, expected.coef[1]], rtol=1e-12)
    assert model.df_resid == expected.df
    assert_allclose(model.residuals(data), expected.residuals, atol=1e-10)
    with pytest.warns(plumbfit.PlumbfitWarning, match="cannot determine"):
        assert np.isnan(model.predict(data.with_columns(pl.col("educ") + 1))).all()


@pytest.mark.parametrize(
    ("effects", "cluster", "counted"),
    [
        (["worker"], "worker", []),
        (["worker", "year"], "town", ["year"]),
        (["worker", "year"], "firm", ["worker", "year"]),
        (["town", "worker:kind"], "worker", ["town"]),
    ],
)
def test_effects_within_clusters_are_not_counted(effects, cluster, counted):
    data = panel(workers=80).filter(pl.len().over("worker", "kind") > 1)
    expected, parameters = Textbook(data, ["x", "u"], effects), Textbook(data, ["x", "u"], counted)
    right = expected.clustered(data[cluster].to_numpy(), len(data) - parameters.df)
    for source, ids in (data, data[cluster].to_numpy()), (batches(data, 7), cluster):
        model = plumbfit.fit(formula(effects), source, cov=Cluster(ids))
        assert_allclose(model.covariance, right, rtol=1e-10)


def test_covariances_by_leverage_are_right_or_refused():
    data = panel()
    expected = Textbook(data, ["x", "u"], ["worker"], "w")
    model = plumbfit.fit("y ~ x + u | worker", data, weights="w")
    for kind in "HC0", "HC2", "HC3":
        assert_allclose(model.with_cov(kind, data).covariance, expected.robust(kind), rtol=1e-10)
    towns = data["town"].unique()
    rests = (data.filter(pl.col("town") != town) for town in towns)
    moves = np.array([Textbook(rest, ["x", "u"], ["worker"], "w").coef for rest in rests])
    jackknife = (moves - expected.coef).T @ (moves - expected.coef) * (1 - 1 / len(towns))
    found = model.with_cov(Cluster("town", jackknife=True), data).covariance
    assert_allclose(found, jackknife, rtol=1e-9)
    with pytest.raises(InputError, match="only one absorbed effect"):
        plumbfit.fit("y ~ x | worker + year", data, cov="HC3")
    with pytest.raises(InputError, match="and year does not"):
        plumbfit.fit("y ~ x | worker + year", data, cov=Cluster("worker", jackknife=True))


@pytest.mark.parametrize("effects", [["worker"], ["worker", "year"]])
@pytest.mark.parametrize("cov", ["HC1", Cluster("worker")])
def test_one_treated_row_has_no_robust_error(effects, cov):
    data = panel().with_columns(once=pl.int_range(pl.len()) == 5)
    with pytest.warns(plumbfit.PlumbfitWarning, match="No standard error is given for once"):
        model = plumbfit.fit(formula(effects, "x + once"), data, cov=cov)
    assert np.isnan(model.se).tolist() == [False, True]


@pytest.mark.parametrize("effects", ["worker + firm", "worker + firm + shift"])
@pytest.mark.parametrize(("firms", "orders"), [(300, 8), (20_000, 2)])
def test_light_links_connect_as_well_as_heavy_ones(effects, firms, orders, rng):
    """Two chains of firms, each joined to the next by one worker."""
    cell = np.arange(8 * firms) // 2
    worker, second = cell // 2, cell >= 2 * firms
    x, y, shift = *rng.normal(size=(2, len(cell))), np.arange(len(cell)) % 2
    data = pl.DataFrame({"worker": worker, "firm": (cell + 1) // 2 + second, "shift": shift})
    data = data.with_columns(x=x, y=y, w=10 ** rng.uniform(0, orders, 4 * firms)[cell])
    model = plumbfit.fit(f"y ~ x | {effects}", data, weights="w")
    assert np.isfinite(model.predict(data)).all()
    order = rng.permutation(len(data))
    with quietly(NO_VALUE):
        moved = model.predict(data.with_columns(data["firm"][order]))
    assert np.array_equal(np.isnan(moved), second != second[order])


@pytest.mark.parametrize("text", ["y ~ x | worker + firm", "y ~ x + C(worker)"])
def test_a_level_with_no_weight_is_left_out_of_the_fitted_rows_again(text):
    data = panel().with_columns(w=pl.col("w") * (pl.col("worker") != 3))
    model, kept = plumbfit.fit(text, data, weights="w"), data.filter(pl.col("w") > 0)
    expected = plumbfit.fit(text, kept, weights="w", cov="HC1")
    assert_allclose(model.with_cov("HC1", batches(data)).se, expected.se, rtol=1e-10)
    assert_allclose(model.score(data), expected.r2, rtol=1e-12)
    assert "<html" in plumbfit.report(model, data).html
    with pytest.raises(InputError, match="has the level 3"):
        model.score(panel())


def test_an_infinite_level_is_refused_in_a_file_too(tmp_path):
    data = panel().with_columns(pl.col("worker").cast(float).replace(3.0, np.inf))
    data.write_csv(path := tmp_path / "panel.csv")
    for source in data, path:
        with pytest.raises(InputError, match="worker is undefined or infinite"):
            plumbfit.fit("y ~ x | worker", source)
